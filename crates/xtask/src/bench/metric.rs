//! The things that are measured.

use serde::{Deserialize, Serialize};

/// In the order of the columns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    Median,
    P99,
    Rate,
    WarmRate,
    Total,
    Cpu,
    WarmCpu,
    PostgresCpu,
    BrokerCpu,
    FirstEvent,
    IdleCpu,
    IdlePostgresCpu,
    SlotLag,
    RetainedWal,
    Memory,
    Status,
    SlowestPage,
}

impl Metric {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Median => "Median, ms",
            Self::P99 => "p99, ms",
            Self::Rate => "Events/s",
            Self::WarmRate => "Events/s, last half",
            Self::Total => "Start to last event, s",
            Self::Cpu => "CPU an event, µs",
            Self::WarmCpu => "CPU an event, last half, µs",
            Self::PostgresCpu => "Postgres's CPU an event, µs",
            Self::BrokerCpu => "Broker's CPU an event, µs",
            Self::FirstEvent => "Start to first event, ms",
            Self::IdleCpu => "Idle CPU, % of a core",
            Self::IdlePostgresCpu => "Its walsender's, % of a core",
            Self::SlotLag => "Slot's greatest lag, MB",
            Self::RetainedWal => "Most WAL retained, MB",
            Self::Memory => "Peak RSS, MB",
            Self::Status => "`status`, ms",
            Self::SlowestPage => "Slowest console page, ms",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::WarmRate)
    }
}

/// Three significant digits, with commas between the thousands.
pub fn rounded(value: f64) -> String {
    let excess = value.log10().floor().clamp(-2.0, 15.0) - 2.0;
    if excess < 0.0 {
        return format!("{value:.0$}", -excess as usize);
    }
    let unit = 10_f64.powf(excess);
    let mut digits = format!("{:.0}", (value / unit).round() * unit);
    for place in (1..digits.len().saturating_sub(2)).rev().step_by(3) {
        digits.insert(place, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.06667, 2.0, 39.44, 360.2, 1_904.0, 112_345.0, 1.2e6].map(super::rounded);
        let expected = [
            "0.0667",
            "2.00",
            "39.4",
            "360",
            "1,900",
            "112,000",
            "1,200,000",
        ];
        assert_eq!(shown, expected);
    }
}

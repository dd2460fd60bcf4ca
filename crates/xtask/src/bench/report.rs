//! The results as Markdown tables.

use std::collections::BTreeSet;
use std::iter::once;

use super::cases::{self, Case, Kind};
use super::contestant::Contestant;
use super::metric::{Metric, rounded};
use super::results::Results;

/// Bounds on walrelay's median. With neither, it is only shown.
pub struct Target {
    metric: Metric,
    basis: Basis,
    must: Option<f64>,
    aim: Option<f64>,
}

/// What walrelay's median is divided by.
pub enum Basis {
    Absolute,
    Of(Contestant),
    /// The other way round: this contestant's median is divided by walrelay's.
    KeptBy(Contestant),
    /// Its own, in the case of this name.
    InCase(&'static str),
}

impl Target {
    pub const fn new(metric: Metric, basis: Basis, must: Option<f64>, aim: Option<f64>) -> Self {
        Self {
            metric,
            basis,
            must,
            aim,
        }
    }

    fn verdict(&self, value: f64, bound: Option<f64>) -> String {
        let Some(bound) = bound else {
            return String::new();
        };
        let (sign, met) = if self.metric.more_is_better() {
            ('≥', value >= bound)
        } else {
            ('≤', value <= bound)
        };
        let verdict = if met { "met" } else { "**missed**" };
        format!("{sign} {}: {verdict}", rounded(bound))
    }

    /// `None` if one of the two sides did not run.
    fn judge(&self, results: &Results, case: &str) -> Option<Vec<String>> {
        let median = |case, who: Contestant| results.median(case, &who.label(), self.metric);
        let own = median(case, Contestant::Walrelay)?;
        let (value, basis) = match self.basis {
            Basis::Absolute => (own, String::new()),
            Basis::Of(other) => (own / median(case, other)?, format!(" ÷ {}", other.label())),
            Basis::KeptBy(other) => (
                median(case, other)? / own,
                format!(" of {} ÷ its own", other.label()),
            ),
            Basis::InCase(other) => (
                own / median(other, Contestant::Walrelay)?,
                format!(" ÷ its own in `{other}`"),
            ),
        };
        Some(vec![
            format!("{}{basis}", self.metric.heading()),
            rounded(value),
            self.verdict(value, self.must),
            self.verdict(value, self.aim),
        ])
    }
}

/// All the figures of a case, and its targets.
pub fn tables(results: &Results, case: &Case) -> String {
    let metrics: BTreeSet<_> = results.of(case.name).map(|it| it.metric).collect();
    let figures = |row: &str| {
        let cell = |metric: &Metric| match results.spread(case.name, row, *metric) {
            Some(spread @ [low, _, high]) if low < high => {
                let [low, median, high] = spread.map(rounded);
                format!("{median} ({low} to {high})")
            }
            Some([_, only, _]) => rounded(only),
            None => String::new(),
        };
        once(row.to_owned())
            .chain(metrics.iter().map(cell))
            .collect()
    };
    let headings: Vec<_> = once("")
        .chain(metrics.iter().map(|it| it.heading()))
        .collect();
    let judged = case
        .targets
        .iter()
        .filter_map(|it| it.judge(results, case.name));
    table(&headings, results.rows(case.name).into_iter().map(figures))
        + &table(&["walrelay", "Measured", "Must", "Aim"], judged)
}

/// A line for each way that walrelay ran in each case, beside Debezium.
pub fn summary(results: &Results) -> String {
    let headings = [
        "Case",
        "walrelay",
        "Debezium",
        "Times better (last half)",
        "Relay, µs an event",
        "Postgres, µs",
        "Broker, µs",
        "Relay, MB",
    ];
    let lines = cases::all().flat_map(|case| {
        let rows = results.rows(case.name).into_iter();
        rows.filter_map(move |row| summary_line(results, case, row))
    });
    table(&headings, lines)
}

fn summary_line(results: &Results, case: &Case, row: &str) -> Option<Vec<String>> {
    let variant = row.strip_prefix(&Contestant::Walrelay.label())?;
    let (chief, unit) = match case.kind {
        Kind::Drain => (Metric::Rate, "/s"),
        Kind::Latency | Kind::Busy => (Metric::Median, " ms"),
        Kind::Start => (Metric::FirstEvent, " ms"),
        Kind::Letters => (Metric::SlowestPage, " ms"),
    };
    let rival = case.contestants.iter().find(|it| it.is_debezium());
    let rival = rival.filter(|_| case.contestants.iter().any(|it| it.label() == row));
    let own = |metric| results.median(case.name, row, metric);
    let other = |metric| results.median(case.name, &rival?.label(), metric);
    let ratio = |metric: Metric| {
        let ratio = own(metric)? / other(metric)?;
        Some(rounded(if metric.more_is_better() {
            ratio
        } else {
            ratio.recip()
        }))
    };
    let with_unit = |value| rounded(value) + unit;
    let note = if rival == Some(&Contestant::DebeziumAlone) {
        ", no sink"
    } else {
        ""
    };
    let warm = ratio(Metric::WarmRate).map_or(String::new(), |it| format!(" ({it})"));
    let cells = [
        Some(format!("`{}`{variant}", case.name)),
        own(chief).map(with_unit),
        other(chief).map(|it| with_unit(it) + note),
        ratio(chief).map(|it| it + &warm),
    ];
    let costs = [
        Metric::Cpu,
        Metric::PostgresCpu,
        Metric::BrokerCpu,
        Metric::Memory,
    ];
    let cells = cells
        .into_iter()
        .chain(costs.map(|it| own(it).map(rounded)));
    Some(cells.map(Option::unwrap_or_default).collect())
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: String = rows.map(|it| format!("| {} |\n", it.join(" | "))).collect();
    if rows.is_empty() {
        return rows;
    }
    let rule = "|---".repeat(headings.len());
    format!("\n| {} |\n{rule}|\n{rows}", headings.join(" | "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::results::Figure;

    #[test]
    fn targets_are_judged_on_medians_and_only_against_those_who_ran() {
        let (case, mut results) = (cases::all().next().unwrap(), Results::default());
        for (row, rate, cpu) in [
            ("walrelay", 900.0, 6.0),
            ("walrelay", 100.0, 6.0),
            ("walrelay", 360.0, 6.0),
            ("Debezium", 150.0, 60.0),
            ("Debezium", 250.0, 60.0),
        ] {
            let values = [(Metric::Rate, rate), (Metric::Cpu, cpu)];
            results.add(case.name, Figure::row(row, values));
        }

        let expected = "
|  | Events/s | CPU an event, µs |
|---|---|---|
| walrelay | 360 (100 to 900) | 6.00 |
| Debezium | 200 (150 to 250) | 60.0 |

| walrelay | Measured | Must | Aim |
|---|---|---|---|
| Events/s ÷ Debezium | 1.80 | ≥ 1.60: met | ≥ 2.00: **missed** |
| CPU an event, µs ÷ Debezium | 0.100 | ≤ 0.125: met | ≤ 0.0667: **missed** |
";
        assert_eq!(tables(&results, case), expected);
    }
}

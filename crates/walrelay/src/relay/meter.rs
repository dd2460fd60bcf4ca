//! Counts what happens to events. Plain numbers, since this is on every event's path.

use std::time::Duration;

use walrelay_core::ledger::Outcome;

#[derive(Clone, Default)]
pub struct Meter {
    pub confirmed: u64,
    pub refused: u64,
    pub returned: u64,
    pub unsendable: u64,
    /// From commit to confirm. Each counts those up to its bound and above the one before.
    pub latencies: [u64; Self::BOUNDS.len()],
    pub latency_sum: f64,
}

impl Meter {
    /// In seconds.
    pub const BOUNDS: [f64; 18] = [
        0.0005,
        0.001,
        0.0025,
        0.005,
        0.01,
        0.025,
        0.05,
        0.1,
        0.25,
        0.5,
        1.0,
        2.5,
        5.0,
        10.0,
        30.0,
        60.0,
        300.0,
        f64::MAX,
    ];

    pub fn count(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Confirmed => &mut self.confirmed,
            Outcome::Refused => &mut self.refused,
            Outcome::Returned => &mut self.returned,
            Outcome::Unsendable(_) => &mut self.unsendable,
        } += 1;
    }

    /// How often the broker has answered for an event.
    pub fn answers(&self) -> u64 {
        self.confirmed + self.refused + self.returned
    }

    pub fn time(&mut self, latency: Duration) {
        let seconds = latency.as_secs_f64();
        self.latencies[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
        self.latency_sum += seconds;
    }
}

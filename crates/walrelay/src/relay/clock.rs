//! The database's clock, which commit times are by.

use std::time::{Duration, Instant, SystemTime};

/// It is the relay's own until that proves wrong.
pub struct DatabaseClock {
    time: SystemTime,
    at: Instant,
}

impl DatabaseClock {
    pub fn new() -> Self {
        Self {
            time: SystemTime::now(),
            at: Instant::now(),
        }
    }

    /// The database's clock showed `time` at some moment between `asked` and `answered`.
    pub fn correct(&mut self, time: SystemTime, asked: Instant, answered: Instant) {
        if self.time_at(asked) > time {
            *self = Self { time, at: asked };
        } else if self.time_at(answered) < time {
            *self = Self { time, at: answered };
        }
    }

    pub fn time_at(&self, moment: Instant) -> SystemTime {
        match moment.checked_duration_since(self.at) {
            Some(later) => self.time + later,
            None => self.time - (self.at - moment),
        }
    }

    pub fn age(&self, time: SystemTime, now: Instant) -> Duration {
        self.time_at(now).duration_since(time).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_right_to_a_round_trip_however_far_the_clocks_are_apart() {
        let (hour, round_trip) = (Duration::from_secs(3600), Duration::from_millis(2));
        for time in [SystemTime::now() - hour, SystemTime::now() + hour] {
            let (mut clock, asked) = (DatabaseClock::new(), Instant::now());
            clock.correct(time, asked, asked + round_trip);
            assert!(clock.age(time, asked + hour).abs_diff(hour) <= round_trip);
        }
    }
}

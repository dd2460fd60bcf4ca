//! Shows whether the store still knows of every event that a stream's ids have passed over.
//!
//! A restore can keep an event's commit and lose the record that parked it. If the event can be sent
//! by then, the broker drops it. So before the sink publishes past a parked event, it stores the number
//! of that record in the stream, as a consumer stores its offset.

/// Retention forgets offsets that are below the stream's first.
const ABOVE_ANY_OFFSET: i64 = 1 << 62;
const MOST_LEDGERS: usize = 256;

#[derive(Default)]
pub struct Witness {
    /// As stored, newest first. Each has a record's number above its ledger's tag.
    parkings: Vec<i64>,
    /// Tells this ledger's records from lost ones with the same numbers.
    tag: u16,
}

impl Witness {
    pub fn new(parkings: Vec<i64>) -> Self {
        Self {
            parkings,
            tag: fastrand::u16(..),
        }
    }

    /// What to store with the record of this number, if it parks an event.
    pub fn with_parking(&self, record: i64) -> Vec<i64> {
        let own = ABOVE_ANY_OFFSET | record << u16::BITS | i64::from(self.tag);
        let others = self.parkings.iter().filter(|it| **it as u16 != self.tag);
        [&own]
            .into_iter()
            .chain(others)
            .take(MOST_LEDGERS)
            .copied()
            .collect()
    }

    pub fn handle_parking(&mut self, record: i64) {
        self.parkings = self.with_parking(record);
    }

    /// What a stream must hold before it gets another event.
    pub fn offset(&self) -> Option<u64> {
        self.parkings.first().map(|latest| latest.cast_unsigned())
    }

    /// Whether the store has the record that a stream names.
    pub fn knows(&self, offset: u64) -> bool {
        let named = offset.cast_signed();
        let is_ancient = self.parkings.get(MOST_LEDGERS - 1) > Some(&named);
        is_ancient
            || self
                .parkings
                .iter()
                .any(|it| *it as u16 == named as u16 && *it >= named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_record_stays_unknown_when_later_ones_take_its_number() {
        let after = |parkings, tag, record| {
            let mut witness = Witness { parkings, tag };
            witness.handle_parking(record);
            witness
        };
        let kept = after(Vec::new(), 1, 3);
        let lost = after(kept.parkings.clone(), 1, 6);
        let restored = after(kept.parkings.clone(), 2, 9);
        assert!(lost.knows(kept.offset().unwrap()) && restored.knows(kept.offset().unwrap()));
        assert!(!restored.knows(lost.offset().unwrap()));
    }
}

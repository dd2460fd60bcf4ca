//! Shows whether the store still knows of every event that a stream's ids have passed over.
//!
//! A restore can keep an event's commit and lose the record that parked it. If the event can be sent
//! by then, the broker drops it. So before the sink publishes past a parked event, it stores the number
//! of that record in the stream, as a consumer stores its offset.

/// Retention forgets offsets that are below the stream's first.
const ABOVE_ANY_OFFSET: u64 = 1 << 62;

#[derive(Default)]
pub struct Witness {
    /// How many records the store had when the ledger was loaded.
    loaded: i64,
    /// Tells this ledger's records from lost ones with the same numbers.
    tag: u16,
    /// The last record that parked anything, or 0.
    pub parking_record: i64,
}

impl Witness {
    pub fn after(records: i64, parking_record: i64) -> Self {
        Self {
            loaded: records,
            tag: fastrand::u16(..),
            parking_record,
        }
    }

    /// What a stream must hold before it gets another event.
    pub fn offset(&self) -> Option<u64> {
        let number = self.parking_record.cast_unsigned();
        (number > 0).then_some(ABOVE_ANY_OFFSET | number << u16::BITS | u64::from(self.tag))
    }

    /// Whether the store has the record that a stream names.
    pub fn knows(&self, offset: u64) -> bool {
        let number = (offset & !ABOVE_ANY_OFFSET) >> u16::BITS;
        offset as u16 == self.tag || number <= self.loaded.cast_unsigned()
    }
}

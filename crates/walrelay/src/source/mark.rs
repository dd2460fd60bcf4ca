//! A commit, in few enough bits to share a publishing id with an event's ordinal.

use walrelay_postgres::Lsn;

use super::Commit;

/// No WAL record is this short, so two commits differ above these bits.
const GRAIN: u32 = 4;
const TIME_BITS: u32 = 20;

/// Marks are in commit order. The time tells a commit from one at the same place in another history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    /// The upper half of the LSN.
    pub era: u32,
    /// 28 bits of the lower half, and then the last 20 of the commit time in microseconds.
    pub place: u64,
}

impl Mark {
    pub const PLACE_BITS: u32 = u32::BITS - GRAIN + TIME_BITS;

    pub fn of(commit: Commit) -> Self {
        let micros = commit.micros();
        let lower = u64::from(commit.commit_lsn.0 as u32);
        Self {
            era: (commit.commit_lsn.0 >> u32::BITS) as u32,
            place: (lower >> GRAIN << TIME_BITS) | (micros as u64 % (1 << TIME_BITS)),
        }
    }

    /// The commit's record starts at this LSN or within the grain after it.
    pub fn lsn(self) -> Lsn {
        Lsn((u64::from(self.era) << u32::BITS) | (self.place >> TIME_BITS << GRAIN))
    }

    /// A position that is past the commit.
    pub fn end(self) -> Lsn {
        Lsn(self.lsn().0 + (1 << GRAIN))
    }
}

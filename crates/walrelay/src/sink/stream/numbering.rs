//! The producer name and the publishing id of an event. They rise with the ledger's order, come out
//! the same on every replay, and never stand for two events of one history.
//!
//! An event from the WAL needs no stored counter: its id is its commit's [`Mark`] and then its
//! ordinal. What does not fit into 64 bits goes into the name.

use std::fmt;

use walrelay_core::Event;
use walrelay_core::ledger::Origin;

use crate::source::{Commit, Mark, Position};

const ORDINAL_BITS: u32 = u64::BITS - Mark::PLACE_BITS;

/// The events that share a producer name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Series {
    /// Those of 4 GiB of WAL.
    Era(u32),
    /// Those of one transaction whose ordinals are too high for that.
    Overflow(Mark),
    /// Rows or letters with stored serials.
    Run(i64),
}

/// None for a row or a letter that the loader has not numbered.
pub fn number(origin: Origin<Position>, event: &Event) -> Option<(Series, u64)> {
    let Origin::Stream(Position {
        commit_lsn,
        ordinal,
    }) = origin
    else {
        return event
            .serial
            .map(|serial| (Series::Run(serial.run), serial.number.cast_unsigned()));
    };
    Some(of_commit(
        Commit {
            commit_lsn,
            time: event.committed_at,
        },
        ordinal.cast_unsigned(),
    ))
}

fn of_commit(commit: Commit, ordinal: u64) -> (Series, u64) {
    let mark = Mark::of(commit);
    match ordinal >> ORDINAL_BITS {
        0 => (
            Series::Era(mark.era),
            (mark.place << ORDINAL_BITS) | ordinal,
        ),
        _ => (Series::Overflow(mark), ordinal),
    }
}

impl Series {
    pub fn name(self, stem: &str) -> String {
        format!("{stem}-{self}")
    }

    /// Whether another history can write under its name.
    pub fn is_contested(self) -> bool {
        matches!(self, Self::Era(_))
    }

    /// The commit that an id names, in a series that is contested.
    pub fn mark(self, id: u64) -> Option<Mark> {
        match self {
            Self::Era(era) => Some(Mark {
                era,
                place: id >> ORDINAL_BITS,
            }),
            Self::Overflow(_) | Self::Run(_) => None,
        }
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Era(era) => write!(f, "wal-{era:x}"),
            Self::Overflow(Mark { era, place }) => write!(f, "wal-{era:x}-{place:x}"),
            Self::Run(run) => write!(f, "run-{run:x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::time::{Duration, UNIX_EPOCH};

    use walrelay_postgres::Lsn;

    use super::*;

    fn commit(lsn: u64, micros: u64) -> Commit {
        Commit {
            commit_lsn: Lsn(lsn),
            time: UNIX_EPOCH + Duration::from_micros(micros),
        }
    }

    #[test]
    fn ids_rise_under_each_name_however_close_the_commits_and_whatever_their_times() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut lsn, mut last_ids) = (u64::from(u32::MAX) - 99_999, HashMap::new());
        for _ in 0..10_000 {
            lsn += 8 * random.u64(3..6);
            let commit = commit(lsn, random.u64(..1 << 51));
            let mark = Mark::of(commit);
            assert!((mark.lsn()..mark.end()).contains(&commit.commit_lsn));
            for ordinal in [1, 2, 65_535, 65_536, 65_537, 1 << 40] {
                let (series, id) = of_commit(commit, ordinal);
                assert!(last_ids.insert(series.to_string(), id) < Some(id));
                assert_eq!(series.mark(id), (ordinal < 65_536).then_some(mark));
            }
        }
        assert!(last_ids.contains_key("wal-0") && last_ids.contains_key("wal-1"));
    }

    /// A relay that takes over from a crashed one of another release must arrive at the same ids.
    #[test]
    fn the_ids_are_pinned() {
        let (series, id) = of_commit(commit(0x2_1234_5678, 0xF_ABCDE), 3);
        assert_eq!(
            (series.to_string().as_str(), id),
            ("wal-2", 0x1234_567A_BCDE_0003)
        );
    }
}

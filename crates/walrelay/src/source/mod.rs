//! The WAL as a source: pgoutput's messages become events and checkpoints.

mod mark;
mod peek;
mod share;
mod translator;

use std::time::{SystemTime, UNIX_EPOCH};

use walrelay_core::ColumnKind;
use walrelay_postgres::Lsn;

pub use self::mark::Mark;
pub use self::peek::Peek;
pub use self::translator::{Item, Translator};

/// An event's place in commit order. A change's own LSN is neither unique nor in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub commit_lsn: Lsn,
    /// Its number among its transaction's inserts and messages.
    pub ordinal: i64,
}

/// Tells a transaction from one at the same LSN in another history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    pub commit_lsn: Lsn,
    pub time: SystemTime,
}

impl Commit {
    /// Since 1970.
    fn micros(self) -> u128 {
        self.time
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros()
    }
}

/// A position that may be reported once everything before it is done.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    pub lsn: Lsn,
    /// The last transaction with events before it.
    pub last_commit: Option<Commit>,
    /// Whether the next set of shards may take over here.
    pub is_marker: bool,
}

/// By the name of a built-in type.
pub fn column_kind(type_name: &str) -> ColumnKind {
    match type_name {
        "json" | "jsonb" => ColumnKind::Json,
        "bytea" => ColumnKind::Bytes,
        _ => ColumnKind::Text,
    }
}

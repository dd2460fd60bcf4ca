//! What is measured, and the targets. A new case is one more entry in `headline` or `matrix`.

mod headline;
mod matrix;

use super::contestant::Contestant;
use super::destination::Sink;
use super::report::Target;
use super::workload::Workload;

pub fn all() -> impl Iterator<Item = &'static Case> {
    headline::CASES.iter().chain(matrix::CASES)
}

pub struct Case {
    pub name: &'static str,
    pub title: &'static str,
    pub kind: Kind,
    pub source: Source,
    pub sink: Sink,
    pub link: Link,
    pub workload: Workload,
    /// The size of the backlog, before `--scale`.
    pub events: u32,
    /// A smaller one for `--order key`, where that is slow by design.
    pub events_by_key: Option<u32>,
    /// Postgres has a synchronous standby.
    pub standby: bool,
    /// SQL that changes the new, empty table.
    pub table: &'static str,
    /// A query that becomes true when the relay has done its writing. The drain lasts until then.
    pub finished: Option<&'static str>,
    /// Added to each walrelay command.
    pub flags: &'static [&'static str],
    /// Added to Debezium's properties.
    pub properties: &'static str,
    /// walrelay runs on those properties too.
    pub drop_in: bool,
    pub contestants: &'static [Contestant],
    /// Unless the command line chooses.
    pub rounds: u32,
    pub targets: &'static [Target],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Drain,
    Latency,
    /// Latency, and then the cost of a silent outbox, while another table takes many writes.
    Busy,
    Start,
    Letters,
}

/// How the backlog comes to be, and how a relay finds it.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// Rows inserted after `init`.
    Inserts,
    /// Calls of `pg_logical_emit_message`.
    Messages,
    /// Rows that are there before `init`.
    Backfill,
    /// The same, passed over by `init` and asked for by `replay`.
    Replay,
}

/// What lies between a relay and each of the two servers.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Plain,
    Tls,
    Delayed,
}

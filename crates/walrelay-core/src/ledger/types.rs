//! The ledger's vocabulary.

use std::time::Duration;

/// A hash of a key. Two keys that collide share a lane, which is stricter and so safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId(pub i64);

/// A hash of an exchange and a routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub i64);

/// Names an event in the window. Never used twice, and later events have greater ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<P> {
    Stream(P),
    /// A row read from the table, with its number in the backlog.
    Table(i64),
    /// A dead letter on its way out, with the route that it waited for, if it did.
    Letter {
        id: i64,
        unroutable: Option<RouteId>,
    },
}

/// All that the ledger knows of an event.
#[derive(Clone, Copy, Debug)]
pub struct Label<P> {
    pub origin: Origin<P>,
    /// Events without a key are pipelined.
    pub key: Option<KeyId>,
    pub route: RouteId,
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Confirmed,
    /// A nack: a queue is full or down.
    Refused,
    /// No queue is bound.
    Returned,
    Unsendable(String),
}

/// An event that was confirmed, or dropped by policy.
#[derive(Debug)]
pub struct Done<E> {
    pub event: E,
    /// How often the broker refused or returned it first.
    pub failures: u32,
}

/// Why an event is parked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    Unroutable,
    Unsendable(String),
    /// An earlier event of its key is unsendable.
    Behind,
    /// Its time has not come. It holds nothing back.
    Scheduled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unroutable {
    Park,
    Wait,
    Drop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub events: usize,
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// The events count from the oldest unsettled one on, which also bounds the duplicates.
    pub window: Size,
    /// The sink refuses nothing and keeps the order, so an event need not await its key's last confirm.
    pub pipelined: bool,
    pub unroutable: Unroutable,
    /// How long a returned event is retried before it is parked.
    pub grace: Duration,
    /// With this many keys and routes blocked, the ledger takes no fresh event.
    pub max_blocked: usize,
    /// Seeds the jitter.
    pub seed: u64,
}

impl<P> Origin<P> {
    pub fn table_row(&self) -> Option<i64> {
        match self {
            Self::Table(id) => Some(*id),
            Self::Stream(_) | Self::Letter { .. } => None,
        }
    }

    /// The route that a letter has waited for.
    pub fn awaited_route(&self) -> Option<RouteId> {
        match self {
            Self::Letter { unroutable, .. } => *unroutable,
            Self::Stream(_) | Self::Table(_) => None,
        }
    }

    pub fn letter(&self) -> Option<i64> {
        match self {
            Self::Letter { id, .. } => Some(*id),
            Self::Stream(_) | Self::Table(_) => None,
        }
    }
}

impl Reason {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Unroutable => "unroutable",
            Self::Unsendable(_) => "unsendable",
            Self::Behind => "behind",
            Self::Scheduled => "scheduled",
        }
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Unroutable => "no queue is bound for its route",
            Self::Unsendable(detail) => detail,
            Self::Behind => "an earlier event of its key is parked",
            Self::Scheduled => "its not-before time has not come",
        }
    }
}

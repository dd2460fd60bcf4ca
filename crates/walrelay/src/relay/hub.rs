//! What the reader, the keeper and the sink share, and how they wake each other.

use std::cell::RefCell;
use std::time::{Instant, SystemTime};

use tokio::sync::Notify;
use walrelay_core::ledger::{self, Done, Label, Ledger, Origin, Outcome, Policy, Progress, Ticket};
use walrelay_core::{Event, Role};
use walrelay_postgres::Lsn;

use super::keeper::Unanswered;
use super::lineage::Lineage;
use super::vitals::Signs;
use super::witness::Witness;
use crate::config::{Options, Order, Unroutable};
use crate::source::{Checkpoint, Position};
use crate::store::Receipt;

/// Keys and routes with dead letters. Each takes a few dozen bytes of memory.
const MAX_BLOCKED: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// Nothing more is published, and the confirms are awaited.
    Stopping,
    /// No more confirms will come.
    Drained,
}

pub struct Shared {
    pub ledger: Ledger<Event, Position, Checkpoint>,
    pub phase: Phase,
    /// Until then no other relay can have the slot, so this one may publish.
    pub lease: Option<Instant>,
    /// The last one stored.
    pub position: Option<Lsn>,
    pub broker_is_up: bool,
    pub has_synchronous_standby: bool,
    /// Rows from the table go before the stream.
    pub has_backlog: bool,
    /// As of the last inspection.
    pub database_time: SystemTime,
    /// Every event before it is delivered or parked, by a check made afterwards.
    pub delivered_until: Lsn,
    pub receipted_outboxes: Vec<i32>,
    /// For the events that were delivered since the last record.
    pub receipts: Vec<Receipt>,
    pub unanswered: Option<Unanswered>,
    /// The sink publishes nothing until the parked events are stored.
    pub sink_awaits_record: bool,
    pub lineage: Lineage,
    pub witness: Witness,
    pub signs: Signs,
    order: Order,
}

pub struct Hub {
    shared: RefCell<Shared>,
    changed: Notify,
}

impl Hub {
    pub fn new(options: &Options) -> Self {
        let (window, pipelined) = (options.window(), options.goes_to_streams());
        let (signs, options) = (Signs::new(options), &options.delivery);
        let policy = Policy {
            window,
            pipelined,
            unroutable: match options.unroutable {
                Unroutable::Park => ledger::Unroutable::Park,
                Unroutable::Wait => ledger::Unroutable::Wait,
                Unroutable::Drop => ledger::Unroutable::Drop,
            },
            grace: options.unroutable_grace,
            max_blocked: MAX_BLOCKED,
            seed: fastrand::u64(..),
        };
        let shared = Shared {
            ledger: Ledger::new(policy, Progress::default()),
            phase: Phase::Running,
            lease: None,
            position: None,
            broker_is_up: false,
            has_synchronous_standby: false,
            has_backlog: true,
            database_time: SystemTime::UNIX_EPOCH,
            delivered_until: Lsn::default(),
            receipted_outboxes: Vec::new(),
            receipts: Vec::new(),
            unanswered: None,
            sink_awaits_record: false,
            lineage: Lineage::default(),
            witness: Witness::default(),
            signs,
            order: options.order,
        };
        Self {
            shared: RefCell::new(shared),
            changed: Notify::new(),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Shared) -> T) -> T {
        look(&self.shared.borrow())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Shared) -> T) -> T {
        let result = change(&mut self.shared.borrow_mut());
        self.changed.notify_waiters();
        result
    }

    /// The letters or the rows that the store lists and the ledger has.
    pub fn held(&self, number: impl Fn(&Origin<Position>) -> Option<i64>) -> Vec<i64> {
        self.read(|shared| {
            shared
                .ledger
                .held()
                .filter_map(|held| number(&held))
                .collect()
        })
    }

    /// Has no deadline: each caller races it with its own.
    pub async fn wait_until(&self, condition: impl Fn(&Shared) -> bool) {
        while !self.read(&condition) {
            self.changed.notified().await;
        }
    }
}

impl Shared {
    /// Hands in an event from the stream or the table.
    pub fn admit(&mut self, event: Event, origin: Origin<Position>, now: Instant) {
        let label = event.label(origin);
        let key = label.key.filter(|_| self.order == Order::Key);
        self.admit_as(event, Label { key, ..label }, now);
    }

    pub fn admit_as(&mut self, event: Event, label: Label<Position>, now: Instant) {
        if self.ledger.size().events == 0 {
            self.signs.note_progress(now);
        }
        // Both are times that the database has reached, so the relay's own clock cannot make it early.
        let reached = self.database_time.max(event.committed_at);
        match event.not_before() {
            Ok(Some(time)) if time > reached => self.ledger.handle_early_event(event, label),
            _ => self.ledger.handle_event(event, label, now),
        }
    }

    /// Takes the sink's answer for an event.
    pub fn settle(&mut self, ticket: Ticket, outcome: Outcome, now: Instant) {
        self.note_outcome(ticket, &outcome, now);
        if let Some(Done { event, failures }) = self.ledger.handle_outcome(ticket, outcome, now) {
            self.receipts.extend(self.receipt(&event, true, failures));
        }
    }

    /// The receipt for an event whose row is to be marked or deleted.
    pub fn receipt(&self, event: &Event, sent: bool, failures: u32) -> Option<Receipt> {
        let outbox = event
            .mapping
            .outbox()
            .filter(|outbox| self.receipted_outboxes.contains(outbox))?;
        let event_id = event.row.get(event.mapping.index(Role::Id)?)?;
        Some(Receipt {
            outbox,
            event_id: str::from_utf8(event_id).ok()?.to_owned(),
            sent,
            failures,
        })
    }

    pub fn may_publish(&self, now: Instant) -> bool {
        self.phase == Phase::Running && self.lease.is_some_and(|lease| now < lease)
    }
}

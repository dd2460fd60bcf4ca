//! The ledger's side of the store: what to write, and which dead letters to bring back.
//!
//! One keeper does this in turns. It stores a [`Record`] before each load of letters.

use std::time::Instant;

use super::window::State;
use super::{Blocked, Label, Ledger, Origin, Progress, Reason, RouteId, Ticket};

/// A checkpoint before which every event is confirmed or stored. Only the ledger makes one.
#[derive(Clone, Debug)]
pub struct Safe<C>(C);

impl<C> Safe<C> {
    pub fn get(&self) -> &C {
        &self.0
    }
}

#[derive(Debug)]
pub struct Parked<E, P> {
    pub event: E,
    pub label: Label<P>,
    pub reason: Reason,
    /// How often the broker has refused or returned it.
    pub failures: u32,
}

/// What to store, in one transaction. After a failure, take a new one: it repeats what was in this.
#[derive(Debug)]
pub struct Record<E, P, C> {
    pub parked: Vec<Parked<E, P>>,
    /// Rows and letters that were delivered.
    pub finished: Vec<Origin<P>>,
    pub progress: Progress<P>,
    pub safe: Option<Safe<C>>,
    changes: u64,
}

/// A request for the letters that may go now, oldest first.
#[derive(Debug)]
pub struct Release {
    /// Routes that have a queue again.
    pub draining: Vec<RouteId>,
    number: u64,
}

impl<E: Clone, P: Copy + Ord, C: Clone> Ledger<E, P, C> {
    /// Whether an event was settled or parked since the last stored record.
    pub fn has_changes(&self) -> bool {
        self.changes != self.recorded_changes
    }

    /// Whether parked events that await their record are what keeps fresh ones out.
    pub fn awaits_record(&self) -> bool {
        !self.parking.is_empty() && self.room().is_none()
    }

    /// Whether an earlier event is parked, and a restart would not know of that.
    pub fn has_unrecorded_before(&self, ticket: Ticket) -> bool {
        self.parking.iter().any(|(parked, _)| *parked < ticket)
    }

    pub fn safe(&self) -> Option<Safe<C>> {
        self.window.safe().cloned().map(Safe)
    }

    pub fn poll_record(&mut self) -> Record<E, P, C> {
        self.blocks.note_recorded();
        let parked = self.parking.iter().filter_map(|(ticket, reason)| {
            let entry = self.window.get(*ticket)?;
            Some(Parked {
                event: entry.event.clone()?,
                label: entry.label,
                reason: reason.clone(),
                failures: entry.failures,
            })
        });
        let unfinished =
            self.window
                .iter()
                .filter_map(|entry| match (entry.label.origin, entry.state) {
                    (Origin::Stream(position), State::Waiting | State::InFlight) => Some(position),
                    _ => None,
                });
        Record {
            parked: parked.collect(),
            finished: self.finished.clone(),
            progress: self.tracker.snapshot(unfinished),
            safe: self.safe(),
            changes: self.changes,
        }
    }

    /// The latest record is durable.
    pub fn handle_recorded(&mut self, record: &Record<E, P, C>) {
        for (ticket, _) in self.parking.drain(..record.parked.len()) {
            self.window.settle(ticket);
        }
        self.finished.drain(..record.finished.len());
        self.recorded_changes = record.changes;
    }

    /// What the store lists but must not hand in again.
    pub fn held(&self) -> impl Iterator<Item = Origin<P>> {
        let unsettled = self
            .window
            .iter()
            .filter(|entry| entry.state != State::Settled);
        unsettled
            .map(|entry| entry.label.origin)
            .chain(self.finished.iter().copied())
    }

    /// An operator has marked letters, or the time of some has come.
    pub fn handle_letters_changed(&mut self) {
        self.blocks.request_release();
    }

    pub fn is_releasing(&self) -> bool {
        self.blocks.is_releasing()
    }

    pub fn poll_release(&self) -> Option<Release> {
        let release = || Release {
            draining: self.blocks.draining(),
            number: self.blocks.release_number(),
        };
        self.blocks.is_releasing().then(release)
    }

    /// The store had no letter left for `release`, and `blocked` is what still rests there.
    /// That picture is void if anything was parked or asked for meanwhile, and the release goes on.
    pub fn handle_released(&mut self, release: &Release, blocked: Blocked, now: Instant) {
        if self.parking.is_empty() && release.number == self.blocks.release_number() {
            self.blocks.complete_release(blocked, now);
        }
    }

    /// A blocked route whose oldest letter should be tried.
    pub fn poll_probe(&mut self, now: Instant) -> Option<RouteId> {
        self.blocks.pop_probe(now)
    }
}

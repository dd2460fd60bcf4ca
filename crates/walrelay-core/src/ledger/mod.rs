//! Decides what to publish, what to park, and how far the source may forget.
//!
//! A pure state machine: inputs are `handle_*`, outputs are `poll_*`, time is an argument.
//!
//! **Nothing is lost.** An event stays in the window until the broker has confirmed it or a
//! [`Record`] that holds it has been stored. A checkpoint rides on the last event before it, and
//! becomes [`Safe`] only when that event and all earlier ones have left.
//!
//! **A key keeps its order.** Only the first event of a key's lane is ever published, so a refusal
//! cannot be overtaken. When that event is parked as unsendable, the whole lane is parked in the same
//! step and the key is blocked. While letters come back, no fresh event is taken in, and the key
//! is unblocked only once none of its letters is left outside the window. A pipelined ledger has no
//! lanes, since its sink keeps the order, but it parks and blocks in the same way. That sink
//! calls an event unsendable only once the earlier ones of its key have their outcomes.
//!
//! **A restart repeats only what was in flight.** A record carries the parked events and the
//! [`Progress`] that covers them, and is stored whole or not at all.

mod blocks;
mod outcomes;
mod progress;
mod record;
mod retries;
mod schedule;
mod types;
mod view;
mod window;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

pub use self::blocks::Blocked;
use self::blocks::Blocks;
pub use self::progress::Progress;
use self::progress::Tracker;
pub use self::record::{Parked, Record, Release, Safe};
use self::retries::Retries;
pub use self::types::*;
use self::window::{State, Window};

/// `E` is an event, `P` its position in the stream, `C` a checkpoint of the stream.
pub struct Ledger<E, P, C> {
    policy: Policy,
    window: Window<E, P, C>,
    /// Oldest first, so that a replay after a lost connection keeps the order.
    ready: BinaryHeap<Reverse<Ticket>>,
    retries: Retries,
    blocks: Blocks,
    tracker: Tracker<P>,
    /// Parked, and not yet stored.
    parking: Vec<(Ticket, Reason)>,
    /// Delivered rows and letters that the store still lists.
    finished: Vec<Origin<P>>,
    changes: u64,
    recorded_changes: u64,
}

impl<E, P: Copy + Ord, C: Clone> Ledger<E, P, C> {
    pub fn new(policy: Policy, progress: Progress<P>) -> Self {
        Self {
            window: Window::new(),
            ready: BinaryHeap::new(),
            retries: Retries::new(policy.seed),
            blocks: Blocks::new(policy.seed),
            tracker: Tracker::new(progress),
            parking: Vec::new(),
            finished: Vec::new(),
            changes: 0,
            recorded_changes: 0,
            policy,
        }
    }

    /// Forgets everything and starts from `progress`. Outcomes of earlier tickets are ignored.
    pub fn reload(&mut self, progress: Progress<P>) {
        let window = self.window.successor();
        *self = Self {
            window,
            ..Self::new(self.policy.clone(), progress)
        };
    }

    /// How much more the window takes. A caller may overshoot the bytes by one event.
    pub fn room(&self) -> Option<Size> {
        let (limit, used) = (self.policy.window, self.window.size());
        (used.events < limit.events && used.bytes < limit.bytes).then(|| Size {
            events: limit.events - used.events,
            bytes: limit.bytes - used.bytes,
        })
    }

    /// Whether the stream or the table may hand in another event.
    pub fn wants_fresh(&self) -> bool {
        self.room().is_some() && !self.blocks.is_releasing() && !self.is_at_block_limit()
    }

    pub fn is_at_block_limit(&self) -> bool {
        self.blocks.len() >= self.policy.max_blocked
    }

    /// Takes an event in, unless it is a replay of one that was seen or stored before.
    pub fn handle_event(&mut self, event: E, label: Label<P>, now: Instant) {
        if !self.is_new(label.origin) {
            return;
        }
        let blocked = label.key.is_some_and(|key| match label.origin {
            // The store checked this letter against every block that it knew of.
            Origin::Letter { .. } => self.blocks.is_unrecorded(key),
            Origin::Stream(_) | Origin::Table(_) => self.blocks.holds_key(key),
        });
        let ticket = self.window.push(event, label);
        if blocked {
            self.park(ticket, Reason::Behind);
        } else if self.policy.pipelined || self.window.join_lane(ticket) {
            self.start(Some(ticket));
        }
        self.end_grace_if_full(now);
    }

    /// Takes an event in only to park it until its time.
    pub fn handle_early_event(&mut self, event: E, label: Label<P>) {
        if self.is_new(label.origin) {
            let ticket = self.window.push(event, Label { key: None, ..label });
            self.park(ticket, Reason::Scheduled);
        }
    }

    /// Says that the stream has no event before `checkpoint` but those handed in.
    pub fn handle_checkpoint(&mut self, checkpoint: C) {
        self.window.push_checkpoint(checkpoint);
    }

    /// The stream starts again, perhaps on a server that never reached the checkpoints seen so far.
    pub fn handle_stream_restart(&mut self) {
        self.window.forget_checkpoints();
        self.blocks.request_release();
    }

    /// The event that [`Self::poll_publish`] would hand out.
    pub fn peek_publish(&self) -> Option<(Ticket, &E)> {
        let Reverse(ticket) = *self.ready.peek()?;
        Some((ticket, self.event(ticket)?))
    }

    /// The next event to publish. The caller owes it an outcome or a disconnect.
    pub fn poll_publish(&mut self) -> Option<(Ticket, &E)> {
        let Reverse(ticket) = self.ready.pop()?;
        let entry = self.window.get_mut(ticket)?;
        entry.state = State::InFlight;
        Some((ticket, entry.event.as_ref()?))
    }

    /// Every publish without an outcome is unknown, and goes again.
    pub fn handle_disconnect(&mut self) {
        for (ticket, entry) in self.window.iter_mut() {
            if entry.state == State::InFlight {
                entry.state = State::Waiting;
                self.ready.push(Reverse(ticket));
            }
        }
    }

    /// When [`Self::handle_time`] has work to do.
    pub fn poll_deadline(&self) -> Option<Instant> {
        self.retries.deadline()
    }

    pub fn handle_time(&mut self, now: Instant) {
        while let Some(ticket) = self.retries.pop_due(now) {
            self.ready.push(Reverse(ticket));
        }
    }

    pub fn event(&self, ticket: Ticket) -> Option<&E> {
        self.window.get(ticket)?.event.as_ref()
    }

    /// The oldest event, when its key's lane is what fills the window and nothing is being refused.
    pub fn hot_key(&self) -> Option<&E> {
        let crowded = self.window.oldest_lane_length() > self.window.size().events / 2;
        let limiting = crowded && self.room().is_none() && self.retries.is_empty();
        self.window.oldest().filter(|_| limiting)
    }

    fn is_new(&mut self, origin: Origin<P>) -> bool {
        match origin {
            Origin::Stream(position) => self.tracker.admit(position),
            Origin::Table(_) | Origin::Letter { .. } => true,
        }
    }

    /// Lets the event that has reached the head of its lane go, or the first after it that may.
    fn start(&mut self, mut head: Option<Ticket>) {
        while let Some((ticket, label)) =
            head.and_then(|ticket| Some((ticket, self.window.get(ticket)?.label)))
        {
            let tries_the_route = label.origin.awaited_route().is_some();
            if self.policy.unroutable == Unroutable::Park
                && !tries_the_route
                && self.blocks.holds_route(label.route)
            {
                self.park(ticket, Reason::Unroutable);
                head = self.window.leave_lane(ticket);
            } else {
                if !self.retries.hold(label.route, ticket) {
                    self.ready.push(Reverse(ticket));
                }
                return;
            }
        }
    }

    fn park(&mut self, ticket: Ticket, reason: Reason) {
        let Some(entry) = self.window.get_mut(ticket) else {
            return;
        };
        entry.state = State::Parking;
        match entry.label.origin {
            Origin::Stream(position) => self.tracker.finish(position),
            Origin::Table(_) => {}
            // A probe that failed leaves all as it was.
            Origin::Letter { unroutable, .. }
                if reason == Reason::Unroutable && unroutable == Some(entry.label.route) => {}
            Origin::Letter { .. } => self.blocks.request_release(),
        }
        self.parking.push((ticket, reason));
        self.changes += 1;
    }
}

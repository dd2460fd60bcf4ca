//! What each answer of the broker does to an event, its key and its route.

use std::cmp::Reverse;
use std::time::Instant;

use super::window::State;
use super::{Done, Label, Ledger, Origin, Outcome, Reason, RouteId, Ticket, Unroutable};

impl<E, P: Copy + Ord, C: Clone> Ledger<E, P, C> {
    /// Hands the event back if this is the end of it.
    pub fn handle_outcome(
        &mut self,
        ticket: Ticket,
        outcome: Outcome,
        now: Instant,
    ) -> Option<Done<E>> {
        let in_flight = self
            .window
            .get_mut(ticket)
            .filter(|entry| entry.state == State::InFlight);
        let entry = in_flight?;
        entry.state = State::Waiting;
        let label = entry.label;
        let dropped = outcome == Outcome::Returned
            && self.policy.unroutable == Unroutable::Drop
            && label.origin.letter().is_none();
        entry.failures += u32::from(outcome != Outcome::Confirmed && !dropped);
        match outcome {
            Outcome::Confirmed => {
                self.blocks.note_routed(label.route);
                if let Some(route) = label.origin.awaited_route() {
                    self.blocks.note_routed(route);
                }
                return self.finish(ticket, label);
            }
            Outcome::Refused => {
                self.retries.note_bound(label.route);
                self.retries.push(label.route, ticket, now);
            }
            Outcome::Returned if dropped => return self.finish(ticket, label),
            Outcome::Returned => self.handle_return(ticket, label, now),
            Outcome::Unsendable(detail) => {
                self.park(ticket, Reason::Unsendable(detail));
                if let Some(key) = label.key {
                    self.blocks.block_key(key);
                }
                self.park_followers(ticket, label);
                self.advance_route(label.route);
            }
        }
        None
    }

    /// A full window stops every key, which is too high a price for a route without a queue.
    pub(super) fn end_grace_if_full(&mut self, now: Instant) {
        while let Some(route) = self
            .retries
            .any_returning()
            .filter(|_| self.room().is_none())
        {
            self.park_route(route, now);
        }
    }

    /// Parks the later events of an unsendable event's key.
    fn park_followers(&mut self, ticket: Ticket, label: Label<P>) {
        let followers: Vec<Ticket> = if self.policy.pipelined && label.key.is_some() {
            let followers = self.window.waiting_after(ticket, label.key);
            self.ready
                .retain(|Reverse(ready)| followers.binary_search(ready).is_err());
            followers
        } else {
            std::iter::successors(Some(ticket), |head| self.window.leave_lane(*head))
                .skip(1)
                .collect()
        };
        for follower in followers {
            self.park(follower, Reason::Behind);
        }
    }

    fn handle_return(&mut self, ticket: Ticket, label: Label<P>, now: Instant) {
        let route = label.route;
        match (label.origin, self.policy.unroutable) {
            // A letter has had its grace, and only an operator may drop it.
            (Origin::Letter { .. }, _) => {
                self.blocks.block_route(route, now);
                self.park_unroutable(ticket);
                self.advance_route(route);
            }
            (_, Unroutable::Wait | Unroutable::Drop) => self.retries.push(route, ticket, now),
            (_, Unroutable::Park) => {
                self.retries.push(route, ticket, now);
                let waited = self.retries.note_return(route, now);
                if waited >= self.policy.grace || self.blocks.holds_route(route) {
                    self.park_route(route, now);
                }
                self.end_grace_if_full(now);
            }
        }
    }

    fn finish(&mut self, ticket: Ticket, label: Label<P>) -> Option<Done<E>> {
        match label.origin {
            Origin::Stream(position) => self.tracker.finish(position),
            stored => self.finished.push(stored),
        }
        self.changes += 1;
        let next = self.window.leave_lane(ticket);
        let done = self.window.settle(ticket);
        // In line first, so that the key's next event cannot be left there with nothing to wake it.
        self.start(next);
        self.advance_route(label.route);
        done
    }

    fn advance_route(&mut self, route: RouteId) {
        self.ready.extend(
            self.retries
                .advance(route)
                .into_iter()
                .flatten()
                .map(Reverse),
        );
    }

    fn park_route(&mut self, route: RouteId, now: Instant) {
        self.blocks.block_route(route, now);
        for ticket in self.retries.remove(route) {
            self.park_unroutable(ticket);
        }
    }

    fn park_unroutable(&mut self, ticket: Ticket) {
        self.park(ticket, Reason::Unroutable);
        let next = self.window.leave_lane(ticket);
        self.start(next);
    }
}

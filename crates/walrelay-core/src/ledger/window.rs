//! The events from the oldest unsettled one on, linked into one lane for each key.

use std::collections::VecDeque;
use std::collections::hash_map::{self, HashMap};

use super::{Done, KeyId, Label, Size, Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    InFlight,
    Parking,
    Settled,
}

pub(super) struct Entry<E, P, C> {
    pub label: Label<P>,
    pub state: State,
    /// Gone once settled.
    pub event: Option<E>,
    /// How often the broker has refused or returned it.
    pub failures: u32,
    next_in_lane: Option<Ticket>,
    checkpoint: Option<C>,
}

struct Lane {
    last: Ticket,
    length: usize,
}

pub(super) struct Window<E, P, C> {
    entries: VecDeque<Entry<E, P, C>>,
    first_ticket: u64,
    bytes: usize,
    lanes: HashMap<KeyId, Lane>,
    safe: Option<C>,
}

impl<E, P, C> Window<E, P, C> {
    pub fn new() -> Self {
        Self {
            entries: VecDeque::new(),
            first_ticket: 0,
            bytes: 0,
            lanes: HashMap::new(),
            safe: None,
        }
    }

    /// An empty window whose tickets follow this one's.
    pub fn successor(&self) -> Self {
        Self {
            first_ticket: self.next_ticket().0,
            ..Self::new()
        }
    }

    pub fn size(&self) -> Size {
        Size {
            events: self.entries.len(),
            bytes: self.bytes,
        }
    }

    pub fn safe(&self) -> Option<&C> {
        self.safe.as_ref()
    }

    pub fn get(&self, ticket: Ticket) -> Option<&Entry<E, P, C>> {
        self.entries
            .get(ticket.0.checked_sub(self.first_ticket)? as usize)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut Entry<E, P, C>> {
        self.entries
            .get_mut(ticket.0.checked_sub(self.first_ticket)? as usize)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry<E, P, C>> {
        self.entries.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Ticket, &mut Entry<E, P, C>)> {
        (self.first_ticket..).map(Ticket).zip(&mut self.entries)
    }

    /// In order.
    pub fn waiting_after(&self, after: Ticket, key: Option<KeyId>) -> Vec<Ticket> {
        let all = (self.first_ticket..).map(Ticket).zip(&self.entries);
        all.filter(|(ticket, entry)| {
            *ticket > after && entry.label.key == key && entry.state == State::Waiting
        })
        .map(|(ticket, _)| ticket)
        .collect()
    }

    pub fn oldest(&self) -> Option<&E> {
        self.entries.front()?.event.as_ref()
    }

    pub fn oldest_lane_length(&self) -> usize {
        let key = self.entries.front().and_then(|entry| entry.label.key);
        key.and_then(|key| self.lanes.get(&key))
            .map_or(0, |lane| lane.length)
    }

    pub fn push(&mut self, event: E, label: Label<P>) -> Ticket {
        let ticket = self.next_ticket();
        self.bytes += label.bytes;
        self.entries.push_back(Entry {
            label,
            state: State::Waiting,
            event: Some(event),
            failures: 0,
            next_in_lane: None,
            checkpoint: None,
        });
        ticket
    }

    pub fn push_checkpoint(&mut self, checkpoint: C) {
        match self.entries.back_mut() {
            Some(entry) => entry.checkpoint = Some(checkpoint),
            None => self.safe = Some(checkpoint),
        }
    }

    pub fn forget_checkpoints(&mut self) {
        self.safe = None;
        self.entries
            .iter_mut()
            .for_each(|entry| entry.checkpoint = None);
    }

    /// Returns whether the event heads its lane.
    pub fn join_lane(&mut self, ticket: Ticket) -> bool {
        let Some(key) = self.get(ticket).and_then(|entry| entry.label.key) else {
            return true;
        };
        let lane = self.lanes.entry(key).or_insert(Lane {
            last: ticket,
            length: 0,
        });
        lane.length += 1;
        let previous = std::mem::replace(&mut lane.last, ticket);
        if previous != ticket
            && let Some(entry) = self.get_mut(previous)
        {
            entry.next_in_lane = Some(ticket);
        }
        previous == ticket
    }

    /// Takes the head of a lane out, and returns the new head.
    pub fn leave_lane(&mut self, ticket: Ticket) -> Option<Ticket> {
        let entry = self.get(ticket)?;
        let (key, next) = (entry.label.key?, entry.next_in_lane);
        if let hash_map::Entry::Occupied(mut lane) = self.lanes.entry(key) {
            lane.get_mut().length -= 1;
            if next.is_none() {
                lane.remove();
            }
        }
        next
    }

    pub fn settle(&mut self, ticket: Ticket) -> Option<Done<E>> {
        let entry = self.get_mut(ticket)?;
        entry.state = State::Settled;
        let done = entry.event.take().map(|event| Done {
            event,
            failures: entry.failures,
        });
        self.bytes -= entry.label.bytes;
        while self
            .entries
            .front()
            .is_some_and(|entry| entry.state == State::Settled)
        {
            let checkpoint = self.entries.pop_front().and_then(|entry| entry.checkpoint);
            self.safe = checkpoint.or(self.safe.take());
            self.first_ticket += 1;
        }
        done
    }

    fn next_ticket(&self) -> Ticket {
        Ticket(self.first_ticket + self.entries.len() as u64)
    }
}

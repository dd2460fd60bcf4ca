//! What the ledger shows to whoever monitors it.

use super::window::State;
use super::{Ledger, Origin, Size, Ticket};

impl<E, P: Copy + Ord, C: Clone> Ledger<E, P, C> {
    /// How much of the window is taken.
    pub fn size(&self) -> Size {
        self.window.size()
    }

    pub fn origin(&self, ticket: Ticket) -> Option<Origin<P>> {
        Some(self.window.get(ticket)?.label.origin)
    }

    /// Oldest first.
    pub fn unsettled(&self) -> impl Iterator<Item = (Origin<P>, &E)> {
        self.window
            .iter()
            .filter_map(|entry| Some((entry.label.origin, entry.event.as_ref()?)))
    }

    /// Whether an earlier event of its key awaits its outcome, as only in a pipelined ledger one can.
    pub fn follows_in_flight(&self, ticket: Ticket) -> bool {
        let key = self.window.get(ticket).and_then(|entry| entry.label.key);
        let mut entries = self.window.iter();
        key.is_some()
            && entries.any(|entry| entry.label.key == key && entry.state == State::InFlight)
    }

    /// Whether the event came back from the dead letters, and so has an old commit time.
    pub fn is_letter(&self, ticket: Ticket) -> bool {
        matches!(self.origin(ticket), Some(Origin::Letter { .. }))
    }

    /// The first unsettled event that is no dead letter.
    pub fn oldest_fresh(&self) -> Option<&E> {
        self.unsettled()
            .find_map(|(origin, event)| origin.letter().is_none().then_some(event))
    }
}

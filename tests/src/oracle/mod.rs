//! The one judge of delivery.
//!
//! The writer announces a commit before it sends it, so an event is known here before it can
//! arrive, and the order of announcements is each key's commit order. A commit whose answer never
//! came stays in doubt: its events may arrive or not, until the table says which was right.
//!
//! A queue is promised each event at least once, and each key in order. A stream is promised more:
//! each event exactly once, and all that it holds in commit order.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::Event;

/// After this many, more violations tell nothing new.
const VIOLATIONS_KEPT: usize = 20;

/// A broken promise, with the id of the event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It was committed, and neither arrived nor was excused.
    Lost(String),
    /// It arrived, but was rolled back.
    RolledBack(String),
    /// It arrived, but nobody had tried to commit it.
    Unknown(String),
    /// It first arrived after a later event of its key, or of its stream.
    OutOfOrder(String),
    /// Streams hold it twice.
    Repeated(String),
    /// It arrived, first or again, with a body other than the one written.
    WrongBody(String),
    /// The slot passed it while it was neither in the queue nor parked.
    PassedBySlot(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub committed: usize,
    /// Events that arrived at least once.
    pub delivered: usize,
    /// Further arrivals, but for those that the broker marked as its own redeliveries.
    pub duplicates: usize,
    /// Committed events that are still to arrive.
    pub outstanding: usize,
}

/// Clones share one record.
#[derive(Clone, Default)]
pub struct Oracle(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    /// In commit order.
    entries: Vec<Entry>,
    index_of: HashMap<Arc<str>, usize>,
    /// Commit position and index of each committed event that is still to arrive.
    outstanding: BTreeSet<(u64, usize)>,
    /// For each sequence that is promised an order, the highest index that has arrived.
    latest: HashMap<Sequence, usize>,
    may_reorder: bool,
    keys_may_overtake: bool,
    hasher: RandomState,
    report: Report,
    violations: Vec<Violation>,
}

/// The hash of a stream's name, of a key, or of both.
#[derive(PartialEq, Eq, Hash)]
struct Sequence {
    stream: Option<u64>,
    key: Option<u64>,
}

/// Keys and bodies are kept as hashes, so that millions of events fit.
struct Entry {
    id: Arc<str>,
    key: Option<u64>,
    body: u64,
    fate: Fate,
    arrived: bool,
    excused: bool,
    is_ordered: bool,
    may_repeat: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    InDoubt,
    /// With a WAL position at or after the end of the commit record.
    Committed(u64),
    RolledBack,
}

impl Oracle {
    /// A commit of `events` is about to be sent.
    pub fn committing(&self, events: &[Event]) {
        let mut record = self.record();
        for event in events {
            record.enter(event);
        }
    }

    /// The commit succeeded, and ends at or before `position` in the WAL.
    pub fn committed(&self, events: &[Event], position: u64) {
        self.decide(events, Fate::Committed(position));
    }

    /// `events` were rolled back, or their commit was lost in a failover.
    pub fn rolled_back(&self, events: &[Event]) {
        self.decide(events, Fate::RolledBack);
    }

    fn decide(&self, events: &[Event], fate: Fate) {
        let mut record = self.record();
        for event in events {
            let index = record.enter(event);
            record.decide(index, fate);
        }
    }

    /// The events of commits whose outcome is not known.
    pub fn in_doubt(&self) -> Vec<String> {
        let record = self.record();
        let entries = record
            .entries
            .iter()
            .filter(|entry| entry.fate == Fate::InDoubt);
        entries.map(|entry| entry.id.to_string()).collect()
    }

    /// Ends all doubt: of those events, the ones in `stored` were committed and the rest were not.
    pub fn resolve(&self, stored: &HashSet<String>) {
        let mut record = self.record();
        for index in 0..record.entries.len() {
            let entry = &record.entries[index];
            if entry.fate == Fate::InDoubt {
                let found = stored.contains(&*entry.id);
                let fate = if found {
                    Fate::Committed(u64::MAX)
                } else {
                    Fate::RolledBack
                };
                record.decide(index, fate);
            }
        }
    }

    pub fn arrived(&self, id: &str, body: &[u8], redelivered: bool) {
        self.record().arrive(None, id, body, redelivered);
    }

    /// The next message in `stream` is this one.
    pub fn appended(&self, stream: &str, id: &str, body: &[u8]) {
        self.record().arrive(Some(stream), id, body, false);
    }

    /// These events need not arrive: they are discarded, dropped or skipped.
    pub fn excuse(&self, ids: impl IntoIterator<Item = impl AsRef<str>>) {
        self.amend(ids, |record, index| {
            record.entries[index].excused = true;
            record.settle(index);
        });
    }

    /// These events are outside the promise of order, as unroutable ones are.
    pub fn exempt_from_order(&self, ids: impl IntoIterator<Item = impl AsRef<str>>) {
        self.amend(ids, |record, index| {
            record.entries[index].is_ordered = false
        });
    }

    /// Streams may hold these events twice, as after `recover` or `replay`.
    pub fn allow_repeats(&self, ids: impl IntoIterator<Item = impl AsRef<str>>) {
        self.amend(ids, |record, index| record.entries[index].may_repeat = true);
    }

    fn amend(
        &self,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
        change: fn(&mut Record, usize),
    ) {
        let mut record = self.record();
        for id in ids {
            if let Some(&index) = record.index_of.get(id.as_ref()) {
                change(&mut record, index);
            }
        }
    }

    /// A stream is promised only the order of each key, as when events are parked.
    pub fn let_keys_overtake(&self) {
        self.record().keys_may_overtake = true;
    }

    /// No event is promised an order, as under `--order commit` when the broker refuses some.
    pub fn allow_reordering(&self) {
        self.record().may_reorder = true;
    }

    /// A new oracle to which nothing has arrived yet, and which knows that just these of the events
    /// were committed, in this order. It can judge the order of commits that overlapped.
    pub fn with_commit_order(&self, ids: &[String]) -> Self {
        let old = self.record();
        let mut new = Record {
            hasher: old.hasher.clone(),
            ..Record::default()
        };
        for &known in ids.iter().filter_map(|id| old.index_of.get(id.as_str())) {
            let Entry { id, key, body, .. } = &old.entries[known];
            let index = new.push(id.clone(), *key, *body);
            new.decide(index, Fate::Committed(0));
        }
        Self(Arc::new(Mutex::new(new)))
    }

    /// The events that a slot at `position` has passed, and that have not arrived.
    pub fn outstanding_at(&self, position: u64) -> Vec<String> {
        let record = self.record();
        let passed = record.outstanding.range(..=(position, usize::MAX));
        passed
            .map(|&(_, index)| record.entries[index].id.to_string())
            .collect()
    }

    /// The slot was at `position`; after that `parked` was read, and then all that was queued.
    pub fn slot_reached(&self, position: u64, parked: &HashSet<String>) {
        for id in self.outstanding_at(position) {
            if !parked.contains(&id) {
                self.record().accuse(Violation::PassedBySlot(id));
            }
        }
    }

    pub fn has_arrived(&self, id: &str) -> bool {
        let record = self.record();
        record
            .index_of
            .get(id)
            .is_some_and(|&index| record.entries[index].arrived)
    }

    /// How many committed events have neither arrived nor are among the `parked`.
    pub fn missing(&self, parked: &HashSet<String>) -> usize {
        let record = self.record();
        if parked.is_empty() {
            return record.outstanding.len();
        }
        let ids = record
            .outstanding
            .iter()
            .map(|&(_, index)| &*record.entries[index].id);
        ids.filter(|id| !parked.contains(*id)).count()
    }

    pub fn report(&self) -> Report {
        let record = self.record();
        Report {
            outstanding: record.outstanding.len(),
            ..record.report
        }
    }

    /// What has gone wrong so far. An event that has yet to arrive is not among it.
    pub fn violations(&self) -> Vec<Violation> {
        self.record().violations.clone()
    }

    /// The judgement, for when nothing more will arrive.
    pub fn verdict(&self) -> Result<Report, Vec<Violation>> {
        self.verdict_excusing(&HashSet::new())
    }

    /// The judgement if the `parked` events need not have arrived yet.
    pub fn verdict_excusing(&self, parked: &HashSet<String>) -> Result<Report, Vec<Violation>> {
        let outstanding = self.outstanding_at(u64::MAX).into_iter();
        let lost = outstanding
            .filter(|id| !parked.contains(id))
            .map(Violation::Lost);
        let mut violations = self.violations();
        violations.extend(lost.take(VIOLATIONS_KEPT));
        if violations.is_empty() {
            Ok(self.report())
        } else {
            Err(violations)
        }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.0.lock().unwrap()
    }
}

impl Record {
    fn enter(&mut self, event: &Event) -> usize {
        if let Some(&index) = self.index_of.get(event.id.as_str()) {
            return index;
        }
        let key = event.key.as_ref().map(|key| self.hasher.hash_one(key));
        let body = self.hasher.hash_one(event.payload.as_slice());
        self.push(event.id.as_str().into(), key, body)
    }

    fn push(&mut self, id: Arc<str>, key: Option<u64>, body: u64) -> usize {
        let index = self.entries.len();
        self.index_of.insert(id.clone(), index);
        self.entries.push(Entry {
            id,
            key,
            body,
            fate: Fate::InDoubt,
            arrived: false,
            excused: false,
            is_ordered: true,
            may_repeat: false,
        });
        index
    }

    fn decide(&mut self, index: usize, fate: Fate) {
        self.settle(index);
        let entry = &mut self.entries[index];
        self.report.committed -= usize::from(matches!(entry.fate, Fate::Committed(_)));
        entry.fate = fate;
        match fate {
            Fate::Committed(position) => {
                self.report.committed += 1;
                if !entry.arrived && !entry.excused {
                    self.outstanding.insert((position, index));
                }
            }
            Fate::RolledBack if entry.arrived => {
                let id = entry.id.to_string();
                self.accuse(Violation::RolledBack(id));
            }
            Fate::RolledBack | Fate::InDoubt => {}
        }
    }

    fn arrive(&mut self, stream: Option<&str>, id: &str, body: &[u8], redelivered: bool) {
        let Some(&index) = self.index_of.get(id) else {
            return self.accuse(Violation::Unknown(id.to_owned()));
        };
        let Entry {
            key,
            fate,
            arrived,
            body: written,
            is_ordered,
            may_repeat,
            ..
        } = self.entries[index];
        if self.hasher.hash_one(body) != written {
            self.accuse(Violation::WrongBody(id.to_owned()));
        }
        if arrived {
            self.report.duplicates += usize::from(!redelivered);
            if stream.is_some() && !may_repeat {
                self.accuse(Violation::Repeated(id.to_owned()));
            }
            return;
        }
        self.entries[index].arrived = true;
        self.report.delivered += 1;
        self.settle(index);
        let whole_stream = stream.is_some() && !self.keys_may_overtake;
        if fate == Fate::RolledBack {
            self.accuse(Violation::RolledBack(id.to_owned()));
        } else if is_ordered && !self.may_reorder && (whole_stream || key.is_some()) {
            let sequence = Sequence {
                stream: stream.map(|name| self.hasher.hash_one(name)),
                key: key.filter(|_| !whole_stream),
            };
            let latest = self.latest.entry(sequence).or_default();
            *latest = index.max(*latest);
            if *latest > index {
                self.accuse(Violation::OutOfOrder(id.to_owned()));
            }
        }
    }

    fn settle(&mut self, index: usize) {
        if let Fate::Committed(position) = self.entries[index].fate {
            self.outstanding.remove(&(position, index));
        }
    }

    fn accuse(&mut self, violation: Violation) {
        if self.violations.len() < VIOLATIONS_KEPT && !self.violations.contains(&violation) {
            self.violations.push(violation);
        }
    }
}

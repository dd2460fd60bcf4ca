//! One schedule: the application, the reader, the publisher, and a storm of faults.

use std::collections::HashMap;
use std::mem::discriminant;
use std::time::{Duration, Instant};

use fastrand::Rng;
use walrelay_core::ledger::{
    KeyId, Label, Origin, Outcome, Policy, Reason, RouteId, Size, Unroutable,
};

use super::broker::{Broker, Publish, ROUTES};
use super::keeper::Keeper;
use super::oracle::Oracle;
use super::store::{Signal, Store, fitting};
use super::trouble::TROUBLE;
use super::{Fact, Index, Ledger, index_of};

const QUIET_STEPS: usize = 400;
const STORMY_STEPS: usize = 800;
const LONGEST_DRAIN: usize = 50_000;

/// Each schedule weighs the steps anew, so that some part is slow and some fault is frequent.
const WORK: [fn(&mut World); 7] = [
    World::step_keeper,
    World::step_keeper,
    World::read,
    World::publish,
    World::route,
    World::answer,
    World::pass_time,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    Stopping,
    Drained,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub policy: Policy,
    pub facts: Vec<Fact>,
    pub store: Store,
    pub oracle: Oracle,
    pub broker: Broker,
    keys: i64,
    /// Of a hundred events or publishes, how many go wrong.
    mishaps: u32,

    pub ledger: Ledger,
    pub phase: Phase,
    pub keeper: Keeper,
    pub signal: Option<Signal>,
    pub has_backlog: bool,
    pub backlog_cursor: Index,
    pub stream_cursor: Index,
    /// Read from the stream, and waiting for the barrier.
    pub batch: Vec<Index>,
}

impl World {
    pub fn new(seed: u64, unroutable: Unroutable) -> Self {
        let mut rng = Rng::with_seed(seed);
        let policy = Policy {
            pipelined: false,
            window: Size {
                events: rng.choice([1, 2, 2, 3, 4, 6, 10]).unwrap(),
                bytes: rng.usize(5..100),
            },
            unroutable,
            grace: Duration::from_millis(rng.choice([0, 100, 60_000]).unwrap()),
            max_blocked: rng.choice([1, 2, 100, 100]).unwrap(),
            seed,
        };
        Self {
            now: Instant::now(),
            facts: Vec::new(),
            store: Store::default(),
            oracle: Oracle::default(),
            broker: Broker::default(),
            keys: rng.i64(1..=4),
            mishaps: rng.choice([0, 5, 15, 40]).unwrap(),
            ledger: Ledger::new(policy.clone(), Default::default()),
            phase: Phase::Running,
            keeper: Keeper::Connect,
            signal: None,
            has_backlog: true,
            backlog_cursor: 0,
            stream_cursor: 0,
            batch: Vec::new(),
            policy,
            rng,
        }
    }

    pub fn run(mut self) {
        if self.rng.u8(..3) == 0 {
            self.commit_transaction();
            self.store.backlog.extend(0..self.facts.len());
            self.store.position = self.facts.len();
            self.facts.iter().for_each(|_| self.oracle.note_row());
        }
        // A quiet start piles up letters for the storm to work on.
        (0..3).for_each(|_| self.commit_transaction());
        (0..self.rng.usize(..QUIET_STEPS)).for_each(|_| self.take_one_of(&WORK));
        self.storm();

        self.mishaps = 0;
        self.broker.queues = Default::default();
        self.facts
            .iter_mut()
            .for_each(|fact| fact.unsendable = false);
        self.drain();

        let fresh = self.facts.len();
        (0..3).for_each(|_| self.commit_transaction());
        self.drain();
        assert_eq!(self.oracle.undelivered(fresh), [0; 0], "fresh events stall");
    }

    fn storm(&mut self) {
        let mut steps = vec![Self::commit_transaction as fn(&mut Self)];
        for (kinds, weights) in [(&WORK[..], [4, 16, 32, 32]), (&TROUBLE[..], [0, 0, 1, 4])] {
            for step in kinds {
                steps.extend(vec![step; self.rng.choice(weights).unwrap()]);
            }
        }
        // Races need the same trouble at the same point of the keeper's round, again and again.
        let mut ambushes = HashMap::new();
        for _ in 0..STORMY_STEPS {
            let before = discriminant(&self.keeper);
            self.take_one_of(&steps);
            let point = discriminant(&self.keeper);
            if point != before && self.rng.u8(..4) == 0 {
                let choose = || TROUBLE.get(self.rng.usize(..2 * TROUBLE.len()));
                if let Some(trouble) = *ambushes.entry(point).or_insert_with(choose) {
                    trouble(self);
                }
            }
        }
    }

    /// The operator sees once to each unsendable letter. All else must mend itself.
    fn drain(&mut self) {
        for _ in 0..LONGEST_DRAIN {
            let store = &self.store;
            if store.position == self.facts.len()
                && store.backlog.is_empty()
                && store.letters.is_empty()
            {
                return;
            }
            let unsendable = store.letters.iter().find(|(_, letter)| {
                let rests = !letter.sending && letter.due_at.is_none();
                rests && matches!(letter.reason, Reason::Unsendable(_))
            });
            match unsendable {
                Some((&index, _)) if self.rng.bool() => self.discard(index),
                Some((&index, _)) => self.mark_for_retry(index),
                None => {}
            }
            self.take_one_of(&WORK);
        }
        panic!("stuck, with {:?} undelivered", self.oracle.undelivered(0));
    }

    fn take_one_of(&mut self, steps: &[fn(&mut Self)]) {
        self.now += Duration::from_micros(1);
        steps[self.rng.usize(..steps.len())](self);
        if self.phase == Phase::Stopping && self.broker.is_idle() {
            self.phase = Phase::Drained;
        }
        self.oracle.check_checkpoint(&self.ledger, &self.store);
    }

    fn goes_wrong(&mut self) -> bool {
        self.rng.u32(..100) < self.mishaps
    }

    fn is_relaying(&self) -> bool {
        self.phase == Phase::Running && !matches!(self.keeper, Keeper::Connect)
    }

    pub fn commit_transaction(&mut self) {
        for left in (0..self.rng.usize(1..=6)).rev() {
            let fact = Fact {
                key: (self.rng.u8(..6) > 0).then(|| KeyId(self.rng.i64(..).rem_euclid(self.keys))),
                route: self.any_route(),
                bytes: self.rng.usize(1..=12),
                ends_transaction: left == 0,
                unsendable: self.goes_wrong(),
            };
            self.facts.push(fact);
            self.oracle.note_commit();
        }
    }

    pub fn any_route(&mut self) -> RouteId {
        RouteId(self.rng.i64(0..ROUTES as i64))
    }

    pub fn hand_in(&mut self, label: Label<Index>) {
        self.ledger
            .handle_event(index_of(label.origin), label, self.now);
        self.oracle
            .check_window(&self.ledger, &self.policy, &self.facts);
    }

    fn read(&mut self) {
        if !self.is_relaying() || self.has_backlog || !self.ledger.wants_fresh() {
            return;
        }
        if self.batch.is_empty() {
            let arrived = self.stream_cursor..self.rng.usize(self.stream_cursor..=self.facts.len());
            self.batch = fitting(arrived, self.ledger.room().unwrap(), &self.facts).collect();
            self.stream_cursor += self.batch.len();
            if self.rng.bool() {
                return;
            }
        }
        for index in std::mem::take(&mut self.batch) {
            self.hand_in(self.facts[index].label(Origin::Stream(index)));
            if self.facts[index].ends_transaction {
                self.ledger.handle_checkpoint(index + 1);
            }
        }
    }

    fn publish(&mut self) {
        self.ledger.handle_time(self.now);
        while self.is_relaying()
            && self.rng.u8(..5) > 0
            && let Some((ticket, &index)) = self.ledger.poll_publish()
        {
            self.oracle.check_publish(index, &self.store);
            if self.facts[index].unsendable {
                let outcome = Outcome::Unsendable("the row is bad".into());
                self.ledger.handle_outcome(ticket, outcome, self.now);
            } else {
                self.broker.inbox.push_back(Publish {
                    ticket,
                    index,
                    route: self.facts[index].route,
                    stale: false,
                });
            }
        }
    }

    pub fn route(&mut self) {
        let mishap = self.goes_wrong().then(|| match self.rng.u8(..3) {
            0 => Outcome::Unsendable("the broker rejects it".into()),
            _ => Outcome::Refused,
        });
        if let Some((publish, outcome)) = self.broker.route_next(mishap) {
            self.oracle.check_routed(publish, outcome, &self.facts);
        }
    }

    fn answer(&mut self) {
        let Some(chosen) = self.rng.choice(0..self.broker.answers.len()) else {
            return;
        };
        let (publish, outcome) = self.broker.answers.swap_remove(chosen);
        if !publish.stale {
            let is_letter = self.store.letters.contains_key(&publish.index);
            let may_drop = self.policy.unroutable == Unroutable::Drop && !is_letter;
            self.oracle.note_answer(publish.index, &outcome, may_drop);
        }
        self.ledger
            .handle_outcome(publish.ticket, outcome, self.now);
    }

    fn pass_time(&mut self) {
        self.now += Duration::from_millis(self.rng.choice([1, 20, 300]).unwrap());
    }

    pub fn start_process(&mut self) {
        self.broker.disconnect();
        self.ledger = Ledger::new(self.policy.clone(), self.store.progress.clone());
        self.phase = Phase::Running;
    }
}

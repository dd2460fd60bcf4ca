//! The ledger's specification, by example. An event is its position in the stream.

mod early;
mod failures;
mod letters;
mod order;
mod refusals;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use walrelay_core::ledger::{
    Blocked, KeyId, Label, Ledger, Origin, Outcome, Policy, Progress, Reason, Record, RouteId,
    Size, Ticket, Unroutable,
};

const NOTHING: [u32; 0] = [];
const ALICE: Option<KeyId> = Some(KeyId(1));
const BOB: Option<KeyId> = Some(KeyId(2));
const ORDERS: RouteId = RouteId(1);
const REFUNDS: RouteId = RouteId(2);
const GRACE: Duration = Duration::from_secs(60);
const EVENT_BYTES: usize = 10;

fn policy() -> Policy {
    Policy {
        pipelined: false,
        window: Size {
            events: 100,
            bytes: 10_000,
        },
        unroutable: Unroutable::Park,
        grace: GRACE,
        max_blocked: 100,
        seed: 1,
    }
}

fn window_of(events: usize) -> Policy {
    let mut policy = policy();
    policy.window.events = events;
    policy
}

fn unsendable() -> Outcome {
    Outcome::Unsendable("too large".into())
}

struct Relay {
    ledger: Ledger<u32, u32, u32>,
    tickets: HashMap<u32, Ticket>,
    now: Instant,
}

impl Relay {
    fn new(policy: Policy) -> Self {
        let mut relay = Self {
            ledger: Ledger::new(policy, Progress::default()),
            tickets: HashMap::new(),
            now: Instant::now(),
        };
        relay.end_release(Blocked::default());
        relay
    }

    fn commit(
        &mut self,
        events: impl IntoIterator<Item = u32>,
        key: Option<KeyId>,
        route: RouteId,
    ) {
        for event in events {
            self.hand_in(event, Origin::Stream(event), key, route);
            self.ledger.handle_checkpoint(event);
        }
    }

    fn hand_in(&mut self, event: u32, origin: Origin<u32>, key: Option<KeyId>, route: RouteId) {
        let label = Label {
            origin,
            key,
            route,
            bytes: EVENT_BYTES,
        };
        self.ledger.handle_event(event, label, self.now);
    }

    fn publish(&mut self) -> Vec<u32> {
        self.ledger.handle_time(self.now);
        let mut events = Vec::new();
        while let Some((ticket, &event)) = self.ledger.poll_publish() {
            self.tickets.insert(event, ticket);
            events.push(event);
        }
        events
    }

    fn answer(&mut self, events: impl IntoIterator<Item = u32>, outcome: Outcome) {
        for event in events {
            self.ledger
                .handle_outcome(self.tickets[&event], outcome.clone(), self.now);
        }
    }

    /// Publishes what may go, and gives all of it the same answer.
    fn exchange(&mut self, outcome: Outcome) -> Vec<u32> {
        let events = self.publish();
        self.answer(events.clone(), outcome);
        events
    }

    fn wait_for_retry(&mut self) -> Duration {
        let delay = self.ledger.poll_deadline().expect("a retry") - self.now;
        self.now += delay;
        delay
    }

    fn record(&mut self) -> Record<u32, u32, u32> {
        let record = self.ledger.poll_record();
        self.ledger.handle_recorded(&record);
        record
    }

    fn record_parked(&mut self) -> Vec<(u32, Reason)> {
        let parked = self.record().parked.into_iter();
        parked.map(|parked| (parked.event, parked.reason)).collect()
    }

    fn end_release(&mut self, blocked: Blocked) {
        let release = self.ledger.poll_release().expect("a release");
        self.ledger.handle_released(&release, blocked, self.now);
    }

    fn safe(&self) -> Option<u32> {
        self.ledger.safe().map(|safe| *safe.get())
    }
}

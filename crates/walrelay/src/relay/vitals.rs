//! How this process is doing, worked out from what its parts leave in the hub.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;
use tokio::time::sleep;
use walrelay_core::Event;
use walrelay_core::ledger::{Outcome, Size, Ticket};

use super::clock::DatabaseClock;
use super::meter::Meter;
use super::{Hub, Phase, Shared};
use crate::config::Options;
use crate::status::Blocker;

const SAMPLE_PERIOD: Duration = Duration::from_millis(250);
/// However long --link-timeout is, a silent server shows after this time.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The signs that the other parts leave.
pub struct Signs {
    pub clock: DatabaseClock,
    pub database_fault: Option<Blocker>,
    pub broker_fault: Option<Blocker>,
    database_heard_at: Option<Instant>,
    /// The last sign of progress: the broker took an event, or one came into an empty window.
    moved_at: Instant,
    /// The last event that the broker refused or returned.
    rebuffed: Option<(Ticket, Outcome)>,
    pub meter: Meter,
    times_events: bool,
    patience: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It has no working connection to the database.
    Connecting,
    Standby,
    Active,
}

/// A copy for the HTTP thread.
#[derive(Clone)]
pub struct Vitals {
    pub taken_at: Instant,
    pub role: Role,
    pub blocker: Option<Blocker>,
    /// Why it is not ready.
    pub unready: Option<String>,
    /// Of the oldest event in the window.
    pub age: Duration,
    pub window: Size,
    pub meter: Meter,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Connecting, Self::Standby, Self::Active];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Standby => "standby",
            Self::Active => "active",
        }
    }
}

impl Signs {
    pub fn new(options: &Options) -> Self {
        Self {
            clock: DatabaseClock::new(),
            database_fault: None,
            broker_fault: None,
            database_heard_at: None,
            moved_at: Instant::now(),
            rebuffed: None,
            meter: Meter::default(),
            times_events: options.monitoring.listen.is_some(),
            patience: options.delivery.link_timeout.min(LONGEST_SILENCE),
        }
    }

    pub fn hear_database(&mut self) {
        (self.database_heard_at, self.database_fault) = (Some(Instant::now()), None);
    }

    pub fn note_progress(&mut self, now: Instant) {
        self.moved_at = now;
    }
}

impl Shared {
    /// Comes before the ledger hears of the outcome, while it still has the event.
    pub(super) fn note_outcome(&mut self, ticket: Ticket, outcome: &Outcome, now: Instant) {
        let Self { signs, ledger, .. } = self;
        signs.meter.count(outcome);
        if *outcome != Outcome::Refused {
            signs.moved_at = now;
        }
        match outcome {
            Outcome::Confirmed => {
                if signs.times_events
                    && !ledger.is_letter(ticket)
                    && let Some(event) = ledger.event(ticket)
                {
                    signs.meter.time(signs.clock.age(event.committed_at, now));
                }
            }
            // A probe of a parked route holds nothing back.
            Outcome::Returned if ledger.is_letter(ticket) => {}
            Outcome::Refused | Outcome::Returned => {
                signs.rebuffed = Some((ticket, outcome.clone()))
            }
            Outcome::Unsendable(_) => {}
        }
    }

    /// The commit time of the oldest event in the window, or since when the relay reads no more.
    pub fn waiting_since(&self) -> Option<SystemTime> {
        let oldest = self.ledger.oldest_fresh().map(|event| event.committed_at);
        let halted = || self.signs.clock.time_at(self.signs.moved_at);
        oldest.or_else(|| self.ledger.is_at_block_limit().then(halted))
    }

    pub fn blocker(&self, now: Instant) -> Option<Blocker> {
        let signs = &self.signs;
        let silence = signs
            .database_heard_at
            .map(|heard| now.saturating_duration_since(heard));
        if let Some(fault) = signs
            .database_fault
            .as_ref()
            .or(signs.broker_fault.as_ref())
        {
            Some(fault.clone())
        } else if silence > Some(LONGEST_SILENCE) {
            Some(Blocker::Database {
                cause: "it has gone silent".into(),
            })
        } else if self.lease.is_none() {
            None
        } else if self.ledger.is_at_block_limit() {
            Some(Blocker::DeadLetters)
        } else if let Some(rebuff) = self.rebuff() {
            Some(rebuff)
        } else if self.is_stalled(now) {
            Some(Blocker::Unconfirmed)
        } else {
            self.ledger
                .hot_key()
                .filter(|_| self.broker_is_up)
                .map(hot_key)
        }
    }

    fn rebuff(&self) -> Option<Blocker> {
        let (ticket, outcome) = self.signs.rebuffed.as_ref()?;
        let route = self.ledger.event(*ticket)?.route().ok()?;
        let (exchange, routing_key) = (route.exchange.into_owned(), route.routing_key.into_owned());
        Some(match outcome {
            Outcome::Refused => Blocker::Refused {
                exchange,
                routing_key,
            },
            _ => Blocker::Unroutable {
                exchange,
                routing_key,
            },
        })
    }

    fn is_stalled(&self, now: Instant) -> bool {
        self.lease.is_some()
            && self.ledger.size().events > 0
            && now.saturating_duration_since(self.signs.moved_at) > self.signs.patience
    }

    pub fn vitals(&self) -> Vitals {
        let (now, signs) = (Instant::now(), &self.signs);
        let role = match (self.lease, signs.database_heard_at, &signs.database_fault) {
            (Some(_), ..) => Role::Active,
            (None, Some(_), None) => Role::Standby,
            (None, ..) => Role::Connecting,
        };
        let blocker = self.blocker(now);
        let unready = match &blocker {
            _ if self.phase != Phase::Running => Some("stopping".into()),
            Some(blocker) if blocker.is_outage() || self.is_stalled(now) => Some(blocker.kind()),
            _ if role == Role::Connecting || !self.broker_is_up => Some("connecting".into()),
            _ => None,
        };
        // What a standby still has in its window, the active relay has sent since.
        let waiting_since = self.waiting_since().filter(|_| role != Role::Standby);
        Vitals {
            taken_at: now,
            role,
            blocker,
            unready,
            age: waiting_since.map_or(Duration::ZERO, |since| signs.clock.age(since, now)),
            window: self.ledger.size(),
            meter: signs.meter.clone(),
        }
    }
}

/// Keeps `copy` fresh. That is all the work that the HTTP server causes on this thread.
pub async fn share(hub: &Hub, copy: watch::Sender<Vitals>) {
    loop {
        sleep(SAMPLE_PERIOD).await;
        copy.send_replace(hub.read(Shared::vitals));
    }
}

fn hot_key(event: &Event) -> Blocker {
    const MOST_CHARS: usize = 200;
    let key = String::from_utf8_lossy(event.key().unwrap_or_default());
    Blocker::HotKey {
        key: key.chars().take(MOST_CHARS).collect(),
    }
}

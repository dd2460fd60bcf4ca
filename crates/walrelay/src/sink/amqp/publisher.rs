//! One connection's work: events from the ledger out, outcomes back in.

use std::time::{Duration, Instant};

use tokio::time::{interval, sleep_until};
use tracing::warn;
use walrelay_core::Event;
use walrelay_core::ledger::{Outcome, Ticket};

use super::confirms::Confirms;
use super::link::Link;
use super::routes::{Routes, Standing};
use super::suspects::Suspects;
use super::{LinkError, encode, handshake};
use crate::config::Options;
use crate::logging::Throttle;
use crate::relay::{Hub, Shared};
use crate::sink::deadline::{Deadline, within};
use crate::sink::stopping;
use crate::status::Blocker;

/// The broker objects to the message itself. Other codes blame the exchange or the permissions.
const PRECONDITION_FAILED: u16 = 406;

pub struct Publisher<'a> {
    link: Link,
    hub: &'a Hub,
    suspects: &'a mut Suspects,
    confirms: Confirms,
    timeout: Duration,
    routes: Routes<'a>,
    deadline: Deadline<u64>,
    /// Nothing more goes until all that is outstanding has its outcome.
    pausing: bool,
    refused_log: Throttle,
    returned_log: Throttle,
}

impl<'a> Publisher<'a> {
    pub fn new(link: Link, hub: &'a Hub, options: &'a Options, suspects: &'a mut Suspects) -> Self {
        Self {
            link,
            hub,
            suspects,
            confirms: Confirms::default(),
            timeout: options.delivery.link_timeout,
            routes: Routes::new(options),
            deadline: Deadline::new(options.delivery.link_timeout),
            pausing: false,
            refused_log: Throttle::default(),
            returned_log: Throttle::default(),
        }
    }

    /// Returns when the relay is stopping and no confirm is outstanding.
    pub async fn run(&mut self) -> Result<(), LinkError> {
        let hub = self.hub;
        let mut watch = interval(self.timeout / 4);
        hub.update(|shared| shared.broker_is_up = true);
        loop {
            if let Some(route) = hub.update(|shared| self.exchange_with(shared))? {
                self.declare(route).await?;
                continue;
            }
            let idle = self.confirms.is_empty();
            let takes_more = !self.pausing && !self.link.wire.is_congested();
            let retry_at = hub.read(|shared| shared.ledger.poll_deadline());
            let has_work = |shared: &Shared| {
                shared.ledger.poll_deadline() != retry_at
                    || (takes_more
                        && shared.ledger.peek_publish().is_some()
                        && shared.may_publish(Instant::now()))
            };
            tokio::select! {
                biased;
                () = stopping(hub), if idle => break,
                transferred = self.link.wire.transfer() => transferred?,
                () = hub.wait_until(has_work) => {}
                () = async { sleep_until(retry_at.unwrap_or_else(Instant::now).into()).await }, if retry_at.is_some() => {}
                _ = watch.tick() => {}
            }
        }
        handshake::close(&mut self.link).await;
        Ok(())
    }

    /// Tells whether an event was to blame for the error, and not the broker.
    pub fn blame_event(&mut self, error: &LinkError) -> bool {
        let LinkError::ChannelClosed { code, text } = error else {
            return false;
        };
        match self.confirms.oldest() {
            Some((_, alone)) if self.confirms.len() == 1 && *code == PRECONDITION_FAILED => {
                self.suspects.convict(alone.body_size);
                let outcome = Outcome::Unsendable(format!("the broker rejects it: {text}"));
                self.hub
                    .update(|shared| shared.settle(alone.ticket, outcome, Instant::now()));
                true
            }
            _ => {
                self.suspects.suspect(self.confirms.len());
                false
            }
        }
    }

    /// One turn with the ledger. Returns a route to declare before the next event can go.
    fn exchange_with(&mut self, shared: &mut Shared) -> Result<Option<Undeclared>, LinkError> {
        let now = Instant::now();
        self.take_outcomes(shared, now)?;
        shared.signs.broker_fault = self
            .link
            .alarm
            .clone()
            .map(|reason| Blocker::Alarm { reason });
        shared.ledger.handle_time(now);
        self.pausing &= !self.confirms.is_empty();
        let undeclared = if shared.may_publish(now) {
            self.publish(shared, now)?
        } else {
            None
        };
        // An alarm is announced, and is waited out.
        let oldest = self.confirms.oldest().filter(|_| self.link.alarm.is_none());
        self.deadline
            .check(oldest.map(|(tag, publish)| (tag, publish.body_size)), now)?;
        Ok(undeclared)
    }

    fn take_outcomes(&mut self, shared: &mut Shared, now: Instant) -> Result<(), LinkError> {
        while let Some(frame) = self.link.try_next()? {
            self.confirms.handle_frame(frame, |publish, outcome| {
                let event = || shared.ledger.event(publish.ticket);
                match outcome {
                    Outcome::Refused if self.refused_log.allows(now) => {
                        log(event(), "the broker refused an event, as a full queue does; retrying");
                    }
                    Outcome::Returned if self.returned_log.allows(now) => {
                        log(event(), "no queue is bound for an event; bind one to its exchange and routing key");
                    }
                    _ => {}
                }

                self.suspects.acquit(publish.body_size);
                shared.settle(publish.ticket, outcome, now);
            })?;
        }
        Ok(())
    }

    fn publish(
        &mut self,
        shared: &mut Shared,
        now: Instant,
    ) -> Result<Option<Undeclared>, LinkError> {
        while !self.pausing
            && !self.link.wire.is_congested()
            && let Some((ticket, event)) = shared.ledger.peek_publish()
        {
            let step = self.try_publish(ticket, event)?;
            match step {
                Step::Sent => drop(shared.ledger.poll_publish()),
                Step::Unsendable(detail) => {
                    shared.ledger.poll_publish();
                    shared.settle(ticket, Outcome::Unsendable(detail), now);
                }
                Step::NoExchange => {
                    if self.returned_log.allows(now) {
                        log(
                            Some(event),
                            "no queue is bound for an event, since its exchange is missing; declare it and bind one",
                        );
                    }
                    shared.ledger.poll_publish();
                    shared.settle(ticket, Outcome::Returned, now);
                }
                Step::Pause => self.pausing = true,
                Step::Declare(route) => return Ok(Some(route)),
            }
        }
        self.routes.forget_missing();
        Ok(None)
    }

    fn try_publish(&mut self, ticket: Ticket, event: &Event) -> Result<Step, LinkError> {
        let message = match event.message() {
            Ok(message) => message,
            Err(unsendable) => return Ok(Step::Unsendable(unsendable.to_string())),
        };
        let alone = self.suspects.must_go_alone(message.body.len());
        match self.routes.standing(&message.route) {
            Standing::Reserved => {
                return Ok(Step::Unsendable(
                    "the exchange starts with amq., which the broker keeps for its own".into(),
                ));
            }
            Standing::Missing => return Ok(Step::NoExchange),
            Standing::Unknown if self.confirms.is_empty() => {
                return Ok(Step::Declare(Undeclared {
                    exchange: message.route.exchange.into_owned(),
                    routing_key: message.route.routing_key.into_owned(),
                }));
            }
            Standing::Unknown => return Ok(Step::Pause),
            Standing::Ready if alone && !self.confirms.is_empty() => return Ok(Step::Pause),
            Standing::Ready => {}
        }
        match encode::frames(&message, self.link.frame_max) {
            Ok(mut frames) => frames.try_for_each(|frame| self.link.queue(&frame))?,
            Err(unsendable) => return Ok(Step::Unsendable(unsendable.to_string())),
        }
        self.confirms.expect(ticket, &message);
        self.pausing = alone;
        Ok(Step::Sent)
    }

    async fn declare(&mut self, route: Undeclared) -> Result<(), LinkError> {
        let prepare = self
            .routes
            .prepare(&mut self.link, route.exchange, route.routing_key);
        within(self.timeout, prepare).await
    }
}

enum Step {
    Sent,
    Unsendable(String),
    NoExchange,
    Pause,
    Declare(Undeclared),
}

struct Undeclared {
    exchange: String,
    routing_key: String,
}

fn log(event: Option<&Event>, what: &str) {
    if let Some(event) = event
        && let Ok(route) = event.route()
    {
        warn!(id = ?event.id(), exchange = ?route.exchange, routing_key = ?route.routing_key, "{what}");
    }
}

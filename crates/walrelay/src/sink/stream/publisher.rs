//! The work on one set of connections: events from the ledger out, confirms back in.

use std::time::Instant;

use tokio::time::interval;
use walrelay_core::StreamShape;
use walrelay_core::ledger::{Outcome, Ticket};

use super::numbering::{Series, number};
use super::producers::{Fault, Found, Producers, Staging};
use super::{Cluster, refused};
use crate::relay::{Hub, Shared};
use crate::sink::deadline::Deadline;
use crate::sink::{Ending, stopping};

pub struct Publisher<'a> {
    cluster: Cluster<'a>,
    producers: Producers,
    hub: &'a Hub,
    /// The tenure in which the producers were declared.
    epoch: Option<i64>,
    /// What the next event needs, once all before it are delivered.
    undeclared: Option<Undeclared>,
    /// The next event is unsendable. Parked now, it would block earlier ones of its key after a restart.
    awaits_key: bool,
}

struct Undeclared {
    stream: String,
    shape: StreamShape,
    series: Series,
    first_id: u64,
}

impl<'a> Publisher<'a> {
    pub fn new(cluster: Cluster<'a>, hub: &'a Hub) -> Self {
        Self {
            cluster,
            producers: Producers::default(),
            hub,
            epoch: None,
            undeclared: None,
            awaits_key: false,
        }
    }

    pub async fn run(mut self) -> Result<Ending, Fault> {
        let (hub, limit) = (self.hub, self.cluster.options.delivery.link_timeout);
        let (mut watch, mut deadline) = (interval(limit / 4), Deadline::new(limit));
        hub.update(|shared| shared.broker_is_up = true);
        let ending = loop {
            if hub.read(|shared| is_outdated(self.epoch, shared)) {
                break Ending::Again;
            }
            hub.update(|shared| self.exchange_with(shared))?;
            let is_idle = !self.producers.has_in_flight();
            let staged = self.producers.last_staged();
            if let Some(undeclared) = self.undeclared.take_if(|_| is_idle && staged.is_none()) {
                self.declare(undeclared).await?;
                continue;
            }
            let (epoch, takes_more) = (self.epoch, self.takes_more());
            let has_work = |shared: &Shared| {
                let has_event = takes_more && shared.ledger.peek_publish().is_some();
                let may_send = staged.is_some() && !shared.sink_awaits_record;
                is_outdated(epoch, shared) || ((has_event || may_send) && may_publish(shared))
            };
            tokio::select! {
                biased;
                () = stopping(hub), if is_idle => break Ending::Stopped,
                transferred = self.cluster.transfer() => transferred?,
                () = hub.wait_until(has_work) => {}
                _ = watch.tick() => {
                    let oldest = self.producers.oldest_in_flight();
                    deadline.check(oldest.map(|publish| (publish.ticket, publish.size)), Instant::now())?;
                }
            }
        };
        self.cluster.close().await;
        Ok(ending)
    }

    fn takes_more(&self) -> bool {
        self.undeclared.is_none()
            && !self.awaits_key
            && self.producers.takes_more()
            && !self.cluster.is_congested()
    }

    /// One turn with the ledger.
    fn exchange_with(&mut self, shared: &mut Shared) -> Result<(), Fault> {
        let now = Instant::now();
        let deliver = |ticket| shared.settle(ticket, Outcome::Confirmed, now);
        self.producers.take_replies(&mut self.cluster, deliver)?;
        self.awaits_key &= self.producers.has_in_flight() || self.producers.last_staged().is_some();
        // A fault in declaring would come back with the next event.
        if self.producers.has_in_flight()
            || shared.ledger.size().events == 0
            || shared.lease.is_none()
        {
            shared.signs.broker_fault = None;
        }
        if !may_publish(shared) {
            return Ok(());
        }
        while self.takes_more()
            && let Some((ticket, _)) = shared.ledger.peek_publish()
        {
            self.epoch = Some(shared.lineage.epoch);
            match self.stage(shared, ticket) {
                Staging::Done => drop(shared.ledger.poll_publish()),
                Staging::Undeclared => {}
                Staging::Unsendable(_) if shared.ledger.follows_in_flight(ticket) => {
                    self.awaits_key = true
                }
                Staging::Unsendable(detail) => {
                    shared.ledger.poll_publish();
                    shared.settle(ticket, Outcome::Unsendable(detail), now);
                }
            }
        }
        match self.producers.last_staged() {
            Some(last) if shared.ledger.has_unrecorded_before(last) => {
                shared.sink_awaits_record = true
            }
            Some(_) => self
                .producers
                .send(&mut self.cluster, shared.witness.offset())?,
            None => {}
        }
        Ok(())
    }

    fn stage(&mut self, shared: &Shared, ticket: Ticket) -> Staging {
        let event = shared
            .ledger
            .event(ticket)
            .zip(shared.ledger.origin(ticket));
        let Some((event, (series, id))) =
            event.and_then(|(event, origin)| Some((event, number(origin, event)?)))
        else {
            return Staging::Unsendable("it has no publishing id".into());
        };
        let message = match event.message() {
            Ok(message) => message,
            Err(unsendable) => return Staging::Unsendable(unsendable.to_string()),
        };
        let staging = self
            .producers
            .stage(&self.cluster, ticket, (series, id), &message);
        if matches!(staging, Staging::Undeclared) {
            self.undeclared = Some(Undeclared {
                stream: message.route.exchange.into_owned(),
                shape: event.mapping.stream_shape().cloned().unwrap_or_default(),
                series,
                first_id: id,
            });
        }
        staging
    }

    /// Trusts the new producers at once, unless the broker would drop ids for a commit that is in doubt.
    async fn declare(
        &mut self,
        Undeclared {
            stream,
            shape,
            series,
            first_id,
        }: Undeclared,
    ) -> Result<(), Fault> {
        let routing = self.hub.read(|shared| shared.lineage.routing).to_be_bytes();
        let declare =
            self.producers
                .declare(&mut self.cluster, (&stream, &shape), series, &routing);
        let Found { last_id, witnesses } = declare.await?;
        self.hub.update(|shared| {
            // Without a lease another relay may have been at work. The next turn declares anew.
            if !may_publish(shared)
                || is_outdated(self.epoch, shared)
                || (last_id >= first_id && doubt(shared, series, last_id))
            {
                return Ok(());
            }
            // Under any series, since the first to publish replaces the witness.
            if !witnesses.iter().all(|offset| shared.witness.knows(*offset)) {
                return Err(Fault::Hole(refused(
                    "a restore or a failover has lost dead letters that the stream has passed",
                    "the relay sends those events, and repeats the ones after them",
                )));
            }
            self.producers.trust(&stream, series);
            Ok(())
        })
    }
}

/// Asks for a proof of the commit that the broker's last id names, if it needs one, and tells so.
pub fn doubt(shared: &mut Shared, series: Series, last_id: u64) -> bool {
    let is_ours = |(origin, event)| number(origin, event) == Some((series, last_id));
    let unproven = series
        .mark(last_id)
        .filter(|mark| shared.lineage.proven < Some(*mark));
    let doubt = unproven.filter(|_| !shared.ledger.unsettled().any(is_ours));
    shared.lineage.doubt = shared.lineage.doubt.max(doubt);
    doubt.is_some()
}

/// A new tenure may have another ledger, or another history.
fn is_outdated(epoch: Option<i64>, shared: &Shared) -> bool {
    epoch.is_some_and(|epoch| epoch != shared.lineage.epoch)
}

fn may_publish(shared: &Shared) -> bool {
    shared.may_publish(Instant::now()) && shared.lineage.is_settled()
}

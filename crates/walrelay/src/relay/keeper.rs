//! Keeps the store in step with the ledger: records its progress, reports that to the slot, and
//! brings in what the store holds for it.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep_until;
use tracing::warn;
use walrelay_core::Event;
use walrelay_core::ledger::{Parked, Reason, Record};
use walrelay_postgres::{Lsn, Reporter};

use super::herald::Herald;
use super::loader::{Loader, wants_backlog};
use super::tenure::Tenure;
use super::{Phase, Shared};
use crate::config::Source;
use crate::failure::{Failure, Result};
use crate::logging::Throttle;
use crate::source::{Checkpoint, Position};
use crate::store::Guard;

const TICK: Duration = Duration::from_millis(250);
/// Storing a position writes WAL, which would bring the next one. So an idle outbox moves in steps.
const IDLE_STEP: u64 = 8 << 20;
/// The WAL that a slot retains shrinks only at a report, some time after its position has moved.
/// While an open transaction pins it, the reports thin out.
const FIRST_NUDGE: Duration = Duration::from_secs(5);
const LONGEST_NUDGE: Duration = Duration::from_secs(600);
/// Receipts wait in memory for their record.
const MAX_RECEIPTS: usize = 16_384;

pub struct Keeper<'a> {
    tenure: &'a Tenure<'a>,
    guard: &'a Guard<'a>,
    /// None when polling.
    reporter: Option<Reporter>,
    loader: Loader<'a>,
    restart_lsn: Lsn,
    pinned_since: Instant,
    letter_signal: Option<(i64, i64, Option<SystemTime>)>,
    has_paced: bool,
    recorded_at: Instant,
    herald: Herald,
    parked_log: Throttle,
}

/// A record that was taken, and may or may not be in the store.
pub struct Unanswered {
    record: Rc<Record<Event, Position, Checkpoint>>,
    /// How many of the hub's receipts went with it.
    receipts: usize,
    earlier_writes: i64,
}

impl<'a> Keeper<'a> {
    pub fn new(tenure: &'a Tenure<'a>, guard: &'a Guard<'a>, reporter: Option<Reporter>) -> Self {
        Self {
            loader: Loader::new(tenure),
            restart_lsn: Lsn::default(),
            pinned_since: Instant::now(),
            letter_signal: None,
            has_paced: false,
            recorded_at: Instant::now(),
            herald: Herald::default(),
            parked_log: Throttle::default(),
            tenure,
            guard,
            reporter,
        }
    }

    /// Returns once the last record of a clean stop is stored.
    pub async fn run(&mut self) -> Result<()> {
        let (hub, window) = (self.tenure.hub, self.tenure.options.window().events);
        let database = &self.tenure.options.database;
        let period = if database.source == Source::Poll {
            TICK.min(database.poll_interval)
        } else {
            TICK
        };
        self.conclude_record();
        let mut tick = Instant::now() + period;
        loop {
            let on_tick = tokio::select! {
                biased;
                () = sleep_until(tick.into()) => true,
                () = hub.wait_until(|shared| is_urgent(shared, window)) => false,
            };
            let phase = hub.read(|shared| shared.phase);
            if hub.read(|shared| self.has_news(shared)) {
                self.record().await?;
            } else if on_tick {
                self.inspect().await?;
            }
            match phase {
                Phase::Running => {
                    self.loader.load().await?;
                    if on_tick {
                        self.loader.look_around(self.has_paced).await?;
                    }
                }
                Phase::Stopping => {}
                Phase::Drained => return Ok(()),
            }
            if on_tick {
                self.herald.report(self.tenure).await?;
                tick = Instant::now() + period;
            }
        }
    }

    /// Checks the catalog and renews the lease.
    pub async fn inspect(&mut self) -> Result<()> {
        let Tenure {
            hub,
            options,
            epoch,
            walsender_pid,
            ..
        } = *self.tenure;
        let (asked_at, safe) = (Instant::now(), hub.read(|shared| shared.ledger.safe()));
        let inspection = self.guard.check().await?;
        if inspection.epoch != epoch || inspection.active_pid != walsender_pid {
            return Err(Failure::Interrupted(
                "the slot is no longer held by this relay's connection",
            ));
        }
        let restart_lsn = inspection.restart_lsn.unwrap_or_default();
        if restart_lsn != self.restart_lsn
            || !safe
                .as_ref()
                .is_some_and(|safe| is_far(safe.get().lsn, restart_lsn))
        {
            (self.restart_lsn, self.pinned_since) = (restart_lsn, asked_at);
        }
        self.has_paced = inspection.has_paced;
        let previous = self.letter_signal.replace(inspection.letter_signal);
        hub.update(|shared| {
            shared.lease = Some(asked_at + options.delivery.link_timeout / 2);
            shared.has_synchronous_standby = inspection.has_synchronous_standby;
            shared.database_time = inspection.now;
            shared
                .signs
                .clock
                .correct(inspection.now, asked_at, Instant::now());
            shared.signs.hear_database();
            shared.delivered_until = safe.map(|safe| safe.get().lsn).unwrap_or_default();
            if previous != self.letter_signal {
                shared.ledger.handle_letters_changed();
            }
        });
        Ok(())
    }

    fn has_news(&self, shared: &Shared) -> bool {
        let stored = shared.position.unwrap_or_default();
        let worth_storing = shared.ledger.safe().is_some_and(|safe| {
            let checkpoint = safe.get();
            let far_from = |earlier| is_far(checkpoint.lsn, earlier);
            let nudge_after = (self.pinned_since.elapsed() / 2).clamp(FIRST_NUDGE, LONGEST_NUDGE);
            checkpoint
                .last_commit
                .is_some_and(|commit| commit.commit_lsn >= stored)
                || far_from(stored)
                || (checkpoint.is_marker && checkpoint.lsn > stored)
                || (checkpoint.lsn > stored
                    && far_from(self.restart_lsn)
                    && self.recorded_at.elapsed() >= nudge_after)
        });
        worth_storing || shared.ledger.has_changes()
    }

    async fn record(&mut self) -> Result<()> {
        let Tenure {
            hub,
            store,
            epoch,
            memory,
            ..
        } = *self.tenure;
        let (record, receipts) = hub.update(|shared| {
            let record = Rc::new(shared.ledger.poll_record());
            let failed = record
                .parked
                .iter()
                .filter(|parked| parked.reason != Reason::Scheduled);
            let failed =
                failed.filter_map(|parked| shared.receipt(&parked.event, false, parked.failures));
            let receipts: Vec<_> = shared.receipts.iter().cloned().chain(failed).collect();
            shared.unanswered = Some(Unanswered {
                record: record.clone(),
                receipts: shared.receipts.len(),
                earlier_writes: memory.writes.get(),
            });
            (record, receipts)
        });
        let parkings = (!record.parked.is_empty())
            .then(|| hub.read(|shared| shared.witness.with_parking(memory.writes.get() + 1)));
        // After the record was taken, so that the check covers every position in it.
        self.inspect().await?;
        memory.writes.set(
            store
                .record(epoch, &record, &receipts, parkings.as_deref())
                .await?,
        );
        self.conclude_record();
        Ok(())
    }

    /// Tells the ledger of its last record, if that was stored. The count of writes shows so even
    /// after a lost answer, when a repeat would raise the rows' retry counts again.
    fn conclude_record(&mut self) {
        let Tenure { hub, memory, .. } = *self.tenure;
        let stored = hub
            .update(|shared| shared.unanswered.take())
            .filter(|sent| memory.writes.get() > sent.earlier_writes);
        let Some(Unanswered {
            record, receipts, ..
        }) = stored
        else {
            return;
        };
        self.recorded_at = Instant::now();
        let position = hub.update(|shared| {
            shared.ledger.handle_recorded(&record);
            shared.sink_awaits_record = false;
            if !record.parked.is_empty() {
                shared.witness.handle_parking(memory.writes.get());
            }
            shared.receipts.drain(..receipts);
            shared.position = shared
                .position
                .max(record.safe.as_ref().map(|safe| safe.get().lsn));
            shared.position
        });
        if let Some(reporter) = &self.reporter {
            reporter.report(position.unwrap_or_default());
        }
        for parked in &record.parked {
            self.log_parked(parked);
        }
    }

    fn log_parked(
        &mut self,
        Parked {
            event,
            label,
            reason,
            ..
        }: &Parked<Event, Position>,
    ) {
        let is_failed_probe =
            label.origin.awaited_route() == Some(label.route) && *reason == Reason::Unroutable;
        if !is_failed_probe
            && *reason != Reason::Scheduled
            && self.parked_log.allows(self.recorded_at)
        {
            let (id, detail) = (event.id(), reason.detail());
            warn!(
                ?id,
                reason = reason.name(),
                ?detail,
                "parked an event; see `walrelay dead-letters list`"
            );
        }
    }
}

fn is_far(later: Lsn, earlier: Lsn) -> bool {
    later.0.saturating_sub(earlier.0) >= IDLE_STEP
}

/// Whether something waits on the keeper that should not wait for the tick.
fn is_urgent(shared: &Shared, window: usize) -> bool {
    let has_room_for_batch = shared
        .ledger
        .room()
        .is_some_and(|room| room.events > window / 2);
    let wants_batch = shared.ledger.is_releasing() || wants_backlog(shared);
    match shared.phase {
        Phase::Running => {
            shared.ledger.awaits_record()
                || shared.sink_awaits_record
                || shared.receipts.len() >= MAX_RECEIPTS
                || (wants_batch && has_room_for_batch)
        }
        Phase::Stopping => false,
        Phase::Drained => true,
    }
}

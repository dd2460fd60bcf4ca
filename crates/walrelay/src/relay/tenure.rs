//! A tenure is one spell of holding the slot: from taking it until either connection fails.
//!
//! Both connections end together. A fast shutdown ends the SQL one first, and the walsender would
//! otherwise wait for a report that the relay may never be able to give.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::{sleep, timeout};

use tracing::{info, warn};
use walrelay_postgres::Error;

use super::keeper::Keeper;
use super::reader::Reader;
use super::witness::Witness;
use super::{Hub, Phase, janitor, lineage, reconnect_delays, seat};

use crate::config::{AfterConfirm, Options, SetUp};
use crate::failure::{Damage, Failure, LOCK_NOT_AVAILABLE, Result};
use crate::set_up::set_up_at_start;
use crate::source::Commit;
use crate::status::Blocker;
use crate::store::{Outbox, State, Store};

const LONGEST_PATIENCE: Duration = Duration::from_secs(3600);

/// What this process carries from one tenure to the next.
pub struct Memory {
    holder: i64,
    history: Cell<Option<i32>>,
    /// The records that it knows to be stored.
    pub writes: Cell<i64>,
    /// The last transaction of which it took an event.
    pub last_commit: Cell<Option<Commit>>,
}

/// What the reader and the keeper of one tenure share.
pub struct Tenure<'a> {
    pub options: &'a Options,
    pub outboxes: &'a [Outbox],
    pub hub: &'a Hub,
    pub memory: &'a Memory,
    pub store: &'a Store,
    pub epoch: i64,
    /// None when polling.
    pub walsender_pid: Option<i32>,
}

/// Returns after a clean stop, or with a failure that no retry can mend.
pub async fn run(options: &Options, hub: &Hub) -> Result<()> {
    let memory = Memory {
        holder: fastrand::i64(..),
        history: Cell::new(None),
        writes: Cell::new(0),
        last_commit: Cell::new(None),
    };
    let (mut delays, mut patience) = (reconnect_delays(), options.delivery.link_timeout);
    loop {
        let writes = memory.writes.get();
        let failure = match hold_slot(options, hub, &memory, patience).await {
            Err(failure) if failure.is_transient() => failure,
            outcome => return outcome,
        };
        let had_lease = hub.update(|shared| {
            shared.lineage.proven = None;
            shared.lease.take().is_some()
        });
        if matches!(failure, Failure::Interrupted(lineage::UNSETTLED)) {
            continue;
        }
        if memory.writes.get() != writes {
            (delays, patience) = (reconnect_delays(), options.delivery.link_timeout);
        } else if had_lease && failure.is_timeout() {
            // A server that is slow, not gone, must be able to finish what it is at.
            patience = LONGEST_PATIENCE.min(patience * 2);
        }
        let waits_for_standby = failure.is_timeout() || failure.has_sqlstate(&[LOCK_NOT_AVAILABLE]);
        let fault = if waits_for_standby && hub.read(|shared| shared.has_synchronous_standby) {
            warn!("the database is unavailable, or its synchronous standby is: {failure}");
            Blocker::Standby
        } else {
            warn!("the database is unavailable: {failure}");
            Blocker::Database {
                cause: failure.to_string(),
            }
        };
        hub.update(|shared| shared.signs.database_fault = Some(fault));
        tokio::select! {
            () = sleep(delays.next().unwrap_or_default()) => {}
            () = nothing_left_to_store(hub) => return Ok(()),
        }
    }
}

async fn nothing_left_to_store(hub: &Hub) {
    hub.wait_until(|shared| shared.phase == Phase::Drained && !shared.ledger.has_changes())
        .await;
}

async fn hold_slot(
    options: &Options,
    hub: &Hub,
    memory: &Memory,
    patience: Duration,
) -> Result<()> {
    let open = async {
        if options.database.set_up == SetUp::AtStart && memory.history.get().is_none() {
            set_up_at_start(options, patience).await?;
        }
        Store::open(&options.database, Some(patience)).await
    };
    let store = tokio::select! {
        store = open => store?,
        () = nothing_left_to_store(hub) => return Ok(()),
    };
    let outcome = tokio::select! {
        biased;
        outcome = relay(options, hub, memory, &store, patience) => outcome,
        () = store.session().closed() => Err(Error::Closed.into()),
    };
    if let Err(Failure::Unsafe(
        damage @ (Damage::Forked | Damage::Unpublished(_) | Damage::Uncovered(_)),
    )) = &outcome
    {
        hub.update(|shared| shared.lease = None);
        store.halt(&damage.to_string()).await?;
    }
    outcome
}

async fn relay(
    options: &Options,
    hub: &Hub,
    memory: &Memory,
    store: &Store,
    patience: Duration,
) -> Result<()> {
    let guard = store.guard(options).await?;
    if memory.history.get().is_none() {
        // Later, a row that does not fit is parked. At the start it is a mistake in the settings.
        guard.check().await?;
        store.checked_tables(options).await?;
    }
    let mut slot = tokio::select! {
        taken = seat::take(options, hub, memory, store, &guard) => taken?,
        () = nothing_left_to_store(hub) => return Ok(()),
    };
    lineage::leave_hole(hub, store).await?;
    let state = store.take_over(Some(memory.holder)).await?;
    guard.inspect_fully().await?.ensure_sound()?;

    let outboxes = &store.outboxes(options).await?;
    let walsender_pid = slot.as_ref().map(|slot| slot.walsender_pid);
    let tenure = Tenure {
        options,
        outboxes,
        hub,
        memory,
        store,
        epoch: state.epoch,
        walsender_pid,
    };
    let reporter = slot.as_ref().map(|slot| slot.stream.reporter());
    let mut reader = slot.as_mut().map(|slot| {
        slot.stream.set_silence_limit(patience);
        Reader::new(&tenure, &mut slot.stream, memory.commit_to_meet(&state))
    });
    let position = state.position;
    tenure.resume(state, reader.as_mut()).await?;
    if let Some(reporter) = &reporter {
        reporter.report(position.unwrap_or_default());
    }

    let mut keeper = Keeper::new(&tenure, &guard, reporter);
    keeper.inspect().await?;
    let tables: Vec<_> = outboxes
        .iter()
        .map(|outbox| &outbox.table.sql_name)
        .collect();
    info!(
        database = store.session().address(),
        ?tables,
        position = position.map(display),
        "relaying"
    );
    tokio::select! {
        biased;
        Some(failure) = OptionFuture::from(reader.as_mut().map(Reader::run)) => return Err(failure),
        () = hub.wait_until(|shared| !shared.lineage.is_settled()) => {
            // While the slot is held, so that no standby goes on under the old names.
            lineage::leave_hole(hub, store).await?;
            return Err(Failure::Interrupted(lineage::UNSETTLED));
        }
        stopped = keeper.run() => stopped?,
        never = janitor::run(&tenure) => match never {},
    }
    if let Some(slot) = slot {
        // The position is stored, so a slot that has not heard of it costs nothing but some WAL.
        let _ = timeout(Duration::from_secs(1), slot.stream.finish()).await;
    }
    if let Err(failure) = janitor::finish_marking(store, outboxes).await {
        warn!("some delivered rows are not marked yet, which the next run makes up for: {failure}");
    }
    Ok(())
}

impl Tenure<'_> {
    /// Keeps the ledger if the stored state is the one that this process left, and else reloads it.
    async fn resume(&self, state: State, reader: Option<&mut Reader<'_>>) -> Result<()> {
        let Self {
            hub,
            memory,
            outboxes,
            store,
            ..
        } = self;
        if state.holder == Some(memory.holder) && state.writes >= memory.writes.get() {
            if let Some(reader) = reader {
                reader.catch_up().await?;
            }
            hub.update(|shared| shared.ledger.handle_stream_restart());
        } else {
            hub.update(|shared| {
                shared.ledger.reload(state.progress);
                shared.receipts.clear();
                shared.unanswered = None;
                shared.witness = Witness::new(state.parkings);
            });
            memory.writes.set(state.writes);
            store.set_holder(state.epoch, memory.holder).await?;
        }
        memory.history.set(Some(state.history));
        memory.writes.set(state.writes);
        let receipted = outboxes
            .iter()
            .filter(|outbox| outbox.table.after_confirm() != AfterConfirm::Keep);
        hub.update(|shared| {
            (shared.position, shared.has_backlog) = (state.position, true);
            shared.sink_awaits_record = false;
            shared
                .lineage
                .begin_tenure(self.epoch, state.incarnation, self.options, outboxes);
            shared.receipted_outboxes = receipted.map(|outbox| outbox.id).collect();
        });
        Ok(())
    }
}

impl Memory {
    /// A commit that the stream must bring again, unless the server's history has forked.
    pub fn commit_to_meet(&self, state: &State) -> Option<Commit> {
        let same_history = self.history.get() == Some(state.history);
        self.last_commit
            .get()
            .filter(|commit| same_history && state.position <= Some(commit.commit_lsn))
    }
}

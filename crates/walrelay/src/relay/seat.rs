//! Waits for this relay's turn: the slot, or when polling, a lock.

use std::time::Duration;

use tokio::time::sleep;
use tracing::info;
use walrelay_postgres::{Lsn, ReplicationStream};

use super::tenure::Memory;
use super::{Hub, lineage};
use crate::config::{Options, Source};
use crate::failure::{Damage, OBJECT_IN_USE, Result};
use crate::source::Peek;
use crate::store::{Guard, State, Store};

const STANDBY_POLL: Duration = Duration::from_millis(250);
const OVERLAP_BATCH: usize = 20_000;

pub struct Slot {
    pub stream: ReplicationStream,
    pub walsender_pid: i32,
}

/// Stands by for as long as another relay is active. A polling relay has no slot.
pub async fn take(
    options: &Options,
    hub: &Hub,
    memory: &Memory,
    store: &Store,
    guard: &Guard<'_>,
) -> Result<Option<Slot>> {
    store.announce_relay().await?;
    let mut announced = false;
    loop {
        let inspection = guard.check().await?;
        hub.update(|shared| shared.has_synchronous_standby = inspection.has_synchronous_standby);
        match (options.database.source, inspection.active_pid) {
            (Source::Poll, _) if store.try_lock(options.delivery.link_timeout).await? => {
                return Ok(None);
            }
            (Source::Wal, None) => match open_slot(options, hub, memory, store).await {
                Ok(None) => continue,
                Err(failure) if failure.has_sqlstate(&[OBJECT_IN_USE]) => {}
                taken => return taken,
            },
            (_, pid) if !std::mem::replace(&mut announced, true) => {
                info!(
                    pid,
                    "standing by: another relay named {} is active", options.database.name
                );
            }
            _ => {}
        }
        hub.update(|shared| shared.signs.hear_database());
        sleep(STANDBY_POLL).await;
    }
}

/// None if something had to be done first.
async fn open_slot(
    options: &Options,
    hub: &Hub,
    memory: &Memory,
    store: &Store,
) -> Result<Option<Slot>> {
    let state = store.state().await?;
    if let Some(until) = state.overlap_until {
        settle_overlap(options, store, &state, until).await?;
        store.slot_holder().await?;
        return Ok(None);
    }
    if let Some(mark) = hub.read(|shared| shared.lineage.doubt) {
        lineage::prove(options, store, mark).await?;
        hub.update(|shared| (shared.lineage.doubt, shared.lineage.proven) = (None, Some(mark)));
        store.slot_holder().await?;
        return Ok(None);
    }
    let (connection, flushed_lsn) = store.walsender(options.delivery.link_timeout).await?;
    if memory
        .commit_to_meet(&state)
        .is_some_and(|commit| flushed_lsn <= commit.commit_lsn)
    {
        return Err(Damage::Forked.into());
    }
    let walsender_pid = connection.backend_pid();
    let stream = store
        .start_stream(connection, state.position.unwrap_or_default())
        .await?;
    Ok(Some(Slot {
        stream,
        walsender_pid,
    }))
}

/// A row that committed after the slot's start and before the table was scanned is in both.
/// The stream keeps it, since it has the commit order.
async fn settle_overlap(options: &Options, store: &Store, state: &State, until: Lsn) -> Result<()> {
    let outboxes = store.outboxes(options).await?;
    let mut peek = Peek::start(store, options, &outboxes, state, Some(until)).await?;
    let mut rows = Vec::new();
    while let Some(event) = peek.next().await? {
        rows.extend(
            event
                .mapping
                .outbox()
                .map(|outbox| (outbox, event.id().into_owned())),
        );
        if rows.len() == OVERLAP_BATCH {
            store.leave_to_stream(std::mem::take(&mut rows)).await?;
        }
    }
    store.leave_to_stream(rows).await?;
    store.end_overlap(until).await
}

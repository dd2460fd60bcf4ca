//! `reshard`: changes the number of shards, while the application writes and the old relays run.
//!
//! Until the sets are swapped, in one transaction, the new one is of no consequence. So a repeat
//! drops whatever is not the present set, and starts from the beginning.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tracing::{info, warn};
use walrelay_core::Shard;
use walrelay_postgres::Lsn;

use crate::config::{Options, ReshardArgs};
use crate::failure::{Failure, OBJECT_IN_USE, Result};
use crate::scripts::Scripts;
use crate::set_up::create_slots;
use crate::source::Peek;
use crate::store::{Store, Turn, shard_list};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const REPORT_EVERY: Duration = Duration::from_secs(5);

pub async fn reshard(options: &Options, args: &ReshardArgs) -> Result<()> {
    let (name, wanted) = (&options.database.family.name, options.database.shard.count);
    let store = Store::connect(&options.database, None).await?;
    store.upgrade().await?;
    store.lock_family().await?;
    let Some(present) = clear_away(&store, options).await? else {
        return Err(store.not_set_up());
    };
    if present.count == wanted {
        return Ok(writeln!(
            stdout(),
            "Relay {name} is set up for --shard I/{wanted} already."
        )?);
    }
    let first = connect(options, present).await?;
    ensure_complete(&first, present).await?;
    ensure_sound(options, present).await?;
    if first.state().await?.adopted_slot && !args.drop_adopted {
        return Err(Failure::NeedsOperator(format!(
            "slot {name} was adopted, and would be dropped; make sure that nothing else reads it, and give --drop-adopted"
        )));
    }

    let outcome = hand_over(&store, options, present).await;
    // After a failure too, so that the present shards go on.
    let cleared = clear_away(&store, options).await;
    outcome.and(cleared)?;
    Ok(writeln!(
        stdout(),
        "Relay {name} has changed from --shard I/{} to I/{wanted}. Start `walrelay run` for each I from 0 to {}.",
        present.count,
        wanted - 1
    )?)
}

async fn hand_over(store: &Store, options: &Options, present: Shard) -> Result<()> {
    let tables = store.checked_tables(options).await?;
    let scripts = Scripts::for_all_shards(options)
        .with_columns(&tables)
        .succeeding();
    store.script(&scripts.setup()).await?;
    create_slots(store, &options.database, &scripts).await?;
    let cut = store.cut().await?;
    info!(%cut, "the present shards deliver what committed before this point");

    let mut reported = Instant::now();
    loop {
        let unfinished = store.unfinished().await?;
        if unfinished.is_empty() {
            ensure_sound(options, present).await?;
            ensure_sound(options, options.database.shard).await?;
            if store.hand_over().await? {
                return Ok(());
            }
        }
        let (family, reports) = (store.family().await?, reported.elapsed() >= REPORT_EVERY);
        for left in unfinished {
            let shard = Shard {
                index: left.index,
                ..present
            };
            let is_attended = family
                .iter()
                .any(|member| member.shard == shard && member.is_attended);
            if !is_attended {
                skip_if_empty(options, shard, cut).await?;
            }
            if reports {
                let hint = if is_attended {
                    "see its `walrelay status`, and upgrade it if it is of an older release"
                } else {
                    "nobody runs it, so start it"
                };
                warn!("waiting for shard {shard} to deliver {}; {hint}", left.work);
                reported = Instant::now();
            }
        }
        sleep(LOOK_EVERY).await;
    }
}

/// A shard that has nothing to deliver need not be started.
async fn skip_if_empty(options: &Options, shard: Shard, cut: Lsn) -> Result<()> {
    let store = connect(options, shard).await?;
    let (state, outboxes) = (store.state().await?, store.outboxes(options).await?);
    if state.position.is_none_or(|position| position >= cut) {
        return Ok(());
    }
    let is_empty = async {
        let peek = Peek::start(&store, options, &outboxes, &state, Some(cut));
        peek.await?.is_empty().await
    };
    match is_empty.await {
        Ok(true) => {
            store.guard(options).await?.check().await?;
            store.skip_to_cut().await
        }
        Err(failure) if !failure.has_sqlstate(&[OBJECT_IN_USE]) => Err(failure),
        Ok(false) | Err(_) => Ok(()),
    }
}

/// Drops every shard whose turn it is not, and lets the others run freely. Returns one of those.
async fn clear_away(store: &Store, options: &Options) -> Result<Option<Shard>> {
    let (present, others): (Vec<_>, Vec<_>) =
        (store.family().await?.into_iter()).partition(|member| member.turn == Turn::Now);
    if !present.is_empty() {
        store.lift_cut().await?;
    }
    for member in others {
        let other = connect(options, member.shard).await?;
        while let Some(pid) = other.slot_holder().await? {
            warn!(
                pid,
                "waiting for the relay of shard {} to let go; stop it", member.shard
            );
        }
        let scripts = Scripts::for_shard(options, member.shard);
        let scripts = scripts.keeping(false, other.state().await?.adopted_publication);
        other.script(&scripts.remove()).await?;
    }
    Ok(present.first().map(|member| member.shard))
}

async fn ensure_complete(store: &Store, set: Shard) -> Result<()> {
    match store.gaps().await?.not_set_up.as_slice() {
        [] => Ok(()),
        missing => Err(Failure::NeedsOperator(format!(
            "shard {} is not set up; run `walrelay init --shard {set}` first",
            shard_list(missing, set.count)
        ))),
    }
}

async fn ensure_sound(options: &Options, set: Shard) -> Result<()> {
    for shard in set.all() {
        let store = connect(options, shard).await?;
        let inspection = store.inspect_fully(options).await?;
        let refused = |failure| Failure::NeedsOperator(format!("shard {shard}: {failure}"));
        inspection.ensure_sound().map_err(refused)?;
    }
    Ok(())
}

async fn connect(options: &Options, shard: Shard) -> Result<Store> {
    Store::connect(&options.database.of(shard), None).await
}

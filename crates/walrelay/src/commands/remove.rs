//! `remove`: takes the relay out of the database, unless that would lose events.

use std::io::{Write, stdout};

use crate::config::{Options, RemoveArgs};
use crate::failure::{Failure, Result};
use crate::relay::finish_marking;
use crate::scripts::Scripts;
use crate::source::Peek;
use crate::store::{Outbox, Store};

pub async fn remove(options: &Options, args: &RemoveArgs) -> Result<()> {
    let name = &options.database.name;
    let store = Store::connect(&options.database, None).await?;
    store.upgrade().await?;
    if !store.is_registered().await? {
        store.ensure_turn().await?;
        return Ok(writeln!(
            stdout(),
            "There is no relay {name} in this database."
        )?);
    }
    store.ensure_stopped().await?;
    let state = store.state().await?;
    let keep_slot = args.keep_slot || (state.adopted_slot && !args.drop_adopted);
    let keep_publication = keep_slot || (state.adopted_publication && !args.drop_adopted);
    if !args.force
        && let Some(undelivered) = undelivered(&store, options, keep_slot).await?
    {
        return Err(Failure::NeedsOperator(format!(
            "{undelivered}, or give them up with --force"
        )));
    }
    if let Ok(outboxes) = store.outboxes(options).await {
        finish_marking(&store, &outboxes).await?;
    }
    // Again, for the connection that has just read the slot.
    store.ensure_stopped().await?;
    let scripts =
        Scripts::for_shard(options, options.database.shard).keeping(keep_slot, keep_publication);
    store.script(&scripts.remove()).await?;
    let publication = options.database.publication();
    let what = if keep_slot {
        format!(
            "its state. Slot {name} and publication {publication} stay, and the slot holds WAL until it is read or dropped"
        )
    } else if keep_publication {
        format!("its slot and its state. Publication {publication} was adopted, and stays")
    } else {
        "its slot, its publication and its state".into()
    };
    writeln!(
        stdout(),
        "Removed relay {name}: {what}. The outbox is as it was."
    )?;
    if let others @ 1.. = store.family().await?.len() {
        writeln!(
            stdout(),
            "{others} other shards stay. Nobody relays this one's share of the events."
        )?;
    }
    Ok(())
}

/// What is undelivered, and how to deliver it. What a kept slot holds is left to its next reader.
async fn undelivered(store: &Store, options: &Options, keep_slot: bool) -> Result<Option<String>> {
    if !store.state().await?.is_set_up {
        return Ok(None);
    }
    let inspection = store.inspect_fully(options).await?;
    if let Some(damage) = inspection.damage {
        return Ok(Some(format!(
            "{damage}, so events may be undelivered; send them with `walrelay recover`"
        )));
    }
    if let Some(table) = inspection.left_out.first() {
        return Ok(Some(format!(
            "the settings leave out {table}, whose events may be undelivered; name it"
        )));
    }
    let outboxes = store.outboxes(options).await?;
    Ok(if let letters @ 1.. = store.letter_count().await? {
        Some(format!(
            "{letters} dead letters or scheduled events are undelivered; see `walrelay dead-letters`"
        ))
    } else if store.backlog_length().await? > 0
        || (!keep_slot && slot_holds_events(store, options, &outboxes).await?)
    {
        Some("events are undelivered; send them with `walrelay run`".into())
    } else {
        None
    })
}

async fn slot_holds_events(store: &Store, options: &Options, outboxes: &[Outbox]) -> Result<bool> {
    // A write, which also flushes the commits that were made without waiting for the disk.
    let state = store.take_over(None).await?;
    Ok(state.position.is_some()
        && Peek::start(store, options, outboxes, &state, None)
            .await?
            .next()
            .await?
            .is_some())
}

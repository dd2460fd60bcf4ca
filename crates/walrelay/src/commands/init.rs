//! `init`: creates what is missing.

use std::io::{Write, stdout};

use crate::config::{InitArgs, Options};
use crate::failure::Result;
use crate::set_up::{create_schema, create_slots, is_set_up, may_create_tables};
use crate::store::Store;

pub async fn init(options: &Options, args: &InitArgs) -> Result<()> {
    // Before anything is made: a new table in place of a dropped one would hide the loss.
    for shard in options.database.all_shards() {
        let store = Store::connect(&shard, None).await?;
        if is_set_up(&store).await? {
            store.ensure_turn().await?;
            let inspection = store.inspect_fully(options).await?;
            inspection.damage.map_or(Ok(()), Err)?;
        }
    }
    let store = Store::connect(&options.database, None).await?;
    let mut missing = Vec::new();
    for outbox in &options.outboxes {
        missing.extend(
            store
                .find_table(&outbox.table)
                .await?
                .is_none()
                .then_some(&outbox.table),
        );
    }
    let scripts = create_schema(&store, options, may_create_tables(options)).await?;
    missing
        .iter()
        .try_for_each(|table| writeln!(stdout(), "Created the table {table}."))?;
    create_slots(&store, &options.database, &scripts).await?;
    let mut queued = 0;
    for shard in options.database.all_shards() {
        let store = Store::connect(&shard, None).await?;
        store.guard(options).await?.check().await?;
        queued += store.backlog_length().await?;
    }
    if let Some(role) = &args.grant_to {
        store.script(&scripts.granting_to(role).grants()).await?;
    }

    let (name, count) = (&options.database.family.name, options.database.shard.count);
    let start = match count {
        1 => "it with `walrelay run`".into(),
        _ => format!(
            "`walrelay run --shard I/{count}` for each I from 0 to {}",
            count - 1
        ),
    };
    writeln!(stdout(), "Relay {name} is set up. Start {start}.")?;
    if let rows @ 1.. = queued {
        writeln!(
            stdout(),
            "It first sends {rows} rows that are in the table already."
        )?;
    }
    Ok(())
}

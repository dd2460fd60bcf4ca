//! `init`: creates what is missing.

use std::io::{Write, stdout};

use crate::config::{InitArgs, Options};
use crate::failure::Result;
use crate::set_up::{create_schema, create_slot, is_set_up, may_create_tables};
use crate::store::Store;

pub async fn init(options: &Options, args: &InitArgs) -> Result<()> {
    let store = Store::connect(&options.database, None).await?;
    if is_set_up(&store).await? {
        // Before anything is made: a new table in place of a dropped one would hide the loss.
        store
            .guard(options)
            .await?
            .inspect_fully()
            .await?
            .damage
            .map_or(Ok(()), Err)?;
    }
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
    create_slot(&store, &options.database, &scripts).await?;
    store.guard(options).await?.check().await?;
    if let Some(role) = &args.grant_to {
        store.script(&scripts.granting_to(role).grants()).await?;
    }

    writeln!(
        stdout(),
        "Relay {} is set up. Start it with `walrelay run`.",
        options.database.name
    )?;
    if let rows @ 1.. = store.backlog_length().await? {
        writeln!(
            stdout(),
            "It first sends {rows} rows that are in the table already."
        )?;
    }
    Ok(())
}

//! `replay`: queues rows of the table for the running relay to send again.

use std::io::{Write, stdout};

use crate::config::{Options, ReplayArgs};
use crate::failure::{Failure, Result};
use crate::sql_text::{self, literals};
use crate::store::{Store, Turn};

pub async fn replay(options: &Options, args: &ReplayArgs) -> Result<()> {
    let chosen = options.choose_outbox(args.of_table.as_deref())?;
    let store = Store::open(&options.database, None).await?;
    if store
        .family()
        .await?
        .iter()
        .any(|member| member.turn == Turn::Next)
    {
        return Err(Failure::NeedsOperator(
            "the number of shards is changing; replay once `walrelay reshard` has finished".into(),
        ));
    }
    let outbox = store.outbox(chosen).await?;
    let table = &outbox.table;
    let mut conditions = Vec::new();
    if !args.ids.is_empty() {
        conditions.push(format!(
            "t.{} in ({})",
            table.id()?.sql_name,
            literals(&args.ids)
        ));
    }
    for (comparison, time) in [(">=", args.since), ("<", args.until)] {
        if let Some(time) = time {
            conditions.push(format!(
                "t.{} {comparison} {}",
                table.created_at()?.sql_name,
                sql_text::time(time)
            ));
        }
    }
    let condition = conditions.join(" and ");

    let (matching, _) = store.count_rows(table, &condition).await?;
    if matching
        < args
            .ids
            .iter()
            .collect::<std::collections::HashSet<_>>()
            .len() as i64
    {
        return Err(Failure::NeedsOperator(format!(
            "only {matching} of the {} ids name such a row of {}, so nothing was queued; check the ids",
            args.ids.len(),
            table.sql_name
        )));
    }
    let queued = store
        .enqueue_replay(&outbox, &condition, args.rate, args.dry_run)
        .await?;
    let mut out = stdout();
    if args.dry_run {
        writeln!(
            out,
            "Would replay {queued} rows. This was a dry run: nothing was changed."
        )?;
    } else {
        writeln!(
            out,
            "Queued {queued} rows. The running relay sends them, with the ids that they had."
        )?;
    }
    if matching > queued {
        writeln!(
            out,
            "Left out {} that are queued already, have a dead letter, fail the filter, or are another shard's.",
            matching - queued
        )?;
    }
    Ok(())
}

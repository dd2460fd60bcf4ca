//! `recover`: mends the set-up, and queues every row that the stream may have missed.

use std::io::{Write, stdout};
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds;

use crate::config::{AfterConfirm, Options, RecoverArgs, Source};
use crate::failure::{Damage, Failure, Result};
use crate::scripts::Scripts;
use crate::set_up::create_slots;
use crate::store::{Store, Table};

/// A row is created before its transaction commits, and perhaps by another clock.
const MARGIN: Duration = Duration::from_secs(3600);
/// A time without a zone may have been written in any.
const ZONE_MARGIN: Duration = Duration::from_secs(12 * 3600);

pub async fn recover(options: &Options, args: &RecoverArgs) -> Result<()> {
    let store = Store::open(&options.database, None).await?;
    let inspection = store.inspect_fully(options).await?;
    let mut out = stdout();
    match &inspection.damage {
        Some(damage) => writeln!(out, "Found: {damage}.")?,
        None if args.since.is_some() || !inspection.left_out.is_empty() => {
            writeln!(out, "Found no damage.")?
        }
        None => {
            return Ok(writeln!(
                out,
                "Nothing to recover. To send rows again, use `walrelay replay`."
            )?);
        }
    }
    let (tables, state) = (store.checked_tables(options).await?, store.state().await?);
    let polls = options.database.source == Source::Poll;
    let keep_slot = polls || (inspection.slot_is_usable && state.position.is_some());
    let resends = !polls && (inspection.damage.is_some() || args.since.is_some());
    if let Some(gap) = store.adopted_gap(&tables).await? {
        return Err(Failure::NeedsOperator(format!(
            "{gap}; it was adopted, so alter it yourself, and then recover"
        )));
    }
    let drops_adopted = state.adopted_slot && inspection.has_slot && !keep_slot;

    // With other columns this shard gets rows that were another's, and that one may be further behind.
    let done_until = match store.changed_share(options).await? {
        Some(_) => store.all_done_until().await?,
        None => state.done_until,
    };
    let mut conditions = vec!["false".to_owned(); tables.len()];
    if resends {
        writeln!(
            out,
            "Every event committed until {} was delivered or parked.",
            format_rfc3339_seconds(done_until)
        )?;
        writeln!(
            out,
            "{}",
            if keep_slot {
                "The slot is kept, with the events that it holds."
            } else {
                "A new slot is made."
            }
        )?;
        for (table, condition) in tables.iter().zip(&mut conditions) {
            *condition = plan_resend(&store, table, args.since, done_until).await?;
        }
    }
    let mut dropped = inspection.left_out;
    dropped.retain(|name| options.outboxes.iter().all(|outbox| outbox.table != *name));
    for table in &dropped {
        writeln!(
            out,
            "{table} is no longer relayed. Cannot be recovered: its events that are not yet delivered."
        )?;
    }
    if !keep_slot && options.database.message_prefix.is_some() {
        writeln!(
            out,
            "Cannot be recovered: logical messages that were not yet delivered, since they have no row."
        )?;
    }
    if matches!(inspection.damage, Some(Damage::Remembered(_))) {
        writeln!(
            out,
            "Cannot be taken back: any published events whose commits this server no longer has."
        )?;
    }
    if drops_adopted {
        writeln!(
            out,
            "Slot {} was adopted. It is dropped, which needs --drop-adopted.",
            options.database.name
        )?;
    }
    if args.dry_run {
        return Ok(writeln!(out, "This was a dry run: nothing was changed.")?);
    }
    if drops_adopted && !args.drop_adopted {
        return Err(Failure::NeedsOperator(
            "nothing was changed; make sure that nothing else reads the slot, and give --drop-adopted".into(),
        ));
    }

    store.ensure_stopped().await?;
    let scripts = Scripts::for_shard(options, options.database.shard)
        .with_columns(&tables)
        .recovering(conditions);
    store
        .begin_recovery(
            keep_slot,
            args.since.map_or(done_until, |since| since.min(done_until)),
        )
        .await?;
    store.detach_replaced_tables(&tables).await?;
    store.forget_outboxes(&dropped).await?;
    store.script(&scripts.setup()).await?;
    create_slots(&store, &options.database, &scripts).await?;
    store.end_recovery().await?;
    let mended = store.inspect_fully(options).await?;
    mended.damage.map_or(Ok(()), Err)?;
    Ok(writeln!(
        out,
        "Recovered. `walrelay run` sends {} rows first.",
        store.backlog_length().await?
    )?)
}

/// Says which rows of the table go again, and returns that as a SQL condition.
async fn plan_resend(
    store: &Store,
    table: &Table,
    asked: Option<SystemTime>,
    done_until: SystemTime,
) -> Result<String> {
    let margin = |knows_zone| {
        if knows_zone {
            MARGIN
        } else {
            MARGIN + ZONE_MARGIN
        }
    };
    let since =
        asked.or_else(|| Some(done_until - margin(table.created_at().ok()?.knows_its_zone())));
    let mut conditions = vec![table.passes_filter()];
    conditions.extend(
        since
            .map(|since| table.is_created_since(since))
            .transpose()?,
    );
    conditions.extend(
        table
            .is_pending()
            .filter(|_| asked.is_none() && table.after_confirm() == AfterConfirm::Mark),
    );
    let condition = conditions.join(" and ");

    let (rows, oldest) = store.count_rows(table, &condition).await?;
    let mut out = stdout();
    match since {
        Some(since) => write!(
            out,
            "{rows} rows created since {}",
            format_rfc3339_seconds(since)
        )?,
        None => write!(
            out,
            "No column tells when a row was created, so all {rows} rows"
        )?,
    }
    writeln!(
        out,
        " are sent again, but for dead letters, which are kept. Consumers may see some twice."
    )?;
    writeln!(
        out,
        "Cannot be recovered: missed events whose rows are no longer in {}.",
        table.sql_name
    )?;
    if let Some(oldest) = oldest.filter(|oldest| *oldest > done_until) {
        writeln!(
            out,
            "Its oldest row is from {}, so look for a gap before that.",
            format_rfc3339_seconds(oldest)
        )?;
    }
    Ok(condition)
}

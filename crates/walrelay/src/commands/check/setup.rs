//! The tables, and what `init` has made or would meet.

use std::time::Duration;

use tokio::time::sleep;

use super::report::{Report, Topic};
use super::{privileges, shards};
use crate::config::{Adopt, Options, OutboxOptions, Source, word};
use crate::failure::{Failure, Result};
use crate::store::{Server, Store, Table, counted_as_standby};

/// A transaction that ends within this holds nothing up.
const BRIEF: Duration = Duration::from_secs(1);
const MOST_TRANSACTIONS_NAMED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Unregistered,
    /// setup.sql has run, and slot.sql has not.
    Registered,
    SetUp,
    /// The schema is of an older release.
    Outdated,
    /// The relay's schema cannot be read.
    Unknown,
}

pub async fn check(report: &mut Report, store: &Store, server: &Server, options: &Options) {
    let mut topic = report.on("setup");
    let stage = topic.attempt(stage(store).await).unwrap_or(Stage::Unknown);
    match stage {
        Stage::Unregistered | Stage::Registered => before_init(topic, stage, server, options),
        Stage::SetUp => {
            let guarded = after_init(&mut topic, store, options).await;
            topic.attempt(guarded);
        }
        Stage::Outdated => topic.warn(
            "the walrelay schema is of an older release",
            "run `walrelay init` as the schema's owner, which upgrades it",
        ),
        Stage::Unknown => {}
    }
    if stage != Stage::Unknown {
        let mut topic = report.on("shards");
        let surveyed = shards::check(&mut topic, store, server, options).await;
        topic.attempt(surveyed);
    }
    if options.database.source == Source::Wal {
        if server.has_publication {
            let mut topic = report.on("publication");
            let examined = publication(&mut topic, store, stage, options).await;
            topic.attempt(examined);
        }
        if server.slot.is_none() {
            let mut topic = report.on("transactions");
            let listed = transactions(&mut topic, store).await;
            topic.attempt(listed);
        }
    }
    let mut tables = Vec::new();
    for outbox in &options.outboxes {
        let mut topic = report.on("table");
        let found = table(&mut topic, store, outbox, stage, options.database.source).await;
        tables.extend(topic.attempt(found).flatten());
    }
    let mut topic = report.on("privileges");
    let role = &server.role;
    let asked = privileges::check(&mut topic, store, role, &tables, stage, options).await;
    topic.attempt(asked);
}

async fn stage(store: &Store) -> Result<Stage> {
    store.ensure_turn().await?;
    Ok(if !store.is_registered().await? {
        Stage::Unregistered
    } else if store.is_outdated().await? {
        Stage::Outdated
    } else if store.state().await?.is_set_up {
        Stage::SetUp
    } else {
        Stage::Registered
    })
}

fn before_init(mut topic: Topic, stage: Stage, server: &Server, options: &Options) {
    let (name, uses_slot) = (
        &options.database.name,
        options.database.source == Source::Wal,
    );
    let is_taken = server.has_publication || server.slot.is_some();
    if uses_slot && is_taken && options.database.adopt == Adopt::No && stage == Stage::Unregistered
    {
        topic.error(
            format!(
                "a publication or slot named {name} exists, but no relay of this database made it"
            ),
            "choose another --name, or drop it if nothing uses it",
        );
    } else {
        topic.warn(
            format!("relay {name} is not set up yet"),
            "run `walrelay init`",
        );
    }
    let obstacle = counted_as_standby(&server.standbys.synchronous_names, &server.application);
    if let Some(obstacle) = obstacle.filter(|_| uses_slot) {
        topic.fail(&Failure::NeedsOperator(obstacle));
    }
}

/// Asks the guard, as `run` does at its start.
async fn after_init(topic: &mut Topic<'_>, store: &Store, options: &Options) -> Result<()> {
    let mut inspection = store.inspect_fully(options).await?;
    if let Some(damage) = inspection.damage.take() {
        topic.fail(&damage.into());
        return inspection.ensure_sound().map(drop);
    }
    let holder = inspection.ensure_sound()?.active_pid;
    let holder = holder.map(|pid| format!(", and pid {pid} reads its slot"));
    let name = &options.database.name;
    topic.ok(format!(
        "relay {name} is set up{}",
        holder.unwrap_or_default()
    ));
    Ok(())
}

/// The guard knows that it was changed. This tells how, and whether one is fit to be adopted.
async fn publication(
    topic: &mut Topic<'_>,
    store: &Store,
    stage: Stage,
    options: &Options,
) -> Result<()> {
    let is_adopted = match stage {
        Stage::Unregistered if options.database.adopt != Adopt::No => true,
        Stage::Registered | Stage::SetUp => store.state().await?.adopted_publication,
        Stage::Unregistered | Stage::Outdated | Stage::Unknown => return Ok(()),
    };
    let (name, tables) = (options.database.publication(), options.table_names());
    let mut faults = store.publication_gaps(&tables).await?;
    let (promise, remedy) = if is_adopted {
        (
            "every insert, and may publish more, since it is not the relay's own",
            "run ALTER PUBLICATION yourself: an adopted one is never altered for you",
        )
    } else {
        faults.extend(store.publication_surplus(&tables).await?);
        (
            match options.database.shard.is_whole() {
                true => "every insert, and nothing else",
                false => "this shard's inserts",
            },
            "`walrelay init` adds a new table; `walrelay recover` restores the rest, and resends what was missed",
        )
    };
    match faults.as_slice() {
        [] => topic.ok(format!("{name} publishes {promise}")),
        faults => topic.error(format!("{name} {}", faults.join(", and ")), remedy),
    }
    Ok(())
}

/// Looks twice, since a role may not be allowed to see the age of another's transaction.
async fn transactions(topic: &mut Topic<'_>, store: &Store) -> Result<()> {
    let mut open = store.open_transactions().await?;
    if !open.is_empty() {
        sleep(BRIEF).await;
        let later = store.open_transactions().await?;
        open.retain(|transaction| later.contains(transaction));
    }
    if open.is_empty() {
        topic.ok("no open transaction would hold up a new slot");
    }
    for transaction in open.iter().take(MOST_TRANSACTIONS_NAMED) {
        topic.warn(
            format!(
                "a new slot would wait for a transaction: {}",
                transaction.description
            ),
            format!("let it finish, or {}", transaction.ending),
        );
    }
    Ok(())
}

/// Returns the table if there is one, whether or not it fits.
async fn table(
    topic: &mut Topic<'_>,
    store: &Store,
    outbox: &OutboxOptions,
    stage: Stage,
    source: Source,
) -> Result<Option<Table>> {
    if stage == Stage::Unregistered
        && !outbox.format.is_debezium()
        && store.find_table(&outbox.table).await?.is_none()
    {
        topic.warn(
            format!(
                "there is no table {}, so `init` would create it",
                outbox.table
            ),
            "run `walrelay init`, or name yours with --table",
        );
        return Ok(None);
    }
    let table = store.table(outbox, None).await?;
    let name = &table.sql_name;
    let is_published = source == Source::Poll || store.is_logged(name).await?;
    if !is_published {
        topic.error(
            format!("{name} is not a logged table, so its rows are not in the WAL"),
            format!("ALTER TABLE {name} SET LOGGED, or name another with --table"),
        );
    }
    let fits = store.check_table(&table, source).await;
    if topic.attempt(fits).is_some() && is_published {
        topic.ok(format!(
            "{name} has the columns for the message, its templates and --after-confirm {}",
            word(&table.after_confirm())
        ));
    }
    Ok(Some(table))
}

pub fn table_names(options: &Options) -> Vec<&str> {
    let outboxes = options.outboxes.iter();
    outboxes.map(|outbox| outbox.table.as_str()).collect()
}

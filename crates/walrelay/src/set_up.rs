//! Makes the schema, the publication and the slot, for `init`, `recover`, `reshard` and `--set-up at-start`.

use std::time::Duration;

use tracing::{info, warn};

use crate::commands;
use crate::config::{DatabaseOptions, Options, SqlArgs};
use crate::failure::{Failure, INSUFFICIENT_PRIVILEGE, Result};
use crate::scripts::Scripts;
use crate::store::{State, Store};

/// A slot is made at once unless a transaction holds it up.
const REPORT_BLOCKERS_EVERY: Duration = Duration::from_secs(2);

/// What `--set-up at-start` does before the relay takes the slot.
pub async fn set_up_at_start(options: &Options, deadline: Duration) -> Result<()> {
    let database = &options.database;
    let attempt = async {
        if is_set_up(&Store::connect(database, Some(deadline)).await?).await? {
            return Ok(());
        }
        // With no deadline, since the slot waits for open transactions.
        let store = Store::connect(database, None).await?;
        let scripts = create_schema(&store, options, false).await?;
        create_slots(&store, database, &scripts).await?;
        let State {
            adopted_slot,
            adopted_publication,
            ..
        } = store.state().await?;
        info!(
            adopted_slot,
            adopted_publication, "set up relay {}", database.name
        );
        Ok::<_, Failure>(())
    };
    match attempt.await {
        Err(refusal) if refusal.has_sqlstate(&[INSUFFICIENT_PRIVILEGE]) => {
            let role = Store::connect(database, Some(deadline))
                .await?
                .role()
                .await?;
            let args = SqlArgs {
                part: None,
                grant_to: Some(role),
            };
            commands::sql(options, &args)?;
            Err(Failure::Usage(format!(
                "cannot set the relay up: {refusal}; have an administrator run the SQL on standard output, and start again"
            )))
        }
        outcome => outcome,
    }
}

pub async fn is_set_up(store: &Store) -> Result<bool> {
    store.upgrade().await?;
    Ok(store.is_registered().await? && store.state().await?.is_set_up)
}

/// The table that `init` would make is not one that Debezium's format reads.
pub fn may_create_tables(options: &Options) -> bool {
    !options
        .outboxes
        .iter()
        .any(|outbox| outbox.format.is_debezium())
}

/// In one transaction, so that a mistake in the settings leaves nothing behind.
pub async fn create_schema(store: &Store, options: &Options, with_tables: bool) -> Result<Scripts> {
    let scripts = Scripts::for_all_shards(options);
    store.script("begin").await?;
    if with_tables {
        store.script(&scripts.outbox()).await?;
    }
    let scripts = scripts.with_columns(&store.checked_tables(options).await?);
    store.script(&scripts.setup()).await?;
    store.script("commit").await?;
    Ok(scripts)
}

/// Waits for open transactions as long as they last, and names them meanwhile.
pub async fn create_slots(
    store: &Store,
    options: &DatabaseOptions,
    scripts: &Scripts,
) -> Result<()> {
    let pid = store.backend_pid().await?;
    // An interrupted command must not leave its backend waiting, with a half-made slot holding WAL.
    store
        .script("set client_connection_check_interval = '1s'")
        .await?;
    let report_blockers = async {
        tokio::time::sleep(REPORT_BLOCKERS_EVERY).await;
        let observer = Store::connect(options, None).await?;
        loop {
            for blocker in observer.blockers_of(pid).await? {
                warn!(
                    "the slot waits for an open transaction: {blocker}; let it finish, or end it with pg_terminate_backend"
                );
            }
            tokio::time::sleep(5 * REPORT_BLOCKERS_EVERY).await;
        }
    };
    let watch = async {
        let _: Result<()> = report_blockers.await;
        std::future::pending().await
    };
    let create = async {
        for script in scripts.slots() {
            store.script(&script).await?;
        }
        Ok(())
    };
    tokio::select! { created = create => created, never = watch => never }
}

//! The table, and a slot that can be wound back so that several turns read the same WAL.

use std::ops::Range;

use anyhow::Result;
use serde_json::Value;
use tokio_postgres::Client;
use walrelay_tests::eventually;

use super::arena::Arena;
use super::cases::{Case, Source};
use super::turn::Turn;

pub const DATABASE: &str = "bench";
/// The name of the slot and of the publication that `walrelay init` makes.
pub const SLOT: &str = "walrelay";
/// A copy of that slot which nobody moves.
const ORIGIN: &str = "origin";

/// Debezium's layout. A vacuum would fall into the turn of whoever happened to be running.
const TABLE: &str = "
    create table outbox (
        id uuid primary key,
        aggregatetype varchar(255) not null,
        aggregateid varchar(255),
        type varchar(255) not null,
        payload jsonb
    ) with (autovacuum_enabled = false, toast.autovacuum_enabled = false)";

/// In place, since other tables refer to the row, and whatever columns this release has.
const RESTORE_STATE: &str = "
    do $$ begin
        execute (select format('update walrelay.relay set (%1$s) = (select %1$s from first_state)',
                string_agg(quote_ident(attname), ', '))
            from pg_attribute where attrelid = 'walrelay.relay'::regclass and attnum > 0 and attgenerated = '');
    end $$";

pub struct Outbox {
    pub client: Client,
    case: &'static Case,
}

impl Outbox {
    /// An empty table, in place of any earlier one.
    pub async fn create(&Turn { arena, case, .. }: &Turn<'_>) -> Result<Self> {
        drop_database(arena).await?;
        let cluster = arena.postgres.connect("postgres").await;
        cluster
            .batch_execute(&format!("create database {DATABASE}"))
            .await?;
        let client = arena.postgres.connect(DATABASE).await;
        client
            .batch_execute(&format!("{TABLE}; {}", case.table))
            .await?;
        if case.workload.headers > 0 {
            let headers: Value = case
                .workload
                .header_names()
                .map(|it| (it, "placed"))
                .collect();
            let column = format!("alter table outbox add headers jsonb default '{headers}'");
            client.batch_execute(&column).await?;
        }
        Ok(Self { client, case })
    }

    /// The same, after `init`.
    pub async fn set_up(turn: &Turn<'_>) -> Result<Self> {
        let outbox = Self::create(turn).await?;
        turn.init().await;
        Ok(outbox)
    }

    /// Commits these events as fast as it can.
    pub async fn write(&self, Range { start, end }: Range<u32>) -> Result<()> {
        let workload = self.case.workload;
        let size = workload.per_transaction.unwrap_or(end - start);
        let numbers = format!("generate_series(low, least(low + {size}, {end}) - 1)");
        let statement = match self.case.source {
            Source::Messages => workload.emit(&numbers),
            _ => workload.insert(&numbers),
        };
        // The last commit waits for the disk and for any standby, on behalf of all.
        let script = format!(
            "do $$ begin
                for low in {start}..{end} - 1 by {size} loop
                    perform set_config('synchronous_commit',
                        case when low + {size} < {end} then 'off' else 'remote_apply' end, true);
                    {statement};
                    commit;
                end loop;
            end $$"
        );
        Ok(self.client.batch_execute(&script).await?)
    }

    /// Notes the point for [`Self::rewind`].
    pub async fn bookmark(&self) -> Result<()> {
        self.copy_slot(SLOT, ORIGIN).await?;
        let keep_state = "create table first_state as table walrelay.relay";
        Ok(self.client.batch_execute(keep_state).await?)
    }

    /// Puts the slot and walrelay's state back to the bookmark.
    pub async fn rewind(&self, arena: &Arena) -> Result<()> {
        drop_slots(arena, &format!("slot_name = '{SLOT}'")).await;
        self.copy_slot(ORIGIN, SLOT).await?;
        Ok(self.client.batch_execute(RESTORE_STATE).await?)
    }

    /// The size of all the events since the bookmark on a replication connection.
    pub async fn stream_bytes(&self) -> Result<u64> {
        // Each message comes after 5 bytes of CopyData and 25 of XLogData.
        let query = format!(
            "select sum(30 + length(data)) from pg_logical_slot_peek_binary_changes(
                '{ORIGIN}', null, null, 'proto_version', '1', 'publication_names', '{SLOT}')"
        );
        let bytes: i64 = self.client.query_one(&query, &[]).await?.try_get(0)?;
        Ok(bytes.try_into()?)
    }

    async fn copy_slot(&self, from: &str, to: &str) -> Result<()> {
        let copy = "select pg_copy_logical_replication_slot($1, $2)";
        self.client.execute(copy, &[&from, &to]).await?;
        Ok(())
    }
}

pub async fn drop_database(arena: &Arena) -> Result<()> {
    drop_slots(arena, "slot_type = 'logical'").await;
    let drop = format!("drop database if exists {DATABASE} with (force)");
    let cluster = arena.postgres.connect("postgres").await;
    Ok(cluster.batch_execute(&drop).await?)
}

/// Also those that the remains of a failed turn still hold.
pub async fn drop_slots(arena: &Arena, condition: &str) {
    let client = arena.postgres.connect("postgres").await;
    let drop = format!(
        "select pg_terminate_backend(active_pid) from pg_replication_slots where {condition};
        select pg_drop_replication_slot(slot_name) from pg_replication_slots where {condition}"
    );
    let dropped = async || client.batch_execute(&drop).await.is_ok();
    eventually("the last turn's slot is free", dropped).await;
}

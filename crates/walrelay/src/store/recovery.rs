//! What `recover` does to the stored state.

use std::time::SystemTime;

use super::{Store, Table};
use crate::failure::Result;

impl Store {
    /// From here until the recovery ends, no relay starts. A repeat remembers `since`.
    pub async fn begin_recovery(&self, keep_slot: bool, since: SystemTime) -> Result<()> {
        let forget = ", adopted_slot = false, awaits_handover = false,
            history = history + 1, position = null, overlap_until = null, through_lsn = null,
            through_ordinal = null, except_lsns = '{}', except_ordinals = '{}'";
        let sql = format!(
            "update walrelay.relay set phase = 'recovering', halted = null, epoch = epoch + 1, holder = null,
                incarnation = default, done_until = least(done_until, $2) {}
             where name = $1",
            if keep_slot { "" } else { forget }
        );
        self.run(&sql, &[&self.name, &since]).await?;
        let sql = "select pg_drop_replication_slot(slot_name) from pg_replication_slots
            where slot_name = $1::text and not $2";
        self.run(sql, &[&self.name, &keep_slot]).await
    }

    /// Parts the letters and receipts of replaced tables from the rows of the new ones.
    /// In another cluster every table has a new OID, and its old rows.
    pub async fn detach_replaced_tables(&self, tables: &[Table]) -> Result<()> {
        let sql = "
            with replaced as (
                select o.id from walrelay.outbox o join walrelay.relay r on r.name = o.relay
                where relay = $1 and system_id = (select system_identifier from pg_control_system())
                    and table_oid not in (select to_regclass(named)::oid from unnest($2::text[]) named)),
            receipts as (delete from walrelay.receipt where outbox in (table replaced))
            update walrelay.dead_letter set outbox = -outbox where outbox in (table replaced)";
        let names: Vec<&String> = tables.iter().map(|table| &table.sql_name).collect();
        self.run(sql, &[&self.name, &names]).await
    }

    /// Stops relaying the tables with these stored names. Their dead letters stay.
    pub async fn forget_outboxes(&self, names: &[String]) -> Result<()> {
        let sql = "
            with gone as (delete from walrelay.outbox where relay = $1 and name = any ($2) returning id),
                receipts as (delete from walrelay.receipt where outbox in (table gone))
            delete from walrelay.backlog where outbox in (table gone)";
        self.run(sql, &[&self.name, &names]).await
    }

    pub async fn end_recovery(&self) -> Result<()> {
        self.run(
            "update walrelay.relay set phase = 'ready' where name = $1",
            &[&self.name],
        )
        .await
    }

    /// Every event committed up to then is done, whichever shard it is of.
    pub async fn all_done_until(&self) -> Result<SystemTime> {
        let sql = "select min(done_until) from walrelay.relay where family = $1";
        self.value(sql, &[&self.family]).await
    }
}

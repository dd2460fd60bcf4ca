//! Marks or deletes the rows that receipts name.
//!
//! It never waits for a row's lock, so it cannot deadlock with the application. A row that is locked,
//! or whose commit may not be visible yet, goes into a receipt for later.

use walrelay_core::Role;

use super::backlog::OF_THIS_RELAY;
use super::{Outbox, Store, Table};
use crate::config::AfterConfirm;
use crate::failure::{Failure, Result};
use crate::sql_text::literal;

#[derive(Clone)]
pub struct Receipt {
    pub outbox: i32,
    pub event_id: String,
    /// False if it was parked.
    pub sent: bool,
    pub failures: u32,
}

/// A word or a value that does not suit its column.
const UNSUITABLE: &[&str] = &["22P02", "22003", "42804", "42883", "42846"];

const TAKE_OLDEST: &str = "
    delete from walrelay.receipt where id = (
        select id from walrelay.receipt where outbox = $1 and due_at <= now() order by id limit 1 for update)
    returning *";

impl Store {
    /// Applies the oldest receipt that is due, and tells whether there was one.
    pub async fn apply_receipt(&self, outbox: &Outbox) -> Result<bool> {
        let table = &outbox.table;
        let (name, id) = (&table.sql_name, &table.id()?.sql_name);
        let (lock, action) = match table.after_confirm() {
            AfterConfirm::Keep => return Ok(false),
            AfterConfirm::Mark => (
                "no key update",
                format!(
                    "update {name} t set {} from locked r where t.{id} = r.id",
                    marks(table)
                ),
            ),
            AfterConfirm::Delete => (
                "update",
                format!("delete from {name} t using locked r where t.{id} = r.id and r.sent"),
            ),
        };
        let sql = format!(
            "with receipt as ({TAKE_OLDEST}),
            wanted as (
                select event_id, event_id::{id_type} as id, bool_or(r.sent) as sent, sum(r.failures)::integer as failures
                from receipt, unnest(event_ids, receipt.sent, receipt.failures) r (event_id, sent, failures)
                group by event_id),
            locked as (select r.* from wanted r join {name} t on t.{id} = r.id for {lock} of t skip locked),
            applied as ({action}),
            left_over as (
                insert into walrelay.receipt (outbox, event_ids, sent, failures, horizon, created_at, due_at)
                select $1, array_agg(event_id), array_agg(r.sent), array_agg(r.failures), horizon, created_at,
                    now() + least(now() - created_at, interval '10 s')
                from receipt, wanted r
                where event_id not in (select event_id from locked)
                    and (pg_snapshot_xmin(pg_current_snapshot()) < horizon or exists (select from {name} t where t.{id} = r.id))
                group by horizon, created_at)
            select from receipt",
            id_type = table.id()?.sql_type,
        );
        Ok(!self.query(&sql, &[&outbox.id]).await?.is_empty())
    }

    /// Halves the oldest receipt that is due, so that the row that cannot be changed ends up alone.
    /// That one is put off, and its id is returned.
    pub async fn split_receipt(&self, outbox: &Outbox) -> Result<Option<String>> {
        let sql = format!(
            "with receipt as ({TAKE_OLDEST})
            insert into walrelay.receipt (outbox, event_ids, sent, failures, horizon, created_at, due_at)
            select $1, event_ids[low:high], sent[low:high], failures[low:high], horizon, created_at,
                case size when 1 then now() + greatest(now() - created_at, interval '5 s') else now() end
            from receipt, cardinality(event_ids) size, lateral (values (1, size / 2), (size / 2 + 1, size)) half (low, high)
            where low <= high
            returning case when due_at > now() then event_ids[1] end"
        );
        self.query(&sql, &[&outbox.id])
            .await?
            .first()
            .map_or(Ok(None), |row| Ok(row.try_get(0)?))
    }

    /// Makes the receipts that were put off due, and returns how many rows they name.
    pub async fn hasten_receipts(&self) -> Result<i64> {
        let sql = format!(
            "with hastened as (update walrelay.receipt set due_at = now() where {OF_THIS_RELAY} returning event_ids)
            select coalesce(sum(cardinality(event_ids)), 0) from hastened"
        );
        self.value(&sql, &[&self.name]).await
    }

    /// Whether the status words and the marks suit their columns. It writes nothing.
    pub(super) async fn check_marking(&self, table: &Table) -> Result<()> {
        if table.after_confirm() != AfterConfirm::Mark {
            return Ok(());
        }
        let sql = format!(
            "update {} t set {} from (select true as sent, 0 as failures) r where {}",
            table.sql_name,
            marks(table),
            table.is_pending().unwrap_or_default()
        );
        match self.timed(self.session.prepare(&sql)).await {
            Err(failure) if failure.has_sqlstate(UNSUITABLE) => Err(Failure::Usage(format!(
                "{} cannot be marked: {failure}; give the --pending-status, --sent-status and --failed-status that it \
                 uses, or '' for a --sent-at-column or --retries-column that is not one",
                table.sql_name
            ))),
            prepared => prepared.map(drop),
        }
    }
}

/// The assignments for row `t` and its receipt `r`. A late receipt cannot turn `sent` into `failed`.
fn marks(table: &Table) -> String {
    let column = |role| table.column(role).map(|column| &column.sql_name);
    let status = column(Role::Status).map(|status| {
        let (sent, failed) = (literal(&table.options.sent_status), &table.options.failed_status);
        let failed = if failed.is_empty() { format!("t.{status}") } else { literal(failed) };
        format!("{status} = case when r.sent then {sent} when t.{status} = {sent} then t.{status} else {failed} end")
    });
    let sent_at = column(Role::SentAt)
        .map(|at| format!("{at} = case when r.sent then coalesce(t.{at}, now()) else t.{at} end"));
    let retries = column(Role::Retries).map(|count| {
        // A route can be probed for months, and the column may be a smallint.
        format!("{count} = greatest(t.{count}, least(coalesce(t.{count}, 0) + r.failures, 32767))")
    });
    [status, sent_at, retries]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ")
}

//! Deletes old rows that were delivered, in small batches.

use std::time::Duration;

use walrelay_postgres::Lsn;

use super::record::MAX_LABEL_CHARS;
use super::{Outbox, Store};
use crate::config::AfterConfirm;
use crate::failure::Result;

const BATCH: usize = 1000;
/// The server keeps the list, so it has a bound. What is left over waits for the next round.
const MOST_A_ROUND: usize = 1_000_000;

impl Store {
    /// Lists the old rows that are not queued, in one scan.
    /// Every one of them committed before the position returned.
    pub async fn list_old_rows(&self, outbox: &Outbox, age: Duration) -> Result<Lsn> {
        let table = &outbox.table;
        let marked = table
            .is_marked()
            .zip(table.is_pending())
            .map(|(marked, pending)| match table.after_confirm() {
                AfterConfirm::Mark => marked,
                // Any other status is a poller's, of a row that it never delivered.
                AfterConfirm::Keep | AfterConfirm::Delete => format!("({marked} or {pending})"),
            });
        let sql = format!(
            "close all; begin; set local enable_nestloop = off; set local enable_bitmapscan = on;
             declare old_rows cursor with hold for select format('%s', t.{id}) from {} t
             where t.{} < now() - interval '{} s' and {} and {}
                and not exists (select from walrelay.backlog b where b.outbox = {outbox} and b.event_id = format('%s', t.{id}))
             limit {MOST_A_ROUND}; commit",
            table.sql_name,
            table.created_at()?.sql_name,
            age.as_secs(),
            table.passes_filter(),
            marked.as_deref().unwrap_or("true"), id = table.id()?.sql_name, outbox = outbox.id,
        );
        self.script(&sql).await?;
        let position: Lsn = self
            .value("select pg_current_wal_insert_lsn()", &[])
            .await?;
        Ok(position)
    }

    /// Deletes the next listed rows, but for those with a letter. None when the list is through.
    pub async fn prune_batch(&self, outbox: &Outbox) -> Result<Option<u64>> {
        let rows = self
            .query(&format!("fetch {BATCH} from old_rows"), &[])
            .await?;
        let ids: Vec<&str> = rows
            .iter()
            .map(|row| row.try_get(0))
            .collect::<Result<_, _>>()?;
        if ids.is_empty() {
            return Ok(None);
        }
        let sql = format!(
            "delete from {table} where {id} in (
                select t.{id} from unnest($2::text[]) listed (event_id) join {table} t on t.{id} = listed.event_id::{id_type}
                where not exists (select from walrelay.dead_letter d where d.outbox = $1 and d.event_id = left(listed.event_id, {MAX_LABEL_CHARS}))
                    for update of t skip locked)",
            table = outbox.table.sql_name,
            id = outbox.table.id()?.sql_name,
            id_type = outbox.table.id()?.sql_type,
        );
        self.timed(self.session.execute(&sql, &[&outbox.id, &ids]))
            .await
            .map(Some)
    }
}

//! The one table reader. Backfill, recovery, replay and polling queue ids, and this reads their rows.

use std::pin::pin;
use std::time::SystemTime;

use futures_util::TryStreamExt;
use walrelay_core::ledger::Size;
use walrelay_core::{Event, Role, Row};
use walrelay_postgres::tokio_postgres;

use super::record::MAX_LABEL_CHARS;
use super::state::LOST_EPOCH;
use super::{Outbox, Params, Store, Table};
use crate::failure::Result;

/// So that no one statement of the running relay takes long.
pub(super) const MOST_AT_ONCE: i64 = 50_000;
pub(super) const OF_THIS_RELAY: &str =
    "outbox = any (array(select id from walrelay.outbox where relay = $1))";

/// Whether an entry's id is in this array. Before Postgres 17 only a range can narrow a scan of the
/// index's second column.
pub(super) fn is_among(numbers: &str) -> String {
    format!(
        "id = any ({numbers}::bigint[])
        and id between (select min(n) from unnest({numbers}) n) and (select max(n) from unnest({numbers}) n)"
    )
}

impl Store {
    /// Shows `visit` the undelivered rows that are not parked, oldest first, until it says enough.
    pub async fn visit_pending(
        &self,
        outbox: &Outbox,
        mut visit: impl FnMut(&Event, Option<SystemTime>) -> bool,
    ) -> Result<()> {
        let table = &outbox.table;
        let sql = format!(
            "select {}, {}::timestamptz from {} t where {} and {} and not exists (
                select from walrelay.dead_letter d where d.outbox = $1 and d.event_id = left(format('%s', t.{}), {MAX_LABEL_CHARS}))
            order by 3 nulls first",
            event_fields(table)?,
            table.created_at().map_or("null", |column| &column.sql_name),
            table.sql_name,
            is_undelivered(outbox)?,
            table.passes_filter(),
            table.id()?.sql_name,
        );
        let mut rows = pin!(
            self.timed(self.session.query_raw(&sql, [outbox.id]))
                .await?
        );
        while let Some(row) = self.timed(rows.try_next()).await? {
            let created = row.try_get(2)?;
            if event(table, &row)?.is_some_and(|event| visit(&event, created)) {
                break;
            }
        }
        Ok(())
    }

    pub async fn backlog_length(&self) -> Result<i64> {
        let sql = format!("select count(*) from walrelay.backlog where {OF_THIS_RELAY}");
        self.value(&sql, &[&self.name]).await
    }

    /// How many rows of an outbox can be read now, but for those `held`.
    pub async fn readable_backlog(&self, outbox: &Outbox, held: &[i64]) -> Result<i64> {
        let sql = "select count(*) from walrelay.backlog
            where outbox = $1 and pace is null and id not in (select unnest($2::bigint[]))";
        self.value(sql, &[&outbox.id, &held]).await
    }

    /// The queued rows after number `after`, with no event for a row that has been deleted.
    pub async fn read_backlog(
        &self,
        table: &Table,
        after: i64,
        held: &[i64],
        room: Size,
    ) -> Result<Vec<(i64, Option<Event>)>> {
        let id = table.id()?;
        let sql = format!(
            "with next as materialized (
                select id, event_id::{} as event_id from walrelay.backlog
                where outbox = $1 and id > $2 and pace is null and id not in (select unnest($3::bigint[]))
                order by id limit $4)
            select {}, next.id from next left join {} t on t.{} = next.event_id order by next.id",
            id.sql_type,
            event_fields(table)?,
            table.sql_name,
            id.sql_name,
        );
        let params: Params = &[
            &table.mapping.outbox(),
            &after,
            &held,
            &(room.events as i64),
        ];
        let mut rows = pin!(
            self.timed(self.session.query_raw(&sql, params.iter().copied()))
                .await?
        );
        let (mut events, mut bytes) = (Vec::new(), 0);
        while bytes < room.bytes
            && let Some(row) = self.timed(rows.try_next()).await?
        {
            let event = event(table, &row)?;
            bytes += event.as_ref().map_or(0, |event| event.row.encoded().len());
            events.push((row.try_get(2)?, event));
        }
        Ok(events)
    }

    /// Puts the queued rows that are in no run yet into `run`. Returns the run of each, in their order.
    pub async fn join_run(
        &self,
        epoch: i64,
        outbox: i32,
        numbers: &[i64],
        run: i64,
    ) -> Result<Vec<i64>> {
        let sql = &format!(
            "with joined as (
                update walrelay.backlog set run = coalesce(run, $5) where outbox = $3 and {}
                    and exists (select from walrelay.relay where name = $1 and epoch = $2)
                returning id, run)
            select array(select run from joined order by id)",
            is_among("$4")
        );
        let params: Params = &[&self.name, &epoch, &outbox, &numbers, &run];
        let runs: Vec<i64> = self.durably(self.value(sql, params)).await?;
        (runs.len() == numbers.len())
            .then_some(runs)
            .ok_or(LOST_EPOCH)
    }

    /// The row with this id, or else the newest.
    pub async fn read_row(&self, table: &Table, id: Option<&str>) -> Result<Option<Event>> {
        let (column, fields) = (table.id()?, event_fields(table)?);
        let newest = table.column(Role::Created).unwrap_or(column);
        let sql = format!(
            "select {fields} from {} t where $1::text is null or t.{} = $1::{} order by t.{} desc nulls last limit 1",
            table.sql_name, column.sql_name, column.sql_type, newest.sql_name
        );
        self.query(&sql, &[&id])
            .await?
            .first()
            .map_or(Ok(None), |row| event(table, row))
    }

    /// Takes rows that no longer exist off the backlog, and returns their ids.
    pub async fn forget_backlog(&self, outbox: i32, numbers: &[i64]) -> Result<Vec<String>> {
        let sql = &format!(
            "delete from walrelay.backlog where outbox = $1 and {} returning event_id",
            is_among("$2")
        );
        self.texts(sql, &[&outbox, &numbers]).await
    }

    /// Takes rows that the stream will bring off the backlog, each given as its outbox and id.
    pub async fn leave_to_stream(&self, rows: Vec<(i32, String)>) -> Result<()> {
        let (outboxes, ids): (Vec<i32>, Vec<String>) = rows.into_iter().unzip();
        let sql = "delete from walrelay.backlog
            where pace is null and (outbox, event_id) in (select * from unnest($1::integer[], $2::text[]))";
        self.run(sql, &[&outboxes, &ids]).await
    }

    /// How many rows meet `condition`, and when the oldest of all was created.
    pub async fn count_rows(
        &self,
        table: &Table,
        condition: &str,
    ) -> Result<(i64, Option<SystemTime>)> {
        let sql = format!(
            "select count(*) filter (where {condition}), min({}::timestamptz) from {} t",
            table.created_at().map_or("null", |column| &column.sql_name),
            table.sql_name
        );
        let row = self.one(&sql, &[]).await?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    }
}

/// Whether row `t` is pending and has no receipt.
pub(super) fn is_undelivered(outbox: &Outbox) -> Result<String> {
    Ok(format!(
        "{} and not exists (select from walrelay.receipt r, unnest(event_ids) receipted
                where receipted = format('%s', t.{}) and r.outbox = {})",
        outbox.table.is_pending().as_deref().unwrap_or("true"),
        outbox.table.id()?.sql_name,
        outbox.id
    ))
}

/// The values of row `t` and the time. `format` prints a value as the stream does, and a cast does not.
fn event_fields(table: &Table) -> Result<String> {
    let encoding = "(select case getdatabaseencoding() when 'SQL_ASCII' then 'SQL_ASCII' else 'UTF8' end::name)";
    let text = |column: &str| {
        format!(
            "case when num_nulls(t.{column}) = 0 then convert_to(format('%s', t.{column}), {encoding}) end"
        )
    };
    let texts: Vec<String> = table
        .columns
        .iter()
        .map(|column| text(&column.sql_name))
        .collect();
    Ok(format!(
        "case when t.{} is not null then array[{}] end, now()",
        table.id()?.sql_name,
        texts.join(", ")
    ))
}

fn event(table: &Table, row: &tokio_postgres::Row) -> Result<Option<Event>> {
    let (values, committed_at): (Option<Vec<Option<&[u8]>>>, _) =
        (row.try_get(0)?, row.try_get(1)?);
    Ok(values.map(|values| {
        Event::new(
            table.mapping.clone(),
            Row::new(values.into_iter()),
            committed_at,
        )
    }))
}

//! Puts rows of the table on the backlog, for a replay or a poll.

use jiff::Timestamp;
use walrelay_core::Role;

use super::backlog::{MOST_AT_ONCE, is_undelivered};
use super::pace::seconds_each;
use super::{Outbox, Params, Store, Table};
use crate::config::AfterConfirm;
use crate::failure::Result;

/// Which undelivered rows a poll asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    All,
    /// Every one whose not-before time has come, and perhaps more.
    Due,
}

/// The arguments of `walrelay.enqueue` that its callers differ in.
#[derive(Default)]
struct How {
    most: Option<i64>,
    pace: Option<f64>,
    dry_run: bool,
    mostly_new: bool,
}

impl Store {
    /// Queues the rows that meet `condition` for a running relay, `rate` a second. Returns how many.
    pub async fn enqueue_replay(
        &self,
        outbox: &Outbox,
        condition: &str,
        rate: Option<u32>,
        dry_run: bool,
    ) -> Result<i64> {
        let how = How {
            pace: Some(rate.map_or(0.0, seconds_each)),
            dry_run,
            ..How::default()
        };
        self.enqueue(outbox, condition, how).await
    }

    /// Queues the rows that are neither delivered nor under way. Returns how many.
    /// It asks for no range of ids, so the order in which transactions commit does not matter.
    pub async fn enqueue_pending(&self, outbox: &Outbox, reach: Reach) -> Result<i64> {
        let table = &outbox.table;
        let due = may_be_due(table).filter(|_| reach == Reach::Due);
        let how = How {
            most: Some(MOST_AT_ONCE),
            mostly_new: due.is_some() || !keeps_letters_pending(table),
            ..How::default()
        };
        let condition = format!(
            "{} and {}",
            is_undelivered(outbox)?,
            due.as_deref().unwrap_or("true")
        );
        self.enqueue(outbox, &condition, how).await
    }

    async fn enqueue(&self, outbox: &Outbox, condition: &str, how: How) -> Result<i64> {
        let name = |role| outbox.table.mapping.column(role).map(|column| &column.name);
        // Past a cut the rows are the next shards' to queue.
        let condition = format!(
            "{condition} and {} and exists (select from walrelay.outbox o join walrelay.relay r on r.name = o.relay
                where o.id = {} and ends_at is null)",
            outbox.table.passes_filter(),
            outbox.id
        );
        let sql = "select walrelay.enqueue($1, $2, $3, $4, $5, $6, $7, $8)";
        let params: Params = &[
            &outbox.id,
            &name(Role::Id),
            &name(Role::Created),
            &condition,
            &how.most,
            &how.pace,
            &how.dry_run,
            &how.mostly_new,
        ];
        self.value(sql, params).await
    }
}

/// Whether a row that is parked or scheduled still looks undelivered in its table.
fn keeps_letters_pending(table: &Table) -> bool {
    let marks_failures = table.after_confirm() == AfterConfirm::Mark
        && table.column(Role::Status).is_some()
        && !table.options.failed_status.is_empty();
    !marks_failures || table.column(Role::NotBefore).is_some()
}

/// A condition on row `t` that an index can serve, if its not-before column is a timestamp.
fn may_be_due(table: &Table) -> Option<String> {
    /// For a change of the clocks.
    const MARGIN: i32 = 2 * 3600;
    let column = table
        .column(Role::NotBefore)
        .filter(|column| column.is_time())?;
    let zone = table
        .options
        .not_before_zone
        .as_ref()
        .filter(|_| !column.knows_its_zone());
    let ahead = zone.map_or(0, |zone| {
        zone.to_offset(Timestamp::now()).seconds() + MARGIN
    });
    let name = &column.sql_name;
    Some(format!(
        "(t.{name} is null or t.{name} <= now() + interval '{ahead} s')"
    ))
}

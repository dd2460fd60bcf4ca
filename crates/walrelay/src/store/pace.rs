//! Rate limits for `retry` and `replay`. Each entry carries the seconds that it costs, and the relay
//! lets entries go as it has seconds to spend. So an outage does not end in a burst.

use std::time::Duration;

use super::Store;
use super::backlog::{MOST_AT_ONCE, OF_THIS_RELAY};
use crate::failure::Result;

#[derive(Clone, Copy)]
pub enum Paced {
    Letters,
    Rows,
}

pub(super) fn seconds_each(rate: u32) -> f64 {
    1.0 / f64::from(rate)
}

impl Store {
    /// Lets the next entries go. Returns what they cost, or None if `budget` paid for none.
    pub async fn release_paced(&self, paced: Paced, budget: Duration) -> Result<Option<Duration>> {
        let (table, scope, order, release) = match paced {
            Paced::Letters => (
                "dead_letter",
                "relay = $1",
                "history, commit_lsn, ordinal",
                ", due_at = now()",
            ),
            Paced::Rows => (
                "backlog",
                OF_THIS_RELAY,
                "outbox, id",
                ", queued_at = now()",
            ),
        };
        let waiting =
            format!("from walrelay.{table} where {scope} and pace is not null order by {order}");
        let sql = format!(
            "with first as (select pace {waiting} limit 1),
            released as (
                update walrelay.{table} set pace = null {release} where ctid = any (array(
                    select ctid {waiting} limit (select least(floor($2 / nullif(pace, 0)), {MOST_AT_ONCE}) from first)))
                returning 1)
            select nullif(count(*), 0) * (table first) from released"
        );
        let cost: Option<f64> = self
            .value(&sql, &[&self.name, &budget.as_secs_f64()])
            .await?;
        Ok(cost.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
    }
}

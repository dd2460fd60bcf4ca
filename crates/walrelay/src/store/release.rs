//! Which dead letters may go, and which keys and routes the others block.
//!
//! A letter may go once it is due, or unasked if all it waits for is its key or a draining route.
//! It must not pass an earlier letter of its key that may not go. An unroutable one holds no key.
//!
//! Each query costs an index step for each blocked key or route and one for each letter that it
//! finds, however many rest. Only the indexes made for that hold `relay` in the "C" collation, so
//! stale statistics cannot lead the planner to another.

use std::collections::VecDeque;

use futures_util::TryStreamExt;
use walrelay_core::ledger::{Blocked, KeyId, RouteId, Size};

use super::backlog::MOST_AT_ONCE;
use super::{Params, Store};
use crate::failure::Result;

/// The letters that hold a key, and those that wait for a route.
pub(super) const IN_LANES: &str = r#"from walrelay.dead_letter
    where relay collate "C" = $1 and reason in ('unsendable', 'behind') and discarded_at is null"#;
const IN_ROUTES: &str = r#"from walrelay.dead_letter
    where relay collate "C" = $1 and reason = 'unroutable' and discarded_at is null"#;

// Conditions on a letter. `$2` is the letters that the ledger holds, and `$3` the draining routes.
pub(super) const RESTS: &str = "not (sending and id in (select unnest($2::bigint[])))";
pub(super) const MAY_GO: &str = "(sending or coalesce(due_at <= now(),
    reason = 'behind' or reason = 'unroutable' and route = any ($3)))";
pub(super) const HOLDS_NO_KEY: &str = "(lane is null or reason = 'unroutable')";

const PLACE: &str = "history, commit_lsn, ordinal";
const FIELDS: &str =
    "id, octet_length(row_values) as size, case when sending then serial end as kept,
    history, commit_lsn, ordinal";
const FETCH: usize = 10_000;

/// Letters that were free to go at one moment, in their order. A claim checks each again.
#[derive(Default)]
pub struct Candidates {
    /// Each with its id and its size.
    fetched: VecDeque<(i64, i32)>,
    /// The server keeps the rest, in a cursor.
    has_more: bool,
}

impl Candidates {
    pub fn is_empty(&self) -> bool {
        self.fetched.is_empty()
    }

    /// Takes the first that fill `room`. The last may overshoot the bytes.
    pub(super) fn take(&mut self, room: Size) -> Vec<i64> {
        let (mut ids, mut bytes) = (Vec::new(), 0);
        while ids.len() < room.events
            && bytes < room.bytes
            && let Some((id, size)) = self.fetched.pop_front()
        {
            ids.push(id);
            bytes += size.unsigned_abs() as usize;
        }
        ids
    }
}

impl Store {
    /// The letters that may go and are not `held`: the marked ones by serial, then the oldest first.
    /// It has only so many of a key or a route, whose first may well fail again.
    pub async fn released_letters(&self, held: &[i64], draining: &[RouteId]) -> Result<Candidates> {
        let heads = heads("lane", IN_LANES, MAY_GO, PLACE);
        let of_lane = format!("{IN_LANES} and lane = head.lane and {RESTS} order by {PLACE}");
        let sql = format!(
            r#"declare released cursor with hold for
            with recursive {heads}
            select id, size from (
                select free.* from lanes head, lateral (
                    select {FIELDS} {of_lane} limit coalesce((
                        select turn - 1 from (
                            select may_go, row_number() over () as turn
                            from (select {MAY_GO} as may_go {of_lane} limit {MOST_AT_ONCE}) letters) numbered
                        where not may_go limit 1), {MOST_AT_ONCE})) free
                where head.may_go
                union {routed}
                union select {FIELDS} from walrelay.dead_letter
                    where relay collate "C" = $1 and due_at <= now() and {HOLDS_NO_KEY} and {RESTS}
                union select {FIELDS} from walrelay.dead_letter
                    where relay = $1 and sending and (serial is not null or {HOLDS_NO_KEY}) and {RESTS}) released
            order by kept, {PLACE}"#,
            routed = oldest_of_routes(MOST_AT_ONCE, RESTS),
        );
        self.run(&sql, &[&self.name, &held, &numbers(draining)])
            .await?;
        let mut candidates = Candidates {
            has_more: true,
            ..Candidates::default()
        };
        self.refill(&mut candidates).await?;
        Ok(candidates)
    }

    /// The oldest letter of each route, unless that one is `held`.
    pub async fn probes(&self, held: &[i64], routes: &[RouteId]) -> Result<Candidates> {
        let sql = format!(
            "select id, size from ({}) oldest where id <> all ($2) order by {PLACE}",
            oldest_of_routes(1, "true")
        );
        let fetched = self
            .ids_and_sizes(&sql, &[&self.name, &held, &numbers(routes)])
            .await?;
        Ok(Candidates {
            fetched,
            has_more: false,
        })
    }

    /// Afterwards `candidates` is empty only if it is through.
    pub(super) async fn refill(&self, candidates: &mut Candidates) -> Result<()> {
        if candidates.is_empty() && candidates.has_more {
            let sql = format!("fetch {FETCH} from released");
            candidates.fetched = self.ids_and_sizes(&sql, &[]).await?;
            candidates.has_more = candidates.fetched.len() == FETCH;
            if !candidates.has_more {
                self.script("close released").await?;
            }
        }
        Ok(())
    }

    /// The keys and routes of the letters that rest. One marked `sending` rests too unless it is `held`.
    pub async fn blocked(&self, held: &[i64]) -> Result<Blocked> {
        let sql = format!(
            "with recursive {}, {} select true, lane from lanes union all select false, route from routes",
            heads("lane", IN_LANES, "false", PLACE),
            heads("route", IN_ROUTES, "false", "due_at"),
        );
        let params: Params = &[&self.name, &held];
        let rows = self
            .timed(self.session.query_raw(&sql, params.iter().copied()))
            .await?;
        let collect = rows.try_fold(Blocked::default(), async |mut blocked, row| {
            match row.try_get(0)? {
                true => blocked.keys.insert(KeyId(row.try_get(1)?)),
                false => blocked.routes.insert(RouteId(row.try_get(1)?)),
            };
            Ok(blocked)
        });
        self.timed(collect).await
    }

    async fn ids_and_sizes(&self, sql: &str, params: Params<'_>) -> Result<VecDeque<(i64, i32)>> {
        let rows = self.query(sql, params).await?;
        rows.iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }
}

/// The table `lanes` or `routes`, with the first resting letter of each. It hops from one to the next.
fn heads(column: &str, letters: &str, may_go: &str, order: &str) -> String {
    let first = |condition| {
        format!(
            "select {column}, {may_go} as may_go {letters} and {RESTS} and {column} {condition}
            order by {column}, {order} limit 1"
        )
    };
    format!(
        "{column}s as (({}) union all select next.* from {column}s last, lateral ({}) next)",
        first("is not null".to_owned()),
        first(format!("> last.{column}")),
    )
}

/// Of the routes in `$3`. A letter with a `due_at` goes by that alone.
/// The limit is hidden from the planner, which for a high one would read the whole table.
fn oldest_of_routes(most: i64, condition: &str) -> String {
    format!(
        "select oldest.* from unnest($3::bigint[]) wanted, lateral (
            select {FIELDS} {IN_ROUTES} and route = wanted and due_at is null and {condition}
            order by due_at, {PLACE} limit (select {most})) oldest"
    )
}

pub(super) fn numbers(routes: &[RouteId]) -> Vec<i64> {
    routes.iter().map(|route| route.0).collect()
}

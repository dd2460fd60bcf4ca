//! Brings dead letters back to the relay.
//!
//! A letter is marked `sending` before the relay may publish it, and only its record clears the mark.
//! `discard` refuses a marked letter, so an event is never both compensated and sent.
//! With the mark it gets a serial. After a restart the marked letters go first, in the order of their
//! serials and whatever rests before them, since a stream drops a serial that comes after a higher one.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use futures_util::TryStreamExt;
use walrelay_core::ledger::{Blocked, KeyId, Label, Origin, RouteId, Size};
use walrelay_core::{Column, Event, Mapping, Reroute, Row, Rules, Serial};

use super::{Params, Store};
use crate::failure::{Failure, Result};
use crate::source::Position;

pub enum Wanted<'a> {
    /// All that may go, counting in those of the given routes.
    Released { draining: &'a [RouteId] },
    /// The oldest of each of these routes.
    Probes(&'a [RouteId]),
}

/// A letter may go once it is due, or unasked if all it waits for is its key or a draining route.
/// It must not pass an earlier letter of its key that may not go. An unroutable one holds no key.
const RELEASED: &str = "
    with stuck as materialized (
        select distinct on (lane) lane, history, commit_lsn, ordinal from walrelay.dead_letter
        where relay = $1 and discarded_at is null and reason in ('unsendable', 'behind') and lane is not null
            and not sending and not coalesce(due_at <= now(), reason = 'behind')
        order by lane, history, commit_lsn, ordinal)
    (select * from walrelay.dead_letter
    where relay = $1 and sending and serial is not null and id not in (select unnest($3::bigint[]))
    order by serial limit $4)
    union all
    (select * from walrelay.dead_letter d
    where relay = $1 and (reason <> 'scheduled' or sending) and discarded_at is null
        and not (sending and serial is not null)
        and (sending or coalesce(due_at <= now(), reason = 'behind' or reason = 'unroutable' and route = any ($6)))
        and not exists (select from stuck s where s.lane = d.lane and d.reason <> 'unroutable'
            and (s.history, s.commit_lsn, s.ordinal) < (d.history, d.commit_lsn, d.ordinal))
        and id not in (select unnest($3::bigint[]))
    order by history, commit_lsn, ordinal limit $4)
    union all
    (select * from walrelay.dead_letter
    where relay = $1 and reason = 'scheduled' and due_at <= now() and not sending order by due_at limit $4)";

const PROBES: &str = "
    select d.* from unnest($6::bigint[]) wanted, lateral (
        select * from walrelay.dead_letter
        where relay = $1 and route = wanted and reason = 'unroutable' and discarded_at is null and due_at is null
        order by history, commit_lsn, ordinal limit 1) d";

impl Store {
    /// Marks and returns letters that fill about `room`, oldest first, leaving out those `held`.
    /// Those that were not marked get serials from `next` on.
    pub async fn claim_letters(
        &self,
        epoch: i64,
        next: Serial,
        wanted: Wanted<'_>,
        held: &[i64],
        room: Size,
        rules: impl Fn(Option<i32>) -> Rules,
    ) -> Result<Vec<(Event, Label<Position>)>> {
        let (candidates, routes) = match wanted {
            Wanted::Released { draining } => (RELEASED, draining),
            Wanted::Probes(routes) => (PROBES, routes),
        };
        let sql = format!(
            "with oldest as (
                select id, case when sending then serial end as kept, history, commit_lsn, ordinal,
                    octet_length(row_values) as size from ({candidates}) d
                where id not in (select unnest($3::bigint[]))
                order by kept, history, commit_lsn, ordinal limit $4),
            fitting as (
                select id, kept, sum(size) over turns - size as before, row_number() over turns - 1 as turn
                from oldest window turns as (order by kept, history, commit_lsn, ordinal)),
            claimed as (
                update walrelay.dead_letter d set sending = true, due_at = null,
                    run = case when kept is null then $7 else run end, serial = coalesce(kept, $8 + turn)
                from fitting f where d.id = f.id and before < $5 and discarded_at is null
                    and exists (select from walrelay.relay where name = $1 and epoch = $2)
                returning d.*)
            select * from claimed order by serial"
        );
        let routes: Vec<i64> = routes.iter().map(|route| route.0).collect();
        let (events, bytes) = (room.events as i64, room.bytes as i64);
        let rows = self
            .durably(self.query(
                &sql,
                &[
                    &self.name,
                    &epoch,
                    &held,
                    &events,
                    &bytes,
                    &routes,
                    &next.run,
                    &next.number,
                ],
            ))
            .await?;

        let mut mappings: HashMap<(Option<i32>, &str), Arc<Mapping>> = HashMap::new();
        let mut letters = Vec::with_capacity(rows.len());
        for row in &rows {
            let mapping =
                match mappings.entry((row.try_get("outbox")?, row.try_get("row_columns")?)) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let (outbox, columns) = *new.key();
                        new.insert(Arc::new(Mapping::new(
                            &rules(outbox),
                            stored_columns(columns)?,
                        )))
                    }
                };
            let reroute = Reroute {
                exchange: row.try_get("to_exchange")?,
                routing_key: row.try_get("to_routing_key")?,
            };
            let event = Event {
                mapping: mapping.clone(),
                row: Row::from_encoded(row.try_get("row_values")?),
                committed_at: row.try_get("committed_at")?,
                reroute: Some(Arc::new(reroute)),
                serial: Some(Serial {
                    run: row.try_get("run")?,
                    number: row.try_get("serial")?,
                }),
            };
            let waited_for_route = row.try_get::<_, &str>("reason")? == "unroutable";
            let unroutable = waited_for_route.then_some(RouteId(row.try_get("route")?));
            let origin = Origin::Letter {
                id: row.try_get("id")?,
                unroutable,
            };
            // It keeps the lane that it was parked in, whatever the settings say today.
            let label = Label {
                key: row.try_get::<_, Option<i64>>("lane")?.map(KeyId),
                ..event.label(origin)
            };
            letters.push((event, label));
        }
        Ok(letters)
    }

    /// The keys and routes of the letters that rest. One marked `sending` rests too unless it is `held`.
    pub async fn blocked(&self, held: &[i64]) -> Result<Blocked> {
        let sql = "
            select distinct reason = 'unroutable', case reason when 'unroutable' then route else lane end
            from walrelay.dead_letter where relay = $1 and reason <> 'scheduled' and discarded_at is null
                and not (sending and id in (select unnest($2::bigint[])))";
        let params: Params = &[&self.name, &held];
        let rows = self
            .timed(self.session.query_raw(sql, params.iter().copied()))
            .await?;
        let collect = rows.try_fold(Blocked::default(), async |mut blocked, row| {
            match (row.try_get(0)?, row.try_get(1)?) {
                (true, Some(route)) => blocked.routes.insert(RouteId(route)),
                (false, Some(key)) => blocked.keys.insert(KeyId(key)),
                (_, None) => false,
            };
            Ok(blocked)
        });
        self.timed(collect).await
    }
}

pub(super) fn stored_columns(json: &str) -> Result<Vec<Column>> {
    serde_json::from_str(json).map_err(|error| {
        Failure::NeedsOperator(format!(
            "a row_columns value in walrelay.dead_letter is damaged ({error}); restore it"
        ))
    })
}

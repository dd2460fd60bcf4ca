//! Brings dead letters back to the relay.
//!
//! A letter is marked `sending` before the relay may publish it, and only its record clears the mark.
//! `discard` refuses a marked letter, so an event is never both compensated and sent.
//!
//! With the mark it gets a serial. After a restart the marked letters go first, in the order of their
//! serials, since a stream drops a serial that comes after a higher one. One that has to wait for its
//! key loses its serial instead.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, LazyLock};

use walrelay_core::ledger::{KeyId, Label, Origin, RouteId, Size};
use walrelay_core::{Column, Event, Mapping, Reroute, Row, Rules, Serial};
use walrelay_postgres::tokio_postgres;

use super::Store;
use super::query::Named;
use super::release::{Candidates, HOLDS_NO_KEY, IN_LANES, MAY_GO, RESTS, numbers};
use crate::failure::{Failure, Result};
use crate::source::Position;

/// What a claim goes by, besides its candidates.
pub struct Claim<'a> {
    pub epoch: i64,
    /// The letters that the ledger has.
    pub held: &'a [i64],
    /// The routes whose letters may go unasked.
    pub routes: &'a [RouteId],
    pub room: Size,
    /// Letters that were not marked get serials from this one on.
    pub next: Serial,
}

/// Any letter may have been parked again or paced since the candidates were listed. So a key's
/// letters go only up to its `bar`, the first one that rests and does not go with them.
static CLAIM: LazyLock<String> = LazyLock::new(|| {
    format!(
        "with wanted as materialized (
            select letter.*, turn from unnest($ids::bigint[]) with ordinality listed (wanted_id, turn), lateral (
                select id, case when not {HOLDS_NO_KEY} then lane end as lane, history, commit_lsn, ordinal
                from walrelay.dead_letter where id = wanted_id and discarded_at is null and {MAY_GO} limit 1) letter),
        bar as materialized (
            select first.* from (select distinct lane from wanted) keys, lateral (
                select lane, history, commit_lsn, ordinal {IN_LANES} and lane = keys.lane and {RESTS}
                    and id not in (select id from wanted)
                order by history, commit_lsn, ordinal limit 1) first),
        judged as (
            select id, turn, bool_or(is_bar) over (partition by lane order by history, commit_lsn, ordinal) as waits
            from (select *, false as is_bar from wanted union all select null, *, null, true from bar) both_kinds
            where exists (select from walrelay.relay where name = $1 and epoch = $epoch)),
        put_off as (
            update walrelay.dead_letter set serial = null
            where id = any (array(select id from judged where waits)) and sending),
        claimed as (
            update walrelay.dead_letter d set sending = true, due_at = null,
                run = case when sending and serial is not null then run else $run end,
                serial = coalesce(case when sending then serial end, $serial + turn - 1)
            from judged where d.id = judged.id and not waits and discarded_at is null
            returning d.*, turn)
        select * from claimed order by turn"
    )
});

impl Store {
    /// Takes the candidates that fill the room. Marks and returns those of them that may still go.
    pub async fn claim_letters(
        &self,
        candidates: &mut Candidates,
        claim: Claim<'_>,
        rules: impl Fn(Option<i32>) -> Rules,
    ) -> Result<Vec<(Event, Label<Position>)>> {
        let values: Named = &[
            ("2", &claim.held),
            ("3", &numbers(claim.routes)),
            ("ids", &candidates.take(claim.room)),
            ("epoch", &claim.epoch),
            ("run", &claim.next.run),
            ("serial", &claim.next.number),
        ];
        let rows = self.durably(self.query_named(&CLAIM, values)).await?;
        self.refill(candidates).await?;

        let mut mappings: HashMap<(Option<i32>, &str), Arc<Mapping>> = HashMap::new();
        let mut letters = Vec::with_capacity(rows.len());
        for row in &rows {
            let kind = (row.try_get("outbox")?, row.try_get("row_columns")?);
            let mapping = match mappings.entry(kind) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let mapping = Mapping::new(&rules(kind.0), stored_columns(kind.1)?);
                    new.insert(Arc::new(mapping))
                }
            };
            letters.push(letter(row, mapping)?);
        }
        Ok(letters)
    }
}

fn letter(row: &tokio_postgres::Row, mapping: &Arc<Mapping>) -> Result<(Event, Label<Position>)> {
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
    Ok((event, label))
}

pub(super) fn stored_columns(json: &str) -> Result<Vec<Column>> {
    serde_json::from_str(json).map_err(|error| {
        Failure::NeedsOperator(format!(
            "a row_columns value in walrelay.dead_letter is damaged ({error}); restore it"
        ))
    })
}

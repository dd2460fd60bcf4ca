//! Writes the ledger's record: position, progress and dead letters, in one statement.

use std::sync::LazyLock;
use std::time::SystemTime;

use walrelay_core::Event;
use walrelay_core::ledger::{Origin, Parked, Reason, Record};

use super::backlog::{OF_THIS_RELAY, is_among};
use super::query::Named;
use super::state::LOST_EPOCH;
use super::{Receipt, Store};
use crate::failure::Result;
use crate::source::{Checkpoint, Position};

/// Ids, keys and details are kept for people and indexes. The row itself is kept whole.
/// `walrelay.enqueue` cuts ids to the same length.
pub(super) const MAX_LABEL_CHARS: usize = 512;

const UNTRANSLATABLE: &str = "22P05";

/// Everything hangs on `fence`, so a stale epoch writes nothing. An event that a replay brings
/// again is not parked twice.
///
/// The `unnest`s of one select list run in step, so each list makes a table of its arrays.
static RECORD: LazyLock<String> = LazyLock::new(|| {
    let is_finished = is_among("$finished_rows");
    format!(
        "with fence as (
            update walrelay.relay set writes = writes + 1,
                parkings = coalesce($parkings, parkings),
                position = greatest(position, $position), done_until = greatest(done_until, $done_until),
                through_lsn = $through_lsn, through_ordinal = $through_ordinal,
                except_lsns = $except_lsns, except_ordinals = $except_ordinals
            where name = $1 and epoch = $epoch returning history, writes),
        delivered_rows as (
            delete from walrelay.backlog using fence where {OF_THIS_RELAY} and {is_finished}),
        delivered_letters as (
            delete from walrelay.dead_letter using fence where id = any ($finished_letters)),
        settled as (
            select unnest($receipt_outbox::integer[]) as outbox,
                unnest($receipt_event_id::text[]) as event_id,
                unnest($receipt_sent::boolean[]) as sent,
                unnest($receipt_failures::integer[]) as failures
            from fence),
        receipts as (
            insert into walrelay.receipt (outbox, event_ids, sent, failures)
            select outbox, array_agg(event_id), array_agg(sent), array_agg(failures)
            from settled group by outbox),
        parked as (
            select history,
                unnest($letter::bigint[]) as letter,
                unnest($commit_lsn::pg_lsn[]) as commit_lsn,
                unnest($ordinal::bigint[]) as ordinal,
                unnest($event_id::text[]) as event_id,
                unnest($key::text[]) as key,
                unnest($exchange::text[]) as exchange,
                unnest($routing_key::text[]) as routing_key,
                unnest($lane::bigint[]) as lane,
                unnest($route::bigint[]) as route,
                unnest($reason::text[]) as reason,
                unnest($detail::text[]) as detail,
                unnest($row_columns::text[]) as row_columns,
                unnest($row_values::bytea[]) as row_values,
                unnest($committed_at::timestamptz[]) as committed_at,
                unnest($outbox::integer[]) as outbox,
                unnest($not_before::timestamptz[]) as not_before
            from fence),
        parked_again as (
            update walrelay.dead_letter d set sending = false, reason = p.reason, detail = p.detail,
                exchange = p.exchange, routing_key = p.routing_key, route = p.route,
                due_at = coalesce(p.not_before, due_at), lane = case when p.not_before is null then d.lane end
            from parked p where d.id = p.letter),
        parked_anew as (
            insert into walrelay.dead_letter (relay, history, commit_lsn, ordinal, event_id, key, exchange,
                routing_key, lane, route, reason, detail, row_columns, row_values, committed_at, outbox, due_at)
            select $1, history, commit_lsn, ordinal, event_id, key, exchange,
                routing_key, lane, route, reason, detail, row_columns, row_values, committed_at, outbox, not_before
            from parked where letter is null
            on conflict (relay, history, commit_lsn, ordinal) do nothing)
        select writes from fence"
    )
});

impl Store {
    /// Returns the number of records stored so far.
    pub async fn record(
        &self,
        epoch: i64,
        record: &Record<Event, Position, Checkpoint>,
        receipts: &[Receipt],
        parkings: Option<&[i64]>,
    ) -> Result<i64> {
        match self
            .write_record(epoch, record, receipts, parkings, str::to_owned)
            .await
        {
            // A logical message or a setting can hold characters that the database's encoding lacks.
            Err(failure) if failure.has_sqlstate(&[UNTRANSLATABLE]) => {
                self.write_record(epoch, record, receipts, parkings, ascii)
                    .await
            }
            written => written,
        }
    }

    async fn write_record(
        &self,
        epoch: i64,
        record: &Record<Event, Position, Checkpoint>,
        receipts: &[Receipt],
        parkings: Option<&[i64]>,
        storable: fn(&str) -> String,
    ) -> Result<i64> {
        let checkpoint = record.safe.as_ref().map(|safe| safe.get());
        let last_commit = checkpoint.and_then(|checkpoint| checkpoint.last_commit);
        let (through, except) = (record.progress.through, &record.progress.except);
        let (finished, parked) = (&record.finished, &record.parked);
        let origins = finished
            .iter()
            .chain(parked.iter().map(|p| &p.label.origin));
        let finished_rows: Vec<i64> = origins.filter_map(Origin::table_row).collect();
        let finished_letters: Vec<i64> = finished.iter().filter_map(Origin::letter).collect();

        let lsn = |position: &Position| position.commit_lsn;
        let label = |text: &str| cut(&storable(text));
        // An id from a table is in the database's encoding, and has to match its row.
        let event_id = |p: &ParkedEvent| match p.event.mapping.outbox() {
            Some(_) => cut(&p.event.id()),
            None => label(&p.event.id()),
        };
        let key = |p: &ParkedEvent| Some(label(&String::from_utf8_lossy(p.event.key()?)));
        let exchange = |p: &ParkedEvent| Some(label(&p.event.route().ok()?.exchange));
        let routing_key = |p: &ParkedEvent| Some(label(&p.event.route().ok()?.routing_key));
        let row_columns = |p| if_new(p, |event| storable(&columns(event)));
        let row_values = |p| if_new(p, |event| event.row.encoded());

        let values: Named = &[
            ("epoch", &epoch),
            ("parkings", &parkings),
            ("position", &checkpoint.map(|safe| safe.lsn)),
            ("done_until", &last_commit.map(|commit| commit.time)),
            ("through_lsn", &through.as_ref().map(lsn)),
            ("through_ordinal", &through.map(|position| position.ordinal)),
            ("except_lsns", &each(except, lsn)),
            ("except_ordinals", &each(except, |at| at.ordinal)),
            ("finished_rows", &finished_rows),
            ("finished_letters", &finished_letters),
            ("receipt_outbox", &each(receipts, |r| r.outbox)),
            ("receipt_event_id", &each(receipts, |r| &r.event_id)),
            ("receipt_sent", &each(receipts, |r| r.sent)),
            (
                "receipt_failures",
                &each(receipts, |r| r.failures.cast_signed()),
            ),
            ("letter", &each(parked, |p| p.label.origin.letter())),
            ("commit_lsn", &each(parked, |p| lsn(&place(p)))),
            ("ordinal", &each(parked, |p| place(p).ordinal)),
            ("event_id", &each(parked, event_id)),
            ("key", &each(parked, key)),
            ("exchange", &each(parked, exchange)),
            ("routing_key", &each(parked, routing_key)),
            ("lane", &each(parked, |p| p.label.key.map(|key| key.0))),
            ("route", &each(parked, |p| p.label.route.0)),
            ("reason", &each(parked, |p| p.reason.name())),
            ("detail", &each(parked, |p| label(p.reason.detail()))),
            ("row_columns", &each(parked, row_columns)),
            ("row_values", &each(parked, row_values)),
            ("committed_at", &each(parked, |p| p.event.committed_at)),
            ("outbox", &each(parked, |p| p.event.mapping.outbox())),
            ("not_before", &each(parked, scheduled_for)),
        ];
        let written = self.durably(self.query_named(&RECORD, values)).await?;
        Ok(written.first().ok_or(LOST_EPOCH)?.try_get(0)?)
    }
}

type ParkedEvent = Parked<Event, Position>;

fn each<I, T>(items: impl IntoIterator<Item = I>, value: impl Fn(I) -> T) -> Vec<T> {
    items.into_iter().map(value).collect()
}

/// A letter that is parked again has its row in the store already.
fn if_new<'a, T>(parked: &'a ParkedEvent, value: impl FnOnce(&'a Event) -> T) -> Option<T> {
    let is_new = parked.label.origin.letter().is_none();
    is_new.then(|| value(&parked.event))
}

fn scheduled_for(parked: &ParkedEvent) -> Option<SystemTime> {
    let not_before = parked.event.not_before().ok()?;
    not_before.filter(|_| parked.reason == Reason::Scheduled)
}

fn place(parked: &ParkedEvent) -> Position {
    match parked.label.origin {
        Origin::Stream(position) => position,
        Origin::Table(id) | Origin::Letter { id, .. } => Position {
            commit_lsn: Default::default(),
            ordinal: id,
        },
    }
}

/// With JSON's escapes for all else.
fn ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit).ok().filter(u8::is_ascii) {
        Some(byte) => char::from(byte).to_string(),
        None => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}

fn cut(text: &str) -> String {
    // A logical message can hold a NUL, and a text column cannot.
    text.chars()
        .filter(|char| *char != '\0')
        .take(MAX_LABEL_CHARS)
        .collect()
}

fn columns(event: &Event) -> String {
    serde_json::json!(event.mapping.columns()).to_string()
}

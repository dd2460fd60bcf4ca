//! Dead letters as an operator sees them.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::{Map, Value};
use walrelay_postgres::tokio_postgres::Row;

use super::Store;
use super::letters::stored_columns;
use super::query::Named;
use crate::config::LetterFilter;
use crate::failure::Result;

#[derive(Serialize)]
pub struct Letter {
    #[serde(skip)]
    pub number: i64,
    #[serde(skip)]
    pub place: Place,
    pub id: String,
    /// None for a logical message.
    pub outbox: Option<String>,
    pub key: Option<String>,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub reason: String,
    pub detail: String,
    /// `parked`, `scheduled`, `retrying`, `sending` or `discarded`.
    pub state: String,
    pub committed_at: String,
    pub parked_at: String,
    pub due_at: Option<String>,
    pub discarded_at: Option<String>,
    pub discarded_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Map<String, Value>>,
}

/// Its history, commit LSN and ordinal, by which letters are in order.
#[derive(Clone, Copy)]
pub struct Place([i64; 3]);

#[derive(Serialize)]
pub struct Tally {
    pub reason: String,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub count: i64,
    pub oldest: String,
}

pub(super) const IN_ORDER: &str = "order by history, commit_lsn, ordinal";
const MATCHING: &str = "from walrelay.dead_letter where relay = $1 and (discarded_at is not null) = $discarded
    and (cardinality($ids::text[]) = 0 or event_id = any ($ids))
    and ($reason::text is null or reason = $reason)
    and ($reason is not null or reason <> 'scheduled' or cardinality($ids) > 0 or $discarded)
    and ($table::text is null or abs(outbox) = (select id from walrelay.outbox where relay = $1 and name = $table))
    and ($route::text is null or routing_key = $route)
    and ($key::text is null or key = $key)
    and ($since::timestamptz is null or parked_at >= $since)
    and ($until::timestamptz is null or parked_at < $until)";
const FIELDS: &str = "id, event_id, key, exchange, routing_key, reason, detail, committed_at, parked_at,
    discarded_at, discarded_by, case when discarded_at is not null then 'discarded' when sending then 'sending'
        when reason = 'scheduled' then reason when due_at is not null then 'retrying' else 'parked' end as state,
    nullif(due_at, 'infinity') as due_at, (select name from walrelay.outbox o where o.id = abs(outbox)) as table_name,
    array[history, (commit_lsn - '0/0')::bigint, ordinal] as place";

impl Store {
    pub async fn tally_letters(&self, filter: &LetterFilter) -> Result<Vec<Tally>> {
        let sql = format!(
            "select reason, exchange, routing_key, count(*), min(parked_at) {MATCHING}
             group by 1, 2, 3 order by 4 desc, 1, 2, 3"
        );
        let tally = |row: &Row| {
            Ok(Tally {
                reason: row.try_get(0)?,
                exchange: row.try_get(1)?,
                routing_key: row.try_get(2)?,
                count: row.try_get(3)?,
                oldest: time_text(row.try_get(4)?),
            })
        };
        let rows = self.matching(&sql, &[], filter, false).await?;
        rows.iter().map(tally).collect()
    }

    /// All that are undelivered, scheduled ones included.
    pub async fn letter_count(&self) -> Result<i64> {
        let sql =
            "select count(*) from walrelay.dead_letter where relay = $1 and discarded_at is null";
        self.value(sql, &[&self.name]).await
    }

    /// With no `ids`, any id matches.
    pub async fn list_letters(
        &self,
        ids: &[String],
        filter: &LetterFilter,
        discarded: bool,
        limit: Option<u32>,
    ) -> Result<Vec<Letter>> {
        self.list_letters_after(None, ids, filter, discarded, limit)
            .await
    }

    /// An index serves each page that is filtered by id or reason, however deep it lies.
    pub async fn list_letters_after(
        &self,
        after: Option<Place>,
        ids: &[String],
        filter: &LetterFilter,
        discarded: bool,
        limit: Option<u32>,
    ) -> Result<Vec<Letter>> {
        let after = after.map_or("true".into(), Place::is_passed);
        let limit = limit.map_or("all".into(), |limit| limit.to_string());
        let sql = format!("select {FIELDS} {MATCHING} and {after} {IN_ORDER} limit {limit}");
        let rows = self.matching(&sql, ids, filter, discarded).await?;
        rows.iter().map(Letter::read).collect()
    }

    /// Those of this relay's letters with these numbers that are not discarded.
    pub async fn numbered_letters(&self, numbers: &[i64]) -> Result<Vec<Letter>> {
        let sql = format!(
            "select {FIELDS} from walrelay.dead_letter where id = any ($1) and relay = $2
                and discarded_at is null {IN_ORDER}"
        );
        let rows = self.query(&sql, &[&numbers, &self.name]).await?;
        rows.iter().map(Letter::read).collect()
    }

    /// The letters with these numbers, each with its row.
    pub async fn whole_letters(&self, numbers: &[i64]) -> Result<Vec<Letter>> {
        let sql = format!(
            "select {FIELDS}, row_columns, row_values from walrelay.dead_letter
             where id = any ($1) and relay = $2 {IN_ORDER}"
        );
        let whole = |row: &Row| {
            let names = stored_columns(row.try_get("row_columns")?)?
                .into_iter()
                .map(|column| column.name);
            let values = walrelay_core::Row::from_encoded(row.try_get("row_values")?);
            let texts = values
                .values()
                .map(|value| value.map(String::from_utf8_lossy).into());
            Ok(Letter {
                row: Some(names.zip(texts).collect()),
                ..Letter::read(row)?
            })
        };
        let rows = self.query(&sql, &[&numbers, &self.name]).await?;
        rows.iter().map(whole).collect()
    }

    /// `sql` has [`MATCHING`] in it.
    async fn matching(
        &self,
        sql: &str,
        ids: &[String],
        filter: &LetterFilter,
        discarded: bool,
    ) -> Result<Vec<Row>> {
        let values: Named = &[
            ("discarded", &discarded),
            ("ids", &ids),
            ("reason", &filter.reason),
            ("table", &filter.of_table),
            ("route", &filter.route),
            ("key", &filter.key),
            ("since", &filter.since),
            ("until", &filter.until),
        ];
        self.query_named(sql, values).await
    }
}

impl Letter {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            place: Place(
                row.try_get::<_, Vec<i64>>("place")?
                    .try_into()
                    .unwrap_or_default(),
            ),
            number: row.try_get("id")?,
            id: row.try_get("event_id")?,
            outbox: row.try_get("table_name")?,
            due_at: row.try_get::<_, Option<_>>("due_at")?.map(time_text),
            key: row.try_get("key")?,
            exchange: row.try_get("exchange")?,
            routing_key: row.try_get("routing_key")?,
            reason: row.try_get("reason")?,
            detail: row.try_get("detail")?,
            state: row.try_get("state")?,
            committed_at: time_text(row.try_get("committed_at")?),
            parked_at: time_text(row.try_get("parked_at")?),
            discarded_at: row.try_get::<_, Option<_>>("discarded_at")?.map(time_text),
            discarded_by: row.try_get("discarded_by")?,
            row: None,
        })
    }

    pub fn numbers(letters: &[Self]) -> Vec<i64> {
        letters.iter().map(|letter| letter.number).collect()
    }
}

impl Place {
    /// Reads what it prints.
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<i64> = text
            .split('.')
            .map(|part| part.parse().ok())
            .collect::<Option<_>>()?;
        // The history of a letter that `reshard` has moved is negative.
        parts
            .try_into()
            .ok()
            .map(Self)
            .filter(|Self([_, lsn, _])| *lsn >= 0)
    }

    /// A SQL condition on a letter.
    fn is_passed(self) -> String {
        let [history, lsn, ordinal] = self.0;
        format!("(history, commit_lsn, ordinal) > ({history}, '0/0'::pg_lsn + {lsn}, {ordinal})")
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [history, lsn, ordinal] = self.0;
        write!(formatter, "{history}.{lsn}.{ordinal}")
    }
}

pub fn time_text(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time)
        .map(|time| format!("{time:.3}"))
        .unwrap_or_default()
}

//! Numbered events, both as rows and as the messages that walrelay makes of them.
//!
//! Ids and keys have a fixed width, so all the messages of a workload have the same length.

use std::{fmt, iter};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};

pub const EXCHANGE: &str = "outbox";
pub const ROUTING_KEY: &str = "order.placed";
/// That of the events which go astray.
pub const STRAY_ROUTING_KEY: &str = "stray.placed";
pub const ID_PREFIX: &str = "00000000-0000-4000-8000-";

#[derive(Clone, Copy, PartialEq)]
pub struct Workload {
    pub payload_bytes: usize,
    /// Events take the keys in rotation.
    pub keys: Option<u32>,
    /// How many events in a row have the same key.
    pub per_key: u32,
    /// `None` puts all the events into one transaction.
    pub per_transaction: Option<u32>,
    pub headers: u32,
    /// Every second event has a routing key that no queue is bound for.
    pub half_astray: bool,
}

impl Workload {
    /// JSON as Postgres prints it, and random, so that a large one is not compressed.
    pub fn payload(&self) -> String {
        let mut random = fastrand::Rng::with_seed(0);
        let length = self.payload_bytes.saturating_sub(r#"{"data": ""}"#.len());
        let data: String = iter::repeat_with(|| random.alphanumeric())
            .take(length)
            .collect();
        format!(r#"{{"data": "{data}"}}"#)
    }

    pub fn id(number: u32) -> String {
        format!("{ID_PREFIX}{number:012}")
    }

    /// Also reads an id in quotes, as Debezium sends it.
    pub fn number(id: &str) -> Option<u32> {
        id.trim_matches('"').strip_prefix(ID_PREFIX)?.parse().ok()
    }

    pub fn key_index(&self, number: u32) -> Option<u32> {
        Some(number / self.per_key % self.keys?)
    }

    pub fn key(&self, number: u32) -> Option<String> {
        Some(format!("order-{:09}", self.key_index(number)?))
    }

    pub fn header_names(&self) -> impl Iterator<Item = String> {
        (0..self.headers).map(|index| format!("header-{index}"))
    }

    /// A query for a row for each number `n` of `numbers`, which is SQL that can follow `from`.
    fn rows(&self, numbers: &str) -> String {
        let keys = self.keys.map_or("null".into(), |keys| keys.to_string());
        let (per_key, half_astray) = (self.per_key, self.half_astray);
        format!(
            "select ('{ID_PREFIX}' || lpad(n::text, 12, '0'))::uuid as id,
                case when {half_astray} and n % 2 = 1 then 'stray' else 'order' end as aggregatetype,
                'order-' || lpad((n / {per_key} % {keys})::text, 9, '0') as aggregateid,
                'placed' as type, '{}' as payload
            from {numbers} as numbers (n)",
            self.payload()
        )
    }

    pub fn insert(&self, numbers: &str) -> String {
        let rows = self.rows(numbers);
        format!("insert into outbox (id, aggregatetype, aggregateid, type, payload) {rows}")
    }

    /// The same events as logical messages, in PL/pgSQL.
    pub fn emit(&self, numbers: &str) -> String {
        let rows = self.rows(numbers);
        format!("perform pg_logical_emit_message(true, 'outbox', to_json(e)::text) from ({rows}) e")
    }

    /// `committed_at` is in seconds of Unix time.
    pub fn properties(&self, number: u32, committed_at: u64) -> BasicProperties {
        let mut headers = FieldTable::default();
        if let Some(key) = self.key(number) {
            headers.insert("key".into(), AMQPValue::LongString(key.into()));
        }
        BasicProperties::default()
            .with_delivery_mode(2)
            .with_message_id(Self::id(number).into())
            .with_content_type("application/json".into())
            .with_timestamp(committed_at)
            .with_type("placed".into())
            .with_headers(headers)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-byte payloads, ", self.payload_bytes)?;
        match self.keys {
            Some(1) => write!(out, "one key, ")?,
            Some(keys) => write!(out, "{keys} keys in rotation, ")?,
            None => write!(out, "no key, ")?,
        }
        match self.per_transaction {
            Some(events) => write!(out, "{events} a transaction"),
            None => write!(out, "all in one transaction"),
        }
    }
}

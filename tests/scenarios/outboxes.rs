//! The tables that people already have, and what happens to their rows.

mod backfill;
mod cutover;
mod declaring;
mod grants;
mod logical_messages;
mod mapping;
mod marking;
mod not_before;
mod polling;
mod prepared;
mod replay;
mod retaining;
mod several;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use tokio::task::JoinHandle;
use walrelay_tests::*;

use crate::steps::{MEGABYTE, assert_once_each, stand_by, succeed, until_parked, with_bindings};

type Settings<'a> = &'a [(&'a str, &'a str)];

const CLASSIC: &str = "CREATE TABLE outbox (
    id bigint PRIMARY KEY, topic text, payload json, status text NOT NULL DEFAULT 'pending',
    retry_count integer NOT NULL DEFAULT 0, created_at timestamptz DEFAULT now(), sent_at timestamptz)";
const PLAIN: &str = "CREATE TABLE outbox (
    id bigint PRIMARY KEY, topic text, key text, payload json, created_at timestamptz DEFAULT now())";

const ALL_SENT: &str = "SELECT bool_and(status = 'sent') FROM outbox";
const POLL: (&str, &str) = ("WALRELAY_SOURCE", "poll");
const MARK: (&str, &str) = ("WALRELAY_AFTER_CONFIRM", "mark");
const DELETE: (&str, &str) = ("WALRELAY_AFTER_CONFIRM", "delete");

async fn before_init(schema: &str, environment: Settings<'_>) -> Scenario {
    let setup = Setup {
        schema,
        environment,
        init: false,
        ..Setup::default()
    };
    setup.start().await
}

async fn after_init(schema: &str, environment: Settings<'_>) -> Scenario {
    let scenario = before_init(schema, environment).await;
    succeed(&scenario, &["init"]).await;
    scenario.watch_slot(!environment.contains(&POLL));
    scenario
}

fn event(id: u32) -> Event {
    Event {
        id: id.to_string(),
        ..Event::new("order.placed")
    }
}

fn events(ids: RangeInclusive<u32>) -> Vec<Event> {
    ids.map(event).collect()
}

/// Its topic is NULL.
fn unsendable(id: u32) -> Event {
    Event {
        topic: String::new(),
        ..event(id)
    }
}

/// An INSERT of `events`. Each row also gets `extras`: columns with their values in SQL.
fn insert(table: &str, events: &[Event], extras: Settings) -> String {
    let mut names = vec!["id", "topic", "payload"];
    names.extend(events[0].key.as_ref().map(|_| "key"));
    names.extend(extras.iter().map(|(name, _)| name));
    let row = |event: &Event| {
        let mut values = vec![
            format!("'{}'", event.id),
            format!("nullif('{}', '')", event.topic),
            format!("'{}'", str::from_utf8(&event.payload).unwrap()),
        ];
        values.extend(event.key.as_ref().map(|key| format!("'{key}'")));
        values.extend(extras.iter().map(|(_, value)| (*value).to_owned()));
        format!("({})", values.join(", "))
    };
    let rows: Vec<_> = events.iter().map(row).collect();
    let (names, rows) = (names.join(", "), rows.join(", "));
    format!("INSERT INTO {table} ({names}) VALUES {rows};")
}

async fn commit(scenario: &Scenario, events: &[Event], extras: Settings<'_>) {
    let sql = insert(&scenario.table, events, extras);
    scenario.commit_with(&sql, events).await;
}

/// Commits rows that the oracle does not hear of, so it objects if one arrives.
async fn commit_unwanted(scenario: &Scenario, events: &[Event], extras: Settings<'_>) {
    scenario.sql(&insert(&scenario.table, events, extras)).await;
}

async fn ids_left(scenario: &Scenario) -> Vec<String> {
    scenario.sql("SELECT id FROM outbox ORDER BY id").await
}

async fn until_status(scenario: &Scenario, id: u32, status: &str) {
    let sql = format!("SELECT status = '{status}' FROM outbox WHERE id = {id}");
    scenario.until(&sql).await;
}

/// An application that commits small transactions until it is stopped.
struct Busy {
    written: Arc<AtomicU32>,
    stopping: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Busy {
    async fn start(scenario: &Scenario, table: &'static str, make: fn(u32) -> Event) -> Self {
        let (written, stopping) = (Arc::<AtomicU32>::default(), Arc::<AtomicBool>::default());
        let (writer, count, stop) = (scenario.writer().await, written.clone(), stopping.clone());
        let task = tokio::spawn(async move {
            while !stop.load(SeqCst) {
                let batch = [1, 2, 3].map(|step| make(count.load(SeqCst) + step));
                // The pause leaves a transaction open at almost any moment.
                let sql = insert(table, &batch, &[]) + "SELECT pg_sleep(0.002)";
                writer.commit_with(&sql, &batch).await.unwrap();
                count.fetch_add(3, SeqCst);
            }
        });
        let busy = Self {
            written,
            stopping,
            task,
        };
        busy.write_more().await;
        busy
    }

    async fn write_more(&self) {
        let goal = self.written.load(SeqCst) + 150;
        let reached = async || self.written.load(SeqCst) >= goal;
        eventually("the application writes more", reached).await;
    }

    /// Returns how many events it has committed.
    async fn stop(self) -> usize {
        self.stopping.store(true, SeqCst);
        let stopped = within(PATIENCE, "the application stops", self.task);
        stopped.await.unwrap();
        self.written.load(SeqCst) as usize
    }
}

/// Waits until the relay has delivered more events.
async fn until_more_arrive(scenario: &Scenario) {
    let before = scenario.oracle.report().delivered;
    let more = async || scenario.oracle.report().delivered > before;
    eventually("more events arrive", more).await;
}

//! The set-ups, loads and waits that scenarios of several kinds share.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use walrelay_tests::*;

pub const IMPATIENT: &[&str] = &["--link-timeout", "2s"];
pub const MEGABYTE: usize = 1 << 20;

/// The usual scenario, with SQL that runs before `init`.
pub async fn with_schema(schema: &str) -> Scenario {
    let setup = Setup {
        schema,
        ..Setup::default()
    };
    setup.start().await
}

/// The same, but `init` is left to the test.
pub async fn without_init(schema: &str) -> Scenario {
    let setup = Setup {
        schema,
        init: false,
        ..Setup::default()
    };
    setup.start().await
}

/// The usual scenario, with a queue that takes only these patterns.
pub async fn with_bindings(bindings: &[&str]) -> Scenario {
    let setup = Setup {
        bindings,
        ..Setup::default()
    };
    setup.start().await
}

/// The usual scenario on a private broker.
pub async fn with_broker(broker: Arc<RabbitMq>) -> Scenario {
    let setup = Setup {
        brokers: vec![broker],
        ..Setup::default()
    };
    setup.start().await
}

/// Runs a command that must succeed, and returns what it printed.
pub async fn succeed(scenario: &Scenario, arguments: &[&str]) -> String {
    let output = scenario.walrelay(arguments).output().await;
    output.success().to_owned()
}

pub async fn stand_by(scenario: &Scenario, flags: &[&str]) -> Relay {
    let relay = scenario.walrelay(&["run"]).args(flags).spawn();
    relay.wait_for("standing by").await;
    relay
}

/// Gives the event a payload of exactly `size` bytes that no other has.
pub fn of_size(event: Event, size: usize) -> Event {
    let payload = format!("\"{}{}\"", event.id, "x".repeat(size - event.id.len() - 2));
    event.with_payload(payload)
}

pub fn many_of_size(count: usize, keys: usize, size: usize) -> Vec<Event> {
    let events = Event::many(count, keys).into_iter();
    events.map(|event| of_size(event, size)).collect()
}

/// Commits a `batch` about 50 times a second until `faults` is done.
pub async fn while_committing(
    scenario: &Scenario,
    batch: impl Fn() -> Vec<Event>,
    faults: impl Future<Output = ()>,
) {
    let (writer, done) = (scenario.writer().await, Cell::new(false));
    let load = async {
        while !done.get() {
            writer.commit(&batch()).await.expect("cannot commit");
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::join!(load, async {
        faults.await;
        done.set(true);
    });
}

/// Slows the broker link and commits a backlog, so that what follows happens in mid-flight.
pub async fn start_a_slow_drain(scenario: &Scenario) {
    let before = scenario.oracle.report().delivered;
    scenario.broker_link.throttle(100_000);
    scenario
        .commit_in_batches(&Event::many(3000, 50), 100)
        .await;
    eventually("the drain is under way", async || {
        scenario.oracle.report().delivered > before + 150
    })
    .await;
    assert!(
        scenario.oracle.report().outstanding > 0,
        "the drain is over already"
    );
}

/// Commits `events`, and waits until they have arrived and the slot has passed them.
pub async fn deliver(scenario: &Scenario, events: &[Event]) {
    let writer = scenario.writer().await;
    writer.begin(events).await.unwrap();
    let before_commit = writer.wal_position().await.unwrap();
    writer.commit_with("COMMIT", events).await.unwrap();
    scenario.check().await;
    eventually("the slot passes the commit", async || {
        scenario.slot_position().await > before_commit
    })
    .await;
}

/// Commits `events`, and waits until the slot has passed them, delivered or not.
pub async fn commit_and_settle(scenario: &Scenario, events: &[Event]) {
    let writer = scenario.writer().await;
    writer.begin(events).await.expect("cannot insert");
    let before_commit = writer.wal_position().await.unwrap();
    writer.commit_with("COMMIT", events).await.unwrap();
    // Not by `before_commit` alone: on a busy server the slot can stop between that and the commit.
    let passed = format!("SELECT coalesce(through_lsn - '0/0' >= {before_commit} AND confirmed_flush_lsn > through_lsn, false)
        FROM walrelay.relay JOIN pg_replication_slots ON slot_name = name");
    scenario.until(&passed).await;
}

pub async fn until_delivered(scenario: &Scenario, count: usize) {
    let enough = async || scenario.oracle.report().delivered >= count;
    eventually(&format!("{count} events have arrived"), enough).await;
}

/// Asserts that `count` events have arrived, each of them once.
pub async fn assert_once_each(scenario: &Scenario, count: usize) {
    let report = scenario.check().await;
    assert_eq!((report.delivered, report.duplicates), (count, 0));
}

/// How many rows of `table` have been read, once the statistics show that `is_complete`.
pub async fn rows_read(scenario: &Scenario, table: &str, is_complete: &str) -> usize {
    let statistics = format!("FROM pg_stat_user_tables WHERE relname = '{table}'");
    scenario
        .until(&format!("SELECT {is_complete} {statistics}"))
        .await;
    let read = format!("SELECT seq_tup_read + idx_tup_fetch {statistics}");
    scenario.value(&read).await.parse().unwrap()
}

pub async fn until_parked(scenario: &Scenario, id: &str) {
    let parked = async || scenario.dead_letters().await.contains(id);
    eventually(&format!("event {id} is parked"), parked).await;
}

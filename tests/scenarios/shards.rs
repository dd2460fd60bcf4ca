//! Several relays that divide one outbox by its keys.

mod dividing;
mod operating;
mod resharding;

use futures_util::future::join_all;
use walrelay_tests::*;

use crate::steps::{assert_once_each, succeed, without_init};

const POLL: &[(&str, &str)] = &[
    ("WALRELAY_SOURCE", "poll"),
    ("WALRELAY_AFTER_CONFIRM", "delete"),
];

/// Before Postgres 15 there are no row filters, and `operating` tests the refusal.
fn has_shards() -> bool {
    Postgres::major() >= 15
}

fn flag(index: usize, count: usize) -> String {
    format!("--shard={index}/{count}")
}

async fn init(scenario: &Scenario, count: usize, flags: &[&str]) {
    succeed(scenario, &[&["init", &flag(0, count)], flags].concat()).await;
}

async fn run_all(scenario: &Scenario, count: usize) -> Vec<Relay> {
    let run = async |index| scenario.run(&[&flag(index, count)]).await;
    join_all((0..count).map(run)).await
}

async fn slots(scenario: &Scenario) -> Vec<String> {
    let query = format!(
        "SELECT replace(slot_name, '{}', '') FROM pg_replication_slots
         WHERE database = current_database() ORDER BY 1",
        scenario.name
    );
    scenario.sql(&query).await
}

/// Runs one shard after the other until it has sent all that it has. Returns how many events each sent.
async fn drain_in_turn(scenario: &Scenario, count: usize) -> Vec<usize> {
    let mut shares = Vec::new();
    for index in 0..count {
        let (before, shard) = (scenario.oracle.report().delivered, flag(index, count));
        let relay = scenario.run(&[&shard]).await;
        // Enough WAL that even a shard with no event in it stores its position.
        let end = scenario.value("SELECT pg_current_wal_insert_lsn()").await;
        let filler = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 9000000))";
        scenario.sql(filler).await;
        let has_passed = format!(
            "SELECT position >= '{end}' AND NOT EXISTS (
                SELECT FROM walrelay.backlog JOIN walrelay.outbox o ON o.id = outbox WHERE relay = r.name)
             FROM walrelay.relay r WHERE shard = {index}"
        );
        scenario.until(&has_passed).await;
        relay.stop().await;
        assert!(scenario.inbox.catch_up().await);
        shares.push(scenario.oracle.report().delivered - before);
    }
    shares
}

/// Asserts that the shares make up `total`, and that none has less than half of its due.
#[track_caller]
fn assert_spread(shares: &[usize], total: usize) {
    assert_eq!(shares.iter().sum::<usize>(), total, "{shares:?}");
    let is_fair = |share: &usize| 2 * share * shares.len() >= total;
    assert!(shares.iter().all(is_fair), "{shares:?}");
}

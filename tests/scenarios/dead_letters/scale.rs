//! Many letters. The work of sending some does not grow with those that rest.

use super::*;
use crate::steps::{assert_once_each, rows_read};

const SENT: usize = 600;
const RESTING: usize = 30_000;

/// Older letters of every kind that stay: five keys that are stuck, a route, and some without a key.
const ADD_RESTING: &str = "
    INSERT INTO walrelay.dead_letter (relay, history, commit_lsn, ordinal, event_id, lane, route, reason,
        detail, row_columns, row_values, committed_at)
    SELECT name, 0, '0/1', n, n, CASE WHEN n % 3 = 0 THEN n % 5 END, 7,
        CASE WHEN n <= 15 OR n % 3 = 1 THEN 'unsendable' WHEN n % 3 = 0 THEN 'behind' ELSE 'unroutable' END,
        '', '[]', '', now()
    FROM walrelay.relay, generate_series(1, 30000) n";

/// Parks `events` among the others, has `free` let them go, and drains them in small batches.
async fn assert_drained_cheaply(events: &[Event], free: impl AsyncFnOnce(&Scenario)) {
    let scenario = partly_bound().await;
    let relay = scenario.run(&[]).await;
    park(&scenario, events).await;
    relay.stop().await;
    free(&scenario).await;
    // The statistics are to be as stale as after a sudden incident.
    let stale = "ALTER TABLE walrelay.dead_letter SET (autovacuum_enabled = off); ANALYZE walrelay.dead_letter";
    scenario.sql(&format!("{stale}; {ADD_RESTING}")).await;
    scenario.watch_slot(false);
    let before = rows_read(&scenario, "dead_letter", &format!("n_tup_ins > {RESTING}")).await;

    let relay = scenario.run(&["--window-events", "16"]).await;
    assert_once_each(&scenario, SENT).await;
    relay.stop().await;
    let read = rows_read(&scenario, "dead_letter", &format!("n_tup_del = {SENT}")).await - before;
    assert!(read < RESTING, "{read} rows were read to send {SENT}");
}

#[tokio::test]
async fn a_route_drains_without_a_look_at_the_other_letters() {
    let bind = async |scenario: &Scenario| scenario.bind("refund.*").await;
    assert_drained_cheaply(&refunds(SENT, 20), bind).await;
}

#[tokio::test]
async fn a_key_drains_without_a_look_at_the_other_letters() {
    let events = [vec![unsendable("key-0")], Event::many(SENT, 1)].concat();
    assert_drained_cheaply(&events, async |scenario| {
        command(scenario, &["discard", &events[0].id])
            .await
            .success();
        scenario.oracle.excuse([&events[0].id]);
    })
    .await;
}

#[tokio::test]
async fn a_retry_at_a_rate_goes_without_a_look_at_the_other_letters() {
    let heads = (0..3).map(|key| unsendable(&format!("key-{key}")));
    let events = [
        heads.collect(),
        Event::many(SENT / 2 - 3, 3),
        refunds(SENT / 2, 20),
    ]
    .concat();
    assert_drained_cheaply(&events, async |scenario| {
        let retry = [
            "retry",
            "--all",
            "--yes",
            "--rate=400",
            "--to-routing-key=order.any",
        ];
        command(scenario, &retry).await.success();
    })
    .await;
}

#[tokio::test]
async fn fifty_thousand_letters_are_listed_and_drained() {
    let scenario = partly_bound().await;
    let _relay = scenario.run(&[]).await;
    let events = refunds(50_000, 1000);
    park(&scenario, &events).await;
    let summary = command_json(&scenario, &["summary"]).await;
    assert_eq!(summary[0]["count"], 50_000);
    assert!(listed(&scenario, "id", &[]).await == ids(&events));

    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.duplicates, 0);
    until_parked(&scenario, 0).await;
}

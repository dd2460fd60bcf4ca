//! Each event is the share of exactly one shard, wherever it is read.

use super::*;
use crate::steps::{stand_by, start_a_slow_drain};

const OUTBOX: &str = include_str!("../../../sql/outbox.sql");

#[tokio::test]
async fn keys_and_rows_without_one_are_spread_and_each_key_stays_in_order() {
    if !has_shards() {
        return;
    }
    for keys in [100, 0] {
        let scenario = without_init("").await;
        init(&scenario, 3, &[]).await;
        assert_eq!(slots(&scenario).await, ["_0_of_3", "_1_of_3", "_2_of_3"]);
        scenario
            .commit_in_batches(&Event::many(900, keys), 50)
            .await;
        assert_spread(&drain_in_turn(&scenario, 3).await, 900);
        assert_once_each(&scenario, 900).await;
    }
}

#[tokio::test]
async fn the_table_and_the_wal_agree_on_a_keys_shard_whatever_its_type() {
    if !has_shards() {
        return;
    }
    // A row filter can read the first three. For the others the relay picks its own rows.
    for (kind, key) in [
        ("text", "repeat('größe', 150) || n % 2 || 'x'"),
        ("bigint", "n % 40"),
        ("uuid", "md5((n % 40)::text)::uuid"),
        ("date", "date '2027-01-01' + n % 40"),
        ("label", "'größe ' || n % 40"),
    ] {
        let schema = format!(
            "CREATE DOMAIN label AS text;
             CREATE TABLE outbox (id bigint PRIMARY KEY, topic text, key {kind}, payload json)"
        );
        let scenario = without_init(&schema).await;
        let commit = async |first: usize| {
            let events: Vec<_> = (first..first + 200).map(numbered).collect();
            let rows = format!(
                "SELECT n, 'a', {key}, to_json(n) FROM generate_series({first}, {first} + 199) n"
            );
            let insert = format!("INSERT INTO outbox {rows}");
            scenario.commit_with(&insert, &events).await;
        };
        commit(0).await;
        init(&scenario, 2, &["--existing=send"]).await;
        let from_table = drain_in_turn(&scenario, 2).await;
        commit(200).await;
        assert_eq!(drain_in_turn(&scenario, 2).await, from_table, "{kind}");
        assert_once_each(&scenario, 400).await;
    }
}

fn numbered(id: usize) -> Event {
    Event {
        id: id.to_string(),
        ..Event::new("a").with_payload(id.to_string())
    }
}

#[tokio::test]
async fn a_logical_message_goes_through_the_shard_of_its_keys_rows() {
    if !has_shards() {
        return;
    }
    let setup = Setup {
        environment: &[("WALRELAY_MESSAGE_PREFIX", "events")],
        init: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    init(&scenario, 2, &[]).await;
    for keys in [30, 0] {
        for event in Event::many(60, keys) {
            let payload = str::from_utf8(&event.payload).unwrap();
            let key = serde_json::json!(event.key);
            let content = format!(
                r#"{{"id": "{}", "topic": "a", "key": {key}, "payload": {payload}}}"#,
                event.id
            );
            let emit = format!("SELECT pg_logical_emit_message(true, 'events', '{content}'::text)");
            scenario.commit_with(&emit, &[event]).await;
        }
        scenario.commit(&Event::many(60, keys)).await;
    }
    scenario.commit(&Event::many(60, 30)).await;
    // A key whose rows and messages were divided would be out of order.
    assert_spread(&drain_in_turn(&scenario, 2).await, 300);
    assert_once_each(&scenario, 300).await;
}

#[tokio::test]
async fn polling_shards_send_each_row_once() {
    let setup = Setup {
        schema: OUTBOX,
        environment: POLL,
        init: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    init(&scenario, 2, &[]).await;
    let _relays = run_all(&scenario, 2).await;
    scenario.commit(&Event::many(500, 0)).await;
    scenario.until("SELECT count(*) = 0 FROM outbox").await;
    assert_once_each(&scenario, 500).await;
}

#[tokio::test]
async fn shards_with_standbys_share_a_stream_and_a_kill_repeats_nothing() {
    if !has_shards() {
        return;
    }
    let setup = Setup {
        init: false,
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    scenario.oracle.let_keys_overtake();
    init(&scenario, 2, &[]).await;
    let relays = run_all(&scenario, 2).await;
    let _standbys = [
        stand_by(&scenario, &[&flag(0, 2)]).await,
        stand_by(&scenario, &[&flag(1, 2)]).await,
    ];
    start_a_slow_drain(&scenario).await;
    join_all(relays.iter().map(Relay::kill)).await;
    scenario.broker_link.heal();
    assert_once_each(&scenario, 3000).await;
}

#[tokio::test]
async fn the_applications_updates_and_deletes_do_not_fail_on_the_row_filters() {
    if !has_shards() {
        return;
    }
    let scenario = without_init("").await;
    init(&scenario, 2, &[]).await;
    scenario.commit(&Event::many(50, 5)).await;
    scenario
        .sql("UPDATE outbox SET key = 'other'; DELETE FROM outbox")
        .await;
    let _relays = run_all(&scenario, 2).await;
    assert_once_each(&scenario, 50).await;
}

//! Another number of shards: nothing is lost or repeated, and each key stays in order.

use super::*;
use crate::dead_letters::{order, partly_bound, refunds, unsendable, until_parked};
use crate::operating::blocked_by;
use crate::steps::{start_a_slow_drain, until_delivered, while_committing, with_schema};

fn reshard(scenario: &Scenario, count: usize) -> Relay {
    scenario.walrelay(&["reshard", &flag(0, count)]).spawn()
}

/// Goes through these numbers of shards while the application writes.
async fn assert_changes_under_load(scenario: &Scenario, counts: &[usize]) -> Vec<Relay> {
    init(scenario, counts[0], &[]).await;
    let mut relays = run_all(scenario, counts[0]).await;
    let batch = || [Event::many(20, 20), Event::many(5, 0)].concat();
    let changes = async {
        for &count in &counts[1..] {
            let before = scenario.oracle.report().delivered;
            until_delivered(scenario, before + 100).await;
            reshard(scenario, count).exit().await.success();
            for relay in &relays {
                relay
                    .exit()
                    .await
                    .failure(2, &[&format!("--shard I/{count}")]);
            }
            relays = run_all(scenario, count).await;
        }
    };
    while_committing(scenario, batch, changes).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    relays
}

#[tokio::test]
async fn the_number_goes_up_and_down_under_load_on_a_queue_and_on_a_stream() {
    if !has_shards() {
        return;
    }
    for queue in [Queue::Classic, Queue::Stream] {
        let setup = Setup {
            queue,
            init: false,
            ..Setup::default()
        };
        let scenario = setup.start().await;
        scenario.oracle.let_keys_overtake();
        assert_changes_under_load(&scenario, &[1, 3, 2, 1]).await;
        assert_eq!(slots(&scenario).await, [""]);
        assert_eq!(
            scenario.value("SELECT count(*) FROM pg_publication").await,
            "1"
        );
    }
}

#[tokio::test]
async fn polling_shards_change_their_number_too() {
    let setup = Setup {
        environment: POLL,
        init: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let _relays = assert_changes_under_load(&scenario, &[2, 3]).await;
    scenario.until("SELECT count(*) = 0 FROM outbox").await;
}

#[tokio::test]
async fn the_new_shards_wait_for_a_backlog_and_get_a_transaction_that_spans_the_change() {
    if !has_shards() {
        return;
    }
    let scenario = with_schema("").await;
    scenario.watch_slot(false);
    let relay = scenario.run(&[]).await;
    start_a_slow_drain(&scenario).await;
    scenario.broker_link.refuse();
    let change = reshard(&scenario, 2);
    scenario
        .until("SELECT bool_or(ends_at IS NOT NULL) FROM walrelay.relay")
        .await;
    scenario.commit(&Event::many(100, 50)).await;
    let (writer, spanning) = (scenario.writer().await, Event::many(100, 50));
    writer.begin(&spanning).await.unwrap();
    let early = scenario.walrelay(&["run", &flag(0, 2)]).output().await;
    early.failure(1, &["still changing"]);
    relay.kill().await;
    change.wait_for("nobody runs it").await;

    scenario.broker_link.heal();
    let _successor = scenario.walrelay(&["run"]).spawn();
    change.exit().await.success();
    assert!(scenario.inbox.catch_up().await);
    assert_eq!(scenario.oracle.report().delivered, 3000);
    writer.commit_with("COMMIT", &spanning).await.unwrap();
    let _relays = run_all(&scenario, 2).await;
    assert_eq!(scenario.check().await.delivered, 3200);
}

#[tokio::test]
async fn dead_letters_move_to_the_shard_of_their_key_and_still_hold_it() {
    if !has_shards() {
        return;
    }
    let scenario = partly_bound().await;
    scenario.watch_slot(false);
    let _relay = scenario.run(&[]).await;
    let keys = ["a", "b", "c", "d", "e", "f"];
    let events = [
        keys.map(unsendable).to_vec(),
        keys.map(order).to_vec(),
        refunds(20, 10),
    ]
    .concat();
    scenario.commit(&events).await;
    until_parked(&scenario, 32).await;

    reshard(&scenario, 3).exit().await.success();
    let _relays = run_all(&scenario, 3).await;
    scenario.commit(&keys.map(order)).await;
    until_parked(&scenario, 38).await;
    assert_eq!(
        scenario
            .value("SELECT count(DISTINCT relay) FROM walrelay.dead_letter")
            .await,
        "3"
    );
    for index in 0..3 {
        let retry = [
            "dead-letters",
            "retry",
            "--all",
            "--yes",
            "--to-routing-key=order.any",
            &flag(index, 3),
        ];
        succeed(&scenario, &retry).await;
    }
    assert_once_each(&scenario, 38).await;
}

#[tokio::test]
async fn an_interrupted_change_holds_nothing_up_and_a_repeat_finishes_or_undoes_it() {
    if !has_shards() {
        return;
    }
    for (wanted, names) in [(2, &["_0_of_2", "_1_of_2"][..]), (1, &[""])] {
        let scenario = with_schema("").await;
        scenario.watch_slot(false);
        scenario.commit(&Event::many(100, 20)).await;
        let change = reshard(&scenario, 2);
        scenario
            .until("SELECT bool_or(ends_at IS NOT NULL) FROM walrelay.relay")
            .await;
        // By now it holds no lock that the relay needs.
        change.wait_for("nobody runs it").await;
        change.signal(Signal::SIGSTOP);
        scenario.commit(&Event::many(100, 20)).await;
        let old = scenario.run(&[]).await;
        blocked_by(&scenario, "resharding").await;
        old.wait_for("reading no further").await;
        change.kill().await;
        assert_once_each(&scenario, 200).await;
        assert!(
            succeed(&scenario, &["status"])
                .await
                .contains("run it again")
        );

        scenario.commit(&Event::many(100, 20)).await;
        reshard(&scenario, wanted).exit().await.success();
        assert_eq!(slots(&scenario).await, names);
        let _relays = match wanted {
            1 => vec![old],
            _ => run_all(&scenario, wanted).await,
        };
        assert_once_each(&scenario, 300).await;
    }
}

#[tokio::test]
async fn shards_with_nothing_to_deliver_need_not_run_and_a_forged_marker_stops_none() {
    if !has_shards() {
        return;
    }
    let scenario = without_init("").await;
    init(&scenario, 2, &[]).await;
    reshard(&scenario, 3).exit().await.success();
    let _relays = run_all(&scenario, 3).await;
    scenario
        .sql("SELECT pg_logical_emit_message(false, 'walrelay', '')")
        .await;
    scenario.commit(&Event::many(100, 20)).await;
    assert_once_each(&scenario, 100).await;
}

#[tokio::test]
async fn events_that_only_the_relays_own_settings_make_are_not_passed_over() {
    if !has_shards() {
        return;
    }
    let scenario = with_schema("").await;
    scenario.watch_slot(false);
    scenario.commit(&Event::many(10, 2)).await;
    let change = scenario
        .walrelay(&["reshard", &flag(0, 2), "--filter=topic=other"])
        .spawn();
    change.wait_for("nobody runs it").await;
    let _relay = scenario.walrelay(&["run"]).spawn();
    change.exit().await.success();
    assert_once_each(&scenario, 10).await;
}

#[tokio::test]
async fn a_polling_relay_goes_on_after_a_change_that_was_abandoned() {
    let setup = Setup {
        environment: POLL,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    scenario
        .sql("UPDATE walrelay.relay SET ends_at = pg_current_wal_lsn()")
        .await;
    scenario.commit(&Event::many(10, 0)).await;
    let _relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 10).await;
}

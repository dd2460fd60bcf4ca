//! The database starts afresh or goes back in time, and the broker remembers the old ids.

use super::*;
use crate::failover::await_slot_copy;
use crate::guards::{DROP_SLOT, RECREATE_TABLE, recover};

/// Commits events that `recover` may find both in the table and in the slot.
async fn commit_missed(scenario: &Scenario, count: usize) {
    let events = Event::many(count, 5);
    scenario.commit_in_batches(&events, 10).await;
    scenario.oracle.allow_repeats(ids(&events));
}

/// Leaves the broker ahead by events that `recover` sends again.
async fn run_ahead(scenario: &Scenario) {
    let events = Event::many(500, 5);
    kill_ahead(scenario, &[], &events).await;
    scenario.oracle.allow_repeats(ids(&events));
}

/// `recover` sends again whatever the table holds, old markers too.
async fn assert_recovers(scenario: &Scenario, flags: &[&str]) {
    recover(scenario, flags).await;
    let rows = scenario.sql("SELECT id FROM outbox").await;
    scenario.oracle.allow_repeats(rows);
    drain(scenario, &[]).await;
}

/// Asserts that a new relay stops, at the latest at its first event, and names the cause.
async fn assert_stops(scenario: &Scenario, cause: &str) {
    let relay = scenario.walrelay(&["run"]).spawn();
    commit_missed(scenario, 1).await;
    relay.exit().await.failure(1, &[cause, "walrelay recover"]);
}

pub async fn snapshot(postgres: &Postgres) -> Scratch {
    postgres.stop(Shutdown::Fast).await;
    let copy = postgres.cold_copy().await;
    postgres.start().await;
    copy
}

pub async fn restore(postgres: &Postgres, copy: &Scratch) {
    postgres.stop(Shutdown::Immediate).await;
    postgres.restore(copy).await;
    postgres.start().await;
}

#[tokio::test]
async fn after_recover_neither_the_missed_rows_nor_later_events_are_dropped() {
    let scenario = on_stream(&[]).await;
    for _ in 0..2 {
        run_ahead(&scenario).await;
        scenario.watch_slot(false);
        scenario.sql(DROP_SLOT).await;
        // The rows of the next recovery are fewer than those of the last.
        scenario.sql("DELETE FROM outbox").await;
        commit_missed(&scenario, 20).await;
        assert_recovers(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn a_recovery_that_keeps_the_slot_drops_nothing() {
    let scenario = on_stream(&[]).await;
    run_ahead(&scenario).await;
    commit_missed(&scenario, 20).await;
    assert_recovers(&scenario, &["--since", "1h"]).await;
    assert!(scenario.check().await.duplicates >= 500);
}

#[tokio::test]
async fn the_events_of_a_table_that_took_the_old_ones_place_are_not_dropped() {
    let scenario = on_stream(&[]).await;
    run_ahead(&scenario).await;
    commit_missed(&scenario, 20).await;
    scenario.sql(RECREATE_TABLE).await;
    commit_missed(&scenario, 20).await;
    // The table is sent before what the slot holds of the old one.
    scenario.oracle.allow_reordering();
    assert_recovers(&scenario, &[]).await;
}

#[tokio::test]
async fn a_restored_copy_stops_a_new_relay_and_recover_sends_the_new_history() {
    let scenario = on_private_postgres(&[]).await;
    // The new history is shorter than the one that was lost, and then longer.
    for new_events in [0, 2000] {
        let copy = snapshot(&scenario.postgres).await;
        run_ahead(&scenario).await;
        restore(&scenario.postgres, &copy).await;
        commit_missed(&scenario, new_events).await;
        assert_stops(&scenario, "history has forked").await;
        assert_recovers(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn a_second_recovery_of_the_same_copy_does_not_meet_the_ids_of_the_first() {
    let scenario = on_private_postgres(&[]).await;
    scenario.watch_slot(false);
    scenario.sql(DROP_SLOT).await;
    let copy = snapshot(&scenario.postgres).await;
    for rows in [500, 20] {
        restore(&scenario.postgres, &copy).await;
        commit_missed(&scenario, rows).await;
        assert_recovers(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn a_promoted_standby_that_lacks_what_was_published_stops_a_new_relay() {
    let has_failover_slots = Postgres::major() >= 17;
    let mut scenario = on_private_postgres(&[]).await;
    let settings = has_failover_slots.then_some("sync_replication_slots = on");
    let standby = scenario
        .postgres
        .standby("replica", settings.as_slice())
        .await;
    if has_failover_slots {
        let relay = scenario.run(&[]).await;
        await_slot_copy(&scenario, &standby).await;
        relay.stop().await;
    }
    standby.stop(Shutdown::Fast).await;
    run_ahead(&scenario).await;
    scenario.postgres.stop(Shutdown::Immediate).await;
    standby.start().await;
    standby.promote().await;
    scenario.fail_over_to(standby);

    commit_missed(&scenario, 20).await;
    let cause = if has_failover_slots {
        "history has forked"
    } else {
        "is missing"
    };
    assert_stops(&scenario, cause).await;
    assert_recovers(&scenario, &[]).await;
}

#[tokio::test]
async fn a_relay_that_is_removed_and_set_up_again_under_its_name_drops_nothing() {
    let scenario = on_stream(&[("WALRELAY_EXISTING", "send")]).await;
    scenario.watch_slot(false);
    for rows in [200, 20] {
        kill_ahead(&scenario, &[], &Event::many(100, 5)).await;
        succeed(&scenario, &["remove", "--force"]).await;
        scenario
            .sql("DELETE FROM outbox; DROP SCHEMA IF EXISTS walrelay CASCADE")
            .await;
        scenario.commit(&Event::many(rows, 5)).await;
        succeed(&scenario, &["init"]).await;
        drain(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn a_relay_that_one_on_a_copy_has_overtaken_stops_before_it_counts_a_dropped_event() {
    let scenario = on_private_postgres(&[]).await;
    let (files, copy) = (
        snapshot(&scenario.postgres).await,
        Postgres::private().await,
    );
    restore(&copy, &files).await;
    let relay = scenario.run(&[]).await;
    deliver(&scenario, &Event::many(1, 0)).await;

    // The copy's one commit lies between the two that the relay will send together.
    let twin = Writer::connect(&copy.url(&scenario.database), "outbox", &scenario.oracle)
        .await
        .unwrap();
    twin.client
        .batch_execute("SELECT pg_switch_wal()")
        .await
        .unwrap();
    let _twin = scenario
        .run(&["--database-url", &copy.url(&scenario.database)])
        .await;
    scenario.watch_slot(false);
    twin.commit(&Event::many(1, 0)).await.unwrap();
    scenario.check().await;
    scenario.oracle.allow_reordering();
    relay.signal(Signal::SIGSTOP);
    for _ in 0..2 {
        commit_missed(&scenario, 1).await;
        scenario
            .sql("SELECT pg_switch_wal(); CREATE TEMP TABLE filler (); SELECT pg_switch_wal()")
            .await;
    }
    relay.signal(Signal::SIGCONT);
    relay.exit().await.failure(1, &["history has forked"]);
    assert_recovers(&scenario, &[]).await;
}

#[tokio::test]
async fn relays_of_one_name_in_two_clusters_can_share_a_stream() {
    let (first, second) = tokio::join!(on_private_postgres(&[]), on_private_postgres(&[]));
    // One oracle for both. The first cluster's WAL is far ahead of the second's.
    first.watch_slot(false);
    second.watch_slot(false);
    first.sql("SELECT pg_switch_wal()").await;
    let events = Event::many(100, 5);
    let writer = Writer::connect(&second.direct_url(), "outbox", &first.oracle).await;
    kill_ahead(&first, &[], &Event::many(100, 5)).await;
    writer.unwrap().commit(&events).await.unwrap();
    let _relay = second.run(&["--stream", &first.queue]).await;
    first.check().await;
    assert_eq!(drain(&first, &[]).await.delivered, 201);
}

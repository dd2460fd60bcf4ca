//! The relay or a server goes away in the middle of the work.

use std::time::Duration;

use walrelay_tests::*;

use crate::steps::{IMPATIENT, assert_once_each, start_a_slow_drain};

#[tokio::test]
async fn a_relay_killed_with_confirms_withheld_has_not_moved_the_slot_and_sends_again() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    // A first event settles whatever the relay asks of the broker before it publishes.
    scenario.commit(&Event::many(1, 0)).await;
    let writer = scenario.writer().await;
    scenario.check().await;

    scenario.broker_link.hold(Direction::ToClient);
    let events = Event::many(100, 0);
    writer.begin(&events).await.unwrap();
    let before_commit = writer.wal_position().await.unwrap();
    writer.commit_with("COMMIT", &events).await.unwrap();
    let after_commit = writer.wal_position().await.unwrap();
    scenario.check().await;
    relay.wait_for("the broker is unavailable").await;
    relay.kill().await;
    assert!(scenario.slot_position().await < after_commit);

    scenario.broker_link.cut();
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    eventually("all are sent again", async || {
        scenario.oracle.report().duplicates >= 100
    })
    .await;
    eventually("the slot moves", async || {
        scenario.slot_position().await > before_commit
    })
    .await;
    scenario.check().await;
}

#[tokio::test]
async fn a_relay_killed_while_the_broker_hears_nothing_loses_nothing() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    start_a_slow_drain(&scenario).await;
    scenario.broker_link.hold(Direction::ToServer);
    relay.wait_for("the broker is unavailable").await;
    relay.kill().await;
    scenario.broker_link.cut();
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 3000);
}

#[tokio::test]
async fn a_clean_stop_in_mid_drain_reports_its_position_and_makes_no_duplicate() {
    let scenario = Scenario::start().await;
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let relay = scenario.run(&[]).await;
        start_a_slow_drain(&scenario).await;
        relay.signal(signal);
        let output = relay.exit().await;
        output.success();
        let query = "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database()";
        let position = format!("position={}", scenario.value(query).await);
        assert!(output.stderr.contains(&position), "the slot has {position}");
    }
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 6000).await;
}

#[tokio::test]
async fn a_stop_does_not_wait_beyond_its_timeout_for_a_silent_broker() {
    let scenario = Scenario::start().await;
    let relay = scenario
        .run(&["--stop-timeout", "1s", "--link-timeout", "5m"])
        .await;
    start_a_slow_drain(&scenario).await;
    scenario.broker_link.freeze();
    within(Duration::from_secs(8), "the relay stops", relay.stop()).await;
    scenario.broker_link.cut();
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 3000);
}

#[tokio::test]
async fn the_relay_carries_on_through_a_restart_and_a_crash_of_postgres() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let relay = scenario.run(&[]).await;
    for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
        start_a_slow_drain(&scenario).await;
        scenario.postgres.restart(shutdown).await;
        scenario.broker_link.heal();
        scenario.commit(&Event::many(100, 50)).await;
        assert_eq!(scenario.check().await.duplicates, 0);
    }
    assert!(relay.count("the database is unavailable") > 0);
}

#[tokio::test]
async fn the_relay_carries_on_through_a_restart_and_a_crash_of_the_broker() {
    let broker = RabbitMq::private().await;
    let scenario = Setup {
        brokers: vec![broker.clone()],
        queue: Queue::Quorum,
        ..Setup::default()
    }
    .start()
    .await;
    let relay = scenario.run(&[]).await;
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        start_a_slow_drain(&scenario).await;
        broker.signal(signal);
        eventually("the broker is down", async || !broker.is_running()).await;
        scenario.broker_link.heal();
        scenario.commit(&Event::many(100, 50)).await;
        broker.start().await;
        scenario.check().await;
    }
    assert!(relay.count("the broker is unavailable") > 0);
}

#[tokio::test]
async fn a_relay_that_starts_before_its_servers_waits_for_them() {
    let scenario = Scenario::start().await;
    scenario.commit(&Event::many(10, 2)).await;
    scenario.database_link.refuse();
    scenario.broker_link.refuse();
    let relay = scenario.walrelay(&["run"]).spawn();
    relay.wait_for("the database is unavailable").await;
    scenario.database_link.heal();
    relay.wait_for("the broker is unavailable").await;
    scenario.broker_link.heal();
    assert_eq!(scenario.check().await.delivered, 10);
}

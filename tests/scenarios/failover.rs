//! A primary with a real standby.

use std::sync::Arc;

use walrelay_tests::*;

use crate::guards::{RelayIs, assert_halted, assert_recovers, relay_that_is};
use crate::steps::{IMPATIENT, assert_once_each, deliver};

const SYNCHRONOUS: &str = "synchronous_standby_names";

/// Every commit of the scenario's server waits for the standby.
async fn with_synchronous_standby(settings: &[&str]) -> (Scenario, Arc<Postgres>) {
    let primary = Postgres::private().await;
    let standby = primary.standby("replica", settings).await;
    primary.set(SYNCHRONOUS, "replica").await;
    (Scenario::on(primary).await, standby)
}

/// Waits until a session of `application` waits for the standby, and returns its process id.
async fn waiting_session(scenario: &Scenario, application: &str) -> String {
    let query = format!(
        "SELECT pid FROM pg_stat_activity
         WHERE wait_event = 'SyncRep' AND application_name = '{application}'"
    );
    let mut found = None;
    eventually(&query, async || {
        assert_eq!(scenario.oracle.report().delivered, 10, "it did not wait");
        found = scenario.sql(&query).await.pop();
        found.is_some()
    })
    .await;
    found.unwrap()
}

/// Starts a commit that the stopped standby cannot get, and waits until the relay has read it.
async fn commit_without_standby(scenario: &Scenario, events: &[Event]) -> Task {
    let (writer, events) = (scenario.writer().await, events.to_vec());
    let commit = Task::spawn(async move {
        let _ = writer.commit(&events).await;
    });
    waiting_session(scenario, "").await;
    waiting_session(scenario, "walrelay").await;
    commit
}

async fn assert_withheld(scenario: &Scenario, events: &[Event]) {
    assert!(scenario.inbox.catch_up().await);
    let has_arrived = |event: &Event| scenario.oracle.has_arrived(&event.id);
    assert!(!events.iter().any(has_arrived));
}

/// Postgres keeps a copy of a slot only once the original has moved past the copy's start.
pub async fn await_slot_copy(scenario: &Scenario, standby: &Postgres) {
    let client = standby.connect("postgres").await;
    let copy = "SELECT FROM pg_replication_slots WHERE synced AND NOT temporary";
    eventually("the standby has the slot", async || {
        scenario.sql("SELECT pg_log_standby_snapshot()").await;
        deliver(scenario, &Event::many(1, 0)).await;
        client.query_opt(copy, &[]).await.unwrap().is_some()
    })
    .await;
}

#[tokio::test]
async fn a_failover_under_load_loses_nothing_and_from_17_needs_no_operator() {
    let has_failover_slots = Postgres::major() >= 17;
    let settings = has_failover_slots.then_some("sync_replication_slots = on");
    let (mut scenario, standby) = with_synchronous_standby(settings.as_slice()).await;
    let primary = scenario.postgres.clone();
    let both_hosts = format!(
        "postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{}?target_session_attrs=read-write",
        standby.port(),
        primary.port(),
        scenario.database
    );
    let relay = scenario.run(&["--database-url", &both_hosts]).await;
    if has_failover_slots {
        primary.set("synchronized_standby_slots", "replica").await;
        await_slot_copy(&scenario, &standby).await;
    }

    scenario.broker_link.throttle(200_000);
    let writer = scenario.writer().await;
    let load = async { while writer.commit(&Event::many(20, 20)).await.is_ok() {} };
    let crash = async {
        eventually("events flow and more are waiting", async || {
            let report = scenario.oracle.report();
            report.delivered > 500 && report.outstanding > 500
        })
        .await;
        primary.stop(Shutdown::Immediate).await;
    };
    tokio::join!(load, crash);
    standby.promote().await;
    scenario.fail_over_to(standby);
    scenario.broker_link.heal();
    scenario.commit(&Event::many(100, 20)).await;

    if has_failover_slots {
        deliver(&scenario, &Event::many(100, 20)).await;
        assert_eq!(scenario.check().await.duplicates, 0);
        relay.stop().await;
    } else {
        assert_halted(&scenario, &relay, "is missing").await;
        assert_recovers(&scenario).await;
    }
}

#[tokio::test]
async fn a_commit_that_is_lost_in_a_failover_is_never_published() {
    let (mut scenario, standby) = with_synchronous_standby(&[]).await;
    let relay = scenario.run(IMPATIENT).await;
    deliver(&scenario, &Event::many(10, 2)).await;
    standby.stop(Shutdown::Fast).await;
    let lost = Event::many(10, 2);
    let _commit = commit_without_standby(&scenario, &lost).await;
    // Running out of patience is no reason to publish either.
    relay.wait_for("or its synchronous standby is").await;
    assert_withheld(&scenario, &lost).await;

    scenario.postgres.stop(Shutdown::Immediate).await;
    standby.start().await;
    standby.promote().await;
    scenario.fail_over_to(standby);
    assert_eq!(scenario.value("SELECT count(*) FROM outbox").await, "10");
    scenario.oracle.rolled_back(&lost);
    assert_halted(&scenario, &relay, "is missing").await;
    assert_recovers(&scenario).await;
}

#[tokio::test]
async fn a_cancelled_wait_for_the_standby_releases_no_event() {
    let (scenario, standby) = with_synchronous_standby(&[]).await;
    let relay = relay_that_is(RelayIs::Running, &scenario).await;
    standby.stop(Shutdown::Fast).await;
    let events = Event::many(10, 2);
    let _commit = commit_without_standby(&scenario, &events).await;

    // Each cancelled commit succeeds, and is visible: the application's, then two of the relay's.
    for application in ["", "walrelay", "walrelay"] {
        let pid = waiting_session(&scenario, application).await;
        let cancel = format!("SELECT pg_cancel_backend({pid})");
        scenario.sql(&cancel).await;
        let has_gone = format!("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = {pid}");
        scenario.until(&has_gone).await;
    }
    assert_eq!(scenario.value("SELECT count(*) FROM outbox").await, "20");
    waiting_session(&scenario, "walrelay").await;
    assert_withheld(&scenario, &events).await;

    standby.start().await;
    assert_once_each(&scenario, 20).await;
    relay.stop().await;
}

#[tokio::test]
async fn the_relay_refuses_to_count_as_a_synchronous_standby() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let phrases = [SYNCHRONOUS, "list the real standbys"];
    for names in ["*", "ANY 1 (replica, *)", r#"replica, "WalRelay""#] {
        let relay = relay_that_is(RelayIs::Running, &scenario).await;
        scenario.postgres.set(SYNCHRONOUS, names).await;
        relay.exit().await.failure(1, &phrases);
        let restarted = scenario.walrelay(&["run"]).output().await;
        restarted.failure(1, &phrases);
        scenario.postgres.set(SYNCHRONOUS, "").await;
    }
    relay_that_is(RelayIs::Running, &scenario).await;
    assert_eq!(scenario.check().await.duplicates, 0);
}

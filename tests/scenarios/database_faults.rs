//! Postgres restarts, falls silent or has to wait, and the relay neither loses events nor hurts it.

mod idle;
mod unfit;

use std::time::Duration;

use walrelay_tests::*;

use crate::guards::assert_slot_holds;
use crate::steps::{IMPATIENT, assert_once_each, deliver, many_of_size, stand_by};

/// Some thousands of this size fill the window and every socket buffer on the way.
const BULKY: usize = 10_000;

/// Waits for a status update that the only relay of the server sends `seconds` from now or later.
async fn await_status_update(scenario: &Scenario, seconds: u32) {
    let now = scenario.value("SELECT now()").await;
    let due = format!("'{now}'::timestamptz + interval '{seconds} s'");
    let query = format!("SELECT reply_time > {due} FROM pg_stat_replication");
    scenario.until(&query).await;
}

#[tokio::test]
async fn keepalives_do_not_carry_the_slot_over_an_unconfirmed_event() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let relay = scenario.run(IMPATIENT).await;
    deliver(&scenario, &Event::many(1, 0)).await;
    scenario.broker_link.freeze();
    scenario.commit(&Event::many(1, 0)).await;
    let fill = "CREATE TABLE busy AS SELECT repeat('x', 1000) FROM generate_series(1, 20000)";
    scenario.sql(fill).await;
    let is_read = "SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication";
    scenario.until(is_read).await;
    await_status_update(&scenario, 1).await;
    relay.kill().await;
    assert_slot_holds(&scenario).await;

    scenario.broker_link.cut();
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 2);
}

#[tokio::test]
async fn each_start_sends_what_was_committed_meanwhile_and_not_the_last_transaction_again() {
    let scenario = Scenario::start().await;
    for round in 1..=3 {
        scenario.commit(&Event::many(100, 10)).await;
        let relay = scenario.run(&[]).await;
        scenario.check().await;
        relay.stop().await;
        assert_once_each(&scenario, 100 * round).await;
    }
}

#[tokio::test]
async fn a_slot_that_rewinds_in_a_restart_makes_no_duplicate() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let mut relay = scenario.run(&[]).await;
    for stays_up in [true, false] {
        for shutdown in [Shutdown::Fast, Shutdown::Immediate] {
            // An open transaction keeps Postgres from saving the slot as it moves.
            let (open, unfinished) = (scenario.writer().await, Event::many(1, 0));
            open.begin(&unfinished).await.unwrap();
            deliver(&scenario, &Event::many(1000, 100)).await;
            let reported = scenario.slot_position().await;
            if !stays_up {
                relay.stop().await;
            }
            scenario.database_link.refuse();
            scenario.postgres.restart(shutdown).await;
            scenario.oracle.rolled_back(&unfinished);
            if matches!(shutdown, Shutdown::Immediate) {
                assert!(scenario.slot_position().await < reported);
            }
            scenario.database_link.heal();
            if !stays_up {
                relay = scenario.run(&[]).await;
            }
            deliver(&scenario, &Event::many(10, 10)).await;
            assert_eq!(scenario.check().await.duplicates, 0);
        }
    }
}

#[tokio::test]
async fn a_half_open_connection_is_noticed_be_it_the_replication_one_or_the_sql_one() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    let link = &scenario.database_link;
    // The SQL connection is made first.
    for from_last in [Some(1), Some(2), None] {
        let tenures = relay.count("relaying");
        match from_last {
            Some(back) => link.strand_only(link.connections() - back),
            None => link.strand(),
        }
        scenario.commit(&Event::many(100, 10)).await;
        let resumed = relay.wait_for_times("relaying", tenures + 1);
        within(Duration::from_secs(15), "the relay reconnects", resumed).await;
        deliver(&scenario, &Event::many(10, 10)).await;
    }
    assert_eq!(scenario.check().await.duplicates, 0);
}

#[tokio::test]
async fn a_transaction_that_outlasts_wal_sender_timeout_completes_on_one_connection() {
    let scenario = Scenario::start().await;
    let flags = [IMPATIENT, &["--window-events", "8"]].concat();
    let relay = scenario.run(&flags).await;
    scenario.broker_link.throttle(400_000);
    let events = many_of_size(3000, 0, BULKY);
    scenario.commit(&events).await;
    // At this rate that is five seconds, with the walsender blocked all the while.
    scenario.inbox.message(&events[200].id).await;
    scenario.broker_link.heal();
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(relay.count("the database is unavailable"), 0);
}

#[tokio::test]
async fn postgres_shuts_down_fast_while_the_broker_is_blocked() {
    let (postgres, broker) = tokio::join!(Postgres::private(), RabbitMq::private());
    let setup = Setup {
        postgres: Some(postgres.clone()),
        brokers: vec![broker.clone()],
        ..Setup::default()
    };
    let scenario = setup.start().await;
    // No timeout comes to the rescue.
    let flags = ["--link-timeout", "5m", "--window-events", "100"];
    let relay = scenario.run(&flags).await;
    broker.ctl(&["set_vm_memory_high_watermark", "0"]).await;

    // One event leaves the walsender waiting for a report, and many leave it unable to write.
    let is_idle = "SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication";
    let is_stuck = "SELECT wait_event ILIKE 'WalSenderWriteData' FROM pg_stat_activity
        WHERE backend_type = 'walsender'";
    for (events, walsender) in [(1, is_idle), (3000, is_stuck)] {
        scenario.commit(&many_of_size(events, 0, BULKY)).await;
        relay.wait_for("the broker is blocked").await;
        scenario.until(walsender).await;
        let stop = postgres.stop(Shutdown::Fast);
        within(Duration::from_secs(30), "Postgres stops", stop).await;
        postgres.start().await;
    }
    broker.ctl(&["set_vm_memory_high_watermark", "0.6"]).await;
    assert_once_each(&scenario, 3001).await;
}

#[tokio::test]
async fn an_idle_relay_and_its_standby_write_nothing() {
    let postgres = Postgres::private().await;
    postgres.set("autovacuum", "off").await;
    let scenario = Scenario::on(postgres).await;
    let _active = scenario.run(IMPATIENT).await;
    let _standby = stand_by(&scenario, IMPATIENT).await;
    deliver(&scenario, &Event::many(10, 2)).await;

    // Every write takes a transaction id. The checkpoint takes none, but brings a keepalive.
    let next_id = "SELECT pg_snapshot_xmax(pg_current_snapshot())";
    let before = scenario.value(next_id).await;
    scenario.sql("CHECKPOINT").await;
    await_status_update(&scenario, 6).await;
    assert_eq!(scenario.value(next_id).await, before);
}

//! Exactly once, when the relay, a link or a server fails.

use super::*;
use crate::steps::{IMPATIENT, stand_by, start_a_slow_drain, until_delivered};

#[tokio::test]
async fn a_kill_inside_a_transaction_of_eighty_thousand_events_repeats_none() {
    let scenario = on_private_postgres(&[]).await;
    // Its lease must outlast the stall.
    let relay = scenario.run(&["--link-timeout", "5m"]).await;
    let stall = Stall::wal_beyond(&scenario, 40_000).await;
    scenario.commit(&Event::many(80_000, 100)).await;
    until_delivered(&scenario, 70_000).await;
    stall.kill(&scenario, &relay).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 80_001);
}

#[tokio::test]
async fn the_highest_ids_and_the_step_to_the_next_four_gigabytes_of_wal_are_deduplicated() {
    let postgres = Postgres::private().await;
    postgres.skip_to_segment("0000000100000000000000FF").await;
    let setup = Setup {
        postgres: Some(postgres),
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    let relay = scenario.run(&[]).await;
    let stall = Stall::wal(&scenario).await;
    for upper_half in [0, 1] {
        assert_eq!(
            scenario.writer().await.wal_position().await.unwrap() >> 32,
            upper_half
        );
        scenario.commit_in_batches(&Event::many(50, 5), 10).await;
        scenario.sql("SELECT pg_switch_wal()").await;
    }
    scenario.check().await;
    stall.kill(&scenario, &relay).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 101);
}

#[tokio::test]
async fn a_standby_goes_on_where_the_broker_is_and_not_where_the_store_is() {
    let scenario = on_stream(&[]).await;
    let active = scenario.run(&[]).await;
    let standby = stand_by(&scenario, &[]).await;
    let stall = Stall::wal(&scenario).await;
    start_a_slow_drain(&scenario).await;
    stall.kill(&scenario, &active).await;
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, standby).await.delivered, 3001);
}

#[tokio::test]
async fn a_relay_that_wakes_after_its_standby_took_over_adds_nothing() {
    let scenario = on_stream(&[]).await;
    let sleeper = scenario.run(IMPATIENT).await;
    let standby = stand_by(&scenario, &[]).await;
    start_a_slow_drain(&scenario).await;
    // What it has written to its socket still trickles in beside what the standby sends.
    sleeper.signal(Signal::SIGSTOP);
    standby.wait_for("relaying").await;
    sleeper.signal(Signal::SIGCONT);
    scenario.broker_link.heal();
    sleeper.wait_for("standing by").await;
    deliver(&scenario, &Event::many(100, 50)).await;
    standby.stop().await;
    assert_eq!(finish(&scenario, sleeper).await.delivered, 3101);
}

#[tokio::test]
async fn cut_links_repeat_nothing() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&[]).await;
    for link in [&scenario.broker_link, &scenario.database_link] {
        start_a_slow_drain(&scenario).await;
        link.cut();
        scenario.broker_link.heal();
        scenario.check().await;
    }
    assert_eq!(finish(&scenario, relay).await.delivered, 6001);
}

#[tokio::test]
async fn withheld_confirms_hold_the_slot_and_repeat_nothing() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(IMPATIENT).await;
    deliver(&scenario, &Event::many(1, 0)).await;
    scenario.broker_link.hold(Direction::ToClient);
    let (writer, events) = (scenario.writer().await, Event::many(100, 5));
    writer.commit(&events).await.unwrap();
    let after_commit = writer.wal_position().await.unwrap();
    scenario.check().await;
    relay.wait_for("the broker is unavailable").await;
    assert!(scenario.slot_position().await < after_commit);
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, relay).await.delivered, 102);
}

#[tokio::test]
async fn frames_that_a_frozen_link_delivers_late_neither_repeat_nor_displace_events() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(IMPATIENT).await;
    start_a_slow_drain(&scenario).await;
    scenario.broker_link.freeze();
    relay.wait_for("the broker is unavailable").await;
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, relay).await.delivered, 3001);
}

#[tokio::test]
async fn a_half_open_connection_that_still_holds_the_producers_name_does_not_stop_the_next() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(IMPATIENT).await;
    start_a_slow_drain(&scenario).await;
    scenario.broker_link.strand();
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, relay).await.delivered, 3001);
}

#[tokio::test]
async fn a_crash_of_postgres_repeats_nothing_whether_the_relay_survives_it_or_not() {
    let scenario = on_private_postgres(&[]).await;
    let relay = scenario.run(&[]).await;
    start_a_slow_drain(&scenario).await;
    scenario.postgres.restart(Shutdown::Immediate).await;
    scenario.broker_link.heal();
    finish(&scenario, relay).await;

    kill_ahead(&scenario, &[], &Event::many(100, 5)).await;
    scenario.postgres.restart(Shutdown::Immediate).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 3102);
}

#[tokio::test]
async fn a_killed_broker_still_knows_what_it_has() {
    let broker = RabbitMq::private().await;
    let setup = Setup {
        brokers: vec![broker.clone()],
        // A long stall would keep other scenarios from making their slots.
        postgres: Some(Postgres::private().await),
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    // A broker that is killed within a second of its first stream can come back without a leader for it.
    broker.restart().await;
    kill_ahead(&scenario, &[], &Event::many(100, 5)).await;
    let stall = Stall::wal(&scenario).await;
    let relay = scenario.run(&["--link-timeout", "5m"]).await;
    start_a_slow_drain(&scenario).await;
    broker.kill().await;
    scenario.broker_link.heal();
    broker.start().await;
    scenario.check().await;
    stall.kill(&scenario, &relay).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 3101);
}

#[tokio::test]
async fn a_stream_that_is_deleted_under_the_relay_is_made_again() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&[]).await;
    deliver(&scenario, &Event::many(100, 5)).await;
    scenario.inbox.rewind();
    scenario.amqp().await.delete_queue(&scenario.queue).await;
    scenario.commit(&Event::many(100, 5)).await;
    assert_eq!(finish(&scenario, relay).await.delivered, 201);
}

#[tokio::test]
async fn what_was_on_its_way_when_the_stream_was_replaced_reaches_the_new_one() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&[]).await;
    deliver(&scenario, &Event::many(100, 5)).await;
    scenario.broker_link.freeze();
    scenario.commit(&Event::many(100, 5)).await;
    scenario.inbox.rewind();
    let amqp = scenario.amqp().await;
    amqp.delete_queue(&scenario.queue).await;
    amqp.declare_queue(&scenario.queue, Queue::Stream).await;
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, relay).await.delivered, 201);
}

//! Large transactions, large rows and many reconnects: memory stays bounded, and a stop is exact.

use std::fs;

use walrelay_tests::*;

use crate::dead_letters::{order, partly_bound};
use crate::steps::{MEGABYTE, assert_once_each, many_of_size, until_delivered};

const DEFAULT_WINDOW: usize = 16 * MEGABYTE;

#[track_caller]
fn assert_growth_below(relay: &Relay, before: u64, limit: usize) {
    let growth = (relay.peak_rss() - before) as usize;
    let (growth, limit) = (growth / MEGABYTE, limit / MEGABYTE);
    assert!(growth < limit, "grew by {growth} MiB, and {limit} may do");
}

#[tokio::test]
async fn a_huge_transaction_passes_in_bounded_memory_on_one_connection() {
    let scenario = Scenario::start().await;
    let url = format!("{}?heartbeat=2", scenario.broker_url());
    let relay = scenario.run(&["--broker-url", &url]).await;
    let before = relay.peak_rss();
    scenario.commit(&many_of_size(30_000, 500, 4096)).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_growth_below(&relay, before, 2 * DEFAULT_WINDOW);
    assert_eq!(scenario.broker_link.connections(), 1);
}

#[tokio::test]
async fn rows_of_ten_megabytes_pass_in_bounded_memory() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    let before = relay.peak_rss();
    scenario.commit(&many_of_size(20, 0, 10 * MEGABYTE)).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_growth_below(&relay, before, DEFAULT_WINDOW + 7 * 10 * MEGABYTE);
}

#[tokio::test]
async fn fifty_reconnects_leak_no_memory_no_thread_and_no_socket() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&["--window-bytes", "1MiB"]).await;
    let writer = scenario.writer().await;
    let cut_in_flight = async |times| {
        for _ in 0..times {
            // Each connection first gets a confirm, so that the pause before the next stays short.
            writer.commit(&Event::many(2, 1)).await.unwrap();
            until_delivered(&scenario, scenario.oracle.report().committed).await;
            scenario.broker_link.hold(Direction::ToClient);
            writer.commit(&many_of_size(5, 0, 100_000)).await.unwrap();
            until_delivered(&scenario, scenario.oracle.report().committed).await;
            scenario.broker_link.cut();
            scenario.broker_link.heal();
        }
        // Only a new event shows that the relay has connected again.
        writer.commit(&Event::many(1, 0)).await.unwrap();
        scenario.check().await;
    };
    let handles = || {
        let count =
            |kind| fs::read_dir(format!("/proc/{}/{kind}", relay.id())).map(Iterator::count);
        (count("task").unwrap(), count("fd").unwrap())
    };
    cut_in_flight(5).await;
    let (before, (threads, files)) = (relay.peak_rss(), handles());
    cut_in_flight(50).await;
    assert!(scenario.broker_link.connections() > 55);
    assert_growth_below(&relay, before, 4 * MEGABYTE);
    let after = handles();
    assert!(after.0 <= threads && after.1 <= files, "{after:?}");
}

#[tokio::test]
async fn an_update_beside_a_toasted_payload_sends_nothing_even_if_updates_are_published() {
    let scenario = Scenario::start().await;
    // The relay would stop at a changed publication, so it is told that this one is its own.
    let publish_updates = format!(
        "ALTER PUBLICATION {} SET (publish = 'insert, update, delete, truncate');
         UPDATE walrelay.relay SET publication_version = (SELECT version FROM walrelay.publication)",
        scenario.name
    );
    scenario.sql(&publish_updates).await;
    let _relay = scenario.run(&[]).await;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..MEGABYTE).map(|_| random.alphanumeric()).collect();
    let toasted = order("a").with_payload(format!("{noise:?}"));
    scenario.commit(&[toasted]).await;
    let changes = "UPDATE outbox SET topic = 'order.changed'; DELETE FROM outbox; TRUNCATE outbox";
    scenario.sql(changes).await;
    scenario.commit(&[order("a")]).await;
    assert_once_each(&scenario, 2).await;
}

#[tokio::test]
async fn clean_stops_inside_a_transaction_and_with_a_key_held_make_no_duplicate() {
    // Other keys go on only as far as the window reaches past the held event.
    for (transaction_size, window, held) in [(3000, "256", 2780), (50, "4096", 0)] {
        let scenario = partly_bound().await;
        let flags = ["--unroutable", "wait", "--window-events", window];
        let mut events = Event::many(3000, 100);
        events[held].topic = "refund.issued".into();
        let waiting = events[held..].iter().step_by(100).count();
        scenario.commit_in_batches(&events, transaction_size).await;
        scenario.broker_link.throttle(50_000);
        for _ in 0..2 {
            let before = scenario.oracle.report().delivered;
            let relay = scenario.run(&flags).await;
            until_delivered(&scenario, before + 150).await;
            relay.stop().await;
        }
        assert!(scenario.oracle.report().outstanding > 300, "all was sent");

        scenario.broker_link.heal();
        let relay = scenario.run(&flags).await;
        until_delivered(&scenario, events.len() - waiting).await;
        relay.stop().await;
        scenario.bind("refund.*").await;
        let _relay = scenario.run(&flags).await;
        assert_eq!(scenario.check().await.duplicates, 0);
    }
}

//! The broker takes some events and refuses or returns others.

use walrelay_tests::*;

use crate::steps::{assert_once_each, with_bindings};

/// Fills a queue of 20 with nobody reading, until the broker refuses.
async fn overflow(flags: &[&str], events: &[Event]) -> (Scenario, Relay) {
    let scenario = Setup {
        queue: Queue::RejectingAbove(20),
        consume: false,
        ..Setup::default()
    }
    .start()
    .await;
    let relay = scenario.run(flags).await;
    scenario.commit_in_batches(events, 10).await;
    relay.wait_for("the broker refused").await;
    (scenario, relay)
}

#[tokio::test]
async fn a_full_queue_delays_events_and_keeps_each_key_in_order() {
    let (scenario, _relay) = overflow(&[], &Event::many(600, 40)).await;
    assert_once_each(&scenario, 600).await;
}

#[tokio::test]
async fn a_full_queue_loses_nothing_under_commit_order() {
    let (scenario, _relay) = overflow(&["--order", "commit"], &Event::many(200, 40)).await;
    scenario.oracle.allow_reordering();
    assert_once_each(&scenario, 200).await;
}

#[tokio::test]
async fn commit_order_pipelines_one_key_and_key_order_does_not() {
    for (order, unconfirmed) in [("commit", 50), ("key", 1)] {
        let scenario = Scenario::start().await;
        let _relay = scenario.run(&["--order", order]).await;
        scenario.commit(&Event::many(1, 0)).await;
        scenario.check().await;

        scenario.broker_link.hold(Direction::ToClient);
        let last = Event::new("order.placed");
        scenario
            .commit(&[Event::many(50, 1), vec![last.clone()]].concat())
            .await;
        assert_eq!(
            scenario.inbox.message(&last.id).await.rank,
            1 + unconfirmed,
            "{order}"
        );
        scenario.broker_link.heal();
        scenario.check().await;
    }
}

#[tokio::test]
async fn each_return_among_pipelined_confirms_is_matched_to_its_own_event() {
    let scenario = with_bindings(&["order.*"]).await;
    let mut events = Event::many(3000, 0);
    for event in events.iter_mut().step_by(10) {
        event.topic = "refund.issued".into();
    }
    scenario.commit_in_batches(&events, 100).await;
    let relay = scenario.run(&["--unroutable", "wait"]).await;
    relay.wait_for("no queue is bound").await;
    eventually("the routable ones arrive", async || {
        scenario.oracle.report().delivered == 2700
    })
    .await;

    scenario.bind("refund.*").await;
    // A return taken for a neighbour's would lose one event and repeat the other.
    assert_once_each(&scenario, 3000).await;
    assert_eq!(relay.count("parked"), 0);
}

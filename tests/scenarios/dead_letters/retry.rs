//! A retry: on another route, and at a rate.

use std::time::{Duration, Instant};

use super::*;
use crate::steps::assert_once_each;

#[tokio::test]
async fn a_retry_can_correct_the_exchange_and_the_routing_key() {
    let scenario = partly_bound().await;
    let other = format!("{}_other", scenario.exchange);
    let amqp = scenario.amqp().await;
    amqp.declare_exchange(&other).await;
    amqp.bind(&scenario.queue, &other, "refund.*").await;
    let _relay = scenario.run(&[]).await;
    let events = [refunds(2, 0), vec![unsendable("a"), order("a")]].concat();
    park(&scenario, &events).await;

    let corrections = [
        ("--to-exchange", &*other, (&*other, "refund.issued")),
        (
            "--to-routing-key",
            "order.a",
            (&scenario.exchange, "order.a"),
        ),
        (
            "--to-routing-key",
            "order.b",
            (&scenario.exchange, "order.b"),
        ),
    ];
    for (event, (flag, value, route)) in events.iter().zip(corrections) {
        let retry = ["retry", &event.id, flag, value];
        command(&scenario, &retry).await.success();
        let message = scenario.inbox.message(&event.id).await;
        assert_eq!((&*message.exchange, &*message.routing_key), route);
    }
    let follower = scenario.inbox.message(&events[3].id).await;
    assert_eq!(follower.routing_key, "order.placed");
    assert_eq!(scenario.check().await.duplicates, 0);
    until_parked(&scenario, 0).await;
}

/// Parks 41 events and retries them at 20 a second, which takes two seconds.
async fn retry_at_a_rate(scenario: &Scenario, meanwhile: impl AsyncFnOnce(&Relay)) -> Relay {
    let relay = scenario.run(&[]).await;
    park(scenario, &refunds(41, 5)).await;
    meanwhile(&relay).await;
    let retry = ["retry", "--all", "--yes", "--rate", "20"];
    let retry = [&retry[..], &["--to-routing-key", "order.refunded"]].concat();
    command(scenario, &retry).await.success();
    relay
}

#[tokio::test]
async fn a_retry_keeps_to_its_rate() {
    let scenario = partly_bound().await;
    let mut started = Instant::now();
    let _relay = retry_at_a_rate(&scenario, async |_| started = Instant::now()).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert!(started.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_retry_keeps_to_its_rate_when_the_relay_starts_late() {
    let scenario = partly_bound().await;
    retry_at_a_rate(&scenario, async |relay| drop(relay.stop().await)).await;
    // Longer than the whole retry is to take.
    let overdue = "SELECT max(parked_at) + '3 s' < now() FROM walrelay.dead_letter";
    scenario.until(overdue).await;
    let started = Instant::now();
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    // One second's worth may go at once.
    let took = started.elapsed();
    assert!(took >= Duration::from_secs(1), "all went in {took:?}");
}

#[tokio::test]
async fn a_letter_that_fails_again_holds_its_key_in_later_batches_also_after_a_crash() {
    let retried = "UPDATE walrelay.dead_letter SET due_at = now()";
    let claimed = "UPDATE walrelay.dead_letter SET sending = true, run = 1, serial = id";
    for state in [retried, claimed] {
        let scenario = partly_bound().await;
        let relay = scenario.run(&[]).await;
        let events = [unsendable("a"), order("a"), order("a")];
        park(&scenario, &events).await;
        relay.stop().await;
        scenario.sql(state).await;

        let _relay = scenario.run(&["--window-events", "1"]).await;
        // A fresh event goes only once the release is over.
        let fresh = [order("b")];
        scenario.commit(&fresh).await;
        scenario.inbox.message(&fresh[0].id).await;
        assert_eq!(scenario.oracle.report().delivered, 1);

        let retry = ["retry", &events[0].id, "--to-routing-key", "order.placed"];
        command(&scenario, &retry).await.success();
        assert_once_each(&scenario, 4).await;
    }
}

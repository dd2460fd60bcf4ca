//! No queue is bound for an event.

use std::time::Duration;

use lapin::ExchangeKind;
use lapin::types::{AMQPValue, FieldTable};

use super::*;

const LONG_GRACE: [&str; 2] = ["--unroutable-grace", "1h"];

#[tokio::test]
async fn a_queue_bound_within_the_grace_gets_its_key_in_order_and_nothing_is_parked() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&LONG_GRACE).await;
    let refund = Event::new("refund.issued").with_key("held");
    scenario.commit(&[refund, order("held")]).await;
    relay.wait_for("no queue is bound").await;
    scenario.commit(&Event::many(100, 10)).await;
    until_delivered(&scenario, 100).await;

    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(relay.count("parked"), 0);
}

#[tokio::test]
async fn after_the_grace_a_route_is_parked_and_it_drains_in_order_once_bound() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&["--unroutable-grace", "1s"]).await;
    let mut events = vec![Event::new("refund.issued").with_key("held")];
    scenario.commit(&[events[0].clone(), order("held")]).await;
    scenario.oracle.exempt_from_order(ids(&events));
    relay.wait_for("parked").await;
    assert!(relay.log().contains(&events[0].id));
    let waited = "SELECT parked_at - committed_at >= '1 s' FROM walrelay.dead_letter";
    assert_eq!(scenario.value(waited).await, "t");
    relay.stop().await;

    // A route that is parked gives no second grace, even after a restart.
    let _relay = scenario.run(&LONG_GRACE).await;
    events.extend(refunds(200, 0));
    commit_and_settle(&scenario, &events[1..]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 1);
    let parked = listed(&scenario, "id", &["--reason", "unroutable"]).await;
    assert_eq!(parked, ids(&events));

    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.duplicates, 0);
    for (index, event) in events.iter().enumerate() {
        assert_eq!(scenario.inbox.message(&event.id).await.rank, 1 + index);
    }
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn a_parked_route_drains_in_order_while_more_of_it_is_committed() {
    let scenario = partly_bound().await;
    let _relay = scenario.run(&["--window-events", "128"]).await;
    park(&scenario, &refunds(1000, 20)).await;
    let mixed = || [refunds(10, 10), Event::many(2, 2)].concat();
    while_committing(&scenario, mixed, async {
        until_delivered(&scenario, 20).await;
        scenario.bind("refund.*").await;
        until_parked(&scenario, 0).await;
        until_delivered(&scenario, scenario.oracle.report().committed + 50).await;
    })
    .await;
    assert_eq!(scenario.check().await.duplicates, 0);
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn a_drain_goes_on_in_order_after_a_kill() {
    let scenario = partly_bound().await;
    let flags = ["--window-events", "128"];
    let relay = scenario.run(&flags).await;
    park(&scenario, &refunds(1500, 20)).await;
    scenario.broker_link.throttle(50_000);
    scenario.bind("refund.*").await;
    until_delivered(&scenario, 200).await;
    relay.kill().await;
    assert!(scenario.oracle.report().outstanding > 0);
    scenario.broker_link.cut();
    scenario.broker_link.heal();

    scenario.commit(&refunds(100, 20)).await;
    let _relay = scenario.run(&flags).await;
    let report = scenario.check().await;
    assert!(report.duplicates <= 256, "{report:?}");
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn a_full_window_ends_the_grace() {
    let scenario = partly_bound().await;
    let flags = [&LONG_GRACE[..], &["--window-events", "32"]].concat();
    let _relay = scenario.run(&flags).await;
    let events = [refunds(100, 5), Event::many(100, 5)].concat();
    scenario.commit_in_batches(&events, 10).await;
    until_parked(&scenario, 100).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 100);
    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.duplicates, 0);
}

#[tokio::test]
async fn wait_parks_nothing_even_past_the_grace_with_a_full_window() {
    let scenario = partly_bound().await;
    let flags = ["--unroutable", "wait", "--window-events", "32"];
    let relay = scenario.run(&flags).await;
    let events = [refunds(100, 5), Event::many(100, 5)].concat();
    scenario.commit_in_batches(&events, 10).await;
    relay.wait_for("no queue is bound").await;
    // Nothing marks the end of a grace that does not apply, so let ten of them pass.
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(scenario.oracle.report().delivered, 0);

    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(relay.count("parked"), 0);
}

#[tokio::test]
async fn drop_gives_up_what_is_returned_and_still_parks_what_cannot_be_sent() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&["--unroutable", "drop"]).await;
    let (mut events, bad) = (Event::many(300, 7), unsendable("a"));
    for event in events.iter_mut().step_by(3) {
        event.topic = "refund.issued".into();
    }
    // The slot may pass them as soon as they commit.
    scenario.oracle.committing(&events);
    scenario.oracle.excuse(ids(events.iter().step_by(3)));
    events.push(bad.clone());
    commit_and_settle(&scenario, &events).await;
    relay.wait_for("no queue is bound").await;
    assert_eq!(listed(&scenario, "id", &[]).await, [bad.id]);

    scenario.bind("refund.*").await;
    scenario.commit(&refunds(1, 0)).await;
    let report = scenario.check_allowing_dead_letters().await;
    assert_eq!((report.delivered, report.duplicates), (201, 0));
}

/// Commits 20 pairs that share an id, each of a routable event and a twin that is not. Half of the
/// twins come first.
async fn commit_twins(scenario: &Scenario, routable: &str, twin: impl Fn(Event) -> Event) {
    let unconstrain = "ALTER TABLE outbox DROP CONSTRAINT outbox_pkey";
    scenario.sql(unconstrain).await;
    let pairs = (0..20).flat_map(|index| {
        let event = Event::new("order.placed").with_headers(routable);
        let mut pair = [twin(event.clone()), event];
        pair.rotate_left(index % 2);
        pair
    });
    commit_and_settle(scenario, &pairs.collect::<Vec<_>>()).await;
}

#[tokio::test]
async fn of_two_outstanding_events_with_one_id_the_returned_one_is_parked() {
    let scenario = partly_bound().await;
    let _relay = scenario.run(&[]).await;
    commit_twins(&scenario, "{}", |event| Event {
        topic: "refund.issued".into(),
        ..event
    })
    .await;
    let routes = listed(&scenario, "routing_key", &[]).await;
    assert_eq!(routes, ["refund.issued"; 20]);
    assert_eq!(scenario.check().await.duplicates, 0);

    scenario.bind("refund.*").await;
    until_parked(&scenario, 0).await;
    // The oracle knows an event by its id, so it takes each twin for a duplicate.
    assert_eq!(scenario.check().await.duplicates, 20);
}

#[tokio::test]
async fn a_returned_event_is_not_lost_to_a_twin_with_its_id_and_its_route() {
    let scenario = partly_bound().await;
    let (amqp, exchange) = (scenario.amqp().await, format!("{}_h", scenario.exchange));
    let (name, queue) = (exchange.as_str(), scenario.queue.as_str());
    let (options, arguments) = Default::default();
    let channel = &amqp.channel;
    let declared = channel.exchange_declare(name.into(), ExchangeKind::Headers, options, arguments);
    declared.await.unwrap();
    let mut wanted = FieldTable::default();
    wanted.insert("region".into(), AMQPValue::LongString("north".into()));
    let bound = channel.queue_bind(
        queue.into(),
        name.into(),
        "".into(),
        Default::default(),
        wanted,
    );
    bound.await.unwrap();

    let _relay = scenario.run(&["--exchange", name]).await;
    let twin = |event: Event| event.with_headers(r#"{"region": "south"}"#);
    commit_twins(&scenario, r#"{"region": "north"}"#, twin).await;
    let twins =
        "SELECT count(*) FROM walrelay.dead_letter WHERE position('south' IN row_values) > 0";
    assert_eq!(scenario.value(twins).await, "20");
    assert_eq!(scenario.check().await.delivered, 20);
}

#[tokio::test]
async fn a_row_whose_exchange_is_missing_and_may_not_be_declared_waits_alone_for_it() {
    let scenario = partly_bound().await;
    let _relay = scenario
        .run(&[
            "--no-declare",
            "--exchange",
            "{topic}",
            "--routing-key",
            "order.placed",
        ])
        .await;
    let later = format!("{}_later", scenario.exchange);
    let events = [Event::new(&later), Event::new(&scenario.exchange)];
    scenario.commit(&events).await;
    until_parked(&scenario, 1).await;
    scenario.inbox.message(&events[1].id).await;

    let amqp = scenario.amqp().await;
    amqp.declare_exchange(&later).await;
    amqp.bind(&scenario.queue, &later, "#").await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(scenario.broker_link.connections(), 1);
}

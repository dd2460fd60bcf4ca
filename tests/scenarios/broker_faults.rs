//! The broker is there, but does not take events or does not answer.

mod links;
mod refusals;
mod size;

use std::time::Duration;

use tokio::time::sleep;
use walrelay_tests::*;

use crate::steps::{
    IMPATIENT, commit_and_settle, many_of_size, until_delivered, while_committing, with_broker,
};

/// Longer than either side waits for a heartbeat under [`IMPATIENT`]. What must not happen in that
/// time has no condition to wait on.
const MANY_HEARTBEATS: Duration = Duration::from_secs(7);

async fn under_load(scenario: &Scenario, faults: impl Future<Output = ()>) {
    while_committing(scenario, || Event::many(4, 4), faults).await;
}

#[tokio::test]
async fn an_exchange_deleted_under_load_loses_nothing_and_keeps_each_key_in_order() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    under_load(&scenario, async {
        until_delivered(&scenario, 50).await;
        let (amqp, exchange) = (scenario.amqp().await, scenario.exchange.as_str());
        let deleted = amqp
            .channel
            .exchange_delete(exchange.into(), Default::default());
        deleted.await.unwrap();
        relay.wait_for("declared a durable topic exchange").await;
        relay.wait_for("no queue is bound").await;
        scenario.bind("#").await;
        until_delivered(&scenario, scenario.oracle.report().committed + 50).await;
    })
    .await;
    scenario.check().await;
    assert_eq!(relay.count("parked"), 0);
}

#[tokio::test]
async fn a_missing_permission_is_named_and_waited_out() {
    let scenario = Scenario::start().await;
    let (broker, user) = (&scenario.brokers[0], scenario.name.as_str());
    broker.ctl(&["add_user", user, "sesame"]).await;
    let url = scenario.broker_url();
    let url = url.replace("guest:guest", &format!("{user}:sesame"));
    // Alone in flight, it is the obvious one to blame for the closed channel.
    scenario.commit(&Event::many(1, 1)).await;
    let relay = scenario.walrelay(&["run", "--broker-url", &url]).spawn();
    relay.wait_for("NOT_ALLOWED").await;
    broker
        .ctl(&["set_permissions", user, "^$", "^$", ".*"])
        .await;
    relay.wait_for("ACCESS_REFUSED").await;
    scenario.commit(&Event::many(200, 10)).await;

    broker
        .ctl(&["set_permissions", user, "^$", ".*", ".*"])
        .await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(relay.count("parked") + relay.count("sesame"), 0);
}

#[tokio::test]
async fn an_alarm_is_waited_out_on_one_connection_and_does_not_hold_up_a_stop() {
    let broker = RabbitMq::private().await;
    let scenario = with_broker(broker.clone()).await;
    let watermark = async |level| broker.ctl(&["set_vm_memory_high_watermark", level]).await;
    let flags = [IMPATIENT, &["--stop-timeout", "1s"]].concat();
    let relay = scenario.run(&flags).await;
    under_load(&scenario, async {
        watermark("0").await;
        relay.wait_for("the broker is blocked").await;
        // More than the sockets hold, so that writing stalls too.
        scenario.commit(&many_of_size(100, 0, 200_000)).await;
        sleep(MANY_HEARTBEATS).await;
        watermark("0.6").await;
        relay.wait_for("the broker is unblocked").await;
    })
    .await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(scenario.broker_link.connections(), 1);

    under_load(&scenario, async {
        watermark("0").await;
        relay.wait_for_times("the broker is blocked", 2).await;
        within(Duration::from_secs(5), "the relay stops", relay.stop()).await;
    })
    .await;
    watermark("0.6").await;
    let _relay = scenario.run(&[]).await;
    scenario.check().await;
}

#[tokio::test]
async fn heartbeats_keep_an_idle_link_open_and_find_it_half_open() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    sleep(MANY_HEARTBEATS).await;
    assert_eq!(relay.count("unavailable"), 0);
    assert_eq!(scenario.broker_link.connections(), 1);

    scenario.broker_link.strand();
    let reconnected = relay.wait_for_times("connected to the broker", 2);
    within(2 * MANY_HEARTBEATS, "the relay notices", reconnected).await;
    scenario.commit(&Event::many(10, 2)).await;
    assert_eq!(scenario.check().await.duplicates, 0);
}

#[tokio::test]
async fn a_link_left_half_open_under_load_is_replaced() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    under_load(&scenario, async {
        until_delivered(&scenario, 50).await;
        scenario.broker_link.strand();
        let reconnected = relay.wait_for_times("connected to the broker", 2);
        within(2 * MANY_HEARTBEATS, "the relay notices", reconnected).await;
    })
    .await;
    let report = scenario.check().await;
    assert!(report.duplicates <= 4, "more than one a key: {report:?}");
}

#[tokio::test]
async fn a_confirm_that_never_comes_is_no_success() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    scenario.broker_link.hold(Direction::ToClient);
    scenario.commit(&Event::many(50, 0)).await;
    until_delivered(&scenario, 50).await;
    relay.wait_for("the broker is unavailable").await;

    scenario.broker_link.heal();
    let repeated = async || scenario.oracle.report().duplicates >= 50;
    eventually("all are sent again", repeated).await;
    scenario.check().await;
}

#[tokio::test]
async fn a_quorum_queue_that_loses_its_leader_and_then_its_majority_loses_nothing() {
    let nodes = RabbitMq::cluster(RabbitMqOptions::default()).await;
    // A consumer that lost its node would see redeliveries out of order, so it reads at the end.
    let setup = Setup {
        brokers: nodes.clone(),
        queue: Queue::Quorum,
        consume: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    // The leader is on the first node, where the queue was declared.
    scenario.broker_link.retarget(nodes[1].port());
    let relay = scenario.run(IMPATIENT).await;
    let moves_on = async || commit_and_settle(&scenario, &Event::many(1, 0)).await;
    under_load(&scenario, async {
        moves_on().await;
        nodes[0].kill().await;
        moves_on().await;

        let failures = relay.count("the broker is unavailable");
        nodes[2].kill().await;
        relay
            .wait_for_times("the broker is unavailable", failures + 1)
            .await;
        tokio::join!(nodes[0].start(), nodes[2].start());
        moves_on().await;
    })
    .await;
    assert!(relay.count("has not confirmed an event in time") > 0);
    scenario.check().await;
    assert_eq!(relay.count("parked"), 0);
}

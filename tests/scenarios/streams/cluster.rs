//! Three nodes, of which one leads the stream. One test, since a cluster is slow to start.

use std::sync::Arc;

use futures_util::future::join_all;

use super::*;
use crate::steps::{start_a_slow_drain, while_committing};

#[tokio::test]
async fn the_relay_finds_and_follows_the_leader_by_its_address_or_through_a_load_balancer() {
    let nodes = RabbitMq::cluster(RabbitMqOptions::default()).await;
    // Older tools cannot move a leader.
    if is_recent() {
        by_the_advertised_address(&nodes).await;
    }
    through_a_load_balancer(&nodes).await;
}

/// A stream that the first node leads, since it was declared there.
async fn led_by_the_first(nodes: &[Arc<RabbitMq>]) -> Scenario {
    let setup = Setup {
        brokers: nodes.to_vec(),
        ..Setup::stream()
    };
    setup.start().await
}

async fn by_the_advertised_address(nodes: &[Arc<RabbitMq>]) {
    let scenario = led_by_the_first(nodes).await;
    scenario.broker_link.retarget(nodes[1].stream_port());
    let relay = scenario.run(&[]).await;
    deliver(&scenario, &Event::many(100, 5)).await;
    let publishers = nodes[0].tool("rabbitmq-streams", &["list_stream_publishers", "node"]);
    let publishers = publishers.await;
    assert!(publishers.contains(&nodes[0].node_name()), "{publishers}");

    // The old leader's node stays up, and so do the connections to it.
    let successor = nodes[2].node_name();
    let restart = [
        "restart_stream",
        &scenario.queue,
        "--preferred-leader-node",
        &successor,
    ];
    let restart = async { drop(nodes[0].tool("rabbitmq-streams", &restart).await) };
    while_committing(&scenario, || Event::many(30, 3), restart).await;
    finish(&scenario, relay).await;
}

async fn through_a_load_balancer(nodes: &[Arc<RabbitMq>]) {
    // The nodes listen on another loopback address, so this one refuses.
    let hide = r#"application:set_env(rabbitmq_stream, advertised_host, <<"127.0.0.2">>)."#;
    let hide = ["eval", hide];
    join_all(nodes.iter().map(|node| node.ctl(&hide))).await;
    let scenario = led_by_the_first(nodes).await;
    let leader_last = [1, 2, 0].map(|index| nodes[index].stream_port());
    scenario.broker_link.balance(&leader_last);
    kill_ahead(&scenario, &[], &Event::many(100, 5)).await;

    let relay = scenario.run(&[]).await;
    start_a_slow_drain(&scenario).await;
    nodes[0].kill().await;
    scenario.broker_link.heal();
    assert_eq!(finish(&scenario, relay).await.delivered, 3101);
}

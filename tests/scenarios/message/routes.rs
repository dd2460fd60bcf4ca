//! The exchange and the routing key.

use super::*;

#[tokio::test]
async fn templates_choose_the_exchange_and_the_routing_key_of_each_row() {
    let scenario = with_bindings(&[]).await;
    let amqp = scenario.amqp().await;
    let exchange = |key: &str| format!("{}.{key}", scenario.exchange);
    let events = Event::many(2, 2);
    for key in ["key-0", "key-1"] {
        amqp.declare_exchange(&exchange(key)).await;
        amqp.bind(&scenario.queue, &exchange(key), "#").await;
    }
    let flags = [
        "--exchange",
        &exchange("{key}"),
        "--routing-key",
        "{{v1}}.{topic}.{key}",
    ];
    let _relay = scenario.run(&flags).await;
    scenario.commit(&events).await;
    scenario.check().await;
    for (event, key) in events.iter().zip(["key-0", "key-1"]) {
        let message = scenario.inbox.message(&event.id).await;
        assert_eq!(message.exchange, exchange(key));
        assert_eq!(message.routing_key, format!("{{v1}}.order.placed.{key}"));
    }
}

#[tokio::test]
async fn an_empty_exchange_is_the_default_one() {
    let scenario = with_bindings(&[]).await;
    let _relay = scenario.run(&["--exchange", ""]).await;
    scenario.commit(&[Event::new(&scenario.queue)]).await;
    assert_eq!(scenario.check().await.delivered, 1);
}

#[tokio::test]
async fn a_missing_exchange_is_declared_as_a_durable_topic() {
    let scenario = with_bindings(&[]).await;
    let relay = scenario
        .run(&["--exchange", &format!("{}.{{key}}", scenario.exchange)])
        .await;
    scenario.commit(&Event::many(1, 1)).await;
    relay.wait_for("no queue is bound").await;

    // Binding fails if the exchange is absent, and declaring if it is of another kind.
    let (amqp, exchange) = (
        scenario.amqp().await,
        format!("{}.key-0", scenario.exchange),
    );
    amqp.bind(&scenario.queue, &exchange, "order.*").await;
    amqp.declare_exchange(&exchange).await;
    assert_eq!(scenario.check().await.delivered, 1);
}

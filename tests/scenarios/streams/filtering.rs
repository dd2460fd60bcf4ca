//! Filter values, by which the broker spares a consumer the chunks that hold nothing for it.

use futures_util::StreamExt;
use lapin::types::{AMQPValue, FieldTable};

use super::*;

/// The bodies that a consumer of one filter value gets, up to and with that of `last`.
pub async fn filtered(
    scenario: &Scenario,
    stream: &str,
    value: &str,
    last: &Event,
) -> Vec<Vec<u8>> {
    let (amqp, mut arguments) = (scenario.amqp().await, FieldTable::default());
    for (name, text) in [("x-stream-offset", "first"), ("x-stream-filter", value)] {
        arguments.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    amqp.channel
        .basic_qos(1000, Default::default())
        .await
        .unwrap();
    let consumer =
        amqp.channel
            .basic_consume(stream.into(), "".into(), Default::default(), arguments);
    let (mut consumer, mut bodies) = (consumer.await.unwrap(), Vec::new());
    while bodies.last() != Some(&last.payload) {
        let next = within(PATIENCE, "a message passes the filter", consumer.next());
        bodies.push(next.await.unwrap().unwrap().data);
    }
    bodies
}

#[tokio::test]
async fn a_consumer_of_one_value_gets_its_events_and_a_null_is_no_value() {
    if !is_recent() {
        return;
    }
    let scenario = on_stream(&[("WALRELAY_STREAM_FILTER_VALUE", "region-{key}")]).await;
    let _relay = scenario.run(&[]).await;
    let events = [Some("eu"), Some("us"), None, Some("eu")].map(|key| Event {
        key: key.map(Into::into),
        ..Event::new("a")
    });
    // The broker filters whole chunks, so each event gets one of its own.
    for event in events.chunks(1) {
        scenario.commit(event).await;
        scenario.check().await;
    }
    let bodies = filtered(&scenario, &scenario.queue, "region-eu", &events[3]).await;
    assert_eq!(bodies, [&events[0].payload[..], &events[3].payload]);
}

#[tokio::test]
async fn events_with_and_without_a_value_are_deduplicated_together() {
    if !is_recent() {
        return;
    }
    let scenario = on_stream(&[("WALRELAY_STREAM_FILTER_VALUE", "{key}")]).await;
    let events = (0..30).flat_map(|_| [Event::many(2, 2), Event::many(1, 0)].concat());
    kill_ahead(&scenario, &[], &events.collect::<Vec<_>>()).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 91);
}

#[tokio::test]
async fn a_header_of_any_type_can_be_the_value() {
    let scenario = on_stream(&[]).await;
    for (name, headers, value) in [
        ("region", r#"{"region": "eu"}"#, Some("eu")),
        ("region", r#"{"region": 7}"#, Some("7")),
        ("region", r#"{"region": null}"#, None),
        ("region", "{}", None),
        ("key", "{}", Some("ada")),
    ] {
        let events = [Event::new("a").with_key("ada").with_headers(headers)];
        scenario.commit(&events).await;
        let preview = [
            "preview",
            "--json",
            &events[0].id,
            "--stream-filter-header",
            name,
        ];
        let shown: serde_json::Value =
            serde_json::from_str(&succeed(&scenario, &preview).await).unwrap();
        assert_eq!(shown["filter_value"].as_str(), value, "{headers}");
    }
    let both = ["run", "--stream-filter-header=a", "--stream-filter-value=b"];
    scenario
        .walrelay(&both)
        .output()
        .await
        .failure(2, &["keep one"]);
}

#[tokio::test]
async fn an_older_broker_is_named_as_the_reason_to_wait() {
    if is_recent() {
        return;
    }
    let scenario = before_streams(&[""]).await;
    for flag in ["--stream-filter-value={key}", "--partitions=2"] {
        let relay = scenario.walrelay(&["run", flag]).spawn();
        relay.wait_for("needs RabbitMQ 3.13 or later").await;
    }
}

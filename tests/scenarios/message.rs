//! What a row becomes: layouts, properties and headers.

mod payloads;
mod routes;

use std::time::{SystemTime, UNIX_EPOCH};

use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value, json};
use walrelay_tests::*;

use crate::steps::{succeed, with_bindings, with_schema, without_init};

/// Runs `insert`, whose one row has this id and must arrive with this body.
async fn relayed(scenario: &Scenario, insert: &str, id: &str, body: &[u8]) -> Message {
    let event = Event {
        id: id.to_owned(),
        ..Event::new("")
    }
    .with_payload(body);
    scenario.commit_with(insert, &[event]).await;
    scenario.check().await;
    scenario.inbox.message(id).await
}

fn text(property: &Option<ShortString>) -> Option<&str> {
    property.as_ref().map(ShortString::as_str)
}

fn headers(message: &Message) -> Value {
    table_as_json(&message.properties.headers().clone().unwrap_or_default())
}

fn table_as_json(table: &FieldTable) -> Value {
    table
        .inner()
        .iter()
        .map(|(name, value)| (name.as_str(), as_json(value)))
        .collect()
}

fn as_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::LongString(text) => json!(text.to_string()),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(as_json).collect(),
        AMQPValue::FieldTable(table) => table_as_json(table),
        other => panic!("{other:?} stands for no JSON value"),
    }
}

#[tokio::test]
async fn our_layout_gives_these_properties_and_no_others() {
    let scenario = Scenario::start().await;
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap()
            .as_secs()
    };
    let events = [Event::new("order.placed").with_key("ada")];
    let writer = scenario.writer().await;
    writer.begin(&events).await.unwrap();
    // The timestamp counts seconds, so insert, commit and publication each get one of their own.
    let inserted = now();
    eventually("the clock ticks", async || now() > inserted).await;
    writer.commit_with("COMMIT", &events).await.unwrap();
    let committed = now();
    eventually("the clock ticks", async || now() > committed).await;
    let _relay = scenario.run(&[]).await;
    scenario.check().await;

    let message = scenario.inbox.message(&events[0].id).await;
    let timestamp = message.properties.timestamp().unwrap();
    assert!(
        inserted < timestamp && timestamp <= committed,
        "{timestamp} is not the commit time"
    );
    let mut key = FieldTable::default();
    key.insert("key".into(), AMQPValue::LongString("ada".into()));
    let expected = lapin::BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(events[0].id.as_str().into())
        .with_type("order.placed".into())
        .with_content_type("application/json".into())
        .with_timestamp(timestamp)
        .with_headers(key);
    assert_eq!(message.properties, expected);
    assert_eq!(
        (&*message.exchange, &*message.routing_key),
        (&*scenario.exchange, "order.placed")
    );
}

#[tokio::test]
async fn the_classic_layout_sends_its_pending_rows_and_then_each_new_one() {
    let schema = "
        CREATE TABLE outbox (id bigserial PRIMARY KEY, topic text, payload text,
            status text DEFAULT 'pending', retry_count int DEFAULT 0, created_at timestamp);
        INSERT INTO outbox (topic, payload, status) VALUES ('a', 'a', 'sent'), ('b', 'b', 'failed')";
    let scenario = without_init(schema).await;
    let pending = Event {
        id: "3".into(),
        ..Event::new("")
    }
    .with_payload("old");
    scenario
        .commit_with(
            "INSERT INTO outbox (topic, payload) VALUES ('c', 'old')",
            &[pending],
        )
        .await;
    succeed(&scenario, &["init"]).await;
    let _relay = scenario.run(&[]).await;

    let insert = "INSERT INTO outbox (topic, payload) VALUES ('user.created', 'new')";
    let message = relayed(&scenario, insert, "4", b"new").await;
    assert_eq!((message.rank, &*message.routing_key), (1, "user.created"));
    assert_eq!(text(message.properties.kind()), Some("user.created"));
    assert_eq!(headers(&message), json!({}));
}

#[tokio::test]
async fn debeziums_layout_works_in_both_spellings() {
    for columns in [
        "aggregatetype text, aggregateid text, type text",
        "aggregate_type varchar(255), aggregate_id bigint, event_type varchar(255)",
    ] {
        let schema = &format!("CREATE TABLE outbox (id text, {columns}, payload jsonb)");
        let scenario = with_schema(schema).await;
        let _relay = scenario.run(&[]).await;
        let insert = "INSERT INTO outbox VALUES ('event-1', 'order', '42', 'Placed', '[]')";
        let message = relayed(&scenario, insert, "event-1", b"[]").await;
        assert_eq!(message.routing_key, "order.Placed");
        assert_eq!(text(message.properties.kind()), Some("Placed"));
        assert_eq!(headers(&message), json!({"key": "42"}));
    }
}

#[tokio::test]
async fn any_other_table_is_mapped_by_its_column_names() {
    let schema = r#"CREATE TABLE outbox ("MessageId" int, "Body" text, "Kind" text, "Shard" text,
                                         "Meta" text, "Sent At" timestamptz)"#;
    let environment = &[
        ("WALRELAY_ID_COLUMN", "MessageId"),
        ("WALRELAY_PAYLOAD_COLUMN", "Body"),
        ("WALRELAY_TYPE_COLUMN", "Kind"),
        ("WALRELAY_KEY_COLUMN", "Shard"),
        ("WALRELAY_HEADERS_COLUMN", "Meta"),
        ("WALRELAY_CREATED_COLUMN", "Sent At"),
        ("WALRELAY_ROUTING_KEY", "{Shard}.{Kind}"),
        ("WALRELAY_CONTENT_TYPE", "application/xml"),
    ];
    let scenario = Setup {
        schema,
        environment,
        ..Setup::default()
    }
    .start()
    .await;
    let _relay = scenario.run(&[]).await;
    let insert = r#"INSERT INTO outbox VALUES (7, '<a/>', 'Paid', 'eu', '{"try": 1}', now())"#;
    let message = relayed(&scenario, insert, "7", b"<a/>").await;
    assert_eq!(message.routing_key, "eu.Paid");
    assert_eq!(text(message.properties.kind()), Some("Paid"));
    assert_eq!(
        text(message.properties.content_type()),
        Some("application/xml")
    );
    assert_eq!(headers(&message), json!({"key": "eu", "try": 1}));
}

#[tokio::test]
async fn headers_keep_their_json_types() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let written = json!({
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "long": "é".repeat(300),
        "digits": "42",
        "small": -7,
        "large": i64::MAX,
        "ratio": 0.25,
        "urgent": true,
        "nothing": null,
        "list": [1, "two", [false]],
        "nested": {"depth": {"of": 2}},
    });
    let events = [Event::new("order.placed").with_headers(&written.to_string())];
    scenario.commit(&events).await;
    scenario.check().await;
    assert_eq!(
        headers(&scenario.inbox.message(&events[0].id).await),
        written
    );
}

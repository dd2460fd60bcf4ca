//! The main job, and the message. These hold on the oldest servers too.

use lapin::BasicProperties;
use lapin::types::FieldTable;

use super::*;

#[tokio::test]
async fn a_missing_stream_is_created_and_gets_what_is_committed_once_and_in_commit_order() {
    let scenario = before_streams(&[""]).await;
    let relay = scenario.run(&[]).await;
    let (slow, fast) = (scenario.writer().await, scenario.writer().await);
    let begun_first = Event::many(50, 5);
    slow.begin(&begun_first).await.unwrap();
    fast.commit(&Event::many(50, 5)).await.unwrap();
    fast.roll_back(&Event::many(50, 5)).await.unwrap();
    slow.commit_with("COMMIT", &begun_first).await.unwrap();
    scenario.commit_in_batches(&Event::many(5000, 3), 500).await;
    assert_eq!(finish(&scenario, relay).await.delivered, 5101);
}

#[tokio::test]
async fn what_was_confirmed_and_not_stored_before_a_kill_is_not_repeated() {
    let scenario = on_stream(&[]).await;
    for _ in 0..2 {
        kill_ahead(&scenario, &[], &Event::many(100, 7)).await;
        scenario.commit(&Event::many(10, 0)).await;
    }
    assert_eq!(drain(&scenario, &[]).await.delivered, 221);
}

/// What a consumer sees of `events` in a queue, and then in a stream.
async fn in_both(events: &[Event], flags: &[&str]) -> [Vec<(BasicProperties, Vec<u8>)>; 2] {
    let seen = async |setup: Setup<'_>| {
        let scenario = setup.start().await;
        // The oracle would object to a body that a format has changed.
        scenario.watch_slot(false);
        scenario.commit(events).await;
        let _relay = scenario.run(flags).await;
        let mut seen = Vec::new();
        for event in events {
            let message = scenario.inbox.message(&event.id).await;
            seen.push((comparable(message.properties), message.body));
        }
        seen
    };
    [seen(Setup::default()).await, seen(Setup::stream()).await]
}

/// Without what a stream adds, and with the hour in place of a time, since the commits differ.
fn comparable(properties: BasicProperties) -> BasicProperties {
    let mut headers = properties
        .headers()
        .clone()
        .unwrap_or_default()
        .inner()
        .clone();
    headers.remove("x-stream-offset");
    let properties = properties.with_headers(FieldTable::from(headers));
    match *properties.timestamp() {
        Some(time) if now().abs_diff(time) < 3600 => properties.with_timestamp(0),
        _ => properties,
    }
}

fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[tokio::test]
async fn an_amqp_consumer_sees_the_message_that_a_queue_gives() {
    let headers = format!(
        r#"{{"text": "größe", "empty": "", "long": "{}", "yes": true, "no": false, "nothing": null,
            "zero": 0, "small": -7, "large": 9007199254740993, "fraction": 0.25, "huge": 1e300}}"#,
        "x".repeat(300)
    );
    let large = format!("{:?}", "é".repeat(200_000));
    let events = [
        Event::new("order.placed"),
        Event::new("größe").with_key("ada").with_headers(&headers),
        Event::new("order.placed").with_payload(" [1.50,\n \"\\u00e9\"] "),
        Event::new("order.placed").with_payload(large),
    ];
    let [queue, stream] = in_both(&events, &[]).await;
    assert_eq!(stream, queue);
}

#[tokio::test]
async fn an_amqp_consumer_sees_each_property_that_is_set() {
    let flags = [
        "--property=correlation_id={key}",
        "--property=reply_to=answers",
        "--property=content_encoding=identity",
        "--property=app_id=shop",
        "--property=user_id=guest",
        "--property=priority=3",
        "--property=expiration=600000",
        "--property=timestamp=1700000000",
        "--content-type=application/cloudevents+json",
        "--header=tenant=t-{key}",
    ];
    let [queue, stream] = in_both(&Event::many(1, 1), &flags).await;
    assert_eq!(stream, queue);
}

#[tokio::test]
async fn an_array_or_an_object_among_the_headers_arrives_as_its_json_text() {
    let nested = Event::new("a")
        .with_headers(r#"{"list": [1, "two", [null]], "object": {"a": {"b": true}}}"#);
    let flat = Event {
        headers: Some(r#"{"list": "[1,\"two\",[null]]", "object": "{\"a\":{\"b\":true}}"}"#.into()),
        ..nested.clone()
    };
    let ([_, stream], [queue, _]) = (in_both(&[nested], &[]).await, in_both(&[flat], &[]).await);
    assert_eq!(stream, queue);
}

#[tokio::test]
async fn an_amqp_consumer_sees_debeziums_format_as_a_queue_gives_it() {
    let flags = [
        "--format=debezium",
        "--route-column=topic",
        "--place=key:header,topic:envelope",
        "--context-headers=omit",
    ];
    let [queue, stream] = in_both(&Event::many(2, 2), &flags).await;
    assert!(stream[0].1.starts_with(br#"{"schema":"#));
    assert_eq!(stream, queue);
}

#[tokio::test]
async fn bytes_arrive_as_they_are_and_null_as_an_empty_body() {
    let setup = Setup {
        schema: "CREATE TABLE outbox (id text, topic text, payload bytea)",
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    let events = [&b"\x00\xff\x53\x75"[..], b""].map(|body| Event::new("a").with_payload(body));
    let insert = format!(
        r"INSERT INTO outbox VALUES ('{}', 'a', '\x00ff5375'), ('{}', 'a', NULL)",
        events[0].id, events[1].id
    );
    scenario.commit_with(&insert, &events).await;
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 2);
}

#[tokio::test]
async fn a_permission_that_is_withdrawn_for_a_while_loses_nothing() {
    // More streams than the broker remembers permissions for.
    let ends: Vec<_> = (0..16).map(|number| format!("-{number}")).collect();
    let ends: Vec<_> = ends.iter().map(String::as_str).collect();
    let (scenario, events) = (before_streams(&ends).await, || of_topics(&ends, 1));
    let (broker, user) = (&scenario.brokers[0], scenario.name.as_str());
    let permit = async |write| {
        broker
            .ctl(&["set_permissions", user, ".*", write, ".*"])
            .await
    };
    broker.ctl(&["add_user", user, "guest"]).await;
    permit(".*").await;
    let url = scenario.broker_url().replacen("guest", user, 1);
    let relay = scenario
        .run(&[
            "--broker-url",
            &url,
            "--stream",
            &named(&scenario, "{topic}"),
        ])
        .await;
    deliver(&scenario, &events()).await;

    permit("^$").await;
    let refused = events();
    scenario.commit(&refused).await;
    scenario.oracle.allow_repeats(ids(&refused));
    // Later versions look at the permission only when a publisher is declared.
    if RabbitMq::version().starts_with("3.10.") {
        relay.wait_for("is not open to this user").await;
    }
    permit(".*").await;
    scenario.commit(&events()).await;
    assert_eq!(scenario.check().await.delivered, 48);
}

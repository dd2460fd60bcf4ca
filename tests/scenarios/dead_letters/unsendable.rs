//! An event cannot become a message that the broker takes, and its key waits behind it.

use std::slice;

use lapin::types::AMQPValue;

use super::*;

/// An outbox that takes what the usual one would refuse.
async fn lenient() -> Scenario {
    let schema = "CREATE TABLE outbox (id text, key text, topic text DEFAULT 'order.placed',
                      type text DEFAULT 'placed', payload json, headers text)";
    with_schema(schema).await
}

/// Commits an event of `key` whose `column` holds `value`.
async fn commit_odd(scenario: &Scenario, key: &str, column: &str, value: Option<&str>) -> Event {
    let mut event = order(key).with_payload("{}");
    let mut extra = (String::new(), String::new());
    match (column, value) {
        ("id", Some(id)) => event.id = id.to_owned(),
        (_, Some(text)) => extra = (format!(", {column}"), format!(", '{text}'")),
        (_, None) => extra = (format!(", {column}"), ", NULL".to_owned()),
    }
    let sql = format!(
        "INSERT INTO outbox (id, key, payload{}) VALUES ('{}', '{key}', '{{}}'{})",
        extra.0, event.id, extra.1
    );
    scenario.commit_with(&sql, slice::from_ref(&event)).await;
    event
}

fn header_named(name: &str) -> String {
    format!(r#"{{"{name}": 1}}"#)
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

#[tokio::test]
async fn names_of_255_bytes_arrive_whole() {
    let scenario = lenient().await;
    let _relay = scenario.run(&[]).await;
    for name in ["x".repeat(255), "€".repeat(85)] {
        let sent = async |column, value: &str| {
            let event = commit_odd(&scenario, "a", column, Some(value)).await;
            scenario.inbox.message(&event.id).await
        };
        sent("id", &name).await;
        assert_eq!(sent("topic", &name).await.routing_key, name);
        let typed = sent("type", &name).await.properties;
        assert_eq!(typed.kind().as_ref().unwrap().as_str(), name);
        let headed = sent("headers", &header_named(&name)).await;
        assert_eq!(headed.header(&name), Some(&AMQPValue::LongLongInt(1)));
    }
    assert_eq!(scenario.check().await.delivered, 8);
}

#[tokio::test]
async fn headers_that_only_look_dangerous_arrive_as_headers() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let long = "x".repeat(100_000);
    let headers = format!(
        r#"{{"expiration": "abc", "user_id": "other", "cc": "x", "long": "{long}", "deep": {}}}"#,
        nested(31)
    );
    let event = order("a").with_headers(&headers);
    scenario.commit(slice::from_ref(&event)).await;
    scenario.check().await;
    let message = scenario.inbox.message(&event.id).await;
    for (name, text) in [("expiration", "abc"), ("user_id", "other"), ("long", &long)] {
        let expected = AMQPValue::LongString(text.into());
        assert!(message.header(name) == Some(&expected), "{name}");
    }
}

#[tokio::test]
async fn headers_around_the_size_of_a_frame_arrive_or_are_parked_and_never_cost_the_connection() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let event = |size| {
        Event::new("order.placed").with_headers(&format!(r#"{{"a": "{}"}}"#, "x".repeat(size)))
    };
    let events: Vec<_> = (130_900..131_080).step_by(3).map(event).collect();
    scenario.commit(&events).await;
    let report = scenario.check_allowing_dead_letters().await;
    assert!(report.delivered > 0 && report.outstanding > 0, "{report:?}");
    assert_eq!(scenario.broker_link.connections(), 1);
}

#[tokio::test]
async fn each_kind_of_bad_row_holds_its_own_key_over_a_restart_until_it_is_discarded() {
    let mut cases = vec![("topic", None, "NULL")];
    for (name, size) in [("x".repeat(256), "256"), ("€".repeat(100), "300")] {
        cases.push(("headers", Some(header_named(&name)), size));
        cases.extend(["id", "topic", "type"].map(|column| (column, Some(name.clone()), size)));
    }
    let bad_headers = [
        ("{not json".to_owned(), "not a JSON object"),
        ("[1]".to_owned(), "not a JSON object"),
        (format!(r#"{{"a": "{}"}}"#, "x".repeat(200_000)), "frame"),
        // Small as text, and large as an AMQP table.
        (format!(r#"{{"a": [{}0]}}"#, "0,".repeat(20_000)), "frame"),
        (nested(33), "nested"),
        (nested(10_000), "headers"),
        (r#"{"CC": "x"}"#.to_owned(), "CC"),
        (r#"{"CC": ["other"]}"#.to_owned(), "CC"),
        (r#"{"BCC": ["other"]}"#.to_owned(), "BCC"),
    ];
    cases.extend(bad_headers.map(|(text, cause)| ("headers", Some(text), cause)));
    let one_of_each_key = || Event::many(cases.len(), cases.len());

    let scenario = lenient().await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&one_of_each_key()).await;
    let mut bad = Vec::new();
    for (index, (column, value, _)) in cases.iter().enumerate() {
        bad.push(commit_odd(&scenario, &format!("key-{index}"), column, value.as_deref()).await);
    }
    commit_and_settle(&scenario, &one_of_each_key()).await;
    assert_eq!(scenario.broker_link.connections(), 1);
    relay.kill().await;

    let _relay = scenario.run(&[]).await;
    scenario.commit(&one_of_each_key()).await;
    scenario.commit(&[order("other"), order("other")]).await;
    let report = scenario.check_allowing_dead_letters().await;
    assert_eq!(report.delivered, cases.len() + 2);
    let filter = ["--reason", "unsendable"];
    assert_eq!(listed(&scenario, "id", &filter).await, ids(&bad));
    let details = listed(&scenario, "detail", &filter).await;
    for (detail, (column, _, cause)) in details.iter().zip(&cases) {
        assert!(detail.contains(cause), "{column}, {cause}: {detail}");
    }

    let discard = ["discard", "--reason", "unsendable", "--yes"];
    command(&scenario, &discard).await.success();
    scenario.oracle.excuse(ids(&bad));
    scenario.commit(&one_of_each_key()).await;
    let report = scenario.check().await;
    let expected = 4 * cases.len() + 2;
    assert_eq!((report.delivered, report.duplicates), (expected, 0));
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn no_retry_lets_an_event_pass_an_earlier_one_of_its_key_that_still_fails() {
    let scenario = lenient().await;
    let _relay = scenario.run(&[]).await;
    let events = [unsendable("a"), order("a"), unsendable("a"), order("a")];
    park(&scenario, &events).await;
    for retried in [&events[1].id, "--all"] {
        let retry = ["retry", retried, "--yes"];
        command(&scenario, &retry).await.success();
    }
    until_parked(&scenario, 4).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 0);

    for (index, left) in [(0, 2), (2, 0)] {
        let retry = ["retry", &events[index].id, "--to-routing-key", "short"];
        command(&scenario, &retry).await.success();
        until_parked(&scenario, left).await;
        let report = scenario.check_allowing_dead_letters().await;
        assert_eq!((report.outstanding, report.duplicates), (left, 0));
    }
}

#[tokio::test]
async fn a_body_over_the_brokers_limit_is_found_among_others_and_goes_once_the_limit_is_raised() {
    let options = RabbitMqOptions {
        settings: &["max_message_size = 65536"],
        ..RabbitMqOptions::default()
    };
    let scenario = with_broker(RabbitMq::with(options).await).await;
    let large = [
        of_size(order("a"), 2_000_000),
        of_size(Event::new("order.placed"), 65_537),
        of_size(order("b"), 100_000),
    ];
    let mut events = vec![order("a")];
    for event in &large {
        events.extend([Event::many(100, 0), Event::many(100, 20)].concat());
        events.extend([event.clone(), order("a")]);
    }
    events.push(of_size(order("c"), 65_536));
    let relay = scenario.run(&[]).await;
    commit_and_settle(&scenario, &events).await;
    let filter = ["--reason", "unsendable"];
    assert_eq!(listed(&scenario, "id", &filter).await, ids(&large));
    assert!(listed(&scenario, "detail", &filter).await[0].contains("65536"));
    relay.stop().await;

    let raise = "application:set_env(rabbit, max_message_size, 4000000), \
                 persistent_term:put(max_message_size, 4000000).";
    scenario.brokers[0].ctl(&["eval", raise]).await;
    let _relay = scenario.run(&[]).await;
    scenario.commit(&[order("a"), order("b"), order("c")]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.outstanding, 8);
    let retry = ["retry", "--reason", "unsendable", "--yes"];
    command(&scenario, &retry).await.success();
    scenario.check().await;
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn rows_after_a_renamed_column_are_parked_and_go_through_a_changed_mapping() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(10, 5)).await;
    let rename = "ALTER TABLE outbox RENAME payload TO body;
                  CREATE VIEW as_before AS SELECT id, key, topic, body AS payload, headers FROM outbox";
    scenario.sql(rename).await;
    let mut writer = scenario.writer().await;
    writer.table = "as_before".into();
    writer.commit(&Event::many(30, 5)).await.unwrap();
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 10);
    let details = listed(&scenario, "detail", &["--reason", "unsendable"]).await;
    assert_eq!(details.len(), 5);
    assert!(details[0].contains("--payload-column"), "{details:?}");
    relay.stop().await;

    let _relay = scenario.run(&["--payload-column", "body"]).await;
    writer.commit(&Event::many(10, 10)).await.unwrap();
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 15);
    let retry = ["retry", "--reason", "unsendable", "--yes"];
    command(&scenario, &retry).await.success();
    assert_eq!(scenario.check().await.duplicates, 0);
    until_parked(&scenario, 0).await;
}

#[tokio::test]
async fn a_row_without_its_dropped_route_column_holds_its_key_until_it_is_given_a_route() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&[order("a")]).await;
    let bad = order("a").with_payload("{}");
    let sql = format!(
        "ALTER TABLE outbox DROP topic;
         INSERT INTO outbox (id, key, payload) VALUES ('{}', 'a', '{{}}');
         ALTER TABLE outbox ADD topic text",
        bad.id
    );
    scenario.commit_with(&sql, slice::from_ref(&bad)).await;
    scenario.commit(&[order("a"), order("b")]).await;
    until_parked(&scenario, 2).await;
    relay.stop().await;

    let _relay = scenario.run(&[]).await;
    scenario.commit(&[order("a"), order("b")]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 3);
    let retry = ["retry", &bad.id, "--to-routing-key", "order.placed"];
    command(&scenario, &retry).await.success();
    assert_eq!(scenario.check().await.duplicates, 0);
}

#[tokio::test]
async fn a_key_or_headers_column_that_goes_away_is_not_missed_in_silence() {
    for column in ["key", "headers"] {
        let scenario = Scenario::start().await;
        let relay = scenario.run(&[]).await;
        commit_and_settle(&scenario, &[order("a")]).await;
        let event = order("a").with_payload("{}");
        let sql = format!(
            r#"ALTER TABLE outbox RENAME {column} TO other;
               INSERT INTO outbox (id, topic, payload, other)
               VALUES ('{}', 'order.placed', '{{}}', '{{"a": 1}}')"#,
            event.id
        );
        scenario.commit_with(&sql, &[event]).await;
        scenario.check_allowing_dead_letters().await;
        // Either a warning or the reason for parking the row.
        let log = relay.stop().await.stderr;
        let names_it = |line: &str| line.contains("WARN") && line.contains(column);
        assert!(log.lines().any(names_it), "{column} is not named");
    }
}

#[tokio::test]
async fn a_row_that_names_a_reserved_exchange_is_parked_and_the_others_go_on() {
    let scenario = Scenario::start().await;
    let flags = ["--exchange", "{topic}", "--routing-key", "any"];
    let relay = scenario.run(&flags).await;
    let events = [Event::new("amq.orders"), Event::new(&scenario.exchange)];
    scenario.commit(&events).await;
    relay.wait_for("keeps for its own").await;
    scenario.check_allowing_dead_letters().await;
    assert_eq!(scenario.dead_letters().await, [events[0].id.clone()].into());
}

#[tokio::test]
async fn a_logical_message_is_parked_whatever_characters_the_database_lacks() {
    let setup = Setup {
        database_options: "TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'",
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let relay = scenario.run(&["--message-prefix", "outbox"]).await;
    let content = r#"{"id": "a\u0000\u65e5", "key": "\u65e5", "\u672c": 1}"#;
    scenario
        .sql(&format!(
            "SELECT pg_logical_emit_message(true, 'outbox', '{content}')"
        ))
        .await;
    relay.wait_for("parked").await;
    let show = scenario.walrelay(&["dead-letters", "show", r"a\u65e5"]);
    assert!(show.output().await.success().contains("row.本"));
}

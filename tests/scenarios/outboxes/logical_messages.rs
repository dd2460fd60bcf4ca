//! `--message-prefix`: events that `pg_logical_emit_message` writes straight into the WAL.

use super::*;

const PREFIX: (&str, &str) = ("WALRELAY_MESSAGE_PREFIX", "events");
const NO_TABLE: (&str, &str) = ("WALRELAY_TABLE", "");

fn content(event: &Event) -> String {
    let (id, key) = (&event.id, serde_json::json!(event.key));
    let payload = str::from_utf8(&event.payload).unwrap();
    format!(r#"{{"id": "{id}", "topic": "order.placed", "key": {key}, "payload": {payload}}}"#)
}

fn emit_as(transactional: bool, prefix: &str, content: &str) -> String {
    format!("SELECT pg_logical_emit_message({transactional}, '{prefix}', '{content}'::text);")
}

fn emit(event: &Event) -> String {
    emit_as(true, PREFIX.1, &content(event))
}

async fn commit_message(scenario: &Scenario, event: Event) {
    scenario.commit_with(&emit(&event), &[event]).await;
}

#[tokio::test]
async fn without_a_table_only_committed_transactional_messages_of_the_prefix_are_sent() {
    let scenario = after_init("", &[PREFIX, NO_TABLE]).await;
    assert_eq!(scenario.value("SELECT to_regclass('outbox')").await, "");
    let relay = scenario.run(&[]).await;
    for unwanted in [
        format!("BEGIN; {} ROLLBACK", emit(&event(1))),
        format!(
            "BEGIN; SAVEPOINT s; {} ROLLBACK TO s; COMMIT",
            emit(&event(2))
        ),
        emit_as(false, "events", &content(&event(3))),
        emit_as(true, "events2", &content(&event(4))),
        emit_as(true, "Events", "not even JSON"),
    ] {
        scenario.sql(&unwanted).await;
    }
    let spaced = event(5).with_payload(r#"{ "b":1.50,  "a":"é" }"#);
    commit_message(&scenario, spaced).await;
    assert_eq!(
        scenario.inbox.message("5").await.routing_key,
        "order.placed"
    );
    relay.stop().await;

    commit_message(&scenario, event(6)).await;
    let _relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 2).await;
    assert!(scenario.dead_letters().await.is_empty());
}

#[tokio::test]
async fn messages_and_rows_of_a_key_keep_their_order_and_only_rows_are_deleted() {
    let scenario = after_init(PLAIN, &[PREFIX, DELETE]).await;
    let _relay = scenario.run(&[]).await;
    let mixed: Vec<_> = (1..=60).map(|id| event(id).with_key("one")).collect();
    for batch in mixed.chunks(6) {
        let pairs = batch.chunks(2);
        let sql = pairs.map(|pair| emit(&pair[0]) + &insert("outbox", &pair[1..], &[]));
        scenario.commit_with(&sql.collect::<String>(), batch).await;
    }
    assert_once_each(&scenario, 60).await;
    scenario.until("SELECT count(*) = 0 FROM outbox").await;
}

#[tokio::test]
async fn messages_are_ignored_unless_a_prefix_is_given() {
    let scenario = after_init(PLAIN, &[]).await;
    let _relay = scenario.run(&[]).await;
    scenario.sql(&emit(&event(1))).await;
    commit(&scenario, &[event(2)], &[]).await;
    assert_once_each(&scenario, 1).await;
}

#[tokio::test]
async fn garbled_content_is_parked_under_an_id_of_its_own_and_the_rest_goes_on() {
    let scenario = after_init("", &[PREFIX, NO_TABLE]).await;
    let _relay = scenario.run(&[]).await;
    let texts = ["", "[1]", r#"{"topic": "cut"#].map(|text| emit_as(true, "events", text));
    let binary = r"SELECT pg_logical_emit_message(true, 'events', '\xff00fe'::bytea)";
    scenario.sql(&(texts.concat() + binary)).await;
    commit_message(&scenario, event(1)).await;
    assert_once_each(&scenario, 1).await;
    let all_parked = async || scenario.dead_letters().await.len() == 4;
    eventually("four messages are parked", all_parked).await;
    for id in scenario.dead_letters().await {
        let shown = succeed(&scenario, &["dead-letters", "show", &id]).await;
        assert!(shown.contains("not a JSON object"), "{shown}");
    }
}

#[tokio::test]
async fn a_message_without_an_id_gets_the_same_one_each_time_that_it_is_sent() {
    let scenario = after_init("", &[PREFIX, NO_TABLE]).await;
    scenario.inbox.pause();
    let (amqp, queue) = (scenario.amqp().await, format!("{}_raw", scenario.queue));
    amqp.declare_queue(&queue, Queue::Classic).await;
    amqp.bind(&queue, &scenario.exchange, "#").await;
    let relay = scenario.run(&[]).await;
    scenario.broker_link.hold(Direction::ToClient);
    let anonymous = emit_as(true, "events", r#"{"topic": "t", "payload": 1}"#);
    scenario.sql(&anonymous.repeat(2)).await;
    eventually("both arrive", async || amqp.depth(&queue).await == 2).await;
    relay.kill().await;
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    eventually("both return", async || amqp.depth(&queue).await == 4).await;

    let mut ids = Vec::new();
    for _ in 0..4 {
        let next = amqp
            .channel
            .basic_get(queue.as_str().into(), Default::default());
        let message = next.await.unwrap().unwrap();
        ids.push(message.properties.message_id().clone().unwrap());
    }
    assert_eq!(ids[..2], ids[2..]);
    assert_ne!(ids[0], ids[1]);
}

#[tokio::test]
async fn a_flood_of_messages_that_are_not_transactional_gets_a_few_warnings_with_the_remedy() {
    let scenario = after_init("", &[PREFIX, NO_TABLE]).await;
    let relay = scenario.run(&[]).await;
    for prefix in ["foreign", PREFIX.1] {
        scenario
            .sql(&emit_as(false, prefix, "confidential").repeat(100))
            .await;
    }
    commit_message(&scenario, event(1)).await;
    assert_once_each(&scenario, 1).await;
    assert_eq!(relay.count("true as its first argument"), 10);
    assert_eq!(relay.count("foreign") + relay.count("confidential"), 0);
}

#[tokio::test]
async fn in_debeziums_format_the_prefix_matches_in_any_case_and_only_as_a_whole() {
    let format = [
        ("WALRELAY_FORMAT", "debezium"),
        ("WALRELAY_ROUTE_COLUMN", "topic"),
        ("WALRELAY_BODY_ENCODING", "json"),
    ];
    let scenario = after_init("", &[&[PREFIX, NO_TABLE], &format[..]].concat()).await;
    let _relay = scenario.run(&[]).await;
    scenario
        .sql(&emit_as(true, "EVENTS2", &content(&event(1))))
        .await;
    for (id, prefix) in (2..).zip(["events", "Events", "EVENTS"]) {
        let event = event(id).with_payload(id.to_string());
        let emit = emit_as(true, prefix, &content(&event));
        scenario.commit_with(&emit, &[event]).await;
    }
    assert_once_each(&scenario, 3).await;
    assert!(scenario.dead_letters().await.is_empty());
}

//! The settings change while the broker is ahead. Events may then repeat, and none may be dropped.

use super::*;

/// Leaves a killed relay that has published under `flags` and stored nothing. `events` may repeat.
async fn run_ahead(scenario: &Scenario, flags: &[&str], events: &[Event]) {
    let relay = scenario.run(flags).await;
    let stall = Stall::wal(scenario).await;
    scenario.commit_in_batches(events, 10).await;
    scenario.oracle.allow_repeats(ids(events));
    scenario.oracle.exempt_from_order(ids(events));
    scenario.inbox.resume();
    scenario.inbox.message(&events.last().unwrap().id).await;
    stall.kill(scenario, &relay).await;
}

/// Asserts that one stream holds all of `events`, in order.
async fn assert_holds(scenario: &Scenario, end: &str, events: &[Event]) {
    let expected: Vec<_> = events.iter().map(|event| event.payload.clone()).collect();
    let mut held = bodies(scenario, end).await;
    held.retain(|body| expected.contains(body));
    assert_eq!(held, expected);
}

#[tokio::test]
async fn rows_that_a_wider_filter_lets_through_are_not_dropped() {
    let scenario = on_stream(&[]).await;
    run_ahead(
        &scenario,
        &["--filter", "topic=a"],
        &of_topics(&["b", "a"], 50),
    )
    .await;
    assert_eq!(scenario.oracle.report().delivered, 50);
    assert_eq!(
        drain(&scenario, &["--filter", "topic=a,b"]).await.delivered,
        101
    );
}

#[tokio::test]
async fn a_narrower_filter_does_not_give_new_events_the_old_ids() {
    let (scenario, events) = (on_stream(&[]).await, of_topics(&["b", "b", "a"], 30));
    run_ahead(&scenario, &[], &events).await;
    scenario.commit(&of_topics(&["a"], 10)).await;
    assert_eq!(
        drain(&scenario, &["--filter", "topic=a"]).await.delivered,
        101
    );
}

#[tokio::test]
async fn logical_messages_that_are_now_wanted_are_not_dropped_between_the_rows() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&[]).await;
    let stall = Stall::wal(&scenario).await;
    let (writer, events) = (scenario.writer().await, of_topics(&["a"], 3));
    let content = format!(
        r#"{{"id": "{}", "topic": "a", "payload": {}}}"#,
        events[1].id,
        str::from_utf8(&events[1].payload).unwrap()
    );
    writer.begin(&events[..1]).await.unwrap();
    let emit = format!("SELECT pg_logical_emit_message(true, 'events', '{content}'::text)");
    writer.client.batch_execute(&emit).await.unwrap();
    writer.insert(&events[2..]).await.unwrap();
    writer.commit_with("COMMIT", &events).await.unwrap();
    scenario.inbox.message(&events[2].id).await;
    stall.kill(&scenario, &relay).await;

    scenario.oracle.allow_repeats(ids(&events));
    scenario.oracle.exempt_from_order(ids(&events));
    assert_eq!(
        drain(&scenario, &["--message-prefix", "events"])
            .await
            .delivered,
        4
    );
}

#[tokio::test]
async fn a_stream_that_a_new_template_names_gets_the_events_below_its_last_id() {
    let (scenario, events) = (
        before_streams(&["-a", "-b"]).await,
        of_topics(&["b", "a"], 50),
    );
    run_ahead(
        &scenario,
        &["--stream", &named(&scenario, "-{topic}")],
        &events,
    )
    .await;
    drain(&scenario, &["--stream", &named(&scenario, "-a")]).await;
    let moved: Vec<_> = events.into_iter().step_by(2).collect();
    assert_holds(&scenario, "-a", &moved).await;
}

#[tokio::test]
async fn two_tables_that_come_to_share_a_stream_drop_nothing_of_each_other() {
    let setup = Setup {
        schema: concat!(
            include_str!("../../../sql/outbox.sql"),
            "; CREATE TABLE refunds (LIKE outbox INCLUDING ALL)"
        ),
        streams: &["", "-refunds"],
        init: false,
        ..Setup::stream()
    };
    let (scenario, folder) = (setup.start().await, Scratch::new("settings"));
    let configured = |command, refunds_to: &str| {
        let stream = named(&scenario, refunds_to);
        let text = format!(
            "[[outbox]]\ntable = 'outbox'\n[[outbox]]\ntable = 'refunds'\nstream = '{stream}'"
        );
        let file = folder.write("walrelay.toml", text);
        scenario
            .walrelay(&[command, "--config", &file])
            .env_remove("WALRELAY_TABLE")
    };
    configured("init", "").output().await.success();
    let relay = configured("run", "-refunds").spawn();
    relay.wait_for("relaying").await;
    let stall = Stall::wal(&scenario).await;
    let (mut writer, refunds, orders) = (
        scenario.writer().await,
        Event::many(20, 2),
        Event::many(20, 2),
    );
    writer.table = "refunds".into();
    writer.commit(&refunds).await.unwrap();
    scenario.commit(&orders).await;
    scenario.check().await;
    assert_holds(&scenario, "-refunds", &refunds).await;
    stall.kill(&scenario, &relay).await;

    scenario
        .oracle
        .allow_repeats(ids(refunds.iter().chain(&orders)));
    finish(&scenario, configured("run", "").spawn()).await;
    assert_holds(&scenario, "", &refunds).await;
}

#[tokio::test]
async fn keys_that_move_to_another_partition_are_not_dropped_there() {
    // Both changes move `hello4`, whose hash is even and leaves 2 by 3, and which is committed first.
    let keys = ["hello4", "hello1", "hello2"];
    let scenario = before_streams(&["-0", "-1", "-2"]).await;
    let amqp = scenario.amqp().await;
    amqp.declare_super_stream(&scenario.queue, &["0", "1", "2"])
        .await;
    let events = keys.map(|key| Event::new("hello2").with_key(key));
    run_ahead(&scenario, &[], &events).await;
    drain(&scenario, &["--key-column", "topic"]).await;
    assert_holds(&scenario, "-0", &events[..2]).await;

    let events = keys.map(|key| Event::new("a").with_key(key));
    run_ahead(&scenario, &[], &events).await;
    let mut order = lapin::types::FieldTable::default();
    order.insert(
        "x-stream-partition-order".into(),
        lapin::types::AMQPValue::LongInt(2),
    );
    let (last, exchange) = (named(&scenario, "-2"), scenario.queue.as_str());
    let unbound = amqp
        .channel
        .queue_unbind(last.into(), exchange.into(), "2".into(), order);
    unbound.await.unwrap();
    drain(&scenario, &[]).await;
    assert_holds(&scenario, "-0", &events[..1]).await;
}

#[tokio::test]
async fn settings_that_do_not_route_can_change_without_a_repeat() {
    let scenario = on_stream(&[]).await;
    kill_ahead(&scenario, &[], &Event::many(100, 5)).await;
    let url = scenario.brokers[0].stream_url();
    let flags = [
        "--window-events=7",
        "--stream-max-age=1h",
        "--broker-url",
        &url,
    ];
    assert_eq!(drain(&scenario, &flags).await.delivered, 101);
}

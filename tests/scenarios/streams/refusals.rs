//! What the relay cannot reach or may not do, and events that no stream can take.

use super::*;
use crate::dead_letters::{command_json, order};

/// Asserts that a relay with these flags waits and says why, and that it delivers nothing.
async fn assert_waits(scenario: &Scenario, flags: &[&str], phrase: &str) -> String {
    let relay = scenario.walrelay(&["run"]).args(flags).spawn();
    relay.wait_for(phrase).await;
    let log = relay.stop().await.stderr;
    assert!(scenario.inbox.catch_up().await);
    assert_eq!(scenario.oracle.report().delivered, 0);
    assert_eq!(scenario.dead_letters().await, [].into());
    log
}

#[tokio::test]
async fn tls_needs_a_trusted_authority_the_right_name_and_the_clients_certificate() {
    let (authority, files) = (Authority::new("trusted"), Scratch::new("certificates"));
    let options = RabbitMqOptions {
        settings: &["ssl_options.fail_if_no_peer_cert = true"],
        tls: Some(authority.server(&["localhost"])),
    };
    let setup = Setup {
        brokers: vec![RabbitMq::with(options).await],
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    let link = &scenario.broker_link;
    link.retarget(scenario.brokers[0].stream_tls_port());
    scenario.commit(&Event::many(10, 2)).await;

    let client = authority.client("guest");
    let file = |name, text: &str| format!("--broker-{name}-file={}", files.write(name, text));
    let roots = file("ca", &authority.certificate());
    let (certificate, key) = (file("cert", &client.certificate), file("key", &client.key));
    let [right, wrong] = ["localhost", "127.0.0.1"]
        .map(|host| format!("--broker-url=rabbitmq-stream+tls://{host}:{}", link.port()));
    assert_waits(&scenario, &[&right, &certificate, &key], "certificate").await;
    assert_waits(
        &scenario,
        &[&wrong, &roots, &certificate, &key],
        "certificate",
    )
    .await;
    assert_waits(&scenario, &[&right, &roots], "the broker is unavailable").await;
    assert_waits(&scenario, &[], "the broker is unavailable").await;
    let report = drain(&scenario, &[&right, &roots, &certificate, &key]).await;
    assert_eq!(report.delivered, 11);
}

#[tokio::test]
async fn a_wrong_password_or_virtual_host_is_named_and_a_mended_password_file_is_read() {
    let (scenario, files) = (on_stream(&[]).await, Scratch::new("password"));
    scenario.commit(&Event::many(10, 2)).await;
    let elsewhere = scenario.broker_url().replace("%2f", "elsewhere");
    assert_waits(&scenario, &["--broker-url", &elsewhere], "virtual host").await;

    let file = files.write("password", "hunter2");
    let relay = scenario.walrelay(&["run", "--broker-password-file", &file]);
    let relay = relay.spawn();
    relay.wait_for("password").await;
    assert_eq!(relay.count("hunter2"), 0);
    files.write("password", "guest");
    assert_eq!(finish(&scenario, relay).await.delivered, 11);
}

#[tokio::test]
async fn a_missing_permission_to_create_or_to_write_parks_nothing_and_is_waited_out() {
    let scenario = before_streams(&[""]).await;
    let (broker, user) = (&scenario.brokers[0], scenario.name.as_str());
    let permit = async |configure, write| {
        let command = ["set_permissions", user, configure, write, ".*"];
        broker.ctl(&command).await
    };
    broker.ctl(&["add_user", user, "guest"]).await;
    permit("^$", "^$").await;
    scenario.commit(&Event::many(10, 2)).await;
    let url = scenario.broker_url().replacen("guest", user, 1);
    let relay = scenario.walrelay(&["run", "--broker-url", &url]).spawn();
    relay.wait_for("configure").await;
    relay.stop().await;

    let amqp = scenario.amqp().await;
    amqp.declare_queue(&scenario.queue, Queue::Stream).await;
    let relay = scenario.walrelay(&["run", "--broker-url", &url]).spawn();
    relay.wait_for("write").await;
    permit("^$", ".*").await;
    assert_eq!(finish(&scenario, relay).await.delivered, 11);
    assert_eq!(scenario.dead_letters().await, [].into());
}

#[tokio::test]
async fn under_no_declare_events_wait_for_their_stream() {
    let scenario = before_streams(&[""]).await;
    scenario.commit(&Event::many(100, 5)).await;
    let relay = scenario.walrelay(&["run", "--no-declare"]).spawn();
    relay.wait_for("--no-declare").await;
    let queues = scenario.brokers[0].ctl(&["list_queues", "name"]).await;
    assert!(!queues.lines().any(|name| name == scenario.queue));

    let amqp = scenario.amqp().await;
    amqp.declare_queue(&scenario.queue, Queue::Stream).await;
    // These are ready while the first ones may still be waiting for their next try.
    scenario.commit(&Event::many(100, 0)).await;
    assert_eq!(finish(&scenario, relay).await.delivered, 201);
}

#[tokio::test]
async fn a_templates_stream_that_comes_late_gets_its_first_events_too() {
    let scenario = before_streams(&["-a", "-b"]).await;
    let (amqp, template) = (scenario.amqp().await, named(&scenario, "-{topic}"));
    amqp.declare_queue(&named(&scenario, "-a"), Queue::Stream)
        .await;
    let relay = scenario.run(&["--no-declare", "--stream", &template]).await;
    scenario.commit(&of_topics(&["a", "b"], 5)).await;
    relay.wait_for("is missing").await;
    amqp.declare_queue(&named(&scenario, "-b"), Queue::Stream)
        .await;
    scenario.commit(&[Event::new("b"), Event::new("b")]).await;
    assert_eq!(finish(&scenario, relay).await.delivered, 13);
}

#[tokio::test]
async fn urls_of_both_protocols_are_refused_together() {
    let scenario = on_stream(&[]).await;
    let (amqp, stream) = (scenario.brokers[0].url(), scenario.broker_url());
    for urls in [format!("{amqp} {stream}"), format!("{stream} {amqp}")] {
        let output = scenario.walrelay(&["run", "--broker-url", &urls]).output();
        let output = output.await;
        output.failure(2, &["--broker-url", "stream"]);
        assert!(!output.stderr.contains("guest:guest"));
    }
}

#[tokio::test]
async fn an_amqp_port_in_a_stream_url_is_named_as_such() {
    let scenario = on_stream(&[]).await;
    scenario.commit(&Event::many(10, 2)).await;
    let url = RabbitMq::stream_url_at(scenario.brokers[0].port());
    assert_waits(&scenario, &["--broker-url", &url], "5552").await;
}

#[tokio::test]
async fn a_queue_of_the_streams_name_is_named_and_gets_nothing() {
    let scenario = before_streams(&[""]).await;
    let amqp = scenario.amqp().await;
    amqp.declare_queue(&scenario.queue, Queue::Classic).await;
    scenario.commit(&Event::many(10, 2)).await;
    let relay = scenario.walrelay(&["run"]).spawn();
    relay.wait_for("queue").await;
    assert_eq!(amqp.depth(&scenario.queue).await, 0);
    amqp.delete_queue(&scenario.queue).await;
    assert_eq!(finish(&scenario, relay).await.delivered, 11);
}

#[tokio::test]
async fn a_body_larger_than_a_frame_is_parked_with_its_key_and_other_keys_go_on() {
    let scenario = on_stream(&[]).await;
    scenario.oracle.let_keys_overtake();
    let relay = scenario.run(&[]).await;
    let sized = |key, length| order(key).with_payload(format!("{:?}", "x".repeat(length)));
    let events = [
        sized("ada", 1_000_000),
        sized("bob", 1_000_000),
        sized("ada", 1 << 20),
        order("ada"),
        order("bob"),
    ];
    scenario.commit(&events).await;
    until_parked(&scenario, &events[3].id).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 3);
    let letter = command_json(&scenario, &["show", &events[2].id]).await;
    assert!(
        letter["detail"].to_string().contains("frame_max"),
        "{}",
        letter["detail"]
    );

    succeed(&scenario, &["dead-letters", "discard", &events[2].id]).await;
    scenario.oracle.excuse([&events[2].id]);
    scenario.check().await;
    assert_eq!(relay.count("the broker is unavailable"), 0);
}

#[tokio::test]
async fn an_event_is_parked_only_after_the_earlier_ones_of_its_key_are_delivered() {
    let scenario = on_stream(&[]).await;
    // After a restart, an earlier event that was stored as open would be parked behind the later one.
    scenario
        .sql("ALTER TABLE walrelay.relay ADD CHECK (except_ordinals = '{}')")
        .await;
    let events = [order("ada"), order("ada").with_headers("[1]"), order("bob")];
    scenario.commit(&events).await;
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 2);
}

#[tokio::test]
async fn every_size_around_the_limit_of_a_frame_is_sent_or_parked() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&[]).await;
    let sized = |short: usize| Event::new("a").with_payload("1".repeat((1 << 20) - short));
    // Halves the gap between a body that is parked and one that arrives.
    let (mut parked, mut sent) = (0, 512);
    while sent - parked > 1 {
        let short = (parked + sent) / 2;
        let events = [sized(short)];
        scenario.commit(&events).await;
        scenario.check_allowing_dead_letters().await;
        match scenario.oracle.has_arrived(&events[0].id) {
            true => sent = short,
            false => parked = short,
        }
    }
    assert!(0 < parked && sent < 512);
    assert_eq!(relay.count("the broker is unavailable"), 0);
}

#[tokio::test]
async fn a_row_that_names_an_impossible_stream_is_parked_and_the_others_go_on() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(&["--stream", "{key}"]).await;
    let mut bad = ["", "amq.reserved", "two\nlines", &"x".repeat(256)]
        .map(order)
        .to_vec();
    bad.push(Event::new("no.key"));
    scenario.commit(&bad).await;
    scenario.commit(&[order(&scenario.queue)]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 1);
    assert_eq!(scenario.dead_letters().await.len(), bad.len());
    assert_eq!(relay.count("the broker is unavailable"), 0);
}

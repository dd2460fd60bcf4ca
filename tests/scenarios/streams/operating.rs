//! `check`, `preview`, `status` and the metrics, on streams.

use serde_json::Value;

use super::*;
use crate::check::check;
use crate::operating::{blocked_by, listening, until_metric};

#[tokio::test]
async fn check_names_a_missing_stream_and_does_not_create_it() {
    let scenario = before_streams(&[""]).await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&[]);
    findings.has("warning", "stream", "is missing");
    check(&scenario, &["--no-declare"])
        .await
        .has_errors_of(&["stream"]);

    let amqp = scenario.amqp().await;
    amqp.declare_queue(&scenario.queue, Queue::Stream).await;
    let findings = check(&scenario, &["--no-declare"]).await;
    findings.has_errors_of(&[]);
    findings.has("ok", "stream", &scenario.queue);
    assert_eq!(bodies(&scenario, "").await.len(), 0);

    let parted = named(&scenario, "-parted");
    amqp.declare_super_stream(&parted, &["a", "b"]).await;
    check(&scenario, &["--stream", &parted])
        .await
        .has("ok", "stream", "2 partitions");
    check(&scenario, &["--stream", "{topic}"])
        .await
        .has("skipped", "stream", "placeholders");
}

#[tokio::test]
async fn check_finds_a_wrong_password_an_amqp_port_and_a_missing_permission() {
    let scenario = on_stream(&[]).await;
    let (broker, user) = (&scenario.brokers[0], scenario.name.as_str());
    broker.ctl(&["add_user", user, "guest"]).await;
    broker
        .ctl(&["set_permissions", user, ".*", "^$", ".*"])
        .await;
    let url = scenario.broker_url();
    for (url, failed) in [
        (url.replace(":guest@", ":hunter2@"), "broker"),
        (RabbitMq::stream_url_at(broker.port()), "broker"),
        (url.replacen("guest", user, 1), "permissions"),
    ] {
        let findings = check(&scenario, &["--broker-url", &url]).await;
        findings.has_errors_of(&[failed]);
        assert!(!findings.all().to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn preview_shows_the_stream_and_the_filter_value_and_dials_no_broker() {
    let scenario = on_stream(&[("WALRELAY_STREAM_FILTER_VALUE", "of-{key}")]).await;
    let events = [Event::new("order.placed").with_key("ada")];
    scenario.commit(&events).await;
    let shown = succeed(&scenario, &["preview", "--json", "--stream=to-{topic}"]).await;
    let shown: Value = serde_json::from_str(&shown).unwrap();
    assert_eq!(shown["stream"], "to-order.placed", "{shown}");
    assert_eq!(shown["filter_value"], "of-ada", "{shown}");
    assert_eq!(shown["properties"]["message_id"], events[0].id);
    assert_eq!(shown.get("exchange"), None);
    assert_eq!(scenario.broker_link.connections(), 0);
}

#[tokio::test]
async fn metrics_and_status_tell_of_confirms_dead_letters_and_a_lost_broker() {
    let scenario = on_stream(&[]).await;
    let (_relay, http) = listening(&scenario, &[]).await;
    until_metric(&http, "walrelay_ready", "", 1.0).await;
    scenario.commit(&Event::many(25, 5)).await;
    scenario
        .commit(&[Event::new("a").with_headers("[1]")])
        .await;
    until_metric(&http, "walrelay_publishes_total", "confirmed", 25.0).await;
    until_metric(&http, "walrelay_commit_to_confirm_seconds_count", "", 25.0).await;
    until_metric(&http, "walrelay_dead_letters", "unsendable", 1.0).await;

    scenario.broker_link.refuse();
    scenario.commit(&Event::many(5, 5)).await;
    blocked_by(&scenario, "broker").await;
    until_metric(&http, "walrelay_ready", "", 0.0).await;
    scenario.broker_link.heal();
    until_metric(&http, "walrelay_publishes_total", "confirmed", 30.0).await;
    until_metric(&http, "walrelay_ready", "", 1.0).await;
}

//! In place of the `rabbitmqstream` sink. What is expected here is read from that sink's source.

use walrelay_tests::{Event, Setup};

use super::properties::{assert_has, translate};
use super::{Configuration, TABLES};
use crate::streams::{contents, filtered, is_recent};

/// Options of that sink, one a line and without their prefix.
fn options(lines: &str) -> String {
    let prefixed = lines
        .lines()
        .map(|line| format!("debezium.sink.rabbitmqstream.{}\n", line.trim()));
    format!(
        "debezium.sink.type=rabbitmqstream\n{}",
        String::from_iter(prefixed)
    )
}

#[tokio::test]
async fn by_default_each_topic_is_a_plain_stream_on_localhost() {
    let toml = translate(&options("superStream.partitions=5"), &[]).await;
    let url = r#""rabbitmq-stream://guest@localhost:5552/%2F""#;
    assert_has(
        &toml,
        &[url, r#"stream = "{@topic}""#, r#""message_id={@key}""#],
    );
    for absent in ["partition", "exchange", "no-declare"] {
        assert!(!toml.stdout.contains(absent), "{}", toml.stdout);
    }
}

#[tokio::test]
async fn each_option_is_translated_or_named_as_having_no_effect() {
    let translated = "host=new
        connection.host=::1
        port=5551
        tls.enable=true
        username=re lay
        password=s3cret/
        virtualHost=shop
        stream=orders{1}
        stream.maxAge=P1DT12H
        stream.maxLength=20gb
        stream.maxSegmentSize=500000
        superStream.enable=true
        superStream.partitions=5
        producer.filterValue=region
        null.value=gone";
    let without_effect = "tls.serverName rpcTimeout maxProducersByConnection maxConsumersByConnection
        maxTrackingConsumersByConnection requestedHeartbeat requestedMaxFrameSize id producer.name
        producer.batchSize producer.subEntrySize producer.maxUnconfirmedMessages
        producer.batchPublishingDelay producer.confirmTimeout producer.enqueueTimeout batchConfirmTimeout";
    let others = without_effect
        .split_whitespace()
        .map(|name| format!("\n{name}=1"));
    let toml = translate(
        &options(&(translated.to_owned() + &String::from_iter(others))),
        &[],
    )
    .await;
    assert_has(
        &toml,
        &[
            "rabbitmq-stream+tls://re%20lay:s3cret%2F@[::1]:5551/shop",
            r#"stream = "orders{{1}}""#,
            r#"stream-max-age = "129600s""#,
            r#"stream-max-size = "20gb""#,
            r#"stream-segment-size = "500000""#,
            r#"partitions = "5""#,
            r#"partition-by = "{@key}""#,
            r#"stream-filter-header = "region""#,
            r#"null-body = "gone""#,
        ],
    );
    for name in without_effect.split_whitespace() {
        toml.failure(0, &[&format!("rabbitmqstream.{name}")]);
    }
    assert_eq!(toml.stderr.matches("rabbitmqstream.").count(), 16);

    let keyed =
        options("superStream.enable=true\nsuperStream.partitions=5\nsuperStream.bindingKeys=eu,us");
    assert_has(
        &translate(&keyed, &[]).await,
        &[r#"partition-keys = "eu,us""#],
    );
}

#[tokio::test]
async fn a_value_that_cannot_be_meant_is_refused_and_no_password_is_printed_unasked() {
    for (line, remedy) in [
        ("stream.maxAge=P1M", "P7D"),
        ("tls.enable=yes", "give false or true"),
        ("stream.maxLength=much", "--stream-max-size"),
        (
            "superStream.enable=true\nsuperStream.partitions=0",
            "--partitions",
        ),
    ] {
        translate(&options(line), &[]).await.failure(2, &[remedy]);
    }
    let configuration =
        Configuration::of(format!("{}{}", super::COMMON, options("password=s3cret")));
    let hidden = configuration.walrelay(&["translate"]).output().await;
    assert_has(&hidden, &["WALRELAY_BROKER_URL"]);
    assert!(!format!("{hidden:?}").contains("s3cret"));
}

#[tokio::test]
async fn the_encoded_key_is_the_message_id_and_picks_the_partition_and_a_header_is_the_filter_value()
 {
    if !is_recent() {
        return;
    }
    let setup = Setup {
        schema: TABLES,
        init: false,
        declare: false,
        consume: false,
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    let sink = options(&format!(
        "host=127.0.0.1\nport={}\nstream={}\nsuperStream.enable=true\nproducer.filterValue=kind",
        scenario.brokers[0].stream_port(),
        scenario.queue
    ));
    let lines = format!(
        "{sink}debezium.transforms.outbox.table.fields.additional.placement=topic:header:kind"
    );
    let relay = Configuration::judged(&scenario, &lines).run().await;
    relay.wait_for("connected to the broker").await;
    // With its quotes `ada` hashes to partition 1, and without them to 0.
    let events = ["paid", "sent", "paid"].map(|topic| Event::new(topic).with_key("ada"));
    for event in events.chunks(1) {
        scenario.commit(event).await;
        let partition = format!("{}-1", scenario.queue);
        filtered(
            &scenario,
            &partition,
            &format!("{:?}", event[0].topic),
            &event[0],
        )
        .await;
    }
    let paid = filtered(
        &scenario,
        &format!("{}-1", scenario.queue),
        r#""paid""#,
        &events[2],
    )
    .await;
    assert_eq!(paid, [&events[0].payload[..], &events[2].payload]);

    let message = contents(&scenario, "-1").await.remove(0);
    let text = |name| {
        message
            .header(name)
            .unwrap()
            .as_long_string()
            .unwrap()
            .to_string()
    };
    assert_eq!(*message.properties.message_id(), Some(r#""ada""#.into()));
    assert_eq!(
        [text("id"), text("kind")],
        [format!("{:?}", events[0].id), r#""paid""#.into()]
    );
    assert_eq!(
        (message.properties.kind(), message.header("key")),
        (&None, None)
    );
}

//! Several streams: those of a template, and the partitions of a super stream.

use super::*;

const THREE: &[&str] = &["-0", "-1", "-2"];

/// Murmur3 with the seed 104729, by the reference implementation. The first four also stand in
/// the tests of RabbitMQ's Java and Go clients.
const HASHES: [(&str, u32); 10] = [
    ("hello1", 284_792_890),
    ("hello2", 3_228_679_428),
    ("hello4", 1_230_024_524),
    ("hello10", 2_675_414_189),
    ("", 3_329_588_566),
    ("a", 1_086_686_554),
    ("abc", 3_409_700_625),
    ("abcd", 3_421_720_556),
    ("größe", 2_535_536_766),
    ("注文-42", 3_011_521_911),
];

/// Asserts that each key of [`HASHES`] goes to its place among these partitions.
async fn assert_hashed(scenario: &Scenario, flags: &[&str], partitions: &[&str]) {
    let events = HASHES.map(|(key, _)| Event::new("a").with_key(key));
    scenario.commit(&events).await;
    drain(scenario, flags).await;
    for (event, (key, hash)) in events.iter().zip(HASHES) {
        let expected = named(scenario, partitions[hash as usize % partitions.len()]);
        assert_eq!(
            scenario.inbox.message(&event.id).await.queue,
            expected,
            "{key}"
        );
    }
}

#[tokio::test]
async fn a_template_makes_a_stream_for_each_value_and_each_is_deduplicated() {
    let scenario = before_streams(&["-a", "-b", "-c"]).await;
    let flags = ["--stream", &named(&scenario, "-{topic}")];
    kill_ahead(&scenario, &flags, &of_topics(&["a", "b", "c"], 30)).await;
    scenario.commit(&of_topics(&["c", "b"], 5)).await;
    assert_eq!(drain(&scenario, &flags).await.delivered, 101);
    for message in scenario.inbox.messages() {
        let topic = message.properties.kind().as_ref().unwrap();
        assert_eq!(message.queue, named(&scenario, &format!("-{topic}")));
    }
}

#[tokio::test]
async fn a_super_stream_is_created_and_keys_go_where_rabbitmqs_clients_send_them() {
    if !is_recent() {
        return;
    }
    let scenario = before_streams(THREE).await;
    assert_hashed(&scenario, &["--partitions", "3"], THREE).await;
}

#[tokio::test]
async fn binding_keys_name_the_partitions_and_give_their_order() {
    if !is_recent() {
        return;
    }
    let partitions = &["-eu", "-us", "-asia"];
    let scenario = before_streams(partitions).await;
    assert_hashed(&scenario, &["--partition-keys", "eu,us,asia"], partitions).await;
}

#[tokio::test]
async fn a_super_stream_that_exists_is_used_as_it_is() {
    let partitions = &["-e", "-d", "-c", "-b", "-a"];
    let scenario = before_streams(partitions).await;
    let (amqp, keys) = (scenario.amqp().await, ["e", "d", "c", "b", "a"]);
    amqp.declare_super_stream(&scenario.queue, &keys).await;
    assert_hashed(&scenario, &[], partitions).await;
    assert_hashed(&scenario, &["--partitions", "2"], partitions).await;
}

#[tokio::test]
async fn a_row_without_a_key_goes_by_its_id() {
    if !is_recent() {
        return;
    }
    let scenario = before_streams(THREE).await;
    let events = [2, 1, 3].map(|last| Event {
        id: format!("00000000-0000-4000-8000-ffffffffff0{last}"),
        ..Event::new("a")
    });
    scenario.commit(&events).await;
    drain(&scenario, &["--partitions", "3"]).await;
    for (event, partition) in events.iter().zip(THREE) {
        let message = scenario.inbox.message(&event.id).await;
        assert_eq!(message.queue, named(&scenario, partition));
    }
}

#[tokio::test]
async fn each_partition_is_deduplicated_after_a_kill() {
    if !is_recent() {
        return;
    }
    let (scenario, flags) = (before_streams(THREE).await, ["--partitions", "3"]);
    let events = [Event::many(100, 20), Event::many(100, 0)].concat();
    kill_ahead(&scenario, &flags, &events).await;
    assert_eq!(drain(&scenario, &flags).await.delivered, 201);
}

#[tokio::test]
async fn a_partition_that_is_behind_the_others_gets_all_that_it_lacks() {
    let (scenario, flags) = (before_streams(THREE).await, ["--partitions", "3"]);
    let amqp = scenario.amqp().await;
    amqp.declare_super_stream(&scenario.queue, &["0", "1", "2"])
        .await;
    kill_ahead(&scenario, &flags, &Event::many(100, 20)).await;
    let held = bodies(&scenario, "-1").await;
    assert!(!held.is_empty());
    // A partition without its messages is one that the kill kept them from.
    scenario.inbox.pause();
    amqp.delete_queue(&named(&scenario, "-1")).await;
    amqp.declare_super_stream(&scenario.queue, &["0", "1", "2"])
        .await;

    let _relay = scenario.run(&flags).await;
    let is_whole = async || bodies(&scenario, "-1").await == held;
    eventually("the partition has its events again", is_whole).await;
}

#[tokio::test]
async fn the_limits_of_a_new_stream_or_partition_are_those_given() {
    if !is_recent() {
        return;
    }
    let limits = [
        "--stream-max-age=36h",
        "--stream-max-size=2GB",
        "--stream-segment-size=5MB",
    ];
    let (plain, parted) = tokio::join!(before_streams(&[""]), before_streams(&["-0"]));
    drain(&plain, &limits).await;
    drain(&parted, &[&limits[..], &["--partitions=1"]].concat()).await;
    let listing = plain.brokers[0]
        .ctl(&["list_queues", "name", "arguments"])
        .await;
    for stream in [named(&plain, "\t"), named(&parted, "-0\t")] {
        let line = listing
            .lines()
            .find(|line| line.starts_with(&stream))
            .unwrap();
        for argument in [
            r#"{"x-max-age","129600s"}"#,
            r#"{"x-max-length-bytes",2000000000}"#,
            r#"{"x-stream-max-segment-size-bytes",5000000}"#,
        ] {
            assert!(line.contains(argument), "{argument} is not in {line}");
        }
    }
}

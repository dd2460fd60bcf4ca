//! The harness itself: a fault that is not really injected would let every scenario pass.

use std::path::Path;
use std::time::Duration;

use lapin::BasicProperties;
use tokio::time::timeout;
use walrelay_tests::*;

async fn without_relay() -> Scenario {
    let schema = "CREATE TABLE outbox (id uuid, key text, topic text, payload json, headers jsonb);
                  CREATE SCHEMA walrelay;
                  CREATE TABLE walrelay.dead_letter (relay text, event_id text)";
    Setup {
        schema,
        init: false,
        ..Setup::default()
    }
    .start()
    .await
}

#[tokio::test]
async fn a_slot_that_runs_ahead_of_the_queue_is_caught() {
    let scenario = without_relay().await;
    let (name, events) = (&scenario.name, Event::many(2, 1));
    scenario
        .sql(&format!(
            "SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
        ))
        .await;
    scenario.watch_slot(true);
    scenario.commit(&events).await;

    let amqp = scenario.amqp().await;
    let properties = BasicProperties::default().with_message_id(events[0].id.as_str().into());
    let (exchange, body) = (scenario.exchange.as_str().into(), &events[0].payload);
    let sent =
        amqp.channel
            .basic_publish(exchange, "a".into(), Default::default(), body, properties);
    sent.await.unwrap();
    scenario.inbox.message(&events[0].id).await;

    let advance = format!("SELECT pg_replication_slot_advance('{name}', pg_current_wal_lsn())");
    eventually("the oracle objects", async || {
        scenario.sql(&advance).await;
        !scenario.oracle.violations().is_empty()
    })
    .await;
    assert_eq!(
        scenario.oracle.violations(),
        [Violation::PassedBySlot(events[1].id.clone())]
    );
}

#[tokio::test]
async fn the_proxy_holds_strands_cuts_and_refuses() {
    let scenario = without_relay().await;
    let (proxy, url) = (&scenario.database_link, scenario.database_url("postgres"));
    let client = connect(&url).await.unwrap();

    proxy.hold(Direction::ToClient);
    let mut held = Box::pin(client.batch_execute("CREATE TABLE reached ()"));
    tokio::select! {
        _ = &mut held => panic!("the answer was not held"),
        () = scenario.until("SELECT to_regclass('reached') IS NOT NULL") => {}
    }
    proxy.heal();
    held.await.unwrap();

    proxy.strand();
    let mut stranded = Box::pin(client.batch_execute("SELECT"));
    connect(&url)
        .await
        .unwrap()
        .batch_execute("SELECT")
        .await
        .unwrap();
    assert!(
        timeout(Duration::from_millis(100), &mut stranded)
            .await
            .is_err()
    );

    proxy.refuse();
    assert!(stranded.await.is_err());
    assert!(connect(&url).await.is_err());
    assert_eq!(proxy.connections(), 3);
}

#[tokio::test]
async fn a_restored_copy_and_a_promoted_standby_work_and_leave_nothing_behind() {
    let primary = Postgres::private().await;
    let create_table = async |server: &Postgres, name: &str| {
        server
            .connect("postgres")
            .await
            .batch_execute(&format!("CREATE TABLE {name} ()"))
            .await
    };
    primary.stop(Shutdown::Fast).await;
    let copy = primary.cold_copy().await;
    primary.start().await;
    create_table(&primary, "once").await.unwrap();
    primary.stop(Shutdown::Immediate).await;
    primary.restore(&copy).await;
    primary.start().await;
    create_table(&primary, "once").await.unwrap();

    let standby = primary.standby("standby", &[]).await;
    assert!(create_table(&standby, "later").await.is_err());
    standby.promote().await;
    create_table(&standby, "later").await.unwrap();

    let (folder, id) = (standby.socket_folder().to_owned(), standby.id());
    drop(standby);
    assert!(!folder.exists());
    assert!(!Path::new(&format!("/proc/{id}")).exists());
}

#[tokio::test]
async fn a_cluster_keeps_a_quorum_queue_and_a_stream_when_a_node_is_killed() {
    let nodes = RabbitMq::cluster(RabbitMqOptions::default()).await;
    let amqp = nodes[0].connect().await;
    amqp.declare_queue("kept", Queue::Quorum).await;
    amqp.declare_queue("log", Queue::Stream).await;
    nodes[0].kill().await;
    let urls = || nodes.iter().map(|node| node.url()).collect();
    for inbox in [
        Inbox::new(urls(), "kept", &Oracle::default()),
        Inbox::of_streams(urls(), &["log".into()], &Oracle::default()),
    ] {
        inbox.resume();
        eventually("a message passes", async || inbox.catch_up().await).await;
    }
    nodes[0].start().await;
    assert_eq!(nodes[0].connect().await.depth("kept").await, 0);
}

#[tokio::test]
async fn an_inbox_reads_a_stream_from_its_start_and_catches_a_repeat() {
    let scenario = Setup::stream().start().await;
    let (amqp, event) = (scenario.amqp().await, Event::new("order.placed"));
    scenario.watch_slot(false);
    scenario.commit(std::slice::from_ref(&event)).await;
    amqp.channel
        .confirm_select(Default::default())
        .await
        .unwrap();
    let append = async || {
        let properties = BasicProperties::default().with_message_id(event.id.as_str().into());
        let stream = scenario.queue.as_str().into();
        let sent = amqp.channel.basic_publish(
            "".into(),
            stream,
            Default::default(),
            &event.payload,
            properties,
        );
        assert!(sent.await.unwrap().await.unwrap().is_ack());
    };
    append().await;
    scenario.check().await;
    scenario.inbox.pause();
    scenario.check().await;

    append().await;
    let repeated = Violation::Repeated(event.id.clone());
    assert_eq!(scenario.verdict().await, Err(vec![repeated]));
}

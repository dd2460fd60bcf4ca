//! Committed means delivered, and rolled back means never sent.

use bytes::Bytes;
use futures_util::SinkExt;
use walrelay_tests::*;

use crate::steps::{MEGABYTE, assert_once_each, many_of_size, with_schema};

#[tokio::test]
async fn committed_events_arrive_once_and_rolled_back_ones_never() {
    let scenario = Scenario::start().await;
    let writer = scenario.writer().await;
    writer.commit(&Event::many(20, 3)).await.unwrap();
    writer.roll_back(&Event::many(20, 3)).await.unwrap();
    let _relay = scenario.run(&[]).await;
    for _ in 0..50 {
        writer.roll_back(&Event::many(5, 3)).await.unwrap();
        writer.commit(&Event::many(5, 3)).await.unwrap();
        writer.commit(&Event::many(5, 0)).await.unwrap();
    }
    assert_once_each(&scenario, 520).await;
}

#[tokio::test]
async fn events_arrive_in_commit_order_and_not_in_insert_order() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let (slow, early) = (scenario.writer().await, Event::many(10, 1));
    slow.begin(&early).await.unwrap();
    scenario.commit(&Event::many(10, 1)).await;
    assert_eq!(scenario.check().await.delivered, 10);
    slow.commit_with("COMMIT", &early).await.unwrap();
    assert_eq!(scenario.check().await.delivered, 20);
}

#[tokio::test]
async fn a_savepoint_that_is_rolled_back_takes_only_its_own_events() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let writer = scenario.writer().await;
    let [before, undone, released, after] = [(); 4].map(|()| Event::many(3, 1));
    writer.begin(&before).await.unwrap();
    writer
        .client
        .batch_execute("SAVEPOINT first")
        .await
        .unwrap();
    writer.insert(&undone).await.unwrap();
    writer
        .roll_back_with("ROLLBACK TO first; SAVEPOINT second", &undone)
        .await
        .unwrap();
    writer.insert(&released).await.unwrap();
    writer.client.batch_execute("RELEASE second").await.unwrap();
    writer.insert(&after).await.unwrap();
    writer
        .commit_with("COMMIT", &[before, released, after].concat())
        .await
        .unwrap();
    assert_eq!(scenario.check().await.delivered, 9);
}

#[tokio::test]
async fn a_prepared_transaction_is_sent_only_once_it_commits() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    let writer = scenario.writer().await;
    let (kept, undone) = (Event::many(5, 1), Event::many(5, 1));
    for (events, name) in [(&kept, "kept"), (&undone, "undone")] {
        writer.begin(events).await.unwrap();
        writer
            .client
            .batch_execute(&format!("PREPARE TRANSACTION '{name}'"))
            .await
            .unwrap();
    }
    scenario.commit(&Event::many(5, 1)).await;
    assert_eq!(scenario.check().await.delivered, 5);

    // The next relay starts from a position after both PREPAREs.
    relay.stop().await;
    let _relay = scenario.run(&[]).await;
    writer
        .roll_back_with("ROLLBACK PREPARED 'undone'", &undone)
        .await
        .unwrap();
    writer
        .commit_with("COMMIT PREPARED 'kept'", &kept)
        .await
        .unwrap();
    assert_eq!(scenario.check().await.delivered, 10);
}

#[tokio::test]
async fn the_rows_of_a_copy_all_arrive_although_they_share_wal_records() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let (writer, events) = (scenario.writer().await, Event::many(3000, 30));
    writer.begin(&[]).await.unwrap();
    let copy = writer
        .client
        .copy_in("COPY outbox (id, key, topic, payload) FROM STDIN")
        .await;
    let mut copy = Box::pin(copy.unwrap());
    for Event {
        id,
        key,
        topic,
        payload,
        ..
    } in &events
    {
        let (key, payload) = (key.as_ref().unwrap(), str::from_utf8(payload).unwrap());
        copy.feed(Bytes::from(format!("{id}\t{key}\t{topic}\t{payload}\n")))
            .await
            .unwrap();
    }
    copy.as_mut().finish().await.unwrap();
    writer.commit_with("COMMIT", &events).await.unwrap();
    assert_eq!(scenario.check().await.delivered, 3000);
}

#[tokio::test]
async fn a_transaction_far_larger_than_the_window_arrives_whole() {
    let scenario = Scenario::start().await;
    let _relay = scenario
        .run(&["--window-events", "64", "--window-bytes", "4KiB"])
        .await;
    let mut events = Event::many(5000, 100);
    let larger_than_the_window = format!("{:?}", "x".repeat(10_000));
    events.insert(
        2500,
        Event::new("order.placed").with_payload(larger_than_the_window),
    );
    scenario.commit(&events).await;
    assert_eq!(scenario.check().await.duplicates, 0);
}

#[tokio::test]
async fn memory_is_bounded_by_the_window_and_not_by_the_transaction() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&["--window-bytes", "2MiB"]).await;
    scenario.commit(&Event::many(100, 100)).await;
    scenario.check().await;
    let at_rest = relay.peak_rss();

    // 100 MB on a few keys, so that the database is far faster than the broker.
    scenario.commit(&many_of_size(10_000, 10, 10_000)).await;
    scenario.check().await;
    let growth = (relay.peak_rss() - at_rest) as usize / MEGABYTE;
    assert!(growth < 20, "the relay grew by {growth} MB");
}

#[tokio::test]
async fn a_row_deleted_at_once_is_sent_and_an_update_is_not() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    let (writer, events) = (scenario.writer().await, Event::many(5, 1));
    writer.begin(&events).await.unwrap();
    let erase = "UPDATE outbox SET payload = '0'; DELETE FROM outbox; COMMIT";
    writer.commit_with(erase, &events).await.unwrap();
    scenario.commit(&Event::many(1, 1)).await;
    assert_once_each(&scenario, 6).await;
}

#[tokio::test]
async fn a_partitioned_outbox_is_relayed_whatever_its_partitions_column_order() {
    let schema = "
        CREATE TABLE outbox (id uuid, topic text, key text, payload json, headers jsonb)
            PARTITION BY LIST (key);
        CREATE TABLE first PARTITION OF outbox FOR VALUES IN ('key-0');
        CREATE TABLE rest (headers jsonb, payload json, key text, topic text, id uuid);
        ALTER TABLE outbox ATTACH PARTITION rest DEFAULT";
    let scenario = with_schema(schema).await;
    let _relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(30, 3)).await;
    let direct = Writer::connect(&scenario.direct_url(), "first", &scenario.oracle)
        .await
        .unwrap();
    direct.commit(&Event::many(5, 1)).await.unwrap();
    assert_eq!(scenario.check().await.delivered, 35);
}

#[tokio::test]
async fn a_quoted_name_picks_its_own_table_and_no_lookalike() {
    let table = r#""Billing's"."Outbox ""$1"" %s.Message""#;
    let lookalike = table.replace("Message", "message");
    let schema = r#"CREATE SCHEMA "Billing's""#;
    let scenario = Setup {
        schema,
        table,
        ..Setup::default()
    }
    .start()
    .await;
    let _relay = scenario.run(&[]).await;
    scenario
        .sql(&format!(
            "CREATE TABLE {lookalike} (LIKE {table} INCLUDING ALL);
             INSERT INTO {lookalike} (topic, payload) VALUES ('order.placed', '0')"
        ))
        .await;
    scenario.commit(&Event::many(5, 2)).await;
    assert_eq!(scenario.check().await.delivered, 5);
}

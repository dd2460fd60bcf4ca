//! From the real Debezium to walrelay and back, while the application keeps writing.

use std::time::Duration;

use walrelay_tests::{Event, eventually};

use super::{BUSINESS, Configuration, TABLES, start_debezium, while_running};
use crate::steps::without_init;

const PUBLICATION: &str = "select row(xmin, p.*)::text from pg_publication p";

#[tokio::test]
async fn a_takeover_under_load_and_the_way_back_lose_nothing() {
    let scenario = without_init(TABLES).await;
    let lines = "debezium.source.snapshot.mode=no_data
        debezium.source.offset.flush.interval.ms=0
        debezium.source.status.update.interval.ms=200";
    let configuration = Configuration::judged(&scenario, lines);
    let slot_is_read = format!(
        "select from pg_replication_slots s join pg_stat_replication on pid = active_pid
        where slot_name = '{}' and state in ('catchup', 'streaming')",
        scenario.name
    );
    let is_read = async || {
        scenario
            .value(&format!("select exists ({slot_is_read})"))
            .await
            == "t"
    };
    let more = || {
        let (oracle, before) = (&scenario.oracle, scenario.oracle.report().delivered);
        async move || oracle.report().delivered > before + 500
    };
    let debezium = start_debezium([&configuration]);
    while_running(&debezium, "Debezium streams", is_read).await;
    assert_eq!(
        scenario
            .value("select puballtables from pg_publication")
            .await,
        "t"
    );
    let publication = scenario.value(PUBLICATION).await;

    let handovers = async {
        while_running(&debezium, "Debezium delivers", more()).await;
        let relay = configuration.walrelay(&["run"]).spawn();
        relay.wait_for("standing by").await;
        let position = scenario.slot_position().await;
        while_running(&debezium, "Debezium moves the slot", async || {
            scenario.slot_position().await > position
        })
        .await;
        drop(debezium);
        relay.wait_for("relaying").await;
        eventually("walrelay delivers", more()).await;

        relay.stop().await;
        let removed = configuration.walrelay(&["remove"]).output().await;
        assert!(removed.success().contains("stay"), "{removed:?}");
        let debezium = start_debezium([&configuration]);
        while_running(&debezium, "Debezium delivers again", more()).await;
        debezium
    };
    let is_over = std::cell::Cell::new(false);
    let application = async {
        let writer = scenario.writer().await;
        while !is_over.get() {
            writer.commit(&Event::many(20, 5)).await.unwrap();
            writer.client.batch_execute(BUSINESS).await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let (_debezium, ()) = tokio::join!(
        async {
            let debezium = handovers.await;
            is_over.set(true);
            debezium
        },
        application
    );

    assert!(scenario.check().await.delivered > 1500);
    assert_eq!(scenario.value(PUBLICATION).await, publication);
}

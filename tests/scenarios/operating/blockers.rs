//! Each thing that holds events back is named by `status` and by the metrics.

use walrelay_tests::*;

use super::{blocked_by, listening, unblocked, until_metric, until_readiness};
use crate::steps::{IMPATIENT, with_bindings, with_broker};

#[tokio::test]
async fn a_full_queue_is_named_by_its_route() {
    let setup = Setup {
        queue: Queue::RejectingAbove(1),
        consume: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let (relay, http) = listening(&scenario, IMPATIENT).await;
    scenario.commit(&Event::many(5, 1)).await;
    assert_eq!(
        blocked_by(&scenario, "refused").await["routing_key"],
        "order.placed"
    );
    until_metric(&http, "walrelay_blocker", "refused", 1.0).await;
    until_readiness(&http, 503, "refused").await;
    relay.wait_for("drain the full queue").await;
    scenario.check().await;
    unblocked(&scenario).await;
    until_metric(&http, "walrelay_blocker", "refused", 0.0).await;
}

#[tokio::test]
async fn a_route_without_a_queue_is_named_and_its_control_characters_are_not_printed() {
    let scenario = with_bindings(&[]).await;
    let _relay = scenario.run(&[]).await;
    scenario.commit(&[Event::new("a\u{1b}[2J\u{9b}b")]).await;
    assert_eq!(
        blocked_by(&scenario, "unroutable").await["routing_key"],
        "a\u{1b}[2J\u{9b}b"
    );
    for arguments in [&["status"][..], &["status", "--json"]] {
        let output = scenario.walrelay(arguments).output().await;
        assert!(
            !output.success().contains(['\u{1b}', '\u{9b}']),
            "{output:?}"
        );
    }
}

#[tokio::test]
async fn a_hot_key_is_named() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&["--window-events", "16"]).await;
    scenario.broker_link.throttle(2000);
    scenario.commit(&Event::many(1000, 1)).await;
    assert_eq!(blocked_by(&scenario, "hot_key").await["key"], "key-0");
    relay.wait_for("use finer keys").await;
}

#[tokio::test]
async fn an_alarm_is_named() {
    let broker = RabbitMq::private().await;
    let scenario = with_broker(broker.clone()).await;
    let (_relay, http) = listening(&scenario, &[]).await;
    until_readiness(&http, 200, "active").await;
    broker.ctl(&["set_vm_memory_high_watermark", "0"]).await;
    eventually("the alarm stops the relay", async || {
        scenario.commit(&Event::many(1, 0)).await;
        http.get("/health/ready").await.body.contains("alarm")
    })
    .await;
    let blocker = blocked_by(&scenario, "alarm").await;
    assert!(
        blocker["reason"].as_str().unwrap().contains("memory"),
        "{blocker}"
    );
}

#[tokio::test]
async fn a_long_transaction_and_a_missing_synchronous_standby_are_named() {
    let scenario = Scenario::on(Postgres::private().await).await;
    scenario.postgres.set("max_slot_wal_keep_size", "1GB").await;
    let _relay = scenario.run(&[]).await;
    let long = scenario.client().await;
    long.batch_execute("BEGIN; CREATE TABLE open ()")
        .await
        .unwrap();
    let pid: i32 = long
        .query_one("SELECT pg_backend_pid()", &[])
        .await
        .unwrap()
        .get(0);
    for _segment in 0..6 {
        scenario
            .sql("SELECT pg_current_xact_id(); COMMIT; SELECT pg_switch_wal()")
            .await;
    }
    assert_eq!(blocked_by(&scenario, "long_transaction").await["pid"], pid);
    let status = super::status(&scenario).await;
    assert!(
        status["retained_wal_bytes"].as_u64() > Some(64 << 20),
        "{status}"
    );
    assert!(
        (1..1 << 30).contains(&status["wal_room_bytes"].as_u64().unwrap()),
        "{status}"
    );
    long.batch_execute("ROLLBACK").await.unwrap();
    unblocked(&scenario).await;

    scenario
        .postgres
        .set("synchronous_standby_names", "absent")
        .await;
    scenario
        .sql("SET synchronous_commit = local; INSERT INTO outbox (topic) VALUES ('t')")
        .await;
    blocked_by(&scenario, "standby").await;
    let late = scenario
        .walrelay(&["status", "--max-age", "1s"])
        .output()
        .await;
    late.failure(1, &["an event has waited"]);
}

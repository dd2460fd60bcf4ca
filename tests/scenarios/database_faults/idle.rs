//! An idle outbox must not make a busy database keep its WAL.

use walrelay_tests::*;

#[tokio::test]
async fn the_slot_follows_a_busy_database_while_the_outbox_is_idle() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let _relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(1, 0)).await;
    scenario.check().await;

    let other_database = scenario.postgres.connect("postgres").await;
    let fill = "CREATE TABLE busy AS SELECT repeat('x', 1000) FROM generate_series(1, 30000)";
    scenario.sql(fill).await;
    other_database.batch_execute(fill).await.unwrap();

    let within_16_mb = |column| {
        format!(
            "SELECT pg_current_wal_lsn() - {column} <= 16 * 1024 * 1024 FROM pg_replication_slots"
        )
    };
    scenario.until(&within_16_mb("confirmed_flush_lsn")).await;
    // restart_lsn can only move to a snapshot record. Postgres logs one every 15 seconds, and a
    // checkpoint saves that wait.
    scenario
        .until(&format!("CHECKPOINT; {}", within_16_mb("restart_lsn")))
        .await;

    scenario.commit(&Event::many(1, 0)).await;
    assert_eq!(scenario.check().await.delivered, 2);
}

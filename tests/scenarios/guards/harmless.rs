//! Ordinary changes, which must pass without a stop, a loss or a duplicate.

use super::*;

/// Makes each change between two commits, with the relay running and with it stopped.
async fn assert_harmless(schema: &str, changes: &[&str]) {
    for state in [RelayIs::Running, RelayIs::Stopped] {
        let scenario = with_schema(schema).await;
        let mut relay = relay_that_is(state, &scenario).await;
        for change in changes {
            scenario.commit(&Event::many(10, 2)).await;
            scenario.sql(change).await;
        }
        if state == RelayIs::Stopped {
            relay = scenario.run(&[]).await;
        }
        deliver(&scenario, &Event::many(10, 2)).await;
        relay.stop().await;
        assert_eq!(relay.count("relaying"), 1);
        assert_eq!(scenario.check().await.duplicates, 0);
        succeed(&scenario, &["init"]).await;
    }
}

#[tokio::test]
async fn columns_can_be_added_changed_and_dropped() {
    let changes = [
        "ALTER TABLE outbox ADD COLUMN tenant int DEFAULT 7",
        "ALTER TABLE outbox ADD COLUMN size int GENERATED ALWAYS AS (length(topic)) STORED",
        "ALTER TABLE outbox ALTER COLUMN tenant TYPE bigint",
        "ALTER TABLE outbox DROP COLUMN created_at",
    ];
    assert_harmless("", &changes).await;
}

#[tokio::test]
async fn rows_can_be_updated_deleted_and_vacuumed_even_without_a_primary_key() {
    let changes = [
        "ALTER TABLE outbox DROP CONSTRAINT outbox_pkey",
        "UPDATE outbox SET payload = '{}'",
        "VACUUM FULL outbox",
        "DELETE FROM outbox",
        "TRUNCATE outbox",
        "VACUUM FULL pg_publication, pg_publication_rel, walrelay.relay",
        "VACUUM FREEZE pg_publication",
    ];
    assert_harmless("", &changes).await;
}

#[tokio::test]
async fn partitions_can_be_attached_detached_and_dropped() {
    let changes = [
        "CREATE TABLE others (LIKE outbox); ALTER TABLE outbox ATTACH PARTITION others DEFAULT",
        "ALTER TABLE outbox DETACH PARTITION orders",
        "DROP TABLE others; CREATE TABLE newer PARTITION OF outbox DEFAULT",
    ];
    assert_harmless(PARTITIONED, &changes).await;
}

#[tokio::test]
async fn the_table_can_get_a_new_owner() {
    assert_harmless("", &["ALTER TABLE outbox OWNER TO pg_monitor"]).await;
}

//! The tables, the publication and the role's privileges.

use walrelay_tests::{Event, Postgres, Scenario, Scratch};

use super::{apply, before_init, check, findings_of};
use crate::steps::{succeed, with_schema, without_init};

pub const CLASSIC: &str = "create table outbox (id uuid primary key, topic text, key text,
    payload json, headers jsonb, status text not null default 'pending')";

#[tokio::test]
async fn before_init_there_are_only_warnings_and_nothing_is_made() {
    let scenario = before_init().start().await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&[]);
    findings.has("warning", "setup", "not set up yet");
    findings.has("warning", "table", "`init` would create it");
    let untouched = "select to_regnamespace('walrelay') is null and to_regclass('outbox') is null";
    assert_eq!(scenario.value(untouched).await, "t");

    let taken = format!("create publication {}", scenario.name);
    scenario.sql(&taken).await;
    let findings = check(&scenario, &[]).await;
    assert!(
        findings
            .has("error", "setup", "no relay of this database")
            .contains("--name")
    );
}

#[tokio::test]
async fn each_table_is_checked_against_its_columns_and_templates() {
    let schema = "create table a (id uuid, topic text, payload json);
        create table b (id uuid, topic text, body json);
        create unlogged table c (like a);
        create table d (like a, status integer)";
    let scenario = without_init(schema).await;
    let files = Scratch::new("check");
    let config = files.write(
        "walrelay.toml",
        "outbox = [{ table = 'a', routing-key = '{topik}' }, { table = 'b' }, { table = 'c' }, { table = 'd' }]",
    );
    let command = scenario.walrelay(&["check", "--config", &config]);
    let findings = findings_of(command.env_remove("WALRELAY_TABLE")).await;
    findings.has_errors_of(&["table"; 4]);
    assert!(findings.has("error", "table", "topik").contains("topic"));
    findings.has("error", "table", "b: the table has no column \"payload\"");
    findings.has("error", "table", "d cannot be marked");
    let unlogged = findings.has("error", "table", "c is not a logged table");
    apply(&scenario, unlogged.split_once(", or ").unwrap().0).await;
    check(&scenario, &["--table", "c"]).await.has_errors_of(&[]);
}

#[tokio::test]
async fn a_changed_publication_is_described_and_a_lost_slot_is_named() {
    let scenario = Scenario::start().await;
    scenario.watch_slot(false);
    let alter = format!("alter publication {}", scenario.name);
    scenario
        .sql(&format!(
            "create table other (); {alter} set table other;
             {alter} set (publish = 'update', publish_via_partition_root = false)"
        ))
        .await;
    let findings = check(&scenario, &[]).await;
    assert!(
        findings
            .has("error", "setup", "was changed")
            .contains("walrelay recover")
    );
    for fault in [
        "does not publish the inserts",
        "has updates",
        "does not list outbox",
        "also has other",
    ] {
        findings.has("error", "publication", fault);
    }
    if Postgres::major() >= 15 {
        let narrow = format!("{alter} set table outbox (id, topic) where (topic = 'a')");
        scenario.sql(&narrow).await;
        let findings = check(&scenario, &[]).await;
        findings.has("error", "publication", "filters the rows of outbox");
        findings.has("error", "publication", "lists the columns of outbox");
    }
    succeed(&scenario, &["recover"]).await;
    check(&scenario, &[]).await.has_errors_of(&[]);

    let drop = format!("select pg_drop_replication_slot('{}')", scenario.name);
    scenario.sql(&drop).await;
    let findings = check(&scenario, &[]).await;
    assert!(
        findings
            .has("error", "setup", "is missing")
            .contains("walrelay recover")
    );
}

#[tokio::test]
async fn the_grants_that_are_named_are_enough_to_relay_and_mark() {
    let scenario = with_schema(CLASSIC).await;
    let role = format!("{}_role", scenario.name);
    scenario.sql(&format!("create role {role} login")).await;
    scenario
        .sql("alter table outbox enable row level security")
        .await;
    let flags = ["--database-url", &scenario.database_url(&role)];

    let findings = check(&scenario, &flags).await;
    let replication = findings.has("error", "replication", "may not open");
    assert!(replication.contains("GRANT rds_replication"));
    apply(&scenario, replication.split_once("; on RDS").unwrap().0).await;
    for fault in [
        "the walrelay schema",
        "cannot mark rows of outbox",
        "row-level security",
    ] {
        apply(&scenario, findings.has("error", "privileges", fault)).await;
    }
    check(&scenario, &flags).await.has_errors_of(&[]);
    let _relay = scenario.run(&flags).await;
    scenario.commit(&Event::many(3, 1)).await;
    scenario.check().await;
    scenario
        .until("select bool_and(status = 'sent') from outbox")
        .await;

    let deleting = check(
        &scenario,
        &[flags[0], flags[1], "--after-confirm", "delete"],
    )
    .await;
    let grant = deleting.has("error", "privileges", "cannot delete");
    assert_eq!(grant, format!("GRANT DELETE ON outbox TO {role}"));
}

#[tokio::test]
async fn the_grants_that_are_named_are_enough_for_init() {
    for schema in ["", CLASSIC] {
        let scenario = without_init(schema).await;
        let role = format!("{}_role", scenario.name);
        let roles = format!(
            "create role {role} login replication; create role {role}_owner;
             alter table if exists outbox owner to {role}_owner"
        );
        scenario.sql(&roles).await;
        let flags = ["--database-url", &scenario.database_url(&role)];
        let findings = check(&scenario, &flags).await;
        let remedy = findings.has("warning", "privileges", "cannot run `init`");
        apply(&scenario, remedy.split_once("; or ").unwrap().1).await;
        scenario
            .walrelay(&["init"])
            .args(&flags)
            .output()
            .await
            .success();
    }
}

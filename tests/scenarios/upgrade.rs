//! A database that a release with schema version 1 has left.

use walrelay_tests::*;

const OUTBOX: &str = "CREATE TABLE outbox (id uuid PRIMARY KEY, topic text, key text,
    payload json, headers jsonb, created_at timestamptz DEFAULT clock_timestamp())";

/// The rows of key `parked` become letters in version 1's encoding, and those of `queued` the backlog.
const STATE: &str = r#"
    INSERT INTO walrelay.backlog (outbox, event_id)
    SELECT 1, id FROM outbox WHERE key = 'queued' ORDER BY id;
    INSERT INTO walrelay.dead_letter (relay, outbox, history, commit_lsn, ordinal, event_id, key,
        route, reason, detail, committed_at, row_columns, row_values)
    SELECT name, 1, 0, '0/1', row_number() OVER (ORDER BY id), id, key, 1, 'unsendable', 'too large', now(),
        '[{"name": "id", "kind": "text"}, {"name": "topic", "kind": "text"},
          {"name": "key", "kind": "text"}, {"name": "payload", "kind": "json"}]',
        (SELECT string_agg(int4send(length(value)) || value::bytea, '')
            FROM unnest(ARRAY[id::text, topic, key, payload::text]) value)
    FROM outbox, walrelay.relay WHERE key = 'parked';
    UPDATE walrelay.outbox SET ready = true;
    UPDATE walrelay.relay SET phase = 'ready', position = pg_current_wal_lsn()"#;

const VERSION: &str = "SELECT (max(version), max(readable_from)) FROM walrelay.schema_version";
const CONTENTS: &str = "
    SELECT (id, event_id, key, reason, row_columns, row_values) FROM walrelay.dead_letter ORDER BY id;
    SELECT (id, event_id) FROM walrelay.backlog ORDER BY id;
    SELECT (name, position, history) FROM walrelay.relay";

/// Three events each in the dead letters, the backlog and the slot. None before the position may come again.
async fn version_1() -> Scenario {
    let setup = Setup {
        schema: OUTBOX,
        init: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let name = &scenario.name;
    let script = include_str!("../data/schema-1/setup.sql");
    let script = script.replace(":= 'walrelay'", &format!(":= '{name}'"));
    scenario.sql(&script).await;
    let slot = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
    scenario.sql(&slot).await;
    let three = |key| [(); 3].map(|()| Event::new("order.placed").with_key(key));
    scenario.commit(&three("parked")).await;
    scenario.commit(&three("queued")).await;
    scenario.sql(STATE).await;
    scenario.commit(&three("streamed")).await;
    scenario
}

async fn assert_delivers_all(scenario: &Scenario, flags: &[&str]) {
    let _relay = scenario.run(flags).await;
    let retry = scenario.walrelay(&["dead-letters", "retry", "--all", "--yes"]);
    retry.output().await.success();
    let report = scenario.check().await;
    assert_eq!((report.delivered, report.duplicates), (9, 0));
    assert_eq!(scenario.value(VERSION).await, "(2,1)");
}

#[tokio::test]
async fn init_and_the_printed_sql_upgrade_in_place_and_keep_everything() {
    for command in [&["init"][..], &["sql", "setup"]] {
        let scenario = version_1().await;
        let before = scenario.sql(CONTENTS).await;
        for _ in 0..2 {
            let output = scenario.walrelay(command).output().await;
            let printed = output.success();
            if command[0] == "sql" {
                scenario.sql(printed).await;
            }
            assert_eq!(scenario.value(VERSION).await, "(2,1)");
            assert_eq!(scenario.sql(CONTENTS).await, before);
        }
        assert_delivers_all(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn run_upgrades_the_schema_if_its_role_may_and_otherwise_says_who_can() {
    let scenario = version_1().await;
    let role = format!("{}_relay", scenario.name);
    let grants = format!(
        "CREATE ROLE {role} LOGIN REPLICATION; GRANT USAGE ON SCHEMA walrelay TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA walrelay, public TO {role}"
    );
    scenario.sql(&grants).await;
    let run = scenario.walrelay(&["run", "--database-url", &scenario.database_url(&role)]);
    let remedy = "run `walrelay init` as the schema's owner";
    run.output().await.failure(1, &[remedy]);
    let check = scenario.walrelay(&["check"]).output().await;
    assert!(check.stdout.contains(remedy), "{}", check.stdout);
    assert_eq!(scenario.value(VERSION).await, "(1,1)");

    assert_delivers_all(&scenario, &["--set-up", "at-start"]).await;
}

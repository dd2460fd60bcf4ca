//! `init`, `sql`, the files in sql/, and `remove`.

use std::cell::Cell;
use std::process::Command;

use futures_util::future::join_all;
use walrelay_tests::*;

use crate::steps::{assert_once_each, succeed, without_init};

const PLAIN_OUTBOX: &str = "CREATE TABLE outbox (id uuid PRIMARY KEY, topic text, key text,
    payload json, headers jsonb, created_at timestamptz DEFAULT clock_timestamp())";

async fn client_program(scenario: &Scenario, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(Postgres::program(program));
    command
        .env_clear()
        .args(arguments)
        .arg(scenario.direct_url());
    Process::run(&mut command, &Scratch::new("client")).await
}

async fn psql_file(scenario: &Scenario, path: &str) {
    client_program(
        scenario,
        "psql",
        &["-X", "-v", "ON_ERROR_STOP=1", "-f", path],
    )
    .await;
}

async fn apply_printed_sql(scenario: &Scenario, arguments: &[&str]) {
    let connections = scenario.database_link.connections();
    let printed = scenario.walrelay(&["sql"]).args(arguments).output().await;
    assert_eq!(
        scenario.database_link.connections(),
        connections,
        "`sql` connected"
    );
    let files = Scratch::new("sql");
    psql_file(scenario, &files.write("printed.sql", printed.success())).await;
}

/// The schema, the slot and the relay's row, without what differs from one database to the next.
async fn describe(scenario: &Scenario) -> Vec<String> {
    let dump = client_program(scenario, "pg_dump", &["--schema-only"]).await;
    let state = scenario
        .sql(
            "SELECT to_jsonb(slot) - '{database, datoid, catalog_xmin, restart_lsn,
                confirmed_flush_lsn, inactive_since}'::text[] FROM pg_replication_slots slot;
             SELECT (relay, epoch, position IS NULL, table_oid::regclass) FROM walrelay.relay r, walrelay.outbox WHERE relay = r.name",
        )
        .await;
    let schema = dump.lines().filter(|line| !line.starts_with('\\'));
    schema.map(str::to_owned).chain(state).collect()
}

async fn count(scenario: &Scenario, rows: &str) -> usize {
    scenario
        .value(&format!("SELECT count(*) FROM {rows}"))
        .await
        .parse()
        .unwrap()
}

const SLOTS: &str = "pg_replication_slots WHERE database = current_database()";

#[tokio::test]
async fn the_sql_files_and_the_printed_sql_set_up_what_init_does() {
    let postgres = Postgres::private().await;
    let mut descriptions = Vec::new();
    for way in ["init", "files", "printed", "printed in parts"] {
        let scenario = Setup {
            postgres: Some(postgres.clone()),
            init: way == "init",
            ..Setup::default()
        }
        .start()
        .await;
        match way {
            "files" => {
                for file in ["outbox", "setup", "slot"] {
                    psql_file(
                        &scenario,
                        &format!("{}/../sql/{file}.sql", env!("CARGO_MANIFEST_DIR")),
                    )
                    .await;
                }
            }
            "printed" => apply_printed_sql(&scenario, &[]).await,
            "printed in parts" => {
                // A migration tool runs the first part inside its own transaction.
                let setup = scenario.walrelay(&["sql", "setup"]).output().await;
                scenario
                    .sql(&format!("BEGIN;\n{}\nCOMMIT", setup.success()))
                    .await;
                apply_printed_sql(&scenario, &["slot"]).await;
            }
            _ => {}
        }
        descriptions.push(describe(&scenario).await);
        assert_eq!(descriptions.last(), descriptions.first(), "{way}");

        let relay = scenario.run(&[]).await;
        scenario.commit(&Event::many(3, 1)).await;
        assert_eq!(scenario.check().await.delivered, 3, "{way}");
        relay.stop().await;
        // Frees the slot's name for the next database.
        scenario
            .until("SELECT NOT active FROM pg_replication_slots")
            .await;
        scenario
            .sql("SELECT pg_drop_replication_slot('walrelay')")
            .await;
    }
}

#[tokio::test]
async fn init_can_be_repeated_at_any_time_without_losing_or_repeating_an_event() {
    let scenario = without_init("").await;
    let init = async || scenario.walrelay(&["init"]).output().await;
    let (first, second) = tokio::join!(init(), init());
    first.success();
    second.success();
    scenario.commit(&Event::many(5, 1)).await;
    init().await.success();
    let _relay = scenario.run(&[]).await;
    scenario.check().await;
    succeed(&scenario, &["init", "--existing", "send"]).await;
    scenario.commit(&Event::many(5, 1)).await;
    assert_once_each(&scenario, 10).await;
}

#[tokio::test]
async fn init_misses_no_row_of_a_busy_application_that_also_changes_the_catalog() {
    let scenario = without_init(PLAIN_OUTBOX).await;
    let busy = &Cell::new(true);
    let mut application = Vec::new();
    for session in 0..3 {
        let writer = scenario.writer().await;
        application.push(async move {
            while busy.get() {
                let events = [Event::new("order.placed").with_key(&session.to_string())];
                writer.begin(&events).await.unwrap();
                let commit =
                    "CREATE TEMP TABLE work () ON COMMIT DROP; SELECT pg_sleep(0.005); COMMIT";
                writer.commit_with(commit, &events).await.unwrap();
            }
        });
    }
    let set_up = async {
        eventually("rows exist", async || {
            scenario.oracle.report().committed > 10
        })
        .await;
        succeed(&scenario, &["init", "--existing", "send"]).await;
        let relay = scenario.run(&[]).await;
        busy.set(false);
        relay
    };
    let (_relay, _) = tokio::join!(set_up, join_all(application));
    scenario.check().await;
}

#[tokio::test]
async fn run_before_init_says_so_and_creates_nothing() {
    let scenario = without_init(PLAIN_OUTBOX).await;
    scenario
        .walrelay(&["run"])
        .output()
        .await
        .failure(1, &["is not set up", "walrelay init"]);
    assert_eq!(count(&scenario, SLOTS).await, 0);
}

#[tokio::test]
async fn the_printed_grants_are_enough_to_run_and_give_no_right_to_write_events() {
    let scenario = without_init(PLAIN_OUTBOX).await;
    let role = format!("{}_relay", scenario.name);
    scenario
        .sql(&format!("CREATE ROLE {role} LOGIN REPLICATION"))
        .await;
    scenario.commit(&Event::many(5, 1)).await;
    apply_printed_sql(&scenario, &["--grant-to", &role, "--existing", "send"]).await;

    let relay = scenario
        .run(&["--database-url", &scenario.database_url(&role)])
        .await;
    let unsendable = Event::new(&"x".repeat(256));
    scenario
        .commit(&[vec![unsendable], Event::many(5, 1)].concat())
        .await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 10);
    relay.stop().await;
    let may_write =
        format!("SELECT has_table_privilege('{role}', 'outbox', 'INSERT, UPDATE, DELETE')");
    assert_eq!(scenario.value(&may_write).await, "f");
}

#[tokio::test]
async fn existing_rows_need_a_decision_and_are_sent_before_newer_ones() {
    let scenario = without_init(PLAIN_OUTBOX).await;
    scenario.commit(&Event::many(3000, 30)).await;
    scenario
        .walrelay(&["init"])
        .output()
        .await
        .failure(2, &["--existing"]);
    assert_eq!(count(&scenario, SLOTS).await, 0);

    succeed(&scenario, &["init", "--existing", "send"]).await;
    scenario.commit(&Event::many(30, 30)).await;
    let _relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 3030).await;
}

#[tokio::test]
async fn existing_rows_can_be_skipped() {
    let scenario = without_init(PLAIN_OUTBOX).await;
    let existing = Event::many(5, 1);
    scenario.commit(&existing).await;
    scenario
        .oracle
        .excuse(existing.iter().map(|event| &event.id));
    succeed(&scenario, &["init", "--existing", "skip"]).await;
    let _relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(2, 1)).await;
    assert_eq!(scenario.check().await.delivered, 2);
}

async fn assert_only_the_outbox_is_left(scenario: &Scenario, rows: usize) {
    assert_eq!(count(scenario, SLOTS).await, 0);
    assert_eq!(count(scenario, "pg_publication").await, 0);
    assert_eq!(count(scenario, "outbox").await, rows);
    scenario
        .walrelay(&["run"])
        .output()
        .await
        .failure(1, &["is not set up"]);
}

#[tokio::test]
async fn remove_leaves_only_the_outbox_once_everything_is_delivered() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(5, 1)).await;
    scenario.check().await;
    relay.stop().await;
    scenario.sql("CREATE TABLE unrelated AS SELECT 1").await;
    succeed(&scenario, &["remove"]).await;
    assert_only_the_outbox_is_left(&scenario, 5).await;
}

#[tokio::test]
async fn remove_refuses_while_events_are_undelivered_and_harms_none_of_them() {
    let scenario = Scenario::start().await;
    scenario.commit(&Event::many(5, 1)).await;
    scenario
        .walrelay(&["remove"])
        .output()
        .await
        .failure(1, &["--force"]);
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 5);
}

#[tokio::test]
async fn a_forced_remove_gives_up_undelivered_events() {
    let scenario = Scenario::start().await;
    scenario.commit(&Event::many(5, 1)).await;
    succeed(&scenario, &["remove", "--force"]).await;
    assert_only_the_outbox_is_left(&scenario, 5).await;
}

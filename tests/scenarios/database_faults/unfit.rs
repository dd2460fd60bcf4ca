//! A server or a table that the relay cannot use yet. It says what is in the way.

use std::sync::Arc;

use walrelay_tests::*;

use crate::guards::{RelayIs, relay_that_is};
use crate::steps::succeed;

const OUTBOX: &str = include_str!("../../../sql/outbox.sql");

async fn before_init(postgres: Option<Arc<Postgres>>) -> Scenario {
    let setup = Setup {
        postgres,
        schema: OUTBOX,
        init: false,
        ..Setup::default()
    };
    setup.start().await
}

#[tokio::test]
async fn init_names_the_transaction_that_it_waits_for_and_misses_none_of_its_events() {
    let scenario = before_init(Some(Postgres::private().await)).await;
    let (writer, events) = (scenario.writer().await, Event::many(10, 2));
    writer.begin(&events).await.unwrap();
    let row = writer.client.query_one("SELECT pg_backend_pid()", &[]);
    let pid: i32 = row.await.unwrap().get(0);
    let init = || scenario.walrelay(&["init", "--existing", "send"]).spawn();
    let slots = "SELECT count(*) FROM pg_replication_slots";

    let abandoned = init();
    abandoned.wait_for(&format!("pid {pid} ")).await;
    abandoned.kill().await;
    scenario.until(&format!("SELECT ({slots}) = 0")).await;

    let patient = init();
    scenario.until(&format!("SELECT ({slots}) = 1")).await;
    writer.commit_with("COMMIT", &events).await.unwrap();
    patient.exit().await.success();
    let _relay = scenario.run(&[]).await;
    assert_eq!(scenario.check().await.delivered, 10);
}

#[tokio::test]
async fn wal_level_replica_is_refused_until_it_is_raised() {
    let options = PostgresOptions {
        settings: &["wal_level = replica"],
        ..PostgresOptions::default()
    };
    let scenario = before_init(Some(Postgres::with(options).await)).await;
    let refused = scenario.walrelay(&["init"]).output().await;
    refused.failure(1, &["wal_level is replica", "SET wal_level = logical"]);
    let refused = scenario.walrelay(&["run"]).output().await;
    refused.failure(1, &["walrelay init"]);

    scenario.sql("ALTER SYSTEM SET wal_level = logical").await;
    scenario.postgres.restart(Shutdown::Fast).await;
    succeed(&scenario, &["init"]).await;
    relay_that_is(RelayIs::Running, &scenario).await;
}

#[tokio::test]
async fn a_generated_column_that_the_message_needs_is_refused() {
    for column in ["topic", "key"] {
        let generate = format!(
            "ALTER TABLE outbox DROP {column}, ADD {column} text GENERATED ALWAYS AS ('x') STORED"
        );
        let cases = [
            (before_init(None).await, "init"),
            (Scenario::start().await, "run"),
        ];
        for (scenario, command) in cases {
            scenario.sql(&generate).await;
            let output = scenario.walrelay(&[command]).output().await;
            output.failure(2, &[&format!("column {column} is generated"), "trigger"]);
        }
    }
}

#[tokio::test]
async fn a_pooler_that_does_not_pass_replication_on_is_named() {
    let scenario = Scenario::start().await;
    let ignoring = "ignore_startup_parameters = options, extra_float_digits";
    let mut cases = vec![ignoring.to_owned()];
    if !PgBouncer::passes_replication() {
        cases.extend([String::new(), format!("{ignoring}, replication")]);
    }
    for setting in cases {
        scenario.commit(&Event::many(10, 2)).await;
        let pooler = PgBouncer::before(&scenario.postgres, &[&setting]).await;
        let url = pooler.url(&scenario.database);
        let relay = scenario.walrelay(&["run", "--database-url", &url]).spawn();
        if PgBouncer::passes_replication() {
            scenario.check().await;
        } else {
            relay.exit().await.failure(1, &["connect directly"]);
        }
    }
    relay_that_is(RelayIs::Running, &scenario).await;
}

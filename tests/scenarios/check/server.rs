//! The way to Postgres, and its settings.

use walrelay_tests::{PgBouncer, Postgres, Scenario, Setup, Shutdown, eventually};

use super::{apply, before_init, check, on_server_with};
use crate::steps::succeed;

#[tokio::test]
async fn one_pass_names_every_wrong_setting_and_its_statements_mend_them() {
    let settings = [
        "wal_level = replica",
        "max_replication_slots = 0",
        "max_wal_senders = 0",
    ];
    let scenario = on_server_with(&settings, before_init()).await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&["wal-level", "slots", "senders"]);
    findings.has("skipped", "replication", "no WAL sender");
    let wal_level = findings.has("error", "wal-level", "wal_level is replica");
    assert!(wal_level.contains("rds.logical_replication = 1"));
    assert!(wal_level.contains("cloudsql.logical_decoding = on"));

    // Polling needs none of these.
    scenario.sql(super::setup::CLASSIC).await;
    let polling = check(&scenario, &["--source", "poll"]).await;
    polling.has_errors_of(&[]);
    assert_eq!(polling.at("warning"), ["setup"]);

    for (remedy, end) in [
        (wal_level, ", then restart"),
        (findings.has("error", "slots", "0 of 0"), ", then restart"),
        (findings.has("error", "senders", "0 of 0"), ", then restart"),
        (
            findings.has("warning", "wal-limit", "unlimited"),
            "; choose",
        ),
    ] {
        apply(&scenario, remedy.split_once(end).unwrap().0).await;
    }
    scenario.postgres.restart(Shutdown::Fast).await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&[]);
    findings.has("ok", "wal-limit", "50GB");
    succeed(&scenario, &["init"]).await;
}

#[tokio::test]
async fn a_running_relay_may_have_the_last_slot_and_the_last_sender() {
    let settings = ["max_replication_slots = 1", "max_wal_senders = 1"];
    let scenario = on_server_with(&settings, Setup::default()).await;
    let _relay = scenario.run(&[]).await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&[]);
    findings.has("warning", "senders", "1 of 1");
    let second = check(&scenario, &["--name", "second"]).await;
    second.has_errors_of(&["slots", "senders"]);
}

#[tokio::test]
async fn settings_that_would_disable_a_slot_or_count_the_relay_as_a_standby_are_named() {
    let scenario = on_server_with(&[], before_init()).await;
    for (name, value, level, topic, phrase) in [
        (
            "output_plugin_libraries",
            "test_decoding",
            "error",
            "plugin",
            "pgoutput",
        ),
        (
            "idle_replication_slot_timeout",
            "1h",
            "warning",
            "wal-limit",
            "away for 1h",
        ),
    ] {
        // Older releases have no such setting, and so no such finding.
        let known = format!("select name from pg_settings where name = '{name}'");
        if !scenario.sql(&known).await.is_empty() {
            scenario.postgres.set(name, value).await;
            let findings = check(&scenario, &[]).await;
            apply(&scenario, findings.has(level, topic, phrase)).await;
            let changed = format!("select current_setting('{name}') <> '{value}'");
            scenario.until(&changed).await;
        }
    }
    let standbys = "synchronous_standby_names";
    scenario.postgres.set(standbys, "*").await;
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&["setup"]);
    findings.has("error", "setup", standbys);
}

#[tokio::test]
async fn a_slot_that_a_failover_would_lose_is_a_warning_and_an_absent_standby_an_error() {
    let scenario = Scenario::on(Postgres::private().await).await;
    check(&scenario, &[])
        .await
        .has("ok", "failover", "no standby");
    let standby = scenario.postgres.standby("spare", &[]).await;
    let findings = check(&scenario, &[]).await;
    if Postgres::major() < 17 {
        findings.has("warning", "failover", "before PostgreSQL 17");
        return;
    }
    let remedy = findings.has("warning", "failover", "synchronized_standby_slots is empty");
    apply(&scenario, remedy.split_once("; on each").unwrap().0).await;
    let awaited = "select current_setting('synchronized_standby_slots') = 'spare' and active
        from pg_replication_slots where slot_name = 'spare'";
    scenario.until(awaited).await;
    check(&scenario, &[])
        .await
        .has("ok", "failover", "waits for spare");

    let plain = "select pg_create_logical_replication_slot('plain', 'pgoutput')";
    scenario.sql(plain).await;
    let findings = check(&scenario, &["--name", "plain"]).await;
    findings.has("warning", "failover", "not a failover slot");

    standby.stop(Shutdown::Fast).await;
    scenario
        .until(&awaited.replace("and active", "and not active"))
        .await;
    let status = scenario
        .walrelay(&["status", "--max-age", "5m"])
        .output()
        .await;
    status.failure(1, &[]);
    assert!(
        status.stdout.contains("synchronized_standby_slots"),
        "{}",
        status.stdout
    );
    let findings = check(&scenario, &[]).await;
    let remedy = findings.has("error", "failover", "waits for spare");
    apply(&scenario, remedy.split_once(", or ").unwrap().1).await;

    scenario
        .sql("select pg_drop_replication_slot('spare')")
        .await;
    standby.configure(&["primary_slot_name = ''"]);
    standby.start().await;
    eventually("the standby without a slot is noticed", async || {
        let findings = check(&scenario, &[]).await.all().to_string();
        findings.contains("no standby reads through a physical slot")
    })
    .await;
}

#[tokio::test]
async fn a_pooler_is_found_whether_it_refuses_or_ignores_replication_and_when_polling() {
    let scenario = Scenario::start().await;
    for (setting, source) in [
        ("pool_mode = session", "wal"),
        ("ignore_startup_parameters = replication", "wal"),
        ("pool_mode = transaction", "poll"),
    ] {
        let pooler = PgBouncer::before(&scenario.postgres, &[setting]).await;
        let url = pooler.url(&scenario.database);
        let findings = check(&scenario, &["--database-url", &url, "--source", source]).await;
        findings.has_errors_of(&["pooler"]);
    }
}

#[tokio::test]
async fn the_version_is_named_and_a_wrong_role_or_database_has_its_own_fix() {
    let scenario = Scenario::start().await;
    let version = "select split_part(current_setting('server_version'), ' ', 1)";
    let version = format!("PostgreSQL {}", scenario.value(version).await);
    assert!(
        check(&scenario, &[])
            .await
            .all()
            .to_string()
            .contains(&version)
    );
    for (url, fix) in [
        (scenario.database_url("nobody"), "correct the user"),
        (scenario.database_url("postgres") + "x", "database's name"),
    ] {
        let findings = check(&scenario, &["--database-url", &url]).await;
        assert!(
            findings
                .has("error", "database", "does not exist")
                .contains(fix)
        );
    }
}

#[tokio::test]
async fn transactions_that_would_block_a_new_slot_are_named_even_to_a_plain_role() {
    let scenario = on_server_with(&["autovacuum = off"], before_init()).await;
    let prepare = "create role plain login replication; commit;
        begin; select pg_current_xact_id(); prepare transaction 'forgotten'";
    scenario.sql(prepare).await;
    let application = scenario.client().await;
    let begin = "begin; select pg_current_xact_id()";
    application.batch_execute(begin).await.unwrap();

    let flags = ["--database-url", &scenario.database_url("plain")];
    let findings = check(&scenario, &flags).await;
    let prepared = findings.has("warning", "transactions", "'forgotten'");
    assert!(prepared.contains("ROLLBACK PREPARED 'forgotten'"));
    scenario.sql("rollback prepared 'forgotten'").await;
    let open = findings.has("warning", "transactions", "of role postgres");
    apply(&scenario, open.split_once(", or ").unwrap().1).await;
    check(&scenario, &flags)
        .await
        .has("ok", "transactions", "no open");
}

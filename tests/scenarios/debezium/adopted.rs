//! The promises on a slot and a publication that someone else made.

use walrelay_tests::{Event, Postgres, Scenario, Setup};

use super::{BUSINESS, Configuration, TABLES};
use crate::steps::without_init;

pub const ALL_TABLES: &str = "for all tables";
const LISTED: &str = "for table outbox, orders";

pub async fn unset(schema: &str) -> (Scenario, Configuration) {
    let scenario = without_init(schema).await;
    let configuration = Configuration::judged(&scenario, "");
    (scenario, configuration)
}

/// As Debezium leaves it, with one row that it has delivered.
pub async fn left_behind(publication: &str) -> (Scenario, Configuration) {
    let (scenario, configuration) = unset(&format!(
        "{TABLES} create publication dbz_publication {publication}"
    ))
    .await;
    scenario
        .sql("insert into outbox values (gen_random_uuid(), 'old', null, null, null, '1990-01-01')")
        .await;
    create_slot(&scenario, "pgoutput").await;
    (scenario, configuration)
}

async fn create_slot(scenario: &Scenario, plugin: &str) {
    scenario
        .sql(&format!(
            "select pg_create_logical_replication_slot('{}', '{plugin}')",
            scenario.name
        ))
        .await;
}

/// How many slots and publications there are.
async fn remains(scenario: &Scenario) -> String {
    let sql = "select concat((select count(*) from pg_replication_slots where database = current_database()),
        ' ', (select count(*) from pg_publication))";
    scenario.value(sql).await
}

#[tokio::test]
async fn what_is_ordinary_on_a_shared_publication_does_not_stop_the_relay() {
    for (publication, change) in [
        (
            ALL_TABLES,
            "create table parts (n int) partition by list (n); create table part partition of parts default; insert into parts values (1); drop table parts",
        ),
        (
            LISTED,
            "create table more (n int); alter publication dbz_publication set table outbox, more; insert into more values (1); drop table more",
        ),
    ] {
        let (scenario, configuration) = left_behind(publication).await;
        scenario.commit(&Event::many(10, 2)).await;
        let relay = configuration.run().await;
        scenario.watch_slot(true);
        scenario
            .sql(&format!(
                "{BUSINESS}; {change}; update outbox set key = key; delete from outbox"
            ))
            .await;
        scenario.commit(&Event::many(10, 2)).await;
        scenario.check().await;
        relay.stop().await;

        let _relay = configuration.run().await;
        scenario.commit(&Event::many(10, 2)).await;
        assert_eq!(scenario.check().await.duplicates, 0);
    }
}

#[tokio::test]
async fn a_gap_in_an_adopted_publication_stops_the_relay_even_if_it_was_closed_again() {
    let alter = |how| format!("alter publication dbz_publication {how}");
    let mut gaps = vec![
        (
            ALL_TABLES,
            alter("set (publish = 'update')"),
            alter("set (publish = 'insert, update')"),
        ),
        (
            LISTED,
            alter("drop table outbox"),
            alter("add table outbox"),
        ),
    ];
    if Postgres::major() >= 15 {
        gaps.push((
            LISTED,
            alter("set table outbox where (id is null)"),
            alter("set table outbox"),
        ));
        let (away, back) = (
            "create schema away; alter table outbox set schema away; set search_path = away",
            "alter table outbox set schema public",
        );
        gaps.push(("for tables in schema public", away.into(), back.into()));
    }
    for (publication, open, close) in gaps {
        let (scenario, configuration) = left_behind(publication).await;
        configuration.run().await.stop().await;
        let writer = scenario.writer().await;
        writer.client.batch_execute(&open).await.unwrap();
        writer.commit(&Event::many(5, 2)).await.unwrap();
        writer.client.batch_execute(&close).await.unwrap();
        let catalog =
            "select row(xmin, array(select oid from pg_publication_rel))::text from pg_publication";
        let before = scenario.value(catalog).await;

        configuration
            .walrelay(&["run"])
            .output()
            .await
            .failure(1, &["publication dbz_publication was changed"]);

        configuration
            .walrelay(&["recover", "--drop-adopted"])
            .output()
            .await
            .success();
        let _relay = configuration.run().await;
        scenario.check().await;
        assert_eq!(scenario.value(catalog).await, before, "after {open}");
    }
}

#[tokio::test]
async fn recover_leaves_an_adopted_publication_to_its_owner_and_asks_before_it_drops_the_slot() {
    let (scenario, configuration) = left_behind(LISTED).await;
    configuration.run().await.stop().await;
    scenario.commit(&Event::many(5, 2)).await;
    scenario
        .until("select not active from pg_replication_slots where database = current_database()")
        .await;
    scenario
        .sql(&format!(
            "select pg_replication_slot_advance('{}', pg_current_wal_lsn())",
            scenario.name
        ))
        .await;
    let position = scenario.slot_position().await;
    configuration
        .walrelay(&["run"])
        .output()
        .await
        .failure(1, &["was moved"]);

    configuration
        .walrelay(&["recover"])
        .output()
        .await
        .failure(1, &["--drop-adopted"]);
    scenario
        .sql("alter publication dbz_publication drop table outbox")
        .await;
    let recover = || {
        configuration
            .walrelay(&["recover", "--drop-adopted"])
            .output()
    };
    recover()
        .await
        .failure(1, &["does not list outbox", "alter it yourself"]);
    assert_eq!(scenario.slot_position().await, position);

    scenario
        .sql("alter publication dbz_publication add table outbox")
        .await;
    recover().await.success();
    let _relay = configuration.run().await;
    scenario.check().await;
}

#[tokio::test]
async fn remove_drops_what_was_adopted_only_when_told_to() {
    let (scenario, configuration) = left_behind(ALL_TABLES).await;
    for (flags, left) in [(&[][..], "1 1"), (&["--drop-adopted"], "0 0")] {
        configuration.walrelay(&["init"]).output().await.success();
        configuration
            .walrelay(&["remove"])
            .args(flags)
            .output()
            .await
            .success();
        assert_eq!(remains(&scenario).await, left);
    }
    for (flags, left) in [(&[][..], "0 0"), (&["--keep-slot"], "1 1")] {
        configuration
            .walrelay(&["init", "--existing=skip"])
            .output()
            .await
            .success();
        configuration
            .walrelay(&["remove"])
            .args(flags)
            .output()
            .await
            .success();
        assert_eq!(remains(&scenario).await, left);
    }
}

#[tokio::test]
async fn what_cannot_be_taken_over_safely_is_refused_and_left_as_it_is() {
    let partitioned = "create table outbox (id uuid, topic text, key text, payload json) partition by list (topic);
        create table rest partition of outbox default; create publication dbz_publication for all tables";
    let elsewhere = format!("{TABLES} create publication dbz_publication for table orders");
    for (schema, reason) in [
        (partitioned, "needs publish_via_partition_root"),
        (&elsewhere, "does not list outbox"),
        (TABLES, "no publication dbz_publication to take over"),
        ("", "there is no table public.outbox"),
    ] {
        let (scenario, configuration) = unset(schema).await;
        create_slot(&scenario, "pgoutput").await;
        let before = remains(&scenario).await;
        configuration
            .walrelay(&["run"])
            .output()
            .await
            .failure(2, &[reason]);
        assert_eq!(
            scenario
                .value("select to_regnamespace('walrelay') is null")
                .await,
            "t"
        );
        assert_eq!(remains(&scenario).await, before);
    }
}

#[tokio::test]
async fn rows_that_the_slot_holds_under_a_partition_are_sent_once_the_root_is_published() {
    let schema = "create table outbox (id uuid, topic text, key text, payload json, headers jsonb) partition by list (topic);
        create table rest partition of outbox default; create publication dbz_publication for all tables";
    let (scenario, configuration) = unset(schema).await;
    create_slot(&scenario, "pgoutput").await;
    scenario.commit(&Event::many(5, 2)).await;
    scenario
        .sql("alter publication dbz_publication set (publish_via_partition_root = true)")
        .await;

    let _relay = configuration.run().await;

    scenario
        .sql("create table later partition of outbox for values in ('later')")
        .await;
    scenario.commit(&[Event::new("later")]).await;
    scenario.check().await;
}

#[tokio::test]
async fn check_finds_no_fault_in_what_is_adopted_and_the_idle_relay_writes_nothing() {
    // On a shared server the WAL of other tests would move the position.
    let postgres = Some(Postgres::private().await);
    let schema = &format!("{TABLES} create publication dbz_publication {ALL_TABLES}");
    let scenario = Setup {
        postgres,
        schema,
        init: false,
        ..Setup::default()
    }
    .start()
    .await;
    create_slot(&scenario, "pgoutput").await;
    let configuration = Configuration::judged(&scenario, "");
    configuration.walrelay(&["check"]).output().await.success();
    let relay = configuration.run().await;
    scenario.commit(&Event::many(1, 0)).await;
    scenario.check().await;
    scenario
        .until("select coalesce(position > through_lsn, false) from walrelay.relay")
        .await;
    let row = "select xmin from walrelay.relay";
    let before = scenario.value(row).await;

    configuration.walrelay(&["check"]).output().await.success();

    // Its own writes come back through the slot, and must not lead to more.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    assert_eq!(scenario.value(row).await, before);
    relay.stop().await;
}

#[tokio::test]
async fn the_quarkus_port_is_taken_once_debezium_has_left_it() {
    let (scenario, _) = left_behind(ALL_TABLES).await;
    let port = walrelay_tests::Port::claim();
    let occupant = std::net::TcpListener::bind(("127.0.0.1", port.number())).unwrap();
    let configuration = Configuration::judged(&scenario, &format!("quarkus.http.port={port}"));
    let relay = configuration.run().await;
    assert_eq!(relay.count("listening"), 0);
    drop(occupant);
    relay.wait_for("listening").await;
}

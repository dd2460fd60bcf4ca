//! The server behind the address is no longer the one whose WAL the relay has read.

use super::*;

async fn copy_database(from: &Postgres, to: &Postgres, database: &str) {
    let scratch = Scratch::new("dump");
    let mut dump = scratch.command(Postgres::program("pg_dump"));
    dump.args(["--format=custom", "--file=dump", &from.url(database)]);
    Process::run(&mut dump, &scratch).await;
    let mut restore = scratch.command(Postgres::program("pg_restore"));
    restore.args(["--create", "--dbname", &to.url("postgres"), "dump"]);
    Process::run(&mut restore, &scratch).await;
}

#[tokio::test]
async fn a_dump_into_a_new_cluster_stops_the_relay() {
    let mut scenario = Scenario::start().await;
    for state in [RelayIs::CutOff, RelayIs::Stopped] {
        let relay = relay_that_is(state, &scenario).await;
        scenario.commit(&Event::many(10, 2)).await;
        let new = Postgres::private().await;
        copy_database(&scenario.postgres, &new, &scenario.database).await;
        scenario.fail_over_to(new);
        scenario.commit(&Event::many(10, 2)).await;
        assert_halted(&scenario, &relay, "another cluster").await;
        assert_recovers(&scenario).await;
    }
}

#[tokio::test]
async fn a_copy_that_is_restored_under_a_running_relay_stops_it() {
    // The new history is shorter than the one that was lost, and then longer.
    for new_events in [1, 2000] {
        let postgres = Postgres::private().await;
        let scenario = Scenario::on(postgres.clone()).await;
        let relay = relay_that_is(RelayIs::Running, &scenario).await;
        postgres.stop(Shutdown::Fast).await;
        let copy = postgres.cold_copy().await;
        postgres.start().await;
        deliver(&scenario, &Event::many(1000, 100)).await;

        scenario.database_link.refuse();
        postgres.stop(Shutdown::Fast).await;
        postgres.restore(&copy).await;
        postgres.start().await;
        let events = Event::many(new_events, 100);
        scenario.commit_in_batches(&events, 100).await;
        assert_halted(&scenario, &relay, "history has forked").await;
        assert_slot_holds(&scenario).await;
        let plan = recover(&scenario, &["--dry-run"]).await;
        assert!(plan.contains("Cannot be taken back"), "{plan}");
        assert_recovers(&scenario).await;
    }
}

#[tokio::test]
async fn a_schema_from_a_newer_release_is_used_only_if_it_says_that_it_can_be() {
    let scenario = Scenario::start().await;
    let add_version = "INSERT INTO walrelay.schema_version VALUES";
    scenario.sql(&format!("{add_version} (3, 2)")).await;
    relay_that_is(RelayIs::Stopped, &scenario).await;

    scenario.sql(&format!("{add_version} (4, 3)")).await;
    scenario.commit(&Event::many(10, 2)).await;
    for command in ["run", "init", "recover", "remove", "dead-letters list"] {
        let arguments: Vec<_> = command.split(' ').collect();
        let output = scenario.walrelay(&arguments).output().await;
        output.failure(1, &["newer release", "upgrade"]);
    }
    assert_slot_holds(&scenario).await;
}

//! Setting shards up, watching them and mending them.

use serde_json::{Value, json};

use super::*;
use crate::check::check;
use crate::dead_letters::until_parked;
use crate::steps::with_schema;

#[tokio::test]
async fn a_server_without_row_filters_is_refused_and_a_newer_one_runs_the_printed_sql() {
    let scenario = without_init("").await;
    if !has_shards() {
        let init = scenario.walrelay(&["init", &flag(0, 2)]).output().await;
        return init.failure(2, &["Postgres 15", "--shard"]);
    }
    let (folder, sql) = (
        Scratch::new("sql"),
        succeed(&scenario, &["sql", &flag(0, 2)]).await,
    );
    let mut psql = std::process::Command::new(Postgres::program("psql"));
    psql.args([
        "-X",
        "-v",
        "ON_ERROR_STOP=1",
        "-d",
        &scenario.direct_url(),
        "-f",
        &folder.write("shards.sql", sql),
    ]);
    Process::run(&mut psql, &folder).await;
    let _relays = run_all(&scenario, 2).await;
    scenario.commit(&Event::many(200, 20)).await;
    assert_once_each(&scenario, 200).await;
}

#[tokio::test]
async fn another_number_of_shards_is_refused_since_it_would_overlap() {
    if !has_shards() {
        return;
    }
    let (whole, divided) = tokio::join!(with_schema(""), without_init(""));
    init(&divided, 2, &[]).await;
    for (scenario, shard, present) in [
        (&whole, "0/2", "I/1"),
        (&divided, "0/1", "I/2"),
        (&divided, "2/3", "I/2"),
    ] {
        for command in ["init", "run", "status"] {
            let refused = scenario
                .walrelay(&[command, "--shard", shard])
                .output()
                .await;
            refused.failure(2, &[present, "walrelay reshard"]);
        }
    }
    assert_eq!(slots(&whole).await, [""]);
    assert_eq!(slots(&divided).await.len(), 2);
    let unsaid = divided.walrelay(&["reshard"]).output().await;
    unsaid.failure(2, &["how many shards"]);
    let beyond = whole.walrelay(&["run", "--shard=2/2"]).output().await;
    beyond.failure(2, &["from 0 to N - 1"]);
}

#[tokio::test]
async fn status_and_check_name_a_shard_that_nobody_runs_or_that_was_removed() {
    if !has_shards() {
        return;
    }
    let (scenario, first) = (without_init("").await, flag(0, 3));
    init(&scenario, 3, &[]).await;
    let _relays = [
        scenario.run(&[&first]).await,
        scenario.run(&[&flag(1, 3)]).await,
    ];
    let status: Value =
        serde_json::from_str(&succeed(&scenario, &["status", "--json", &first]).await).unwrap();
    assert_eq!(status["shard"]["not_running"], json!([2]));
    assert!(
        succeed(&scenario, &["status", &first])
            .await
            .contains("nobody runs 2/3")
    );
    let findings = check(&scenario, &[&first]).await;
    findings.has_errors_of(&[]);
    findings.has("warning", "shards", "nobody runs 2/3");

    let removed = succeed(&scenario, &["remove", &flag(2, 3)]).await;
    assert!(removed.contains("2 other shards stay"), "{removed}");
    check(&scenario, &[&first])
        .await
        .has("error", "shards", "2/3 is not set up");
}

#[tokio::test]
async fn a_shard_that_lost_its_slot_or_its_filter_stops_and_recovers_its_own_share() {
    if !has_shards() {
        return;
    }
    for (harm, cause) in [
        ("SELECT pg_drop_replication_slot('NAME')", "is missing"),
        (
            "ALTER PUBLICATION NAME SET TABLE outbox WHERE (false)",
            "was changed",
        ),
    ] {
        let (scenario, harmed) = (without_init("").await, flag(1, 2));
        init(&scenario, 2, &[]).await;
        let name = format!("{}_1_of_2", scenario.name);
        scenario.sql(&harm.replace("NAME", &name)).await;
        scenario.commit(&Event::many(200, 0)).await;
        let run = scenario.walrelay(&["run", &harmed]).output().await;
        run.failure(1, &[cause, "walrelay recover"]);
        succeed(&scenario, &["recover", &harmed]).await;
        scenario.commit(&Event::many(200, 0)).await;
        assert_spread(&drain_in_turn(&scenario, 2).await, 400);
        assert_once_each(&scenario, 400).await;
    }
}

#[tokio::test]
async fn another_key_column_stops_each_shard_until_all_have_recovered() {
    if !has_shards() {
        return;
    }
    let (scenario, by_topic) = (without_init("").await, "--key-column=topic");
    init(&scenario, 2, &[]).await;
    scenario.commit(&Event::many(200, 0)).await;
    let run = async |index| {
        scenario
            .walrelay(&["run", by_topic, &flag(index, 2)])
            .output()
            .await
    };
    run(0)
        .await
        .failure(1, &["shards divide table", "walrelay recover"]);
    succeed(&scenario, &["recover", by_topic, &flag(0, 2)]).await;
    run(0).await.failure(1, &["for every shard"]);
    succeed(&scenario, &["recover", by_topic, &flag(1, 2)]).await;

    let _relays = [
        scenario.run(&[by_topic, &flag(0, 2)]).await,
        scenario.run(&[by_topic, &flag(1, 2)]).await,
    ];
    scenario.commit(&Event::many(200, 0)).await;
    assert_eq!(scenario.check().await.delivered, 400);
}

#[tokio::test]
async fn a_key_column_that_is_added_stops_the_shards_and_no_discarded_letter_comes_back() {
    if !has_shards() {
        return;
    }
    let scenario =
        without_init("CREATE TABLE outbox (id uuid, topic text, payload json, headers jsonb)")
            .await;
    init(&scenario, 2, &[]).await;
    let relays = run_all(&scenario, 2).await;
    scenario.sql("INSERT INTO outbox SELECT gen_random_uuid(), 'a', '1', '[1]' FROM generate_series(1, 40)").await;
    until_parked(&scenario, 40).await;
    for index in 0..2 {
        succeed(
            &scenario,
            &["dead-letters", "discard", "--all", "--yes", &flag(index, 2)],
        )
        .await;
    }
    scenario
        .sql("ALTER TABLE outbox ADD key text DEFAULT 'one'; UPDATE outbox SET headers = NULL")
        .await;
    for (index, relay) in relays.iter().enumerate() {
        relay.exit().await.failure(1, &["shards divide table"]);
        succeed(&scenario, &["recover", &flag(index, 2)]).await;
    }
    let _relays = run_all(&scenario, 2).await;
    scenario.commit(&Event::many(100, 20)).await;
    assert_once_each(&scenario, 100).await;
}

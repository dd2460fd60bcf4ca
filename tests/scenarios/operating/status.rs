//! `status` and `--max-age`, with a relay and without.

use serde_json::json;
use walrelay_tests::*;

use super::{status, unblocked, unsendable};
use crate::steps::{IMPATIENT, assert_once_each, stand_by, succeed};

async fn max_age(scenario: &Scenario, limit: &str) -> Output {
    scenario
        .walrelay(&["status", "--max-age", limit])
        .output()
        .await
}

async fn fires_after_a_second_but_not_an_hour(scenario: &Scenario) {
    eventually("--max-age fires", async || {
        max_age(scenario, "1s").await.code == 1
    })
    .await;
    max_age(scenario, "1s")
        .await
        .failure(1, &["an event has waited"]);
    max_age(scenario, "1h").await.success();
}

/// Waits until an event that was committed before this call would be too old for `--max-age 1s`.
async fn outlast_a_second(scenario: &Scenario) {
    scenario.sql("SELECT pg_sleep(1.5)").await;
}

#[tokio::test]
async fn status_names_the_active_relay_and_counts_dead_letters_by_reason() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    let _standby = stand_by(&scenario, &[]).await;
    let events = [
        unsendable().with_key("a"),
        Event::new("t").with_key("a"),
        Event::new("t").with_key("a"),
    ];
    scenario.commit(&events).await;
    scenario.check_allowing_dead_letters().await;
    unblocked(&scenario).await;

    let found = status(&scenario).await;
    assert!(
        found["active"]["process"]
            .as_str()
            .unwrap()
            .ends_with(&format!("pid {}", relay.id())),
        "{found}"
    );
    assert_eq!(found["standbys"], 1);
    assert_eq!(
        found["dead_letters"],
        json!({"unroutable": 0, "unsendable": 1, "behind": 2})
    );
    assert!(
        found["lag_bytes"].is_u64() && found["retained_wal_bytes"].is_u64(),
        "{found}"
    );
    let text = max_age(&scenario, "1s").await;
    assert!(
        text.success().contains("1 unsendable, 2 behind"),
        "{text:?}"
    );

    scenario
        .walrelay(&["dead-letters", "discard", &events[0].id])
        .output()
        .await
        .success();
    let none = json!({"unroutable": 0, "unsendable": 0, "behind": 0});
    eventually("the counts follow", async || {
        status(&scenario).await["dead_letters"] == none
    })
    .await;
}

#[tokio::test]
async fn an_open_change_of_the_dead_letters_neither_stops_the_relay_nor_spoils_the_count() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    let counted = async |count: u64| {
        eventually("the count follows", async || {
            status(&scenario).await["dead_letters"]["unsendable"] == count
        })
        .await;
    };
    scenario.commit(&[unsendable(), unsendable()]).await;
    counted(2).await;
    let operator = scenario.client().await;
    operator
        .batch_execute("BEGIN; DELETE FROM walrelay.dead_letter WHERE id = 1")
        .await
        .unwrap();
    scenario
        .commit(&[unsendable(), unsendable(), unsendable()])
        .await;
    counted(5).await;
    scenario.watch_slot(false);
    operator.batch_execute("COMMIT").await.unwrap();
    counted(4).await;
    assert_eq!(relay.count("unavailable"), 0);
}

#[tokio::test]
async fn an_idle_relay_is_never_late_and_writes_nothing_while_it_is_watched() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let (_relay, http) = super::listening(&scenario, &[]).await;
    super::until_readiness(&http, 200, "active").await;
    let version = "SELECT xmin FROM walrelay.relay";
    let before = scenario.value(version).await;
    outlast_a_second(&scenario).await;
    http.get("/metrics").await;
    max_age(&scenario, "1s").await.success();
    assert_eq!(scenario.value(version).await, before);
}

#[tokio::test]
async fn max_age_fires_while_the_relay_cannot_deliver_and_clears_afterwards() {
    let scenario = Scenario::start().await;
    let _relay = scenario.run(&[]).await;
    scenario.broker_link.refuse();
    scenario.broker_link.cut();
    scenario.commit(&Event::many(3, 0)).await;
    fires_after_a_second_but_not_an_hour(&scenario).await;
    scenario.broker_link.heal();
    unblocked(&scenario).await;
    max_age(&scenario, "1s").await.success();
}

#[tokio::test]
async fn without_a_relay_max_age_finds_an_event_in_the_slot_and_leaves_it_there() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(1, 0)).await;
    scenario.check().await;
    relay.stop().await;
    scenario.sql("CREATE TABLE other AS SELECT 1").await;
    outlast_a_second(&scenario).await;
    let idle = max_age(&scenario, "1s").await;
    assert!(idle.success().contains("no relay is active"), "{idle:?}");

    scenario.commit(&Event::many(1, 0)).await;
    fires_after_a_second_but_not_an_hour(&scenario).await;
    let (first, second) = tokio::join!(max_age(&scenario, "1h"), max_age(&scenario, "1h"));
    assert_eq!((first.code, second.code), (0, 0), "{first:?} {second:?}");

    let (_relay, _) = tokio::join!(scenario.run(&[]), max_age(&scenario, "1h"));
    assert_once_each(&scenario, 2).await;
}

#[tokio::test]
async fn without_a_relay_max_age_finds_a_row_in_the_backlog_of_a_table_that_it_is_not_told_of() {
    let scenario = Setup {
        schema: "CREATE TABLE events (id int PRIMARY KEY, topic text, payload json); INSERT INTO events VALUES (1, 't', '{}')",
        table: "events",
        environment: &[("WALRELAY_EXISTING", "send")],
        ..Setup::default()
    }
    .start()
    .await;
    fires_after_a_second_but_not_an_hour(&scenario).await;
    let untold = scenario
        .walrelay(&["status", "--max-age", "1h"])
        .env_remove("WALRELAY_TABLE");
    untold.output().await.success();
}

#[tokio::test]
async fn without_a_relay_a_scheduled_event_waits_only_from_its_time_on() {
    for source in ["wal", "poll"] {
        let scenario = Setup {
            schema:
                "CREATE TABLE outbox (id serial PRIMARY KEY, topic text DEFAULT 't', payload json,
                created_at timestamptz DEFAULT now() - interval '1 day', due timestamptz)",
            environment: &[
                ("WALRELAY_SOURCE", source),
                ("WALRELAY_AFTER_CONFIRM", "delete"),
                ("WALRELAY_NOT_BEFORE_COLUMN", "due"),
            ],
            init: false,
            consume: false,
            ..Setup::default()
        }
        .start()
        .await;
        succeed(&scenario, &["init"]).await;
        scenario
            .sql("INSERT INTO outbox (due) VALUES (now() + interval '1 day')")
            .await;
        assert_eq!(
            status(&scenario).await["lag_seconds"].as_f64(),
            Some(0.0),
            "{source}"
        );

        let relay = scenario.run(&[]).await;
        eventually("it is scheduled", async || {
            status(&scenario).await["scheduled"] == 1
        })
        .await;
        unblocked(&scenario).await;
        relay.stop().await;
        scenario
            .sql("INSERT INTO outbox (due) VALUES (now())")
            .await;
        fires_after_a_second_but_not_an_hour(&scenario).await;
    }
}

#[tokio::test]
async fn a_relay_that_hangs_with_its_connection_open_does_not_hide_a_waiting_event() {
    let scenario = Scenario::start().await;
    let relay = scenario.run(IMPATIENT).await;
    relay.signal(Signal::SIGSTOP);
    scenario.commit(&Event::many(1, 0)).await;
    eventually("--max-age fires", async || {
        max_age(&scenario, "1s")
            .await
            .stderr
            .contains("an event has waited")
    })
    .await;
    relay.signal(Signal::SIGCONT);
    scenario.check().await;
}

#[tokio::test]
async fn a_lost_slot_fails_max_age_and_names_the_way_out() {
    let scenario = Scenario::start().await;
    scenario.watch_slot(false);
    scenario
        .sql(&format!(
            "SELECT pg_drop_replication_slot('{}')",
            scenario.name
        ))
        .await;
    let output = max_age(&scenario, "1h").await;
    output.failure(1, &["is missing"]);
    assert!(output.stdout.contains("walrelay recover"), "{output:?}");
}

//! What `recover` sends again, what it leaves alone, and what it admits.

use walrelay_tests::*;

use crate::guards::{
    DROP_SLOT, RECREATE_TABLE, RelayIs, assert_halted, assert_recovers, recover, relay_that_is,
};
use crate::steps::{assert_once_each, deliver, with_bindings};

/// Commits `events`, whose rows say that they were created `age` ago.
async fn commit_aged(scenario: &Scenario, events: &[Event], age: &str) {
    let writer = scenario.writer().await;
    writer.begin(events).await.unwrap();
    let commit = format!(
        "UPDATE outbox SET created_at = now() - interval '{age}' WHERE created_at = now(); COMMIT"
    );
    writer.commit_with(&commit, events).await.unwrap();
}

/// Runs a relay until it has sent the backlog and all that the slot holds.
async fn drain(scenario: &Scenario) -> Report {
    let relay = scenario.run(&[]).await;
    deliver(scenario, &Event::many(1, 0)).await;
    relay.stop().await;
    scenario.check().await
}

#[tokio::test]
async fn a_dry_run_tells_the_plan_and_the_limits_and_changes_nothing() {
    let scenario = Scenario::start().await;
    let relay = relay_that_is(RelayIs::Stopped, &scenario).await;
    scenario.commit(&Event::many(5, 0)).await;
    scenario.sql("DELETE FROM outbox").await;
    scenario.commit(&Event::many(7, 0)).await;
    scenario.sql(DROP_SLOT).await;
    let state = "SELECT (r, (SELECT count(*) FROM walrelay.backlog)) FROM walrelay.relay r";
    let before = scenario.value(state).await;

    let plan = recover(&scenario, &["--dry-run"]).await;
    for phrase in ["is missing", "7 rows", "Cannot be recovered", "a gap"] {
        assert!(plan.contains(phrase), "{phrase:?} is not in:\n{plan}");
    }
    assert_eq!(scenario.value(state).await, before);
    assert_halted(&scenario, &relay, "is missing").await;
}

#[tokio::test]
async fn the_margin_takes_in_a_row_that_was_created_long_before_its_commit() {
    let scenario = Scenario::start().await;
    commit_aged(&scenario, &Event::many(100, 0), "3 hours").await;
    relay_that_is(RelayIs::Stopped, &scenario).await;
    commit_aged(&scenario, &Event::many(5, 0), "30 minutes").await;
    scenario.sql(DROP_SLOT).await;
    recover(&scenario, &[]).await;
    assert_eq!(drain(&scenario).await.duplicates, 10);
}

#[tokio::test]
async fn a_sound_relay_resends_only_what_since_asks_for_and_only_once_it_is_stopped() {
    let scenario = Scenario::start().await;
    commit_aged(&scenario, &Event::many(100, 0), "5 hours").await;
    commit_aged(&scenario, &Event::many(20, 0), "3 hours").await;
    let relay = relay_that_is(RelayIs::Running, &scenario).await;
    let refused = scenario.walrelay(&["recover", "--since", "4h"]).output();
    refused.await.failure(1, &["stop every `walrelay run`"]);
    relay.stop().await;

    assert!(recover(&scenario, &[]).await.contains("Nothing to recover"));
    for _ in 0..2 {
        recover(&scenario, &["--since", "4h"]).await;
    }
    assert_eq!(drain(&scenario).await.duplicates, 20 + 10);
}

#[tokio::test]
async fn a_recovery_can_be_interrupted_at_either_step_and_repeated() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let relay = relay_that_is(RelayIs::Stopped, &scenario).await;
    scenario.watch_slot(false);
    let missed = Event::many(2000, 50);
    scenario.commit_in_batches(&missed, 100).await;
    scenario.sql(DROP_SLOT).await;

    let (writer, late) = (scenario.writer().await, Event::many(10, 0));
    writer.begin(&late).await.unwrap();
    let interrupted = scenario.walrelay(&["recover"]).spawn();
    let slots = "SELECT count(*) FROM pg_replication_slots";
    scenario.until(&format!("SELECT ({slots}) = 1")).await;
    interrupted.kill().await;
    scenario.until(&format!("SELECT ({slots}) = 0")).await;
    assert_halted(&scenario, &relay, "").await;
    writer.commit_with("COMMIT", &late).await.unwrap();
    recover(&scenario, &[]).await;

    scenario.broker_link.throttle(100_000);
    let relay = scenario.run(&[]).await;
    scenario.inbox.message(&missed[300].id).await;
    relay.kill().await;
    assert!(scenario.oracle.report().outstanding > 0);
    scenario.broker_link.heal();
    assert!(recover(&scenario, &[]).await.contains("Nothing to recover"));
    assert_eq!(drain(&scenario).await.delivered, 2021);
}

#[tokio::test]
async fn dead_letters_are_kept_and_a_discarded_one_is_not_brought_back() {
    for (harm, flags) in [(DROP_SLOT, &[][..]), ("", &["--since", "1h"])] {
        let scenario = with_bindings(&["order.#"]).await;
        let relay = scenario.run(&["--unroutable-grace", "100ms"]).await;
        let events = ["invoice.kept", "invoice.discarded"].map(Event::new);
        scenario.commit(&events).await;
        scenario.check_allowing_dead_letters().await;
        relay.stop().await;
        let discard = ["dead-letters", "discard", &events[1].id];
        scenario.walrelay(&discard).output().await.success();
        // Its change has been undone, so its arrival would be a false event.
        scenario.oracle.rolled_back(&events[1..]);

        scenario
            .until(
                "SELECT NOT active FROM pg_replication_slots WHERE database = current_database()",
            )
            .await;
        scenario.sql(harm).await;
        recover(&scenario, flags).await;
        assert_eq!(scenario.dead_letters().await.len(), 2);
        scenario.bind("invoice.#").await;
        let report = drain(&scenario).await;
        assert_eq!((report.delivered, report.duplicates), (2, 0));
    }
}

#[tokio::test]
async fn an_event_that_both_the_table_and_a_kept_slot_hold_is_parked_once() {
    let scenario = Scenario::start().await;
    let unsendable = [Event::new(&"x".repeat(300))];
    scenario.commit(&unsendable).await;
    scenario.oracle.excuse([&unsendable[0].id]);
    recover(&scenario, &["--since", "1h"]).await;
    drain(&scenario).await;
    let letters = scenario.sql("SELECT event_id FROM walrelay.dead_letter");
    assert_eq!(letters.await, [unsendable[0].id.as_str()]);
}

#[tokio::test]
async fn a_kept_slot_delivers_what_it_holds_of_a_dropped_table() {
    let scenario = Scenario::start().await;
    let relay = relay_that_is(RelayIs::Stopped, &scenario).await;
    scenario.commit(&Event::many(20, 2)).await;
    scenario.sql(RECREATE_TABLE).await;
    scenario.commit(&Event::many(20, 0)).await;
    assert_halted(&scenario, &relay, "was replaced").await;
    let plan = recover(&scenario, &["--dry-run"]).await;
    assert!(plan.contains("The slot is kept"), "{plan}");
    assert_recovers(&scenario).await;
    assert_once_each(&scenario, 60).await;
}

#[tokio::test]
async fn a_new_table_that_uses_the_old_ids_again_loses_no_row_to_the_old_ones() {
    let table = "CREATE TABLE outbox (id serial PRIMARY KEY, topic text, payload text,
        created_at timestamptz DEFAULT clock_timestamp())";
    let setup = Setup {
        schema: table,
        environment: &[("WALRELAY_AFTER_CONFIRM", "delete")],
        consume: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    scenario.watch_slot(false);
    let relay = scenario.run(&[]).await;
    scenario
        .sql("INSERT INTO outbox (payload) VALUES ('parked')")
        .await;
    relay.wait_for("parked").await;
    relay.stop().await;
    scenario
        .sql("INSERT INTO outbox (topic, payload) VALUES ('old', 'in the slot')")
        .await;
    scenario.sql(&format!("DROP TABLE outbox; {table}")).await;
    scenario
        .sql("INSERT INTO outbox (topic) VALUES ('new'), ('new')")
        .await;

    recover(&scenario, &[]).await;
    let _relay = scenario.run(&[]).await;
    scenario.until("SELECT count(*) = 0 FROM outbox").await;
    let amqp = scenario.amqp().await;
    eventually("both new rows and the old one", async || {
        amqp.depth(&scenario.queue).await == 3
    })
    .await;
    assert_eq!(scenario.dead_letters().await.len(), 1);
}

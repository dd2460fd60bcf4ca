//! Changes after which the stream lacks events. Each must stop the relay until `recover` has run.

mod cluster;
mod harmless;
mod publication;
mod slot;

use walrelay_tests::*;

use crate::steps::{deliver, succeed, with_schema, without_init};

/// What the relay is doing when the harm is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RelayIs {
    Running,
    /// Up, but without a connection to the database.
    CutOff,
    Stopped,
}

/// Runs a relay until it has delivered ten events and told the slot, then puts it in `state`.
pub async fn relay_that_is(state: RelayIs, scenario: &Scenario) -> Relay {
    eprintln!("with a relay that is {state:?}");
    let relay = scenario.run(&[]).await;
    deliver(scenario, &Event::many(10, 2)).await;
    match state {
        RelayIs::Running => return relay,
        RelayIs::CutOff => scenario.database_link.refuse(),
        RelayIs::Stopped => drop(relay.stop().await),
    }
    let is_free = "SELECT NOT active FROM pg_replication_slots WHERE database = current_database()";
    scenario.until(is_free).await;
    relay
}

/// Asserts that a relay which is still up stops, that no other starts, and that `init` does not
/// change that. Each must name the `cause` and the remedy.
pub async fn assert_halted(scenario: &Scenario, relay: &Relay, cause: &str) {
    let phrases = [cause, "walrelay recover"];
    scenario.database_link.heal();
    if !relay.status().is_some_and(|status| status.success()) {
        relay.exit().await.failure(1, &phrases);
    }
    for command in ["run", "init", "run"] {
        let output = scenario.walrelay(&[command]).output().await;
        output.failure(1, &phrases);
    }
}

/// Asserts that the slot has passed no event that is still to arrive.
pub async fn assert_slot_holds(scenario: &Scenario) {
    assert!(scenario.inbox.catch_up().await);
    assert!(scenario.oracle.report().outstanding > 0, "none is missing");
    let passed = scenario
        .oracle
        .outstanding_at(scenario.slot_position().await);
    assert!(passed.is_empty(), "the slot has passed {passed:?}");
}

/// Runs `recover`, and returns what it printed.
pub async fn recover(scenario: &Scenario, flags: &[&str]) -> String {
    scenario.watch_slot(false);
    let output = scenario.walrelay(&["recover"]).args(flags).output().await;
    output.success().to_owned()
}

/// Asserts that `recover` and a new relay deliver all that was missed, and what comes after it.
pub async fn assert_recovers(scenario: &Scenario) {
    recover(scenario, &[]).await;
    let relay = scenario.run(&[]).await;
    deliver(scenario, &Event::many(10, 2)).await;
    relay.stop().await;
    assert_eq!(scenario.dead_letters().await, [].into());
}

pub const DROP_SLOT: &str = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
    WHERE database = current_database()";

pub const RECREATE_TABLE: &str =
    concat!("DROP TABLE outbox;", include_str!("../../sql/outbox.sql"));

/// An outbox whose one partition takes the topic `order.placed`.
const PARTITIONED: &str = "
    CREATE TABLE outbox (id uuid, topic text, key text, payload json, headers jsonb,
        created_at timestamptz DEFAULT now()) PARTITION BY LIST (topic);
    CREATE TABLE orders PARTITION OF outbox FOR VALUES IN ('order.placed')";

//! Giving an event up: it is compensated or sent, and never both.

use super::*;

/// `undo` notes each event in `undone`, and fails at the key `fatal`.
async fn with_compensation() -> Scenario {
    let scenario = partly_bound().await;
    let sql = "CREATE TABLE undone (number serial, event jsonb);
        CREATE FUNCTION undo(event jsonb) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO undone (event) VALUES (event);
            IF event->>'key' = 'fatal' THEN RAISE 'the account is closed'; END IF;
        END $$";
    scenario.sql(sql).await;
    scenario
}

async fn discard(scenario: &Scenario, which: &str) -> Output {
    let arguments = ["discard", which, "--yes", "--compensate", "undo"];
    command(scenario, &arguments).await
}

async fn undone(scenario: &Scenario) -> Vec<String> {
    let sql = "SELECT event->>'id' FROM undone ORDER BY number";
    scenario.sql(sql).await
}

#[tokio::test]
async fn a_discard_compensates_once_in_its_own_transaction_and_keeps_a_record() {
    let scenario = with_compensation().await;
    let _relay = scenario.run(&[]).await;
    let events = refunds(2, 1);
    park(&scenario, &events).await;
    let id = events[0].id.as_str();
    discard(&scenario, id).await.success();
    discard(&scenario, id).await.failure(1, &[id]);

    let together = "SELECT undone.xmin = letter.xmin FROM undone, walrelay.dead_letter letter
                    WHERE event_id = event->>'id'";
    assert_eq!(scenario.value(together).await, "t");
    let event = scenario.value("SELECT event FROM undone").await;
    let event: Value = serde_json::from_str(&event).unwrap();
    let fields = ["id", "key", "exchange", "routing_key", "reason"].map(|name| &event[name]);
    let route = (&*scenario.exchange, "refund.issued");
    assert_eq!(fields, [id, "refund-key-0", route.0, route.1, "unroutable"]);
    let payload = event["row"]["payload"].as_str().unwrap();
    assert_eq!(payload.as_bytes(), events[0].payload);
    let record = command_json(&scenario, &["show", id]).await;
    assert_eq!(record["state"], "discarded");
    assert_eq!(record["discarded_by"], "postgres");

    command(&scenario, &["retry", id]).await.failure(1, &[id]);
    scenario.oracle.excuse([id]);
    scenario.bind("refund.*").await;
    assert_eq!(scenario.check().await.delivered, 1);
}

#[tokio::test]
async fn a_failing_or_missing_function_discards_nothing() {
    let scenario = with_compensation().await;
    let _relay = scenario.run(&[]).await;
    let mut events: Vec<_> = (0..250).map(|key| unsendable(&key.to_string())).collect();
    events.extend([unsendable("fatal"), order("0")]);
    park(&scenario, &events).await;

    let failed = discard(&scenario, "--all").await;
    failed.failure(1, &["the account is closed", "nothing was discarded"]);
    let missing = ["discard", "--all", "--yes", "--compensate", "absent"];
    command(&scenario, &missing).await.failure(2, &["absent"]);
    assert_eq!(undone(&scenario).await, [""; 0]);
    assert_eq!(listed(&scenario, "id", &[]).await, ids(&events));
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 0);
}

#[tokio::test]
async fn a_letter_that_may_have_been_sent_cannot_be_discarded() {
    let scenario = with_compensation().await;
    let relay = scenario.run(&[]).await;
    let events = [unsendable("a"), unsendable("b")];
    park(&scenario, &events).await;
    let id = events[1].id.as_str();
    scenario.broker_link.hold(Direction::ToClient);
    let retry = ["retry", id, "--to-routing-key", "order.placed"];
    command(&scenario, &retry).await.success();
    scenario.inbox.message(id).await;
    scenario.broker_link.refuse();

    let refused = discard(&scenario, "--all").await;
    refused.failure(1, &[id, "nothing was discarded"]);
    assert_eq!(undone(&scenario).await, [""; 0]);
    relay.kill().await;
    assert_eq!(listed(&scenario, "state", &[]).await, ["parked", "sending"]);

    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    until_parked(&scenario, 1).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 1);
}

#[tokio::test]
async fn discards_that_race_a_drain_leave_each_event_either_compensated_or_sent() {
    let scenario = with_compensation().await;
    let _relay = scenario.run(&["--window-events", "8"]).await;
    let events = refunds(400, 0);
    park(&scenario, &events).await;
    scenario.broker_link.throttle(40_000);
    scenario.bind("refund.*").await;
    scenario.inbox.message(&events[0].id).await;
    // From the far end, so that the discards meet the drain.
    for event in events.iter().rev().step_by(10) {
        discard(&scenario, &event.id).await;
    }
    until_parked(&scenario, 0).await;

    let undone = undone(&scenario).await;
    assert!(!undone.is_empty());
    scenario.oracle.excuse(&undone);
    assert_eq!(scenario.check().await.delivered + undone.len(), 400);
}

#[tokio::test]
async fn a_discarded_letter_does_not_come_back_when_a_crash_replays_its_commit() {
    let scenario = with_compensation().await;
    let relay = scenario.run(&["--unroutable", "wait"]).await;
    // This one keeps the slot before all that follows.
    scenario.commit(&refunds(1, 0)).await;
    let events = [unsendable("a"), order("a")];
    park(&scenario, &events).await;
    discard(&scenario, &events[0].id).await.success();
    scenario.oracle.excuse([&events[0].id]);
    relay.kill().await;
    let replayed =
        "SELECT bool_and(position <= commit_lsn) FROM walrelay.relay, walrelay.dead_letter";
    assert_eq!(scenario.value(replayed).await, "t");

    // Under this mapping it could be sent.
    let _relay = scenario.run(&["--routing-key", "order.any"]).await;
    scenario.commit(&[order("a")]).await;
    assert_eq!(scenario.check().await.delivered, 3);
    until_parked(&scenario, 0).await;
    let discarded = listed(&scenario, "id", &["--discarded"]).await;
    assert_eq!(discarded, ids(&events[..1]));
    assert_eq!(undone(&scenario).await, discarded);
}

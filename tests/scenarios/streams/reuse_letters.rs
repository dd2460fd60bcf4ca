//! Events that are sent later than those which were committed after them.

use super::reuse_history::{restore, snapshot};
use super::*;
use crate::dead_letters::order;

/// Makes an event unsendable unless its key is a small number, or it has none.
const FUSSY: &[&str] = &["--property", "priority={key}"];

/// Events that [`FUSSY`] parks, each with a key of its own.
fn fussed_over(count: usize) -> Vec<Event> {
    Event::many(count, count)
}

async fn park(scenario: &Scenario, events: &[Event]) {
    scenario.oracle.let_keys_overtake();
    let relay = scenario.run(FUSSY).await;
    scenario.commit(events).await;
    until_parked(scenario, &events.last().unwrap().id).await;
    relay.stop().await;
}

async fn retry(scenario: &Scenario, events: &[Event]) {
    let command = [&["dead-letters", "retry"], &ids(events)[..]].concat();
    succeed(scenario, &command).await;
}

/// Kills the relay as it stores what became of `events`, which are followed by some that it can send.
async fn kill_before_storing(scenario: &Scenario, relay: Relay, events: &[Event]) {
    scenario.oracle.let_keys_overtake();
    let stall = Stall::wal(scenario).await;
    scenario
        .commit(&[events, &Event::many(20, 0)].concat())
        .await;
    stall.until_met(scenario).await;
    // A relay may send the later ones now, or keep them until the letter is stored.
    assert!(scenario.inbox.catch_up().await);
    stall.kill(scenario, &relay).await;
    let letters = scenario.dead_letters().await;
    for event in events {
        assert!(!letters.contains(&event.id) && !scenario.oracle.has_arrived(&event.id));
    }
}

#[tokio::test]
async fn letters_that_are_retried_in_any_order_are_not_dropped_behind_later_events() {
    let (scenario, events) = (on_stream(&[]).await, fussed_over(3));
    park(&scenario, &events).await;
    let relay = scenario.run(&[]).await;
    scenario.commit(&Event::many(20, 0)).await;
    for event in events.chunks(1).rev() {
        retry(&scenario, event).await;
        scenario.inbox.message(&event[0].id).await;
    }
    assert_eq!(finish(&scenario, relay).await.delivered, 24);
}

#[tokio::test]
async fn a_retry_that_is_killed_repeats_no_letter_and_drops_none_that_is_retried_next() {
    let (scenario, events) = (on_stream(&[]).await, fussed_over(20));
    park(&scenario, &events).await;
    retry(&scenario, &events[10..]).await;
    let stall = Stall::letters(&scenario).await;
    let relay = scenario.run(&[]).await;
    scenario.inbox.message(&events[19].id).await;
    stall.kill(&scenario, &relay).await;
    retry(&scenario, &events[..10]).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 21);
}

#[tokio::test]
async fn a_letter_that_fails_again_beside_others_is_not_dropped_at_its_next_retry() {
    let scenario = on_stream(&[]).await;
    let events = [order("300"), order("3")];
    let relay = scenario.run(&["--property", "priority=x{key}"]).await;
    scenario.oracle.let_keys_overtake();
    scenario.commit(&events).await;
    until_parked(&scenario, &events[1].id).await;
    relay.stop().await;

    retry(&scenario, &events).await;
    let stall = Stall::letters(&scenario).await;
    let relay = scenario.run(FUSSY).await;
    scenario.inbox.message(&events[1].id).await;
    stall.kill(&scenario, &relay).await;
    retry(&scenario, &events[..1]).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 3);
}

#[tokio::test]
async fn letters_that_are_retried_in_a_restored_copy_are_not_dropped() {
    let (scenario, events) = (on_private_postgres(&[]).await, fussed_over(20));
    park(&scenario, &events).await;
    let copy = snapshot(&scenario.postgres).await;
    for half in events.chunks(10) {
        restore(&scenario.postgres, &copy).await;
        retry(&scenario, half).await;
        let relay = scenario.run(&[]).await;
        scenario.inbox.message(&half[9].id).await;
        relay.stop().await;
    }
    assert_eq!(scenario.check().await.delivered, 20);
}

#[tokio::test]
async fn an_event_that_was_unsendable_before_a_kill_and_is_sendable_after_it_is_not_dropped() {
    let scenario = on_stream(&[]).await;
    let relay = scenario.run(FUSSY).await;
    kill_before_storing(&scenario, relay, &fussed_over(3)).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 24);
}

#[tokio::test]
async fn an_event_whose_way_was_cleared_while_the_relay_was_down_is_not_dropped() {
    let (scenario, obstacle) = (on_stream(&[]).await, [order("ada").with_headers("[1]")]);
    let relay = scenario.run(&[]).await;
    scenario.commit(&obstacle).await;
    until_parked(&scenario, &obstacle[0].id).await;
    kill_before_storing(&scenario, relay, &[order("ada"), order("ada")]).await;
    succeed(&scenario, &["dead-letters", "discard", &obstacle[0].id]).await;
    scenario.oracle.excuse(ids(&obstacle));
    assert_eq!(drain(&scenario, &[]).await.delivered, 23);
}

#[tokio::test]
async fn an_event_that_was_early_before_a_kill_and_is_due_after_it_is_not_dropped() {
    let setup = Setup {
        schema: "CREATE TABLE outbox (id uuid PRIMARY KEY, topic text, key text, payload json, headers jsonb, due timestamptz);
            CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN NEW.due = clock_timestamp() + interval '4 s'; RETURN NEW; END $$;
            CREATE TRIGGER delay BEFORE INSERT ON outbox FOR EACH ROW WHEN (NEW.topic = 'later') EXECUTE FUNCTION delay()",
        environment: &[("WALRELAY_NOT_BEFORE_COLUMN", "due")],
        ..Setup::stream()
    };
    let scenario = setup.start().await;
    let relay = scenario.run(&[]).await;
    kill_before_storing(&scenario, relay, &[Event::new("later")]).await;
    scenario.until("SELECT max(due) < now() FROM outbox").await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 22);
}

#[tokio::test]
async fn an_event_whose_parking_a_restore_has_undone_is_not_dropped() {
    let (scenario, older) = (on_private_postgres(&[]).await, fussed_over(1));
    park(&scenario, &older).await;
    let events = [order("ada"), order("1")];
    scenario.commit(&events).await;
    let copy = snapshot(&scenario.postgres).await;
    let relay = scenario.run(FUSSY).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 1);
    relay.stop().await;

    restore(&scenario.postgres, &copy).await;
    // It goes first, and under another name.
    retry(&scenario, &older).await;
    scenario.oracle.allow_repeats(ids(&events));
    drain(&scenario, &[]).await;
}

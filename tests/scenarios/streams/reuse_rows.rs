//! Rows that are read from the table: backfill, replay and poll.

use super::reuse_history::{restore, snapshot};
use super::*;

const SMALL_WINDOW: (&str, &str) = ("WALRELAY_WINDOW_EVENTS", "100");
const POLL: Settings = &[
    ("WALRELAY_SOURCE", "poll"),
    ("WALRELAY_AFTER_CONFIRM", "delete"),
    ("WALRELAY_POLL_INTERVAL", "50ms"),
    SMALL_WINDOW,
];
const REPLAY_ALL: &[&str] = &["replay", "--since", "1h"];

/// A scenario whose table held `events` at `init`.
async fn with_rows(setup: Setup<'_>, events: &[Event]) -> Scenario {
    let setup = Setup {
        schema: include_str!("../../../sql/outbox.sql"),
        init: false,
        ..setup
    };
    let scenario = setup.start().await;
    scenario.commit(events).await;
    succeed(&scenario, &["init", "--existing", "send"]).await;
    scenario
}

fn under(environment: Settings<'_>) -> Setup<'_> {
    Setup {
        environment,
        ..Setup::stream()
    }
}

/// Kills a relay that has delivered the row of `event`, and has not stored that.
async fn kill_at(scenario: &Scenario, event: &Event) {
    let stall = Stall::row(scenario, event).await;
    let relay = scenario.walrelay(&["run"]).spawn();
    stall.kill(scenario, &relay).await;
    assert!(scenario.inbox.catch_up().await);
}

#[tokio::test]
async fn a_backfill_that_is_killed_twice_sends_each_row_once_and_before_the_wal() {
    let events = Event::many(1000, 7);
    let scenario = with_rows(under(&[SMALL_WINDOW]), &events).await;
    scenario.commit(&Event::many(10, 7)).await;
    for event in [&events[300], &events[600]] {
        kill_at(&scenario, event).await;
        assert!(scenario.oracle.has_arrived(&event.id));
    }
    assert!(scenario.oracle.report().outstanding > 10);
    assert_eq!(
        drain(&scenario, &["--window-events=37"]).await.delivered,
        1011
    );
}

#[tokio::test]
async fn rows_that_are_deleted_after_a_kill_leave_their_ids_to_no_others() {
    let events = Event::many(1000, 7);
    let scenario = with_rows(under(&[SMALL_WINDOW]), &events).await;
    kill_at(&scenario, &events[300]).await;
    let delete = format!("DELETE FROM outbox WHERE id <= '{}'", events[300].id);
    scenario.sql(&delete).await;
    assert_eq!(drain(&scenario, &[]).await.delivered, 1001);
}

#[tokio::test]
async fn each_replay_sends_each_row_once_more_also_through_a_kill() {
    let (scenario, events) = (on_stream(&[SMALL_WINDOW]).await, Event::many(500, 7));
    kill_ahead(&scenario, &[], &events).await;
    scenario.oracle.allow_repeats(ids(&events));
    succeed(&scenario, REPLAY_ALL).await;
    kill_at(&scenario, &events[200]).await;
    let report = scenario.oracle.report();
    assert!((1..500).contains(&report.duplicates), "{report:?}");
    assert_eq!(drain(&scenario, &[]).await.duplicates, 500);

    succeed(&scenario, &["replay", &events[0].id]).await;
    assert_eq!(drain(&scenario, &[]).await.duplicates, 501);
}

#[tokio::test]
async fn a_slow_replay_is_not_dropped_behind_a_later_one_that_overtakes_it() {
    let (scenario, events) = (on_stream(&[]).await, Event::many(40, 7));
    let relay = scenario.run(&[]).await;
    deliver(&scenario, &events).await;
    scenario.oracle.allow_repeats(ids(&events));
    let slow = [&["replay", "--rate=10"], &ids(&events[..30])[..]].concat();
    succeed(&scenario, &slow).await;
    succeed(&scenario, &[&["replay"], &ids(&events[30..])[..]].concat()).await;
    assert_eq!(finish(&scenario, relay).await.duplicates, 40);
}

#[tokio::test]
async fn a_poll_that_is_killed_sends_each_row_once_and_also_one_that_commits_late() {
    let (late, events) = (Event::many(10, 0), Event::many(1000, 7));
    let scenario = with_rows(under(POLL), &[]).await;
    let writer = scenario.writer().await;
    writer.begin(&late).await.unwrap();
    scenario.commit(&events).await;
    kill_at(&scenario, &events[300]).await;
    assert!((1..700).contains(&scenario.oracle.report().outstanding));
    writer.commit_with("COMMIT", &late).await.unwrap();
    // Rows go in the table's order, where these come first.
    scenario.oracle.exempt_from_order(ids(&late));
    assert_eq!(drain(&scenario, &[]).await.delivered, 1011);
}

#[tokio::test]
async fn rows_that_are_polled_from_a_restored_copy_are_not_dropped() {
    let setup = Setup {
        postgres: Some(Postgres::private().await),
        ..under(POLL)
    };
    let scenario = with_rows(setup, &Event::many(10, 7)).await;
    drain(&scenario, &[]).await;
    let copy = snapshot(&scenario.postgres).await;
    for rows in [200, 20, 400] {
        restore(&scenario.postgres, &copy).await;
        scenario.commit(&Event::many(rows, 7)).await;
        drain(&scenario, &[]).await;
    }
}

#[tokio::test]
async fn a_row_that_was_filtered_out_before_a_kill_and_is_wanted_after_it_is_not_dropped() {
    let events = of_topics(&["b", "a"], 10);
    let scenario = with_rows(under(&[]), &events).await;
    let stall = Stall::row(&scenario, &events[1]).await;
    let relay = scenario.run(&["--filter", "topic=a"]).await;
    scenario.inbox.message(&events[19].id).await;
    stall.kill(&scenario, &relay).await;
    // Those that the first relay had stored as passed over are rightly gone.
    let queued = scenario.sql("SELECT event_id FROM walrelay.backlog").await;
    assert!(queued.contains(&events[18].id));
    scenario.oracle.excuse(
        ids(&events)
            .into_iter()
            .filter(|id| !queued.iter().any(|it| it == id)),
    );
    scenario.oracle.allow_repeats(ids(&events));
    scenario.oracle.let_keys_overtake();
    drain(&scenario, &[]).await;
}

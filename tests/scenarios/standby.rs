//! Two relays of one name: one publishes, and the other waits for its turn.

use std::time::Duration;

use walrelay_tests::*;

use crate::steps::{IMPATIENT, assert_once_each, deliver, stand_by, start_a_slow_drain};

const TAKEOVER: Duration = Duration::from_secs(2);
#[tokio::test]
async fn a_standby_takes_over_within_two_seconds_of_a_kill() {
    let scenario = Scenario::start().await;
    let active = scenario.run(&[]).await;
    let standby = stand_by(&scenario, &[]).await;
    start_a_slow_drain(&scenario).await;
    assert_eq!(standby.count("relaying"), 0);
    active.kill().await;
    within(TAKEOVER, "it takes over", standby.wait_for("relaying")).await;
    scenario.broker_link.heal();
    assert_eq!(scenario.check().await.delivered, 3000);
}

#[tokio::test]
async fn a_standby_takes_over_from_a_clean_stop_without_a_duplicate() {
    let scenario = Scenario::start().await;
    let active = scenario.run(&[]).await;
    let standby = stand_by(&scenario, &[]).await;
    stand_by(&scenario, &[]).await.stop().await;
    start_a_slow_drain(&scenario).await;
    active.stop().await;
    within(TAKEOVER, "it takes over", standby.wait_for("relaying")).await;
    scenario.broker_link.heal();
    assert_once_each(&scenario, 3000).await;
}

#[tokio::test]
async fn a_relay_that_wakes_after_its_standby_took_over_sends_nothing_of_what_it_held() {
    let scenario = Scenario::start().await;
    let sleeper = scenario.run(IMPATIENT).await;
    let standby = stand_by(&scenario, &[]).await;
    start_a_slow_drain(&scenario).await;
    sleeper.signal(Signal::SIGSTOP);
    scenario.broker_link.heal();
    standby.wait_for("relaying").await;
    deliver(&scenario, &Event::many(100, 50)).await;
    let duplicates = scenario.check().await.duplicates;

    sleeper.signal(Signal::SIGCONT);
    sleeper.wait_for("standing by").await;
    deliver(&scenario, &Event::many(100, 50)).await;
    standby.stop().await;
    deliver(&scenario, &Event::many(100, 50)).await;
    assert_eq!(scenario.check().await.duplicates, duplicates);
}

#[tokio::test]
async fn relays_that_keep_losing_the_slot_to_each_other_keep_every_key_in_order() {
    let scenario = Scenario::start().await;
    let other_link = Proxy::to(scenario.postgres.port()).await;
    let (port, database) = (other_link.port(), &scenario.database);
    let other_url = format!("postgres://postgres@127.0.0.1:{port}/{database}");
    let first = scenario.run(&[]).await;
    let second = stand_by(&scenario, &["--database-url", &other_url]).await;
    start_a_slow_drain(&scenario).await;
    let turns = [(&scenario.database_link, &second), (&other_link, &first)];
    for (losers_link, winner) in turns.repeat(2) {
        let tenures = winner.count("relaying");
        losers_link.refuse();
        winner.wait_for_times("relaying", tenures + 1).await;
        losers_link.heal();
        scenario.commit(&Event::many(500, 50)).await;
    }
    scenario.broker_link.heal();
    assert_eq!(scenario.check().await.delivered, 5000);
}

#[tokio::test]
async fn a_take_over_that_fails_halfway_still_resumes_from_the_stored_progress() {
    let setup = Setup {
        environment: &[("WALRELAY_UNROUTABLE", "wait")],
        bindings: &["bound"],
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let relay = scenario.run(&[]).await;
    let events = [Event::new("unbound"), Event::new("bound")];
    scenario.commit(&events).await;
    scenario.inbox.message(&events[1].id).await;
    relay.stop().await;

    // The relay takes a warning for a write that a standby may lack, and starts again.
    scenario.sql(
        "CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'once'; RETURN NULL; END $$;
         CREATE TRIGGER warn AFTER UPDATE ON walrelay.relay FOR EACH ROW
             WHEN (OLD.epoch = 1 AND NEW.epoch = 2) EXECUTE FUNCTION warn()",
    ).await;
    scenario.bind("unbound").await;
    let relay = scenario.run(&[]).await;
    relay.wait_for("ended with a warning").await;
    scenario.check().await;
    relay.stop().await;
    assert_eq!(scenario.check().await.duplicates, 0);
}

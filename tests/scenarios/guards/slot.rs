//! The slot is dropped, moved or invalidated.

use super::*;

/// Nobody can touch a slot that is held, so the relay is cut off or stopped meanwhile.
async fn assert_guarded(harm: &[&str], cause: &str) {
    for state in [RelayIs::CutOff, RelayIs::Stopped] {
        let scenario = Scenario::start().await;
        let relay = relay_that_is(state, &scenario).await;
        scenario.watch_slot(false);
        scenario.commit(&Event::many(10, 2)).await;
        for sql in harm {
            scenario.sql(&sql.replace("$name", &scenario.name)).await;
        }
        scenario.commit(&Event::many(10, 2)).await;
        assert_halted(&scenario, &relay, &format!("{} {cause}", scenario.name)).await;
        assert_recovers(&scenario).await;
    }
}

#[tokio::test]
async fn a_dropped_slot_stops_the_relay() {
    assert_guarded(&[DROP_SLOT], "is missing").await;
}

#[tokio::test]
async fn a_slot_that_was_made_anew_stops_the_relay() {
    let create = "SELECT pg_create_logical_replication_slot('$name', 'pgoutput')";
    assert_guarded(&[DROP_SLOT, create], "was moved").await;
}

#[tokio::test]
async fn an_advanced_slot_stops_the_relay() {
    let advance = "SELECT pg_replication_slot_advance('$name', pg_current_wal_lsn())";
    assert_guarded(&[advance], "was moved").await;
}

#[tokio::test]
async fn an_invalidated_slot_stops_the_relay_with_the_reason() {
    let scenario = Scenario::on(Postgres::private().await).await;
    let mut cases = vec![
        (RelayIs::Running, "max_slot_wal_keep_size", "wal_removed"),
        (RelayIs::Stopped, "max_slot_wal_keep_size", "wal_removed"),
    ];
    if Postgres::major() >= 18 {
        let setting = "idle_replication_slot_timeout";
        cases.push((RelayIs::Stopped, setting, "idle_timeout"));
    }
    for (state, setting, reason) in cases {
        let (strict, lenient, work) = match reason {
            "wal_removed" => ("1MB", "-1", "SELECT pg_switch_wal(); CHECKPOINT;"),
            _ => ("1s", "0", "CHECKPOINT;"),
        };
        let relay = relay_that_is(state, &scenario).await;
        scenario.broker_link.refuse();
        scenario.commit(&Event::many(10, 2)).await;
        scenario.postgres.set(setting, strict).await;
        let is_lost = "SELECT wal_status = 'lost' FROM pg_replication_slots";
        eventually("the slot is invalidated", async || {
            scenario.sql(work).await;
            scenario.value(is_lost).await == "t"
        })
        .await;
        scenario.postgres.set(setting, lenient).await;
        scenario.broker_link.heal();
        assert_halted(&scenario, &relay, &format!("was invalidated ({reason})")).await;
        assert_recovers(&scenario).await;
    }
}

#[tokio::test]
async fn init_does_not_adopt_a_slot_that_is_older_than_the_publication() {
    let scenario = without_init("").await;
    let name = &scenario.name;
    let create = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
    scenario.sql(&create).await;
    let refused = scenario.walrelay(&["init"]).output().await;
    refused.failure(2, &[&format!("slot named {name} exists"), "drop it"]);

    scenario.sql(DROP_SLOT).await;
    succeed(&scenario, &["init"]).await;
    relay_that_is(RelayIs::Running, &scenario).await;
}

//! Puts the broker ahead of what the relay has stored, which a crash does only by luck.

use tokio_postgres::Client;

use super::*;

/// A statement that meets the lock waits, and then fails as if the server had ended it.
const GATE: &str = "
    SELECT pg_advisory_lock(7, 7);
    DROP FUNCTION IF EXISTS stall CASCADE;
    CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF NOT pg_try_advisory_xact_lock_shared(7, 7) THEN
            PERFORM pg_advisory_xact_lock_shared(7, 7);
            RAISE admin_shutdown;
        END IF;
        RETURN NULL;
    END $$";

const LOCKS: &str = "FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = (7, 7)
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// While this lives, the relay can store no record of one kind.
pub struct Stall(Client);

impl Stall {
    /// Of events from the WAL, be they delivered or parked.
    pub async fn wal(scenario: &Scenario) -> Self {
        Self::wal_beyond(scenario, 0).await
    }

    /// The same, but for progress through the first `events` of a transaction.
    pub async fn wal_beyond(scenario: &Scenario, events: usize) -> Self {
        let moves = format!(
            "NEW.done_until > OLD.done_until OR (NEW.through_ordinal >= {events}
             AND (NEW.through_lsn, NEW.through_ordinal) IS DISTINCT FROM (OLD.through_lsn, OLD.through_ordinal))"
        );
        Self::at(scenario, "UPDATE", "relay", &moves).await
    }

    /// Of the delivery of this row, when it was read from the table.
    pub async fn row(scenario: &Scenario, event: &Event) -> Self {
        let is_meant = format!("OLD.event_id = '{}'", event.id);
        Self::at(scenario, "DELETE", "backlog", &is_meant).await
    }

    /// Of the delivery of dead letters.
    pub async fn letters(scenario: &Scenario) -> Self {
        Self::at(scenario, "DELETE", "dead_letter", "true").await
    }

    async fn at(scenario: &Scenario, change: &str, table: &str, condition: &str) -> Self {
        let client = scenario.client().await;
        let sql = format!(
            "{GATE}; CREATE TRIGGER stall AFTER {change} ON walrelay.{table}
             FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION stall()"
        );
        client.batch_execute(&sql).await.unwrap();
        Self(client)
    }

    /// Waits until the relay tries to store such a record.
    pub async fn until_met(&self, scenario: &Scenario) {
        let waits = format!("SELECT count(*) > 0 {LOCKS} AND NOT granted");
        scenario.until(&waits).await;
    }

    /// Kills the relay once it tries, so that the record is never stored.
    pub async fn kill(self, scenario: &Scenario, relay: &Relay) {
        self.until_met(scenario).await;
        relay.kill().await;
        drop(self.0);
        scenario
            .until(&format!("SELECT count(*) = 0 {LOCKS}"))
            .await;
    }
}

/// Leaves a killed relay which has delivered all of `events`, and has stored nothing of that.
pub async fn kill_ahead(scenario: &Scenario, flags: &[&str], events: &[Event]) {
    let relay = scenario.run(flags).await;
    let stall = Stall::wal(scenario).await;
    scenario.commit_in_batches(events, 10).await;
    scenario.check().await;
    stall.kill(scenario, &relay).await;
    let is_free = "SELECT count(*) = 0 FROM pg_replication_slots WHERE active AND database = current_database()";
    scenario.until(is_free).await;
}

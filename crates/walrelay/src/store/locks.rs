//! Who is at work under a name. Each lock lasts as long as its connection.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Store;
use crate::failure::{Failure, Result};

// The first key of an advisory lock. The second is the hash of the name.
pub(super) const PRESENT: &str = "hashtext('walrelay present')";
pub(super) const POLLING: &str = "hashtext('walrelay')";
pub(super) const RESHARDING: &str = "hashtext('walrelay reshard')";

/// A `from` clause, for a name in SQL.
pub(super) fn holders(lock: &str, name: &str) -> String {
    format!(
        "from pg_locks join pg_database d on d.oid = database
        where locktype = 'advisory' and granted and datname = current_database()
            and (classid, objid, objsubid) = ({lock}::oid, hashtext({name})::oid, 2)"
    )
}

impl Store {
    /// Shows, for as long as this connection lasts, that a relay holds the slot or wants it.
    pub async fn announce_relay(&self) -> Result<()> {
        let sql = &format!("select pg_advisory_lock_shared({PRESENT}, hashtext($1))");
        self.run(sql, &[&self.name]).await
    }

    pub async fn connected_relays(&self) -> Result<i64> {
        let sql = format!("select count(*) {}", holders(PRESENT, "$1"));
        self.value(&sql, &[&self.name]).await
    }

    /// Takes the lock that lets one polling relay be active, for as long as this connection answers.
    pub async fn try_lock(&self, timeout: Duration) -> Result<bool> {
        self.script(&format!(
            "set idle_session_timeout = {}",
            timeout.as_millis()
        ))
        .await?;
        self.value(
            &format!("select pg_try_advisory_lock({POLLING}, hashtext($1))"),
            &[&self.name],
        )
        .await
    }

    /// The process that holds the slot, or a polling relay's lock.
    /// One whose client has just gone gets a moment to let go.
    pub async fn slot_holder(&self) -> Result<Option<i32>> {
        let sql = &format!(
            "select max(pid) from (
                select active_pid as pid from pg_replication_slots where slot_name = $1::text and database = current_database()
                union all select pid {}) holders",
            holders(POLLING, "$1")
        );
        let deadline = Instant::now() + Duration::from_secs(3);
        loop {
            match self.value(sql, &[&self.name]).await? {
                Some(_) if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                holder => return Ok(holder),
            }
        }
    }

    /// Waits until no other `reshard` of this name runs, and keeps them out while this connection lasts.
    pub async fn lock_family(&self) -> Result<()> {
        let sql = &format!("select pg_advisory_lock({RESHARDING}, hashtext($1))");
        self.run(sql, &[&self.family]).await
    }

    pub async fn ensure_stopped(&self) -> Result<()> {
        self.slot_holder().await?.map_or(Ok(()), |pid| {
        Err(Failure::NeedsOperator(format!(
            "the relay is active, in use by pid {pid}; stop every `walrelay run` of this name first"
        )))
    })
    }
}

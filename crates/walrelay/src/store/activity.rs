//! Who is in whose way on the server.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Store;
use crate::failure::Result;

impl Store {
    pub async fn backend_pid(&self) -> Result<i32> {
        self.value("select pg_backend_pid()", &[]).await
    }

    pub async fn role(&self) -> Result<String> {
        self.value("select current_user::text", &[]).await
    }

    /// The process that holds the slot, or a polling relay's lock.
    /// One whose client has just gone gets a moment to let go.
    pub async fn slot_holder(&self) -> Result<Option<i32>> {
        let sql = "select max(pid) from (
                select active_pid as pid from pg_replication_slots where slot_name = $1::text and database = current_database()
                union all
                select pid from pg_locks join pg_database d on d.oid = database
                where locktype = 'advisory' and granted and datname = current_database()
                    and (classid, objid, objsubid) = (hashtext('walrelay')::oid, hashtext($1)::oid, 2)) holders";
        let deadline = Instant::now() + Duration::from_secs(3);
        loop {
            match self.value(sql, &[&self.name]).await? {
                Some(_) if Instant::now() < deadline => sleep(Duration::from_millis(20)).await,
                holder => return Ok(holder),
            }
        }
    }

    /// A description of each transaction that `pid` waits for.
    pub async fn blockers_of(&self, pid: i32) -> Result<Vec<String>> {
        let sql = "
            select case blocker when 0 then 'a prepared transaction, listed in pg_prepared_xacts'
                else concat('pid ', blocker, ' of role ' || quote_ident(usename), ', open since ' || xact_start) end
            from unnest(pg_blocking_pids($1)) blocker left join pg_stat_activity on pid = blocker";
        self.texts(sql, &[&pid]).await
    }
}

//! Who is in whose way on the server.

use super::Store;
use crate::failure::Result;

impl Store {
    pub async fn backend_pid(&self) -> Result<i32> {
        self.value("select pg_backend_pid()", &[]).await
    }

    pub async fn role(&self) -> Result<String> {
        self.value("select current_user::text", &[]).await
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

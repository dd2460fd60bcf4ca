//! What `check` asks of the server. Every query only reads, and needs no `walrelay` schema.

use walrelay_postgres::tokio_postgres::Row;

use super::Store;
use crate::failure::Result;

pub struct Server {
    /// Such as 170006.
    pub version: i32,
    /// Quoted by the server, as is `database`.
    pub role: String,
    pub database: String,
    pub application: String,
    pub wal_level: String,
    /// None on a release that allows every plugin.
    pub output_plugins: Option<String>,
    pub slots: Capacity,
    pub senders: Capacity,
    /// None if there is no limit.
    pub wal_limit: Option<String>,
    pub idle_slot_timeout: Option<String>,
    pub has_publication: bool,
    pub slot: Option<Slot>,
    pub standbys: Standbys,
}

pub struct Capacity {
    pub used: i64,
    pub most: i64,
}

pub struct Slot {
    pub is_active: bool,
    pub fails_over: bool,
}

pub struct Standbys {
    pub any_is_connected: bool,
    pub slots: Vec<String>,
    pub synchronous_names: String,
    /// The entries of `synchronized_standby_slots`.
    pub awaited: Vec<String>,
    /// Those of them that no standby is reading.
    pub absent: Vec<String>,
}

#[derive(PartialEq)]
pub struct OpenTransaction {
    xid: String,
    pub description: String,
    /// A statement that ends it.
    pub ending: String,
}

/// The standbys' slots that Postgres waits for before it feeds a failover slot, and those not in use.
pub(super) const AWAITED_SLOTS: &str = r#"
    select awaited, array(select name from unnest(awaited) name where not exists (
        select from pg_replication_slots where slot_name = name and slot_type = 'physical' and active)) as absent
    from array_remove(regexp_split_to_array(
        lower(coalesce(current_setting('synchronized_standby_slots', true), '')), '[\s,"]+'), '') awaited"#;

const SURVEY: &str = r#"
    select current_setting('server_version_num')::integer as version,
        quote_ident(current_user) as role, quote_ident(current_database()) as database,
        current_setting('application_name') as application, current_setting('wal_level') as wal_level,
        (select setting from pg_settings where name = 'output_plugin_libraries') as output_plugins,
        (select count(*) from pg_replication_slots) as slots, current_setting('max_replication_slots')::bigint as max_slots,
        (select count(*) from pg_stat_replication) as senders, current_setting('max_wal_senders')::bigint as max_senders,
        nullif(current_setting('max_slot_wal_keep_size', true), '-1') as wal_limit,
        nullif(current_setting('idle_replication_slot_timeout', true), '0') as idle_slot_timeout,
        exists (select from pg_publication where pubname = $2::text) as has_publication,
        s.active, coalesce(to_jsonb(s) -> 'failover' = 'true', false) as fails_over,
        exists (select from pg_stat_replication join pg_stat_activity using (pid) where datid is null) as has_standby,
        array(select slot_name::text from pg_replication_slots
            where slot_type = 'physical' and not temporary order by 1) as standby_slots,
        current_setting('synchronous_standby_names') as synchronous_names, awaited, absent
    from awaited_slots
        left join pg_replication_slots s on slot_name = $1::text"#;

impl Store {
    pub async fn survey(&self) -> Result<Server> {
        let row = self
            .one(
                &format!("with awaited_slots as ({AWAITED_SLOTS}) {SURVEY}"),
                &[&self.name, &self.publication],
            )
            .await?;
        let capacity = |used, most| -> Result<_> {
            Ok(Capacity {
                used: row.try_get(used)?,
                most: row.try_get(most)?,
            })
        };
        let fails_over = row.try_get("fails_over")?;
        Ok(Server {
            version: row.try_get("version")?,
            role: row.try_get("role")?,
            database: row.try_get("database")?,
            application: row.try_get("application")?,
            wal_level: row.try_get("wal_level")?,
            output_plugins: row.try_get("output_plugins")?,
            slots: capacity("slots", "max_slots")?,
            senders: capacity("senders", "max_senders")?,
            wal_limit: row.try_get("wal_limit")?,
            idle_slot_timeout: row.try_get("idle_slot_timeout")?,
            has_publication: row.try_get("has_publication")?,
            slot: row
                .try_get::<_, Option<_>>("active")?
                .map(|is_active| Slot {
                    is_active,
                    fails_over,
                }),
            standbys: Standbys {
                any_is_connected: row.try_get("has_standby")?,
                slots: row.try_get("standby_slots")?,
                synchronous_names: row.try_get("synchronous_names")?,
                awaited: row.try_get("awaited")?,
                absent: row.try_get("absent")?,
            },
        })
    }

    /// The transactions that have written, in any database, oldest first. A new slot waits for each.
    pub async fn open_transactions(&self) -> Result<Vec<OpenTransaction>> {
        let sql = "
            select xid::text, description, ending from (
                select backend_xid, concat('pid ', pid, ' of role ' || quote_ident(usename),
                        ', open since ' || date_trunc('second', xact_start)),
                    format('SELECT pg_terminate_backend(%s)', pid)
                from pg_stat_activity where backend_xid is not null
                union all
                select transaction, format('%L, prepared at %s', gid, date_trunc('second', prepared)),
                    format('COMMIT PREPARED %1$L or ROLLBACK PREPARED %1$L in database %2$I', gid, database)
                from pg_prepared_xacts) open (xid, description, ending)
            order by age(xid) desc";
        let read = |row: &Row| {
            Ok(OpenTransaction {
                xid: row.try_get(0)?,
                description: row.try_get(1)?,
                ending: row.try_get(2)?,
            })
        };
        self.query(sql, &[]).await?.iter().map(read).collect()
    }

    pub async fn is_logged(&self, table: &str) -> Result<bool> {
        let sql = "select from pg_class where oid = to_regclass($1) and relpersistence = 'p' and relkind in ('r', 'p')";
        Ok(!self.query(sql, &[&table]).await?.is_empty())
    }
}

impl Capacity {
    pub fn free(&self) -> i64 {
        (self.most - self.used).max(0)
    }
}

//! Notices the changes after which the stream would go on, and silently lack events.
//!
//! Postgres sends no sign of most of them. So a position is stored only after an inspection that was
//! made after that position was received. The query takes no lock on the outbox.

use std::cell::RefCell;
use std::collections::HashSet;

use walrelay_postgres::Lsn;
use walrelay_postgres::tokio_postgres::{Row, Statement};

use super::Store;
use super::inspection::Inspection;
use crate::config::{Options, word};
use crate::failure::{Damage, Failure, Result};

const INSPECT: &str = "
    with recursive named as (select name, to_regclass(name)::oid as oid from unnest($2::text[]) name),
        parts (oid, is_root) as (
            select oid, true from named union all select inhrelid, false from pg_inherits, parts where inhparent = oid)
    select r.source, r.source = 'poll' as polls, r.shards, r.turn, r.message_key, r.publication, r.phase, r.halted, r.epoch, r.discards, due.count as due, due.latest, now(),
        exists (select from walrelay.outbox o, lateral (select from walrelay.backlog
            where outbox = o.id and pace is not null order by id limit 1) b where o.relay = r.name)
            or (select pace from walrelay.dead_letter where relay = r.name and pace is not null
                order by history, commit_lsn, ordinal limit 1) is not null as has_paced,
        r.system_id = (select system_identifier from pg_control_system()) as same_cluster,
        (select min(name) from named where not exists (
            select from walrelay.outbox where relay = r.name and table_oid = named.oid and ready)) as unknown_table,
        array(select name from walrelay.outbox where relay = r.name and not exists (
            select from named where oid = table_oid)) as left_out,
        r.publication_oid is not distinct from p.oid as same_publication,
        coalesce(case when r.adopted_publication then adopted.entries @> r.publication_members
            else p.members @> r.publication_members and p.members <@ r.publication_members
            end, false) as same_shape,
        adopted.gap,
        (select min(o.name) from walrelay.outbox o, unnest(array[key_column, id_column]) needed
            where o.relay = r.name and needed is not null and not exists (
                select from pg_attribute where (attrelid, attname) = (table_oid, needed))) as lost_share,
        (select min(other.relay) from walrelay.outbox o join walrelay.outbox other using (table_oid)
                join walrelay.relay sibling on sibling.name = other.relay
            where r.shards > 1 and o.relay = r.name and (sibling.family, sibling.shards) = (r.family, r.shards)
                and (o.key_column, o.id_column) is distinct from (other.key_column, other.id_column)) as dissenter,
        array(select attname::text from named join pg_attribute on attrelid = oid and attnum > 0
            where r.shards > 1 order by attrelid, attnum) as shared_columns,
        walrelay.relay_can_pick() as can_pick,
        r.publication_version is not distinct from p.version as same_version,
        exists (select from pg_publication_rel m join walrelay.outbox on table_oid = prrelid and relay = r.name
            where prpubid = p.oid and m.oid <> all (r.publication_members)) as republished,
        (select min(oid::regclass::text) from parts join pg_class using (oid)
            where r.source = 'wal' and (relpersistence <> 'p' and relkind <> 'p' or relkind = 'f'
                or not is_root and not relispartition)) as unpublished,
        s.slot_name is not null as has_slot,
        s.database is not distinct from current_database() as slot_is_local,
        coalesce(s.plugin = 'pgoutput' and not s.temporary and not s.two_phase, false) as slot_is_ours,
        coalesce(to_jsonb(s) ->> 'invalidation_reason', case when s.wal_status = 'lost' then 'wal_removed' end) as invalid,
        s.active_pid, s.restart_lsn,
        case r.source when 'wal' then current_setting('synchronous_standby_names') else '' end as standbys,
        current_setting('application_name') as application
    from walrelay.relay r
        left join walrelay.publication p on p.name = r.publication and r.source = 'wal'
        left join pg_replication_slots s on s.slot_name = r.name and r.source = 'wal',
        lateral (select min(gap) as gap, coalesce(array_agg(entry), '{}') as entries
            from walrelay.outbox o, walrelay.coverage(p.oid, o.table_oid) left join unnest(entries) entry on true
            where o.relay = r.name and r.adopted_publication) adopted,
        lateral (select count(*), max(due_at) as latest from walrelay.dead_letter
            where relay = r.name and due_at <= now() and not sending) due
    where r.name = $1";

pub struct Guard<'a> {
    store: &'a Store,
    tables: Vec<&'a str>,
    options: &'a Options,
    statement: Statement,
    /// Those of a shard's tables when the share was last found right. A new one may be a key.
    shared_columns: RefCell<Vec<String>>,
}

impl Store {
    pub async fn guard<'a>(&'a self, options: &'a Options) -> Result<Guard<'a>> {
        let tables = options.table_names();
        let mut found = HashSet::new();
        for table in &tables {
            if self
                .find_table(table)
                .await?
                .is_some_and(|name| !found.insert(name))
            {
                return Err(Failure::Usage(format!(
                    "two [[outbox]] sections name {table}; keep one, or give each a relay with its own --name"
                )));
            }
        }
        Ok(Guard {
            store: self,
            tables,
            options,
            shared_columns: RefCell::default(),
            statement: self.timed(self.session.prepare(INSPECT)).await?,
        })
    }

    pub async fn inspect_fully(&self, options: &Options) -> Result<Inspection> {
        self.guard(options).await?.inspect_fully().await
    }

    /// Whether the slot is ahead of the stored position, which no report of ours can be.
    async fn slot_was_moved(&self) -> Result<bool> {
        // The slot first: an active relay moves it only after it has stored the position.
        let sql =
            "select max(confirmed_flush_lsn) from pg_replication_slots where slot_name = $1::text";
        let confirmed: Option<Lsn> = self.value(sql, &[&self.name]).await?;
        let sql = "select coalesce(position < $2 and not awaits_handover, false) from walrelay.relay where name = $1";
        self.value(sql, &[&self.name, &confirmed]).await
    }
}

impl Guard<'_> {
    /// Fails on anything that forbids relaying.
    pub async fn check(&self) -> Result<Inspection> {
        self.inspect().await?.ensure_sound()
    }

    /// Also compares the slot's position, which cannot be moved by others while a relay holds it.
    pub async fn inspect_fully(&self) -> Result<Inspection> {
        let mut inspection = self.inspect().await?;
        if inspection.slot_is_usable && self.store.slot_was_moved().await? {
            inspection.slot_is_usable = false;
            inspection.damage = Some(Damage::SlotMoved(self.store.name.clone()));
        }
        Ok(inspection)
    }

    async fn inspect(&self) -> Result<Inspection> {
        let Self {
            store,
            tables,
            statement,
            ..
        } = self;
        let row = store
            .timed(store.session.query_opt(statement, &[&store.name, tables]))
            .await?;
        let is_in_turn = |row: &Row| row.try_get("turn").is_ok_and(|turn: &str| turn != "past");
        let Some(row) = row.filter(is_in_turn) else {
            store.ensure_turn().await?;
            return Err(store.not_set_up());
        };
        self.ensure_set_up_alike(&row)?;
        let mut inspection = Inspection::read(&row, store)?;
        let columns: Vec<String> = row.try_get("shared_columns")?;
        if inspection.damage.is_none() && *self.shared_columns.borrow() != columns {
            match store.changed_share(self.options).await? {
                Some(table) => inspection.damage = Some(Damage::ShareChanged(table)),
                None => *self.shared_columns.borrow_mut() = columns,
            }
        }
        Ok(inspection)
    }

    /// Refuses settings that differ from those that were fixed at set-up.
    fn ensure_set_up_alike(&self, row: &Row) -> Result<()> {
        let Self { store, options, .. } = self;
        let is = |column| row.try_get::<_, bool>(column);
        if row.try_get::<_, &str>("phase")? == "new" {
            return Err(store.not_set_up());
        }
        if row.try_get::<_, i32>("shards")? != store.shard.count {
            return Err(Failure::Usage(format!(
                "the name {} is that of a relay with another number of shards; choose another --name",
                store.name
            )));
        }
        if options.database.message_prefix.is_some() && !store.shard.is_whole() {
            let key_column: Option<String> = row.try_get("message_key")?;
            if key_column != options.outbox.columns.key_column {
                return Err(Failure::Usage(format!(
                    "the shards divide logical messages by --key-column {}; go back to that, or `walrelay reshard` to 0/1 first",
                    key_column.as_deref().unwrap_or("left out")
                )));
            } else if !is("can_pick")? {
                return Err(Failure::Usage(
                    "shards can divide logical messages only in a UTF8 database on a little-endian server; leave out --message-prefix or --shard".into(),
                ));
            }
        }
        let source: &str = row.try_get("source")?;
        if source != word(&options.database.source) {
            return Err(Failure::Usage(format!(
                "relay {} was set up with --source {source}; give that, or `walrelay remove` it and set it up anew",
                store.name
            )));
        }
        let publication: &str = row.try_get("publication")?;
        if publication != store.publication {
            return Err(Failure::Usage(format!(
                "relay {} was set up with --publication {publication}; give that, or `walrelay remove` it and set it up anew",
                store.name
            )));
        }
        if is("has_slot")? && !is("slot_is_local")? {
            return Err(Failure::NeedsOperator(format!(
                "slot {} belongs to another database of this cluster; give this one a relay with another --name",
                store.name
            )));
        }
        Ok(())
    }
}

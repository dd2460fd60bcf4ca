//! What a relay tells of itself, and what `status` reads. No query here grows with the dead letters.

use std::time::SystemTime;

use walrelay_postgres::Lsn;
use walrelay_postgres::tokio_postgres::Row;

use super::locks::{POLLING, PRESENT, holders};
use super::survey::AWAITED_SLOTS;
use super::{Outbox, Store};
use crate::config::Options;
use crate::failure::Result;
use crate::status::{ActiveRelay, Blocker, LetterCounts, Status, Waiting, Wal};

/// A transaction is long after a minute, or sooner if much WAL is kept for it. Another role's start
/// time is hidden without pg_read_all_stats, and then the slot's horizon has to point at it.
const STATUS: &str = "
    select now(), r.source = 'poll' as polls, locks.relays, serving, r.holder_name, r.held_since, r.position,
        (pg_current_wal_lsn() - r.position)::bigint as lag,
        (pg_current_wal_lsn() - s.restart_lsn)::bigint as retained, s.safe_wal_size,
        case when serving then r.blocker end as blocker, standby.since is not null as awaits_standby,
        coalesce(to_jsonb(s) -> 'failover' = 'true' and (select absent <> '{}' from awaited_slots), false) as is_held,
        r.ends_at is not null as is_cut, long.found as has_long, long.pid as long_pid,
        least(case when locks.relays > 0 then r.waiting_since end, standby.since,
            (select min(done_until) from walrelay.relay where family = r.family and turn = 'next' and r.ends_at is not null),
            (select min(queued_at) from walrelay.outbox o, lateral (
                select * from walrelay.backlog where outbox = o.id order by id limit 1) b
            where o.relay = r.name and (coalesce(pace, 0) = 0 or not serving)),
            (select due_at from (
                select reason, due_at from walrelay.dead_letter
                where relay = r.name and due_at <= now() order by due_at limit 1) due
            where reason = 'scheduled')) as waiting_since
    from walrelay.relay r cross join locks
        left join pg_replication_slots s on s.slot_name = r.name and r.source = 'wal'
        cross join lateral (select locks.relays > 0 and (s.active_pid is not null or locks.pollers > 0) as serving,
            r.position - s.restart_lsn > 64 * 1024 * 1024 as pinned) state
        cross join (select min(query_start) as since from pg_stat_activity
            where wait_event = 'SyncRep' and datname = current_database() and query like '%walrelay.relay%'
                and query_start < now() - interval '2 s') standby
        left join lateral (
            select true as found, pid from (
                select pid, backend_xid, xact_start from pg_stat_activity where backend_xid is not null
                union all select null, transaction, prepared from pg_prepared_xacts) open (pid, xid, since)
            where s.restart_lsn is not null and coalesce(
                since < now() - case when pinned then interval '3 s' else interval '1 min' end,
                pinned and age(xid) >= age(s.catalog_xmin))
            order by age(xid) desc limit 1) long on true
    where r.name = $1";

impl Store {
    /// Writes only what is news, and waits for no standby.
    pub async fn note(
        &self,
        epoch: i64,
        blocker: Option<&Blocker>,
        waiting_since: Option<SystemTime>,
    ) -> Result<()> {
        let sql = "update walrelay.relay set blocker = $3, waiting_since = $4
            where name = $1 and epoch = $2 and (blocker, waiting_since) is distinct from ($3, $4)
            returning set_config('synchronous_commit', 'off', true)";
        let blocker = blocker.map(|blocker| serde_json::json!(blocker).to_string());
        self.run(sql, &[&self.name, &epoch, &blocker, &waiting_since])
            .await
    }

    pub async fn status(&self) -> Result<Status> {
        let sql = format!(
            "with locks as (select (select count(*) {}) as relays, (select count(*) {}) as pollers),
                awaited_slots as ({AWAITED_SLOTS}) {STATUS}",
            holders(PRESENT, "$1"),
            holders(POLLING, "$1"),
        );
        let found = self.query(&sql, &[&self.name]).await?;
        let row = found.first().ok_or_else(|| self.not_set_up())?;
        let is_active: bool = row.try_get("serving")?;
        let holder = row
            .try_get::<_, Option<_>>("holder_name")?
            .zip(row.try_get("held_since")?);
        Ok(Status {
            now: row.try_get("now")?,
            polls: row.try_get("polls")?,
            active: holder
                .filter(|_| is_active)
                .map(|(process, since)| ActiveRelay { process, since }),
            standbys: row.try_get::<_, i64>("relays")? - i64::from(is_active),
            wal: wal(row)?,
            waiting: match row.try_get("waiting_since")? {
                Some(time) => Waiting::Since(time),
                None if row.try_get("is_held")? => {
                    Waiting::Unknown("Postgres holds the stream back for a standby".into())
                }
                None => Waiting::Nothing,
            },
            letters: self.letter_counts().await?,
            blocker: blocker(row)?,
        })
    }

    pub async fn letter_counts(&self) -> Result<LetterCounts> {
        let sql = "select reason, sum(count)::bigint from walrelay.letter_count where relay = $1 group by 1";
        let rows = self.query(sql, &[&self.name]).await?;
        let counts = rows
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)));
        counts.collect::<Result<_>>().map(LetterCounts)
    }

    /// Every table that the relay is set up for. One that the settings do not name has the general ones.
    pub async fn stored_outboxes(&self, options: &Options) -> Result<Vec<Outbox>> {
        let sql = "select table_oid::regclass::text, (
                select min(given) from unnest($2::text[]) given where to_regclass(given) = table_oid)
            from walrelay.outbox where relay = $1";
        let given = options.table_names();
        let mut outboxes = Vec::new();
        for row in self.query(sql, &[&self.name, &given]).await? {
            let name: Option<&str> = row.try_get(1)?;
            let named = options
                .outboxes
                .iter()
                .find(|outbox| Some(outbox.table.as_str()) == name);
            let mut settings = named.unwrap_or(&options.outbox).clone();
            settings.table = row.try_get(0)?;
            outboxes.push(self.outbox(&settings).await?);
        }
        Ok(outboxes)
    }
}

fn wal(row: &Row) -> Result<Option<Wal>> {
    let bytes = |column| -> Result<_> {
        let count: Option<i64> = row.try_get(column)?;
        Ok(count.map(|count| count.max(0).cast_unsigned()))
    };
    let position: Option<Lsn> = row.try_get("position")?;
    let (Some(position), Some(lag), Some(retained)) = (position, bytes("lag")?, bytes("retained")?)
    else {
        return Ok(None);
    };
    Ok(Some(Wal {
        position,
        lag,
        retained,
        room: bytes("safe_wal_size")?,
    }))
}

/// A relay that waits for a standby cannot write so, and a long transaction is not its to see.
fn blocker(row: &Row) -> Result<Option<Blocker>> {
    let stored: Option<&str> = row.try_get("blocker")?;
    Ok(
        if row.try_get("awaits_standby")? || row.try_get("is_held")? {
            Some(Blocker::Standby)
        } else if !row.try_get("serving")? {
            Some(Blocker::NoRelay)
        } else if let Some(blocker) = stored.and_then(|json| serde_json::from_str(json).ok()) {
            Some(blocker)
        } else if row.try_get("is_cut")? {
            Some(Blocker::Resharding)
        } else {
            let pid = row.try_get("long_pid")?;
            row.try_get::<_, Option<bool>>("has_long")?
                .map(|_| Blocker::LongTransaction { pid })
        },
    )
}

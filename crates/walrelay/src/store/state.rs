//! The relay's row: who holds it, and how far it has come.

use std::time::SystemTime;

use walrelay_core::ledger::Progress;
use walrelay_postgres::Lsn;
use walrelay_postgres::tokio_postgres::Row;
use walrelay_postgres::tokio_postgres::types::Type;

use super::Store;
use crate::failure::{Failure, Result};
use crate::source::Position;

pub struct State {
    /// False until slot.sql has run.
    pub is_set_up: bool,
    /// Whether the slot and the publication were taken over, rather than made.
    pub adopted_slot: bool,
    pub adopted_publication: bool,
    /// Drawn at set-up and at each recovery.
    pub incarnation: i64,
    pub history: i32,
    pub epoch: i64,
    /// The process whose ledger is in step with this state.
    pub holder: Option<i64>,
    /// How many records were stored.
    pub writes: i64,
    /// Those that parked an event, as the stream sink names them.
    pub parkings: Vec<i64>,
    /// None without a slot.
    pub position: Option<Lsn>,
    /// Every event committed up to then is done.
    pub done_until: SystemTime,
    pub progress: Progress<Position>,
    /// Up to here the slot may hold rows that are in the backlog too.
    pub overlap_until: Option<Lsn>,
}

pub(super) const LOST_EPOCH: Failure = Failure::Interrupted("another relay has taken over");

impl Store {
    pub async fn state(&self) -> Result<State> {
        State::read(
            &self
                .one(
                    "select * from walrelay.relay where name = $1",
                    &[&self.name],
                )
                .await?,
        )
    }

    /// Raises the epoch, which voids every write of earlier holders. Any holder but this one is cleared.
    /// An adopted slot is its last reader's to move until a relay first takes it.
    pub async fn take_over(&self, holder: Option<i64>) -> Result<State> {
        let sql = "
            update walrelay.relay set epoch = epoch + 1, holder = case when holder = $2 then holder end,
                holder_name = $3, held_since = now(), awaits_handover = false,
                position = case when not awaits_handover then position
                    else (select confirmed_flush_lsn from pg_replication_slots where slot_name = name) end
            where name = $1 returning *";
        let host = whoami::hostname().unwrap_or_default();
        let process = format!("{host} pid {}", std::process::id());
        State::read(
            &self
                .durably(self.one(sql, &[&self.name, &holder, &process]))
                .await?,
        )
    }

    pub async fn rename_producers(&self) -> Result<()> {
        let sql = "update walrelay.relay set incarnation = default where name = $1";
        self.durably(self.run(sql, &[&self.name])).await
    }

    /// Only once its ledger is loaded: a take-over that failed halfway must not pass for that.
    pub async fn set_holder(&self, epoch: i64, holder: i64) -> Result<()> {
        let sql = "update walrelay.relay set holder = $3 where name = $1 and epoch = $2";
        self.run(sql, &[&self.name, &epoch, &holder]).await
    }

    /// Returns a position up to which the synchronous standbys have the WAL. It is past every commit
    /// that the stream has brought so far. Only a real write waits for them.
    pub async fn barrier(&self, epoch: i64) -> Result<Lsn> {
        let sql = "update walrelay.relay set epoch = epoch where name = $1 and epoch = $2
            returning pg_current_wal_insert_lsn()";
        let params = [(&self.name as _, Type::TEXT), (&epoch as _, Type::INT8)];
        let written = self
            .durably(self.timed(self.session.query_typed(sql, &params)))
            .await?;
        Ok(written.first().ok_or(LOST_EPOCH)?.try_get(0)?)
    }

    /// Makes a stop outlast a restart, where its cause leaves no trace.
    pub async fn halt(&self, cause: &str) -> Result<()> {
        self.run(
            "update walrelay.relay set halted = $2 where name = $1",
            &[&self.name, &cause],
        )
        .await
    }

    pub async fn end_overlap(&self, until: Lsn) -> Result<()> {
        let sql =
            "update walrelay.relay set overlap_until = null where name = $1 and overlap_until = $2";
        self.run(sql, &[&self.name, &until]).await
    }
}

impl State {
    fn read(row: &Row) -> Result<Self> {
        let position = |(lsn, ordinal): (Lsn, i64)| Position {
            commit_lsn: lsn,
            ordinal,
        };
        let through = row
            .try_get::<_, Option<_>>("through_lsn")?
            .zip(row.try_get("through_ordinal")?);
        let lsns: Vec<Lsn> = row.try_get("except_lsns")?;
        let except = lsns
            .into_iter()
            .zip(row.try_get::<_, Vec<i64>>("except_ordinals")?);

        Ok(Self {
            is_set_up: row.try_get::<_, &str>("phase")? != "new",
            adopted_slot: row.try_get("adopted_slot")?,
            adopted_publication: row.try_get("adopted_publication")?,
            incarnation: row.try_get("incarnation")?,
            history: row.try_get("history")?,
            epoch: row.try_get("epoch")?,
            holder: row.try_get("holder")?,
            writes: row.try_get("writes")?,
            parkings: row.try_get("parkings")?,
            position: row.try_get("position")?,
            done_until: row.try_get("done_until")?,
            progress: Progress {
                through: through.map(position),
                except: except.map(position).collect(),
            },
            overlap_until: row.try_get("overlap_until")?,
        })
    }
}

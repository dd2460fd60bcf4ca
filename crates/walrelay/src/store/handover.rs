//! Passes the events from one set of shards to the next, at one point in the WAL.
//!
//! The next set's slots are older than that point, and start at it. The present set stops there:
//! the point is a logical message, and a relay that meets one asks whether it ends its turn.
//! One transaction then swaps the sets, so a key is never in the hands of two.

use walrelay_postgres::Lsn;

use super::Store;
use super::locks::RESHARDING;
use crate::failure::{DEADLOCK_DETECTED, Failure, LOCK_NOT_AVAILABLE, Result};

pub const MARKER_PREFIX: &str = "walrelay";

const CONTENDED: &[&str] = &[LOCK_NOT_AVAILABLE, DEADLOCK_DETECTED];

const UNFINISHED: &str = "
    select shard, ends_at is null or coalesce(position > ends_at, false), work
    from walrelay.relay r, lateral (select case
        when position <> ends_at then 'the events in its slot'
        when exists (select from walrelay.outbox o join walrelay.backlog on outbox = o.id where relay = r.name)
            then 'its queued rows'
        when exists (select from walrelay.dead_letter where relay = r.name and sending)
            then 'the dead letters that it is sending'
        end) left_over (work)
    where family = $1 and turn = 'now' and (work is not null or ends_at is null) order by 2 desc, shard";

/// A key's letters were all in one shard. They keep their order, before all that the next set parks.
const MOVE_LETTERS: &str = "
    update walrelay.dead_letter d set relay = heir.name, history = moved.history, ordinal = moved.ordinal,
        run = null, serial = null,
        outbox = coalesce((select same.id * sign(d.outbox) from walrelay.outbox old join walrelay.outbox same using (table_oid)
            where old.id = abs(d.outbox) and same.relay = heir.name), d.outbox)
    from (select l.id, l.history - r.history - 1 as history,
            row_number() over (partition by l.history - r.history, commit_lsn order by ordinal, l.id) as ordinal
        from walrelay.dead_letter l join walrelay.relay r on r.name = relay where family = $1 and turn = 'now') moved,
        walrelay.relay heir
    where d.id = moved.id and heir.family = $1 and heir.turn = 'next'
        and heir.shard = walrelay.shard_of(d.key, d.event_id, heir.shards)";

/// Any shard can mark a row. Each needs the receipt, or it would poll the row again, but one counts the failures.
const MOVE_RECEIPTS: &str = "
    with taken as (
        delete from walrelay.receipt p using walrelay.outbox o, walrelay.relay r
        where o.id = p.outbox and r.name = o.relay and family = $1 and turn = 'now' returning p.*, table_oid)
    insert into walrelay.receipt (outbox, event_ids, sent, failures, horizon, created_at)
    select o.id, event_ids, sent, case shard when 0 then failures else array_fill(0, array[cardinality(failures)]) end,
        horizon, created_at
    from taken join walrelay.outbox o using (table_oid) join walrelay.relay r on r.name = o.relay
    where family = $1 and turn = 'next' order by taken.id";

const SWAP: &str = "
    with fenced as (update walrelay.schema_version set readable_from = 2 where version = 2)
    update walrelay.relay set turn = case turn when 'next' then 'now' else 'past' end, epoch = epoch + 1,
        position = (select max(position) from walrelay.relay where family = $1 and turn = 'now')
    where family = $1";

pub struct Unfinished {
    pub index: i32,
    pub work: String,
}

impl Store {
    /// Ends the present set's turn at this point in the WAL.
    pub async fn cut(&self) -> Result<Lsn> {
        // The rows are locked first, so a relay that meets the marker waits for the commit.
        let sql = "
            with locked as (select count(*) from (
                    select from walrelay.relay where family = $1 and turn = 'now' for update) present),
                marker as (select pg_logical_emit_message(false, $2, '') as lsn from locked where count > 0)
            update walrelay.relay set ends_at = lsn from marker where family = $1 and turn = 'now' returning lsn";
        let rows = self
            .durably(self.query(sql, &[&self.family, &MARKER_PREFIX]))
            .await?;
        let row = rows.first().ok_or_else(|| self.not_set_up())?;
        Ok(row.try_get(0)?)
    }

    /// Lets the present set go on past its cut, unless another connection's `reshard` is at work.
    pub async fn lift_cut(&self) -> Result<()> {
        let sql = &format!(
            "update walrelay.relay set ends_at = null where family = $1 and turn = 'now' and ends_at is not null
                and pg_try_advisory_xact_lock({RESHARDING}, hashtext($1))"
        );
        self.run(sql, &[&self.family]).await
    }

    /// Whether this relay's turn ends there. Any role can write a marker, so only this counts.
    pub async fn ends_at(&self, marker: Lsn) -> Result<bool> {
        let sql =
            "select coalesce(ends_at = $2, false) from walrelay.relay where name = $1 for share";
        let rows = self.query(sql, &[&self.name, &marker]).await?;
        // A relay that has been dropped has no turn either.
        Ok(rows.first().map_or(Ok(true), |row| row.try_get(0))?)
    }

    /// For a slot that holds no event before the cut.
    pub async fn skip_to_cut(&self) -> Result<()> {
        let sql =
            "update walrelay.relay set position = ends_at where name = $1 and position < ends_at";
        self.run(sql, &[&self.name]).await
    }

    /// What the present shards have yet to deliver.
    pub async fn unfinished(&self) -> Result<Vec<Unfinished>> {
        let mut shards = Vec::new();
        for row in self.query(UNFINISHED, &[&self.family]).await? {
            let index = row.try_get(0)?;
            if row.try_get(1)? {
                return Err(Failure::NeedsOperator(format!(
                    "shard {index} did not stop at the hand-over, so it was recovered meanwhile or is of an older release; \
                     upgrade it, and run `walrelay reshard` again"
                )));
            }
            let work = row.try_get(2)?;
            shards.push(Unfinished { index, work });
        }
        Ok(shards)
    }

    /// Gives the next set its turn, with the dead letters and the receipts. False if that must wait.
    pub async fn hand_over(&self) -> Result<bool> {
        let swap = async {
            self.script(
                "begin; set local lock_timeout = '200ms';
                 lock table walrelay.relay, walrelay.backlog, walrelay.receipt, walrelay.dead_letter in exclusive mode",
            )
            .await?;
            if !self.unfinished().await?.is_empty() {
                return Ok(false);
            }
            for statement in [MOVE_LETTERS, MOVE_RECEIPTS, SWAP] {
                self.run(statement, &[&self.family]).await?;
            }
            self.durably(self.script("commit")).await.map(|()| true)
        };
        let outcome = swap.await;
        if !matches!(outcome, Ok(true)) {
            self.script("rollback").await?;
        }
        match outcome {
            Err(failure) if failure.has_sqlstate(CONTENDED) => Ok(false),
            outcome => outcome,
        }
    }
}

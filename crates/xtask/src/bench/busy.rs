//! Writes to another table, and what they cost a relay that has nothing to send.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval, sleep};
use walrelay_tests::Task;

use super::arena::Arena;
use super::machine::cpu_time;
use super::metric::Metric;
use super::outbox::{DATABASE, SLOT};
use super::running::Running;
use super::turn::Turn;

pub const LOAD: &str = "2,000 transactions a second of ten rows each in another table";
const PERIOD: Duration = Duration::from_millis(5);
const EACH_PERIOD: &str = "
    do $$ begin
        for transaction in 1..10 loop
            insert into other select repeat('x', 256) from generate_series(1, 10);
            commit;
        end loop;
    end $$";

/// The outbox stays silent for this many times `--seconds`. Postgres lets go of WAL only every 15 s.
pub const SILENCE: u32 = 4;

/// The writes go on until the task is dropped.
pub async fn start(arena: &Arena) -> Result<Task> {
    let client = arena.postgres.connect(DATABASE).await;
    let table = "create table other (note text) with (autovacuum_enabled = false)";
    client.batch_execute(table).await?;
    client.batch_execute("set synchronous_commit = off").await?;
    let mut ticks = interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    Ok(Task::spawn(async move {
        loop {
            ticks.tick().await;
            client
                .batch_execute(EACH_PERIOD)
                .await
                .expect("the load failed");
        }
    }))
}

pub async fn watch(turn: &Turn<'_>, running: &Running) -> Result<[(Metric, f64); 4]> {
    let client = turn.arena.postgres.connect(DATABASE).await;
    let query = "select active_pid, (pg_current_wal_lsn() - confirmed_flush_lsn)::float8 / 1e6,
        (pg_current_wal_lsn() - restart_lsn)::float8 / 1e6
        from pg_replication_slots where slot_name = $1";
    let walsender: i32 = client.query_one(query, &[&SLOT]).await?.try_get(0)?;
    let cpu = || anyhow::Ok([running.cpu_time()?, cpu_time(walsender.cast_unsigned())?]);
    let (began, before) = (Instant::now(), cpu()?);
    let (mut lag, mut retained) = (0_f64, 0_f64);
    while began.elapsed() < SILENCE * turn.span {
        sleep(Duration::from_millis(100)).await;
        let slot = client.query_one(query, &[&SLOT]).await?;
        (lag, retained) = (lag.max(slot.try_get(1)?), retained.max(slot.try_get(2)?));
    }
    let after = cpu()?;
    let percent = |it: usize| (after[it] - before[it]).div_duration_f64(began.elapsed()) * 100.0;
    Ok([
        (Metric::IdleCpu, percent(0)),
        (Metric::IdlePostgresCpu, percent(1)),
        (Metric::SlotLag, lag),
        (Metric::RetainedWal, retained),
    ])
}

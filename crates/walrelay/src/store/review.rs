//! What an operator does with dead letters. It only marks them: the running relay publishes.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::listing::IN_ORDER;
use super::pace::seconds_each;
use super::{Params, Store};
use crate::config::{DatabaseOptions, RetryArgs};
use crate::failure::{Failure, Result};

/// Also one in a schema that is closed to the role.
const BAD_NAME: &[&str] = &["42", "22", "0A"];
/// A probe holds its letter for a moment, which a discard outwaits.
const WAIT_FOR_RELAY: Duration = Duration::from_secs(5);

impl Store {
    /// Returns how many were marked.
    pub async fn mark_for_retry(&self, numbers: &[i64], retry: &RetryArgs) -> Result<u64> {
        let sql = "
            update walrelay.dead_letter set pace = $2, due_at = case when $2::float8 is null then now() else 'infinity' end,
                to_exchange = coalesce($3, to_exchange), to_routing_key = coalesce($4, to_routing_key),
                -- Another stream may have passed its serial.
                serial = case when $3 is null then serial end
            where id = any ($1) and discarded_at is null and reason <> 'scheduled'";
        let params: Params = &[
            &numbers,
            &retry.rate.map(seconds_each),
            &retry.to_exchange,
            &retry.to_routing_key,
        ];
        let marked = self.timed(self.session.execute(sql, params)).await?;
        // Apart from the letters, which the relay locks after its own row.
        self.announce_letters().await?;
        Ok(marked)
    }

    /// Discards all in one transaction, and returns how many. A failure leaves the transaction open,
    /// to be rolled back with the connection.
    pub async fn discard(&self, numbers: &[i64], compensate: Option<&str>) -> Result<usize> {
        let deadline = Instant::now() + WAIT_FOR_RELAY;
        loop {
            match self.try_discard(numbers, compensate).await? {
                Ok(count) => return Ok(count),
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
                Err(id) => {
                    return Err(Failure::NeedsOperator(format!(
                        "the relay has begun to send {id:?}, which may have arrived, so nothing was discarded; \
                         let `walrelay run` deliver it or park it again, then repeat this"
                    )));
                }
            }
        }
    }

    /// If the relay is sending one of them, nothing is discarded and the result is that one's id.
    async fn try_discard(
        &self,
        numbers: &[i64],
        compensate: Option<&str>,
    ) -> Result<Result<usize, String>> {
        self.script("begin").await?;
        let sql = format!(
            "select id, event_id, sending from walrelay.dead_letter
             where id = any ($1) and discarded_at is null {IN_ORDER} for update"
        );
        let mut locked: Vec<i64> = Vec::new();
        for row in self.query(&sql, &[&numbers]).await? {
            if row.try_get("sending")? {
                self.script("rollback").await?;
                return Ok(Err(row.try_get("event_id")?));
            }
            locked.push(row.try_get("id")?);
        }
        // A scheduled row is still pending. Like any other that will not be sent, it is marked as failed.
        let sql = "
            with discarded as (
                update walrelay.dead_letter set discarded_at = now(), discarded_by = session_user, due_at = null, pace = null
                where id = any ($1) returning outbox, event_id, reason)
            insert into walrelay.receipt (outbox, event_ids, sent, failures)
            select outbox, array_agg(event_id), array_agg(false), array_agg(0) from discarded
            where reason = 'scheduled' and outbox > 0 group by outbox";
        self.query(sql, &[&locked]).await?;
        if let Some(function) = compensate {
            self.compensate(function, &locked).await?;
        }
        self.announce_letters().await?;
        self.script("commit").await?;
        Ok(Ok(locked.len()))
    }

    /// Has the relay look for letters that may now go.
    async fn announce_letters(&self) -> Result<()> {
        let sql = "update walrelay.relay set discards = discards + 1 where name = $1";
        self.run(sql, &[&self.name]).await
    }

    /// The name of the --compensate function, as the server quotes it.
    pub async fn compensation(&self, options: &DatabaseOptions) -> Result<Option<String>> {
        let Some(name) = &options.compensate else {
            return Ok(None);
        };
        let sql = "select to_regprocedure($1 || '(jsonb)')::regproc::text";
        match self.value(sql, &[&name]).await {
            Ok(Some(function)) => Ok(Some(function)),
            Err(failure) if !failure.has_sqlstate(BAD_NAME) => Err(failure),
            Ok(None) | Err(_) => Err(Failure::Usage(format!(
                "--compensate: there is no function {name}(jsonb) for this role; create it, or correct the name"
            ))),
        }
    }

    async fn compensate(&self, function: &str, numbers: &[i64]) -> Result<()> {
        // The application's function runs under the application's policies and plans.
        self.script("set local row_security = on; set local enable_bitmapscan = default; set local random_page_cost = default").await?;
        let sql = format!("select {function}(event::jsonb) from unnest($1::text[]) event");
        for chunk in numbers.chunks(100) {
            let letters = self.whole_letters(chunk).await?;
            let events: Vec<String> = letters
                .iter()
                .map(|letter| serde_json::json!(letter).to_string())
                .collect();
            self.query(&sql, &[&events]).await.map_err(|failure| {
                Failure::NeedsOperator(format!(
                    "{function} failed, so nothing was discarded: {failure}"
                ))
            })?;
        }
        Ok(())
    }
}

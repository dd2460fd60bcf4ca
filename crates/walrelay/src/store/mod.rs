//! The `walrelay` schema, and what the catalog says of the slot, the publication and the table.

mod activity;
mod backlog;
mod enqueue;
mod fitness;
mod guard;
mod handover;
mod inspection;
mod letters;
mod listing;
mod locks;
mod outbox;
mod pace;
mod prune;
mod publication;
mod query;
mod receipts;
mod record;
mod recovery;
mod release;
mod review;
mod rights;
mod schema;
mod shards;
mod state;
mod status;
mod survey;
mod table;

use std::time::Duration;

use walrelay_core::Shard;
use walrelay_postgres::tokio_postgres::Row;
use walrelay_postgres::tokio_postgres::types::ToSql;
use walrelay_postgres::{Error, Lsn, ReplicationConnection, ReplicationStream, Session};

pub use self::enqueue::Reach;
pub use self::guard::Guard;
pub use self::handover::MARKER_PREFIX;
pub use self::inspection::counted_as_standby;
pub use self::letters::Claim;
pub use self::listing::{Letter, Place, Tally, time_text};
pub use self::outbox::Outbox;
pub use self::pace::Paced;
pub use self::receipts::Receipt;
pub use self::release::Candidates;
pub use self::shards::{Gaps, Turn, shard_list};
pub use self::state::State;
pub use self::survey::{Capacity, Server};
pub use self::table::{Table, heeds_sent_at};
use crate::config::DatabaseOptions;
use crate::failure::{Failure, Result};

type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Store {
    session: Session,
    name: String,
    publication: String,
    shard: Shard,
    /// The --name that the shards have in common.
    family: String,
    /// None for a command that a person runs and can interrupt.
    deadline: Option<Duration>,
}

impl Store {
    pub async fn connect(options: &DatabaseOptions, deadline: Option<Duration>) -> Result<Self> {
        let session = options.settings()?.connect().await?;
        let store = Self {
            session,
            name: options.name.clone(),
            publication: options.publication().to_owned(),
            shard: options.shard,
            family: options.family.name.clone(),
            deadline,
        };
        // The lock timeout keeps abandoned connections from piling up behind one that waits for a
        // standby, whose backend does not notice that its client has gone.
        // The relay's tables fill faster than they are analysed. Going by the old statistics, the
        // planner would read and sort all of one for each batch, rather than follow its index.
        let lock_timeout = deadline.map_or(0, |deadline| deadline.as_millis() / 2);
        store
            .script(&format!(
                "set synchronous_commit = on; set default_transaction_isolation = 'read committed';
                 set row_security = off; set jit = off; set lock_timeout = {lock_timeout};
                 set enable_bitmapscan = off; set random_page_cost = 1.1"
            ))
            .await?;
        Ok(store)
    }

    /// Connects, and makes sure that this relay was set up in a schema that this release can use.
    pub async fn open(options: &DatabaseOptions, deadline: Option<Duration>) -> Result<Self> {
        let store = Self::connect(options, deadline).await?;
        store.upgrade().await?;
        store.ensure_turn().await?;
        if store.is_registered().await? {
            Ok(store)
        } else {
            Err(store.not_set_up())
        }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// A replication connection, and the end of the WAL.
    pub async fn walsender(&self, timeout: Duration) -> Result<(ReplicationConnection, Lsn)> {
        let mut connection = self.session.replication(timeout).await?;
        let wal_end = connection.flushed_lsn().await?;
        Ok((connection, wal_end))
    }

    pub async fn start_stream(
        &self,
        connection: ReplicationConnection,
        from: Lsn,
    ) -> Result<ReplicationStream> {
        Ok(connection
            .start(&self.name, &self.publication, from)
            .await?)
    }

    pub async fn script(&self, sql: &str) -> Result<()> {
        self.timed(self.session.batch_execute(sql)).await
    }

    pub fn not_set_up(&self) -> Failure {
        Failure::NeedsOperator(format!(
            "relay {} is not set up in this database; run `walrelay init`",
            self.name
        ))
    }

    async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        self.timed(self.session.query(sql, params)).await
    }

    async fn one(&self, sql: &str, params: Params<'_>) -> Result<Row> {
        self.timed(self.session.query_one(sql, params)).await
    }

    /// A write that counts only if every synchronous standby has it. Postgres reports a wait that
    /// was cut short as a success with a warning.
    async fn durably<T>(&self, write: impl Future<Output = Result<T>>) -> Result<T> {
        let warnings = self.session.warnings();
        let result = write.await?;
        if self.session.warnings() != warnings {
            return Err(Failure::Interrupted(
                "a write ended with a warning, so a standby may lack it",
            ));
        }
        Ok(result)
    }

    async fn timed<T, E: Into<Failure>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let result = match self.deadline {
            Some(deadline) => tokio::time::timeout(deadline, work)
                .await
                .map_err(|_| Error::TimedOut)?,
            None => work.await,
        };
        result.map_err(Into::into)
    }
}

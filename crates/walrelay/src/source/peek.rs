//! Reads the slot's undelivered events without moving it.

use walrelay_core::Event;
use walrelay_postgres::{Lsn, ReplicationStream};

use super::{Item, Translator};
use crate::config::Options;
use crate::failure::Result;
use crate::store::{Outbox, State, Store};

pub struct Peek<'a> {
    stream: ReplicationStream,
    translator: Translator<'a>,
    state: &'a State,
    until: Lsn,
}

impl<'a> Peek<'a> {
    /// Reads up to `until`, or else up to the end of the WAL as it is now.
    pub async fn start(
        store: &Store,
        options: &'a Options,
        outboxes: &'a [Outbox],
        state: &'a State,
        until: Option<Lsn>,
    ) -> Result<Self> {
        let database = options.database.of(store.shard());
        let mut connection = store
            .session()
            .replication(options.delivery.link_timeout)
            .await?;
        let until = until.unwrap_or(connection.identify_system().await?.flushed_lsn);
        let stream = connection
            .start(
                &database.name,
                database.publication(),
                state.position.unwrap_or_default(),
            )
            .await?;
        Ok(Self {
            stream,
            translator: Translator::new(options, outboxes).of_shard(database.shard),
            state,
            until,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            let Some(frame) = self.stream.try_next()? else {
                self.stream.fill().await?;
                continue;
            };
            match self.translator.translate(&frame)? {
                Some(Item::Event(event, position)) if !self.state.progress.covers(position) => {
                    return Ok(Some(event));
                }
                Some(Item::Checkpoint(checkpoint)) if checkpoint.lsn >= self.until => {
                    return Ok(None);
                }
                _ => {}
            }
        }
    }
}

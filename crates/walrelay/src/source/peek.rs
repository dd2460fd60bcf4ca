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
        let (connection, wal_end) = store.walsender(options.delivery.link_timeout).await?;
        let until = until.unwrap_or(wal_end);
        Ok(Self {
            stream: store
                .start_stream(connection, state.position.unwrap_or_default())
                .await?,
            translator: Translator::new(options, outboxes),
            state,
            until,
        })
    }

    pub async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            match self.next_item().await? {
                Some(Item::Event(event, position)) if !self.state.progress.covers(position) => {
                    return Ok(Some(event));
                }
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// Whether it has no transaction at all, and so no event under any settings.
    pub async fn is_empty(&mut self) -> Result<bool> {
        loop {
            match self.next_item().await? {
                Some(Item::Checkpoint(_)) => {}
                item => return Ok(item.is_none()),
            }
        }
    }

    async fn next_item(&mut self) -> Result<Option<Item>> {
        loop {
            match self.translator.translate(&self.stream.next().await?)? {
                Some(Item::Checkpoint(checkpoint)) if checkpoint.lsn >= self.until => {
                    return Ok(None);
                }
                Some(item) => return Ok(Some(item)),
                None => {}
            }
        }
    }
}

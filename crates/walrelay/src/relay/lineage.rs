//! What a stream sink must know of the database before it lets the broker drop an id as a duplicate.
//!
//! The broker's last id names a commit. If this server has that commit, it has the history before it
//! too, and each lower id stands for the event that it stood for then. If not, a restore or a failover
//! has given those ids to other events, which the broker would confirm and drop.

use std::time::Duration;

use tokio::time::timeout;
use walrelay_core::stable_hash;

use super::Hub;
use crate::config::Options;
use crate::failure::{Damage, Result};
use crate::source::{Item, Mark, Translator};
use crate::store::{Outbox, Store};

/// Why a tenure ends: a proof needs the slot, and new producer names come with a new tenure.
pub const UNSETTLED: &str = "a stream is ahead of what the relay has sent";

#[derive(Default)]
pub struct Lineage {
    /// The tenure's. What the sink learnt in an earlier one may be of another history.
    pub epoch: i64,
    /// A hash of the set-up, and of all that decides which events go to which stream.
    pub routing: i64,
    /// A commit that the sink waits to have proven.
    pub doubt: Option<Mark>,
    /// Whoever published this commit had checked all the earlier ones.
    pub proven: Option<Mark>,
    /// An id was passed over. Other producer names repeat some events, and lose none.
    pub has_hole: bool,
}

impl Lineage {
    pub fn is_settled(&self) -> bool {
        self.doubt.is_none() && !self.has_hole
    }

    pub fn begin_tenure(
        &mut self,
        epoch: i64,
        incarnation: i64,
        options: &Options,
        outboxes: &[Outbox],
    ) {
        let messages = options
            .database
            .message_prefix
            .as_ref()
            .map(|prefix| (prefix, options.outbox.rules(None).routing()));
        let mut tables: Vec<_> = outboxes
            .iter()
            .map(|outbox| outbox.rules(false).routing())
            .collect();
        tables.sort();
        let routing = format!("{:?}", (incarnation, messages, tables));
        (self.epoch, self.routing) = (epoch, stable_hash(&[routing.as_bytes()]));
    }
}

/// Has the next tenure publish under other names, if an id was passed over.
pub async fn leave_hole(hub: &Hub, store: &Store) -> Result<()> {
    if hub.read(|shared| shared.lineage.has_hole) {
        store.rename_producers().await?;
        hub.update(|shared| (shared.lineage.has_hole, shared.lease) = (false, None));
    }
    Ok(())
}

/// Reads the slot from the marked commit on, without moving it, and fails unless that is what comes.
pub async fn prove(options: &Options, store: &Store, mark: Mark) -> Result<()> {
    let (connection, wal_end) = store.walsender(options.delivery.link_timeout).await?;
    if wal_end < mark.end() {
        return Err(Damage::Forked.into());
    }
    let mut stream = store.start_stream(connection, mark.lsn()).await?;
    let mut translator = Translator::new(options, &[]);
    // Another relay may have gone past it meanwhile, and then no id up to it is sent again.
    let mut is_proven = store.state().await?.position >= Some(mark.end());
    while !is_proven {
        match translator.translate(&stream.next().await?)? {
            Some(Item::Begin(commit)) if Mark::of(commit) == mark => is_proven = true,
            Some(Item::Begin(_)) => return Err(Damage::Forked.into()),
            Some(Item::Checkpoint(checkpoint)) if checkpoint.lsn >= mark.end() => {
                return Err(Damage::Forked.into());
            }
            _ => {}
        }
    }
    // A courtesy, which inside a huge transaction would take long.
    let _ = timeout(Duration::from_millis(100), stream.finish()).await;
    Ok(())
}

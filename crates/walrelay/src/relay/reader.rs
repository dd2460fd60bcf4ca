//! Moves the stream into the ledger, as far as the window has room.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tracing::info;
use walrelay_core::ledger::{Origin, Size};
use walrelay_postgres::{Lsn, ReplicationStream};

use super::pace::Pace;
use super::tenure::Tenure;
use super::{Phase, Shared};
use crate::failure::{Damage, Failure, Result};
use crate::source::{Commit, Item, Translator};

const CUT_POLL: Duration = Duration::from_secs(1);

pub struct Reader<'a> {
    tenure: &'a Tenure<'a>,
    stream: &'a mut ReplicationStream,
    translator: Translator<'a>,
    commit_to_meet: Option<Commit>,
    /// Not yet in the ledger. If the server is lost before the barrier, these may never have happened.
    batch: Vec<Item>,
    /// Where this relay's turn may end. The stream does not repeat a marker at the stored position.
    marker: Option<Lsn>,
    /// By the last barrier.
    replicated: Lsn,
    pace: Pace,
}

impl<'a> Reader<'a> {
    pub fn new(
        tenure: &'a Tenure<'a>,
        stream: &'a mut ReplicationStream,
        commit_to_meet: Option<Commit>,
    ) -> Self {
        Self {
            tenure,
            stream,
            translator: Translator::new(tenure.options, tenure.outboxes),
            commit_to_meet,
            batch: Vec::new(),
            marker: None,
            replicated: Lsn::default(),
            pace: Pace::default(),
        }
    }

    /// Passes what the ledger has seen, which proves that the server still has it.
    pub async fn catch_up(&mut self) -> Result<()> {
        while self.commit_to_meet.is_some() {
            if self.next_item()?.is_none() {
                self.stream.fill().await?;
            }
        }
        Ok(())
    }

    pub async fn run(&mut self) -> Failure {
        // While the window is full nothing is read, and only a failed write shows a dead link.
        let reporter = self.stream.reporter();
        self.marker = self.tenure.hub.read(|shared| shared.position);
        let read = async {
            loop {
                if let Err(failure) = self.turn().await {
                    return failure;
                }
            }
        };
        tokio::select! { biased; failure = read => failure, error = reporter.failed() => error.into() }
    }

    async fn turn(&mut self) -> Result<()> {
        let Tenure {
            hub,
            store,
            epoch,
            memory,
            ..
        } = *self.tenure;
        self.rest_at_cut().await?;
        hub.wait_until(wants_stream).await;
        let taken = self.read_batch(hub.read(|shared| shared.ledger.room()))?;
        if self.batch.is_empty() {
            return Ok(self.pace.fill(self.stream).await?);
        }
        let is_unreplicated =
            |item: &Item| matches!(item, Item::Event(_, at) if at.commit_lsn >= self.replicated);
        if hub.read(|shared| shared.has_synchronous_standby)
            && self.batch.iter().any(is_unreplicated)
        {
            self.replicated = store.barrier(epoch).await?;
            hub.wait_until(wants_stream).await;
        }
        let now = Instant::now();
        hub.update(|shared| {
            for item in self.batch.drain(..) {
                match item {
                    Item::Begin(_) => {}
                    Item::Checkpoint(checkpoint) => shared.ledger.handle_checkpoint(checkpoint),
                    Item::Event(event, position) => {
                        let commit = Commit {
                            commit_lsn: position.commit_lsn,
                            time: event.committed_at,
                        };
                        memory.last_commit.set(Some(commit));
                        shared.admit(event, Origin::Stream(position), now);
                    }
                }
            }
            if let Some(commit) = memory.last_commit.get().filter(|_| taken.events > 0) {
                self.pace
                    .note_events(taken.bytes, shared.signs.clock.age(commit.time, now));
            }
        });
        Ok(())
    }

    /// What comes after a cut is the next shards', unless `reshard` fails or is interrupted.
    async fn rest_at_cut(&mut self) -> Result<()> {
        let store = self.tenure.store;
        if let Some(marker) = self.marker.take()
            && store.ends_at(marker).await?
        {
            info!(%marker, "reading no further: `walrelay reshard` is handing over to other shards");
            while store.ends_at(marker).await? {
                sleep(CUT_POLL).await;
                store.lift_cut().await?;
            }
        }
        Ok(())
    }

    /// Takes what has arrived and fits, and tells how much of it is events.
    fn read_batch(&mut self, room: Option<Size>) -> Result<Size> {
        let mut taken = Size {
            events: 0,
            bytes: 0,
        };
        while room.is_some_and(|room| taken.events < room.events && taken.bytes < room.bytes)
            && self.marker.is_none()
            && let Some(item) = self.next_item()?
        {
            match &item {
                Item::Event(event, _) => {
                    taken.events += 1;
                    taken.bytes += event.row.encoded().len();
                }
                Item::Checkpoint(checkpoint) if checkpoint.is_marker => {
                    self.marker = Some(checkpoint.lsn)
                }
                Item::Checkpoint(_) | Item::Begin(_) => {}
            }
            self.batch.push(item);
        }
        Ok(taken)
    }

    fn next_item(&mut self) -> Result<Option<Item>> {
        while let Some(frame) = self.stream.try_next()? {
            let Some(item) = self.translator.translate(&frame)? else {
                continue;
            };
            match (self.commit_to_meet, &item) {
                (Some(expected), Item::Begin(commit)) if *commit == expected => {
                    self.commit_to_meet = None
                }
                (Some(expected), Item::Begin(commit))
                    if commit.commit_lsn >= expected.commit_lsn =>
                {
                    return Err(Damage::Forked.into());
                }
                (Some(expected), Item::Checkpoint(checkpoint))
                    if checkpoint.lsn > expected.commit_lsn =>
                {
                    return Err(Damage::Forked.into());
                }
                _ => {}
            }
            return Ok(Some(item));
        }
        Ok(None)
    }
}

fn wants_stream(shared: &Shared) -> bool {
    shared.phase == Phase::Running && !shared.has_backlog && shared.ledger.wants_fresh()
}

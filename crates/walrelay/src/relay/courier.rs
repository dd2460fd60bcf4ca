//! Brings dead letters back into the ledger: those that a release frees, and probes of parked routes.

use std::time::Instant;

use walrelay_core::Serial;
use walrelay_core::ledger::{Origin, Release, RouteId, Size};

use super::Shared;
use super::tenure::Tenure;
use crate::failure::Result;
use crate::store::{Candidates, Claim};

const PROBES_A_TICK: usize = 32;

pub struct Courier<'a> {
    tenure: &'a Tenure<'a>,
    /// What is left of the last listing. Letters that became free since then wait for the next.
    released: Candidates,
    /// The routes that have been draining ever since that listing. Once a letter has been passed
    /// over, the later ones of its route must be too.
    draining: Vec<RouteId>,
    /// A later tenure's numbers are higher.
    next_serial: Serial,
}

impl<'a> Courier<'a> {
    pub fn new(tenure: &'a Tenure<'a>) -> Self {
        Self {
            tenure,
            released: Candidates::default(),
            draining: Vec::new(),
            next_serial: Serial {
                run: fastrand::i64(..),
                number: tenure.epoch << 32,
            },
        }
    }

    /// Brings in one batch, or ends the release if a fresh listing has no letter.
    pub async fn release(&mut self, release: &Release, room: Size) -> Result<()> {
        let Tenure { hub, store, .. } = *self.tenure;
        if self.released.is_empty() {
            self.released = store
                .released_letters(&self.held(), &release.draining)
                .await?;
            self.draining.clone_from(&release.draining);
        }
        if self.released.is_empty() {
            let blocked = store.blocked(&self.held()).await?;
            hub.update(|shared| {
                shared
                    .ledger
                    .handle_released(release, blocked, Instant::now())
            });
            return Ok(());
        }
        self.draining
            .retain(|route| release.draining.binary_search(route).is_ok());
        let serial = &mut self.next_serial;
        claim(
            self.tenure,
            &mut self.released,
            &self.draining,
            room,
            serial,
        )
        .await
    }

    /// Tries the oldest letter of each parked route whose time has come.
    pub async fn probe(&mut self) -> Result<()> {
        let Tenure { hub, store, .. } = *self.tenure;
        let may_probe = |shared: &Shared| shared.broker_is_up && !shared.ledger.is_releasing();
        let Some(room) = hub.read(|shared| shared.ledger.room().filter(|_| may_probe(shared)))
        else {
            return Ok(());
        };
        let routes: Vec<_> = hub.update(|shared| {
            std::iter::from_fn(|| shared.ledger.poll_probe(Instant::now()))
                .take(PROBES_A_TICK)
                .collect()
        });
        if routes.is_empty() {
            return Ok(());
        }
        let mut probes = store.probes(&self.held(), &routes).await?;
        claim(
            self.tenure,
            &mut probes,
            &routes,
            room,
            &mut self.next_serial,
        )
        .await
    }

    fn held(&self) -> Vec<i64> {
        self.tenure.hub.held(Origin::letter)
    }
}

async fn claim(
    tenure: &Tenure<'_>,
    candidates: &mut Candidates,
    routes: &[RouteId],
    room: Size,
    next: &mut Serial,
) -> Result<()> {
    let rules = |id: Option<i32>| {
        let mut outboxes = tenure.outboxes.iter();
        let outbox = outboxes.find(|outbox| Some(outbox.id) == id.map(i32::abs));
        outbox
            .map_or(&tenure.options.outbox, |outbox| &outbox.table.options)
            .rules(id)
    };
    let claim = Claim {
        epoch: tenure.epoch,
        held: &tenure.hub.held(Origin::letter),
        routes,
        room,
        next: *next,
    };
    let letters = tenure.store.claim_letters(candidates, claim, rules).await?;
    next.number += room.events as i64;
    let now = Instant::now();
    tenure.hub.update(|shared| {
        for (event, label) in letters {
            shared.admit_as(event, label, now);
        }
    });
    Ok(())
}

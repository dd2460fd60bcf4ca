//! Finds the oldest waiting event when there is no relay to tell of it.

use std::time::{Duration, SystemTime};

use tokio::time::sleep;
use walrelay_core::Event;

use super::{Blocker, Status, Waiting};
use crate::config::Options;
use crate::failure::{Damage, OBJECT_IN_USE, Result};
use crate::source::Peek;
use crate::store::{Outbox, Store};

/// The longest that a starting relay waits for the slot.
const LOOKOUT_PERIOD: Duration = Duration::from_millis(50);
/// A connected relay takes a free slot within this time, unless it hangs.
const TAKEOVER: Duration = Duration::from_secs(1);

impl Status {
    /// Completes the status by a look into the slot or the tables, unless a relay is active.
    pub async fn search(
        &mut self,
        store: &Store,
        options: &Options,
        mut patience: Duration,
    ) -> Result<()> {
        if self.active.is_none() && self.standbys > 0 {
            sleep(TAKEOVER).await;
            *self = store.status().await?;
            // It may only be slow, and nothing would tell when it wants the slot.
            patience = TAKEOVER;
        }
        if self.active.is_some() {
            return Ok(());
        }
        if let Some(damage) = damage(store, options).await? {
            let cause = damage.to_string();
            self.waiting = Waiting::Unknown(cause.clone());
            self.blocker = Some(Blocker::Damage { cause });
            return Ok(());
        }
        let found = tokio::select! {
            found = self.oldest(store, options) => found,
            () = sleep(patience) => Ok(Waiting::Unknown("the search for it took too long".into())),
            arrived = relay_arrives(store, self.standbys), if !self.polls => {
                arrived?;
                return Ok(());
            }
        };
        let found = found.unwrap_or_else(|failure| Waiting::Unknown(failure.to_string()));
        self.waiting = earlier(self.waiting.clone(), found);
        Ok(())
    }

    async fn oldest(&self, store: &Store, options: &Options) -> Result<Waiting> {
        let outboxes = store.stored_outboxes(options).await?;
        if !self.polls {
            return self.in_slot(store, options, &outboxes).await;
        }
        let mut oldest = Waiting::Nothing;
        for outbox in &outboxes {
            oldest = earlier(oldest, self.in_table(store, outbox).await?);
        }
        Ok(oldest)
    }

    async fn in_slot(
        &self,
        store: &Store,
        options: &Options,
        outboxes: &[Outbox],
    ) -> Result<Waiting> {
        let state = store.state().await?;
        let mut peek = loop {
            match Peek::start(store, options, outboxes, &state, None).await {
                // Another `status` is looking.
                Err(failure) if failure.has_sqlstate(&[OBJECT_IN_USE]) => {
                    sleep(LOOKOUT_PERIOD).await
                }
                started => break started?,
            }
        };
        let mut oldest = Waiting::Nothing;
        while let Some(event) = peek.next().await? {
            if self.count_in(&mut oldest, &event, Some(event.committed_at)) {
                break;
            }
        }
        Ok(oldest)
    }

    async fn in_table(&self, store: &Store, outbox: &Outbox) -> Result<Waiting> {
        let mut oldest = Waiting::Nothing;
        let visit = |event: &Event, created| self.count_in(&mut oldest, event, created);
        store.visit_pending(outbox, visit).await?;
        Ok(oldest)
    }

    /// Counts an event in, and tells whether no later one can have waited longer.
    /// A scheduled event waits from its time on.
    fn count_in(&self, oldest: &mut Waiting, event: &Event, made: Option<SystemTime>) -> bool {
        let due = event.not_before().ok().flatten().max(made);
        let waiting = match due {
            Some(due) if due > self.now => Waiting::Nothing,
            Some(due) => Waiting::Since(due),
            None => Waiting::Unknown(
                "a row waits that has no time; name one with --created-column".into(),
            ),
        };
        *oldest = earlier(oldest.clone(), waiting);
        due == made
    }
}

fn earlier(one: Waiting, other: Waiting) -> Waiting {
    match (one, other) {
        (Waiting::Since(one), Waiting::Since(other)) => Waiting::Since(one.min(other)),
        (unknown @ Waiting::Unknown(_), _) | (_, unknown @ Waiting::Unknown(_)) => unknown,
        (Waiting::Nothing, known) | (known, Waiting::Nothing) => known,
    }
}

async fn relay_arrives(store: &Store, known: i64) -> Result<()> {
    loop {
        sleep(LOOKOUT_PERIOD).await;
        if store.connected_relays().await? > known {
            return Ok(());
        }
    }
}

/// `status` may be given fewer settings than the relay, and that is no damage.
async fn damage(store: &Store, options: &Options) -> Result<Option<Damage>> {
    let inspection = store.guard(options).await?.inspect_fully().await;
    Ok(
        match inspection.ok().and_then(|inspection| inspection.damage) {
            Some(Damage::TableReplaced(table)) if store.find_table(&table).await?.is_none() => None,
            Some(Damage::ShareChanged(_)) if store.changed_share(options).await?.is_some() => None,
            damage => damage,
        },
    )
}

//! `--source poll`: queues the rows that are still to be sent.

use std::time::{Duration, Instant};

use super::tenure::Tenure;
use crate::config::Source;
use crate::failure::Result;
use crate::store::Reach;

/// Rows that wait for their time are looked at for no more than one part in this many of the time.
const FAR_POLL_SHARE: u32 = 20;
const FAR_POLL_PERIOD: Duration = Duration::from_secs(10);

pub struct Poller<'a> {
    tenure: &'a Tenure<'a>,
    next_poll: Instant,
    /// When a poll next takes in the rows whose time has not come, to park them.
    next_far_poll: Instant,
}

impl<'a> Poller<'a> {
    pub fn new(tenure: &'a Tenure<'a>) -> Self {
        let now = Instant::now();
        Self {
            tenure,
            next_poll: now,
            next_far_poll: now,
        }
    }

    /// Polls if it is time to. Tells whether rows were queued.
    pub async fn poll(&mut self) -> Result<bool> {
        let (database, started) = (&self.tenure.options.database, Instant::now());
        if database.source != Source::Poll || started < self.next_poll {
            return Ok(false);
        }
        self.next_poll = started + database.poll_interval;
        let reach = if started < self.next_far_poll {
            Reach::Due
        } else {
            Reach::All
        };
        let mut queued = 0;
        for outbox in self.tenure.outboxes {
            queued += self.tenure.store.enqueue_pending(outbox, reach).await?;
        }
        if reach == Reach::All {
            // A cut that `reshard` has abandoned would keep every poll empty.
            self.tenure.store.lift_cut().await?;
            self.next_far_poll = started + FAR_POLL_PERIOD.max(FAR_POLL_SHARE * started.elapsed());
        }
        Ok(queued > 0)
    }
}

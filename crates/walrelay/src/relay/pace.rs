//! Paces the reads of a relay that is behind.
//!
//! The walsender writes each message on its own, and a reader that wakes for each halves its rate.
//! A relay that has caught up never pauses.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::coop::has_budget_remaining;
use tokio::task::yield_now;
use walrelay_postgres::{Error, ReplicationStream};

/// An event this old when it is read shows that the relay is behind.
const BEHIND: Duration = Duration::from_millis(250);
/// Fewer bytes than this between two waits show that the walsender has nothing queued.
const TRICKLE: usize = 16 * 1024;
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Pace {
    /// Of the events since the last wait.
    bytes: usize,
    is_behind: bool,
}

impl Pace {
    /// `age` is that of the last of these events.
    pub fn note_events(&mut self, bytes: usize, age: Duration) {
        (self.bytes, self.is_behind) = (self.bytes + bytes, age > BEHIND);
    }

    /// As [`ReplicationStream::fill`].
    pub async fn fill(&mut self, stream: &mut ReplicationStream) -> Result<(), Error> {
        // Without a budget, a socket that has data looks empty too.
        if self.is_behind && has_budget_remaining() {
            if let Some(filled) = stream.fill().now_or_never() {
                return filled;
            }
            if std::mem::take(self).bytes < TRICKLE {
                // The sink goes first. No timer would do, since the runtime wakes for every arrival.
                yield_now().await;
                std::thread::sleep(PAUSE);
            }
        }
        stream.fill().await
    }
}

//! How long the broker may take. A queue or a stream without a leader never answers.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::LinkError;

/// A large body gets time beyond the confirm deadline, at this many bytes a second.
const SLOWEST_LINK: usize = 64 * 1024;

/// Watches the oldest outstanding publish, which `T` names.
pub struct Deadline<T> {
    limit: Duration,
    waiting_for: Option<(T, Instant)>,
}

impl<T: PartialEq> Deadline<T> {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            waiting_for: None,
        }
    }

    /// `oldest` comes with its size.
    pub fn check(&mut self, oldest: Option<(T, usize)>, now: Instant) -> Result<(), LinkError> {
        let waited = self.waiting_for.take();
        let Some((publish, size)) = oldest else {
            return Ok(());
        };
        let since = waited
            .filter(|(waited, _)| *waited == publish)
            .map_or(now, |(_, since)| since);
        self.waiting_for = Some((publish, since));
        if now - since > self.limit + Duration::from_secs((size / SLOWEST_LINK) as u64) {
            Err(LinkError::Unconfirmed)
        } else {
            Ok(())
        }
    }
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    timeout(limit, work).await.unwrap_or(Err(LinkError::Silent))
}

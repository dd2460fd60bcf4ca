//! The relay as this process and the database see it.

use std::time::{Duration, Instant};

use tokio::time::timeout;
use tracing::debug;

use crate::config::Options;
use crate::failure::Result;
use crate::relay::{Role, Vitals};
use crate::status::{Blocker, Status};
use crate::store::Store;

/// However many ask, the database is asked once in this time.
const STATUS_LIFE: Duration = Duration::from_secs(1);
/// Well within a scrape's timeout, so that the relay's own metrics outlast the database.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Picture {
    pub vitals: Vitals,
    /// None if the database does not answer.
    pub status: Option<Status>,
}

#[derive(Default)]
pub struct StatusCache {
    store: Option<Store>,
    asked_at: Option<Instant>,
    status: Option<Status>,
}

impl Picture {
    /// What this process has met, or else what the database knows better than it.
    pub fn blocker(&self) -> Option<&Blocker> {
        let stored = self
            .status
            .as_ref()
            .and_then(|status| status.blocker.as_ref());
        let is_news = |blocker: &&Blocker| {
            self.vitals.role != Role::Active
                || matches!(
                    blocker,
                    Blocker::Standby | Blocker::Resharding | Blocker::LongTransaction { .. }
                )
        };
        self.vitals.blocker.as_ref().or(stored.filter(is_news))
    }

    /// How long the oldest event has waited.
    pub fn age(&self) -> Duration {
        let stored = self.status.as_ref().and_then(Status::age);
        self.vitals.age.max(stored.unwrap_or_default())
    }
}

impl StatusCache {
    pub async fn get(&mut self, options: &Options) -> Option<Status> {
        if self.asked_at.is_none_or(|at| at.elapsed() >= STATUS_LIFE) {
            // Now already, for a client that hangs up in the middle of it.
            self.asked_at = Some(Instant::now());
            let answer = timeout(STATUS_TIMEOUT, self.ask(options)).await;
            if let Ok(Err(failure)) = &answer {
                debug!("no status: {failure}");
            }
            self.status = answer.ok().and_then(Result::ok);
            self.asked_at = Some(Instant::now());
        }
        self.status.clone()
    }

    /// Keeps the connection only if it has answered.
    async fn ask(&mut self, options: &Options) -> Result<Status> {
        let store = match self.store.take() {
            Some(store) => store,
            None => Store::open(&options.database, Some(STATUS_TIMEOUT)).await?,
        };
        let status = store.status().await?;
        self.store = Some(store);
        Ok(status)
    }
}

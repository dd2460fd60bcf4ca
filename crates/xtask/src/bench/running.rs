//! How each contestant is started, watched and stopped.

use std::process;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use walrelay_tests::{Process, Relay, Task, peer};

use super::contestant::Contestant;
use super::turn::Turn;
use super::{machine, monitoring};

const LOG_LINES: usize = 20;

pub enum Running {
    /// One for each shard, and the scraper if there is one.
    Walrelay(Vec<Relay>, Option<Task>),
    Debezium(Process),
    /// A thread of this process, `None` once it has finished, and the events that it has discarded.
    Bare(Option<JoinHandle<Result<()>>>, Arc<AtomicU32>),
}

impl Running {
    pub fn relay(turn: &Turn) -> Self {
        let run = turn.walrelay("run");
        let runs = match turn.contestant {
            Contestant::Debezium | Contestant::DebeziumAlone => {
                return Self::Debezium(peer::start(&[turn.properties_file()], ""));
            }
            Contestant::Scraped => {
                let (relay, scraper) = monitoring::scraped(run);
                return Self::Walrelay(vec![relay], Some(scraper));
            }
            Contestant::CommitOrder => vec![run.args(&["--order", "commit"])],
            _ if turn.case.drop_in => vec![run.args(&["--config", &turn.properties_file()])],
            _ => turn.each_walrelay("run"),
        };
        Self::Walrelay(runs.into_iter().map(|it| it.spawn()).collect(), None)
    }

    /// A bare contestant's process is this one, so its CPU time includes the cost of measuring.
    pub fn ids(&self) -> Vec<u32> {
        match self {
            Self::Walrelay(relays, _) => relays.iter().map(Relay::id).collect(),
            Self::Debezium(peer) => vec![peer.id()],
            Self::Bare(..) => vec![process::id()],
        }
    }

    pub fn cpu_time(&self) -> Result<Duration> {
        self.ids().into_iter().map(machine::cpu_time).sum()
    }

    pub fn megabytes(&self) -> Result<f64> {
        self.ids().into_iter().map(machine::peak_megabytes).sum()
    }

    /// How many events it has thrown away, if it has no sink.
    pub fn discarded(&self) -> u32 {
        match self {
            Self::Walrelay(..) => 0,
            Self::Debezium(peer) => {
                let count = |line: &str| line.strip_prefix("discarded ")?.parse().ok();
                peer.stdout().lines().rev().find_map(count).unwrap_or(0)
            }
            Self::Bare(_, discarded) => discarded.load(Relaxed),
        }
    }

    /// Its end, for an error.
    pub fn log(&self) -> String {
        let log = match self {
            Self::Walrelay(relays, _) => relays.iter().map(Relay::log).collect(),
            Self::Debezium(peer) => peer.output(),
            Self::Bare(..) => String::new(),
        };
        let lines: Vec<_> = log.lines().collect();
        let end = &lines[lines.len().saturating_sub(LOG_LINES)..];
        format!("its log ends:\n{}\n", end.join("\n"))
    }

    pub fn ensure_healthy(&mut self) -> Result<()> {
        let status = match self {
            Self::Walrelay(relays, _) => relays.iter().find_map(Relay::status),
            Self::Debezium(peer) => peer.status(),
            Self::Bare(thread, _) => return join(thread.take_if(|it| it.is_finished())),
        };
        match status {
            Some(status) => bail!("it ended, {status}; {}", self.log()),
            None => Ok(()),
        }
    }

    pub async fn stop(self) -> Result<()> {
        match self {
            Self::Walrelay(relays, scraper) => {
                drop(scraper);
                for relay in relays {
                    relay.stop().await;
                }
            }
            Self::Debezium(peer) => drop(peer),
            Self::Bare(thread, _) => join(thread)?,
        }
        Ok(())
    }
}

fn join(thread: Option<JoinHandle<Result<()>>>) -> Result<()> {
    let outcome = thread.map_or(Ok(Ok(())), JoinHandle::join);
    outcome.map_err(|_| anyhow!("its thread panicked"))?
}

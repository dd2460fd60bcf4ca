//! `cargo xtask soak`: two relays under load and random faults, judged by the oracle.
//!
//! The seed fixes the sequence of faults and of transactions, but not how they meet in time.

mod audit;
mod faults;
mod load;
mod rig;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use futures_util::future::try_join_all;
use tokio::time::sleep;
use walrelay_tests::install::{POSTGRES, RABBITMQ};
use walrelay_tests::{PATIENCE, Report, Violation};

use self::faults::{Deck, Tally};
use self::load::Load;
use self::rig::Rig;
use crate::cargo;

const DEFAULT_DURATION: Duration = Duration::from_secs(60);
const PROGRESS_PERIOD: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// So many events arrive between one round of faults and the next.
const FLOW: usize = 200;
/// So many cheap faults lie between two faults of the servers.
const CHEAP_FAULTS_BETWEEN: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "It runs until every goal that is given is met, and for a minute if none is."
)]
pub struct Options {
    /// Publish to a stream, which must hold each event exactly once and in commit order
    #[arg(long)]
    streams: bool,
    /// Chooses the faults and the load [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Goal: run for this long, such as 15m
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// Goal: inject this many faults
    #[arg(long, value_name = "N")]
    faults: Option<usize>,
    /// Goal: kill a relay, Postgres or a broker this many times in all
    #[arg(long, value_name = "N")]
    kills: Option<usize>,
    /// Goal: commit this many events
    #[arg(long, value_name = "N")]
    events: Option<usize>,
    /// Commit about this many events a second, while the relays keep up
    #[arg(long, value_name = "N", default_value_t = 1500, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Use this walrelay instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

struct Soak {
    options: Options,
    rig: Rig,
    tally: Tally,
    started: Instant,
}

pub async fn run(options: Options) -> Result<()> {
    let (postgres, rabbitmq) = (POSTGRES.chosen()?, RABBITMQ.chosen()?);
    let binary = (options.binary.clone()).map_or_else(cargo::build_release, Ok)?;
    ensure!(binary.is_file(), "there is no {}", binary.display());
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    println!(
        "Seed {seed}. Starting PostgreSQL {} and three nodes of RabbitMQ {} ...",
        postgres.version, rabbitmq.version
    );
    let soak = Soak {
        rig: Rig::start(binary, options.streams).await,
        options,
        tally: Tally::default(),
        started: Instant::now(),
    };

    let outcome = soak.torment(Rng::with_seed(seed)).await;
    let violations = match outcome {
        Ok(()) => soak.violations().await,
        Err(_) => soak.rig.scenario.oracle.violations(),
    };
    soak.summarize(&violations, outcome.is_ok());
    let outcome = outcome.and_then(|()| soak.rig.ensure_relays_run());
    if outcome.is_err() || !violations.is_empty() {
        soak.rig.show_logs();
    }
    ensure!(
        violations.is_empty(),
        "seed {seed} broke promises: {violations:#?}"
    );
    outcome
}

impl Soak {
    /// Returns with every fault healed and no commit under way, unless it fails.
    async fn torment(&self, mut rng: Rng) -> Result<()> {
        let load = Load::start(&self.rig.scenario, self.options.rate, &mut rng);
        let faults = async {
            tokio::try_join!(self.cheap_faults(rng.fork()), self.server_faults(rng))?;
            load.finish().await
        };
        tokio::select! {
            outcome = faults => outcome,
            outcome = self.watch() => outcome,
        }
    }

    /// Lets the relays drain first.
    async fn violations(&self) -> Vec<Violation> {
        match self.rig.scenario.verdict().await {
            Ok(_) if self.options.streams => audit::violations(&self.rig.scenario).await,
            verdict => verdict.err().unwrap_or_default(),
        }
    }

    /// Rounds of faults of the relays and their links, some at once.
    async fn cheap_faults(&self, mut rng: Rng) -> Result<()> {
        let mut deck = Deck::cheap(self.options.streams);
        while !self.is_done() {
            self.await_flow().await?;
            let at_once = rng.choice([1, 1, 1, 2, 2, 3]).unwrap_or(1);
            let round = (0..at_once).map(|_| {
                let fault = deck.draw(&mut rng);
                fault.inject(&self.rig, &self.tally, rng.fork())
            });
            try_join_all(round).await?;
        }
        Ok(())
    }

    /// One at a time, so that the queue keeps its quorum. The cheap faults go on meanwhile.
    async fn server_faults(&self, mut rng: Rng) -> Result<()> {
        let mut deck = Deck::of_servers(self.options.streams);
        let mut due = CHEAP_FAULTS_BETWEEN;
        while !self.is_done() {
            if self.tally.total() >= due {
                let fault = deck.draw(&mut rng);
                fault.inject(&self.rig, &self.tally, rng.fork()).await?;
                due = self.tally.total() + CHEAP_FAULTS_BETWEEN;
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn await_flow(&self) -> Result<()> {
        let (goal, since) = (self.report().delivered + FLOW, Instant::now());
        let limit = PATIENCE + Duration::from_secs(FLOW as u64) / self.options.rate;
        while self.report().delivered < goal {
            ensure!(since.elapsed() < limit, "events have stopped flowing");
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }

    /// Prints the progress, and returns only when something has gone wrong.
    async fn watch(&self) -> Result<()> {
        let mut next_line = PROGRESS_PERIOD;
        while self.rig.scenario.oracle.violations().is_empty() {
            self.rig.ensure_relays_run()?;
            if self.started.elapsed() >= next_line {
                let (faults, report) = (self.tally.total(), self.report());
                println!(
                    "{:>5} s: {faults} faults, {} events, {} on their way",
                    next_line.as_secs(),
                    report.committed,
                    report.outstanding
                );
                next_line += PROGRESS_PERIOD;
            }
            sleep(POLL_INTERVAL).await;
        }
        bail!("a promise was broken")
    }

    fn is_done(&self) -> bool {
        let Options {
            faults,
            kills,
            events,
            ..
        } = self.options;
        let fallback = faults
            .or(kills)
            .or(events)
            .is_none()
            .then_some(DEFAULT_DURATION);
        self.started.elapsed() >= self.options.duration.or(fallback).unwrap_or_default()
            && self.tally.total() >= faults.unwrap_or(0)
            && self.tally.kills() >= kills.unwrap_or(0)
            && self.report().committed >= events.unwrap_or(0)
    }

    fn report(&self) -> Report {
        self.rig.scenario.oracle.report()
    }

    /// Only once the relays were left to drain is an event that has not arrived lost.
    fn summarize(&self, violations: &[Violation], drained: bool) {
        let report = self.report();
        let (mut false_events, mut out_of_order, mut passed) = (0, 0, 0);
        let (mut lost, mut repeated) = (0, 0);
        for violation in violations {
            match violation {
                Violation::RolledBack(_) | Violation::Unknown(_) | Violation::WrongBody(_) => {
                    false_events += 1;
                }
                Violation::OutOfOrder(_) => out_of_order += 1,
                Violation::PassedBySlot(_) => passed += 1,
                Violation::Lost(_) => lost += 1,
                Violation::Repeated(_) => repeated += 1,
            }
        }
        println!("\nAfter {} s:", self.started.elapsed().as_secs());
        let line = |count: usize, what: &str| println!("{count:>9}  {what}");
        line(self.tally.total(), "faults");
        for (fault, count) in self.tally.by_kind() {
            line(count, &format!("  {}", fault.name()));
        }
        line(
            self.tally.kills(),
            "kills of a relay, Postgres or a broker among them",
        );
        line(report.committed, "events");
        let missing = if drained { "lost" } else { "on their way" };
        line(report.outstanding.max(lost), missing);
        line(false_events, "false");
        line(out_of_order, "out of order");
        line(passed, "passed by the slot too early");
        line(report.duplicates.max(repeated), "duplicates");
    }
}

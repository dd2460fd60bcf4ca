//! Plays case after case on one set of servers, and goes on when one of them fails.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio::time::timeout;
use walrelay_tests::PATIENCE;

use super::arena::Arena;
use super::backlog::Backlog;
use super::cases::{Case, Kind};
use super::contestant::Contestant;
use super::results::{Figure, Results};
use super::turn::Turn;
use super::{Options, busy, drain, latency, monitoring, report, start};

pub struct Session<'a> {
    pub arena: Arena,
    pub results: Results,
    pub failed: Vec<String>,
    options: &'a Options,
    /// What the outbox holds.
    backlog: Option<Backlog>,
}

impl<'a> Session<'a> {
    pub fn new(arena: Arena, options: &'a Options) -> Self {
        Self {
            arena,
            results: Results::default(),
            failed: Vec::new(),
            options,
            backlog: None,
        }
    }

    /// Prints the case's section.
    pub async fn play(&mut self, case: &'static Case, contestants: Vec<Contestant>) {
        println!("\n## `{}`: {}\n", case.name, case.title);
        let outcome = async {
            if !case.standby {
                self.rounds(case, contestants).await;
                return Ok(());
            }
            self.backlog = None;
            let standby = guarded(5 * PATIENCE, self.arena.add_standby()).await?;
            self.rounds(case, contestants).await;
            self.arena.dismiss(standby).await;
            anyhow::Ok(())
        };
        if let Err(error) = outcome.await {
            fail(
                &mut self.failed,
                format!("the standby of `{}`", case.name),
                &error,
            );
        }
        print!("{}", report::tables(&self.results, case));
    }

    async fn rounds(&mut self, case: &'static Case, mut contestants: Vec<Contestant>) {
        let rounds = self.options.rounds.unwrap_or(case.rounds);
        let turn_of = |contestant| Turn {
            arena: &self.arena,
            case,
            contestant,
            scale: self.options.scale,
            span: Duration::from_secs(self.options.seconds.into()),
        };
        println!(
            "{}. Rounds: {rounds}.",
            describe(&turn_of(Contestant::Debezium))
        );
        for round in 1..=rounds {
            for contestant in contestants.clone() {
                let (turn, began) = (turn_of(contestant), Instant::now());
                let who = format!("{} in `{}`", contestant.label(), case.name);
                match guarded(2 * turn.limit(), take(&turn, &mut self.backlog)).await {
                    Ok(figures) => self.results.add(case.name, figures),
                    Err(error) => {
                        self.backlog = None;
                        contestants.retain(|it| *it != contestant);
                        fail(&mut self.failed, who.clone(), &error);
                    }
                }
                eprintln!("{who}, round {round} of {rounds}: {:.0?}", began.elapsed());
            }
            contestants.reverse();
        }
    }
}

async fn take(turn: &Turn<'_>, backlog: &mut Option<Backlog>) -> Result<Vec<Figure>> {
    let kept = backlog.take();
    match turn.case.kind {
        Kind::Drain => {
            drain::measure(turn, backlog.insert(Backlog::provide(turn, kept).await?)).await
        }
        Kind::Latency | Kind::Busy => latency::measure(turn).await,
        Kind::Letters => monitoring::measure(turn).await,
        Kind::Start => start::measure(turn).await,
    }
}

/// The harness panics where something must work.
async fn guarded<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = timeout(limit, AssertUnwindSafe(work).catch_unwind()).await;
    let outcome = outcome.with_context(|| format!("it had not finished after {limit:?}"))?;
    outcome.map_err(|panic| {
        anyhow!(
            "{}",
            panic
                .downcast_ref::<String>()
                .map_or("it panicked", |it| it)
        )
    })?
}

fn fail(failed: &mut Vec<String>, who: String, error: &anyhow::Error) {
    println!("\n**Failed: {who}.**\n\n```text\n{error:#}\n```");
    failed.push(who);
}

fn describe(turn: &Turn) -> String {
    let (case, span) = (turn.case, turn.span);
    let (events, rate) = (turn.scaled(case.events), latency::rate(case.kind));
    let mut text = match case.kind {
        Kind::Drain => format!("{events} events, {}", case.workload),
        Kind::Latency => format!("{rate} events/s for {span:?}, after a warm-up"),
        Kind::Busy => format!(
            "Beside {}: {rate} events/s for {span:?}, then none for {:?}",
            busy::LOAD,
            busy::SILENCE * span
        ),
        Kind::Letters => format!("{events} dead letters of 10,000 keys"),
        Kind::Start => format!("One event waits; then idle for {span:?}"),
    };
    if let Some(fewer) = case.events_by_key {
        text += &format!(
            ". Only {} for the default `--order key`",
            turn.scaled(fewer)
        );
    }
    if !case.flags.is_empty() {
        text += &format!(". walrelay runs with `{}`", case.flags.join(" "));
    }
    text
}

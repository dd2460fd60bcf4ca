//! `cargo xtask bench`: walrelay beside Debezium, and beside the limits that no relay can pass.
//!
//! Runs differ more than turns within a run, so the contestants take turns on the same servers and
//! the same rows, in an order that reverses each round. Tables go to stdout, progress to stderr.

mod arena;
mod backlog;
mod busy;
mod cases;
mod consumer;
mod contestant;
mod decoder;
mod delay;
mod destination;
mod drain;
mod latency;
mod machine;
mod metric;
mod monitoring;
mod outbox;
mod plot;
mod publisher;
mod report;
mod results;
mod running;
mod session;
mod start;
mod stream;
mod turn;
mod verify;
mod workload;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::value_parser;
use walrelay_tests::install::{POSTGRES, RABBITMQ};

use crate::cargo;
use arena::Arena;
use cases::Case;
use contestant::{Contestant, Team};
use results::Results;
use session::Session;

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/bench.json");

#[derive(clap::Args)]
pub struct Options {
    /// The cases to run [default: all]
    #[arg(value_name = "CASE", value_parser = case_names())]
    cases: Vec<String>,
    /// Who takes part where a case has them, separated by commas [default: all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    contestants: Vec<Team>,
    /// Turns for each contestant [default: 3 before `usual`, and 1 from there on]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Multiplies each number of events. Results are saved, in target/bench.json, only at 1
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// How long a turn measures latency or idle CPU
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u32).range(1..=3600))]
    seconds: u32,
    /// Use this walrelay instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Draw the saved results as an SVG and print their summary. Only cases that are named run first
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

fn case_names() -> PossibleValuesParser {
    PossibleValuesParser::new(cases::all().map(|it| PossibleValue::new(it.name).help(it.title)))
}

fn scale(text: &str) -> Result<f64> {
    let factor = text.parse()?;
    ensure!(
        factor > 0.0 && factor <= 100.0,
        "it must be above 0, and 100 at most"
    );
    Ok(factor)
}

impl Options {
    /// The chosen cases that have somebody to run them, each with its contestants.
    fn plan(&self) -> Vec<(&'static Case, Vec<Contestant>)> {
        let is_chosen =
            |case: &&Case| self.cases.is_empty() || self.cases.iter().any(|it| it == case.name);
        let with_contestants = |case: &'static Case| {
            let mut contestants = case.contestants.to_vec();
            contestants
                .retain(|it| self.contestants.is_empty() || self.contestants.contains(&it.team()));
            (!contestants.is_empty()).then_some((case, contestants))
        };
        let chosen = cases::all().filter(is_chosen);
        chosen.filter_map(with_contestants).collect()
    }
}

pub async fn run(options: Options) -> Result<()> {
    if options.plot.is_none() || !options.cases.is_empty() {
        measure(&options).await?;
    }
    if let Some(file) = &options.plot {
        let saved = Results::load(Path::new(SAVED))?;
        println!(
            "\n## Summary of the saved results\n{}",
            report::summary(&saved)
        );
        fs::write(file, plot::draw(&saved)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

async fn measure(options: &Options) -> Result<()> {
    let plan = options.plan();
    ensure!(
        !plan.is_empty(),
        "these contestants have no part in these cases; leave out --contestants"
    );
    let mut versions = Vec::new();
    for server in [POSTGRES, RABBITMQ] {
        versions.push(format!("{} {}", server.name, server.chosen()?.version));
    }
    if plan.iter().flat_map(|it| &it.1).any(|it| it.is_debezium()) {
        let advice = "mend that, or leave Debezium out with --contestants";
        versions.push(walrelay_tests::peer::install().context(advice)?);
    }
    let binary = options
        .binary
        .clone()
        .map_or_else(cargo::build_release, Ok)?;
    ensure!(binary.is_file(), "there is no {}", binary.display());
    let began = Instant::now();
    let mut session = Session::new(Arena::start(binary).await?, options);
    versions.push(session.arena.relay_version().await);

    println!("# Benchmark\n\n{}.", machine::describe()?);
    println!("{}.", versions.join(", "));
    println!("All on this machine, on loopback, with the servers' default durability.");
    println!("Each figure is the median of the rounds, with their range in brackets.");
    for (case, contestants) in plan {
        session.play(case, contestants).await;
        if options.scale == 1.0 {
            session.results.save(Path::new(SAVED))?;
        }
    }
    println!("\n## Summary\n{}", report::summary(&session.results));
    eprintln!("Finished in {} s.", began.elapsed().as_secs());
    let failed = &session.failed;
    ensure!(failed.is_empty(), "these failed: {}", failed.join("; "));
    Ok(())
}

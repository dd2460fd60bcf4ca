//! The time from a relay's start until a waiting event reaches a consumer, and its cost when idle.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::destination::Destination;
use super::machine::cpu_share;
use super::metric::Metric;
use super::outbox::Outbox;
use super::results::Figure;
use super::running::Running;
use super::turn::Turn;

/// Storing and reporting the event's position is not part of being idle.
const AFTERMATH: Duration = Duration::from_secs(1);

pub async fn measure(turn: &Turn<'_>) -> Result<Vec<Figure>> {
    let outbox = Outbox::set_up(turn).await?;
    outbox.write(0..1).await?;
    let mut consumer = Destination::fresh(turn).await?.consume().await?;

    // Before the spawn, which errs against the relay by the time that the harness needs for it.
    let began = Instant::now();
    let running = Running::relay(turn);
    let arrival = consumer.receive(1).await;
    let first_event = began.elapsed();
    arrival.with_context(|| running.log())?;

    sleep(AFTERMATH).await;
    let idle = cpu_share(running.ids()[0], turn.span).await?;
    let values = [
        (Metric::FirstEvent, first_event.as_secs_f64() * 1e3),
        (Metric::IdleCpu, idle * 100.0),
        (Metric::Memory, running.megabytes()?),
    ];
    running.stop().await?;
    Ok(Figure::row(&turn.contestant.label(), values))
}

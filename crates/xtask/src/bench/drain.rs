//! How fast a backlog reaches the broker, from the first arrival to the last.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::backlog::Backlog;
use super::cases::Source;
use super::contestant::{Contestant, Team};
use super::destination::Destination;
use super::machine::{cpu_time, family_cpu_time};
use super::metric::Metric;
use super::outbox::Outbox;
use super::results::Figure;
use super::running::Running;
use super::turn::Turn;
use super::verify::verify;
use super::workload::{EXCHANGE, STRAY_ROUTING_KEY};

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub async fn measure(turn: &Turn<'_>, backlog: &Backlog) -> Result<Vec<Figure>> {
    let (case, team, events) = (turn.case, turn.contestant.team(), turn.events());
    let bare = match team {
        Team::Bare => Some(backlog.prepare_bare(turn).await?),
        Team::Walrelay | Team::Debezium => None,
    };
    let destination = Destination::fresh(turn).await?;
    let began = Began::now(turn)?;
    let running = match bare {
        Some(start) => start(),
        None => start_relay(turn).await,
    };
    let mut drain = Drain {
        turn,
        outbox: &backlog.outbox,
        destination,
        running,
        began,
    };

    let row = turn.contestant.label();
    // Each event that arrives then stands for two that were dealt with.
    let weight = if case.workload.half_astray { 2 } else { 1 };
    let mut arrived = events / weight;
    let parks = arrived < events && team == Team::Walrelay;
    let parked = format!("select count(*) >= {arrived} from walrelay.dead_letter");
    let finished = if parks { Some(&*parked) } else { case.finished };
    let mut figures = Figure::row(&row, drain.watch(0..arrived, weight, finished).await?);
    if parks {
        let amqp = &drain.destination.amqp;
        amqp.bind(case.sink.name(), EXCHANGE, STRAY_ROUTING_KEY)
            .await;
        drain.began = Began::now(turn)?;
        let values = drain.watch(arrived..events, 1, None).await?;
        figures.extend(Figure::row(
            &format!("{row}, the letters once a queue is bound"),
            values,
        ));
        arrived = events;
    }

    let has_sink = drain.has_sink();
    drain.running.stop().await?;
    if has_sink {
        verify(turn, &mut drain.destination, arrived).await?;
    }
    Ok(figures)
}

async fn start_relay(turn: &Turn<'_>) -> Running {
    match turn.case.source {
        Source::Backfill if !turn.contestant.is_debezium() => turn.init().await,
        Source::Replay => {
            let replay = turn.walrelay("replay").args(&["--since", "1d"]);
            replay.output().await.success();
        }
        _ => {}
    }
    Running::relay(turn)
}

struct Drain<'a> {
    turn: &'a Turn<'a>,
    outbox: &'a Outbox,
    destination: Destination,
    running: Running,
    began: Began,
}

/// Postgres does part of its work before the first arrival, so its CPU time counts from here.
struct Began {
    at: Instant,
    postgres_cpu: Duration,
}

impl Began {
    fn now(turn: &Turn) -> Result<Self> {
        Ok(Self {
            at: Instant::now(),
            postgres_cpu: family_cpu_time(turn.arena.postgres.id())?,
        })
    }
}

struct Sample {
    at: Instant,
    events: u32,
    cpu: Duration,
    broker_cpu: Duration,
}

impl Drain<'_> {
    fn has_sink(&self) -> bool {
        ![Contestant::DebeziumAlone, Contestant::Decoder].contains(&self.turn.contestant)
    }

    /// Waits until the count of messages has gone through `counts`, and `finished` is true.
    async fn watch(
        &mut self,
        counts: Range<u32>,
        weight: u32,
        finished: Option<&str>,
    ) -> Result<Vec<(Metric, f64)>> {
        let (mut samples, mut reached) = (Vec::new(), counts.start);
        while reached < counts.end {
            self.pause(&samples).await?;
            let count = match self.has_sink() {
                true => self.destination.count().await?,
                false => self.running.discarded(),
            };
            // A quorum queue that is too busy to answer is reported as empty.
            if count > reached {
                reached = count;
                samples.push(self.sample((reached - counts.start) * weight)?);
            }
        }
        if let Some(query) = finished {
            while !self.outbox.client.query_one(query, &[]).await?.try_get(0)? {
                // The query competes with the work that it waits for.
                sleep(3 * POLL_INTERVAL).await;
                self.pause(&samples).await?;
            }
            samples.push(self.sample((reached - counts.start) * weight)?);
        }
        let mut values = rates(&samples).unwrap_or_default();
        let postgres_cpu = family_cpu_time(self.turn.arena.postgres.id())?;
        let micros = postgres_cpu
            .saturating_sub(self.began.postgres_cpu)
            .as_secs_f64()
            * 1e6;
        let events = f64::from((reached - counts.start) * weight);
        values.push((Metric::PostgresCpu, micros / events));
        values.push((Metric::Total, self.began.at.elapsed().as_secs_f64()));
        if self.turn.contestant.team() != Team::Bare {
            values.push((Metric::Memory, self.running.megabytes()?));
        }
        Ok(values)
    }

    async fn pause(&mut self, samples: &[Sample]) -> Result<()> {
        sleep(POLL_INTERVAL).await;
        let (grew_at, events) = samples
            .last()
            .map_or((self.began.at, 0), |it| (it.at, it.events));
        let (spent, still, limit) = (
            self.began.at.elapsed(),
            grew_at.elapsed(),
            self.turn.limit(),
        );
        ensure!(
            spent < limit && still < limit / 3,
            "it timed out after {spent:.0?} with {events} events, the last {still:.0?} ago; {}",
            self.running.log()
        );
        self.running.ensure_healthy()
    }

    fn sample(&self, events: u32) -> Result<Sample> {
        Ok(Sample {
            at: Instant::now(),
            events,
            cpu: self.running.cpu_time()?,
            broker_cpu: cpu_time(self.turn.arena.rabbitmq.id())?,
        })
    }
}

/// What arrived before the first sample counts neither as events nor as time. `None` if that was
/// more than half: the drain was too short to time.
fn rates(samples: &[Sample]) -> Option<Vec<(Metric, f64)>> {
    let (first, last) = (samples.first()?, samples.last()?);
    let middle = samples.iter().rfind(|it| it.events <= last.events / 2)?;
    let events = |from: &Sample| f64::from(last.events - from.events);
    let rate = |from: &Sample| events(from) / (last.at - from.at).as_secs_f64();
    let micros = |from, cpu: fn(&Sample) -> Duration| {
        cpu(last).saturating_sub(cpu(from)).as_secs_f64() * 1e6 / events(from)
    };
    Some(vec![
        (Metric::Rate, rate(first)),
        (Metric::WarmRate, rate(middle)),
        (Metric::Cpu, micros(first, |it| it.cpu)),
        (Metric::WarmCpu, micros(middle, |it| it.cpu)),
        (Metric::BrokerCpu, micros(first, |it| it.broker_cpu)),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_before_the_first_arrival_is_left_out_and_the_last_half_stands_alone() {
        let zero = Instant::now();
        let sample = |(seconds, events, cpu)| Sample {
            at: zero + Duration::from_secs(seconds),
            events,
            cpu: Duration::from_millis(cpu),
            broker_cpu: Duration::from_millis(2 * cpu),
        };
        let samples = [(7, 100, 900), (15, 500, 980), (16, 1000, 990)].map(sample);

        let values = rates(&samples).unwrap();

        let values: Vec<_> = values.iter().map(|(_, value)| value.round()).collect();
        assert_eq!(values, [100.0, 500.0, 100.0, 20.0, 200.0]);
        assert!(rates(&samples[2..]).is_none());
    }
}

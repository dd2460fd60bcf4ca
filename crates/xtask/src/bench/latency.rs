//! The time from just before an INSERT is sent until a consumer has its event.
//!
//! The publisher's turn gives the floor: no relay runs, and the application itself publishes each
//! event as soon as it has committed.

use std::ops::Range;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use lapin::Channel;
use lapin::options::BasicPublishOptions;
use tokio::time::sleep_until;

use super::busy;
use super::cases::Kind;
use super::consumer::Consumer;
use super::contestant::Contestant;
use super::destination::Destination;
use super::metric::Metric;
use super::outbox::{DATABASE, Outbox};
use super::results::Figure;
use super::running::Running;
use super::turn::Turn;
use super::workload::{EXCHANGE, ROUTING_KEY};

/// Enough that a slow commit does not hold back the next insert.
const WRITERS: u32 = 8;
/// A relay first gets these at full speed, which makes a JVM compile its hot code.
const BURST: u32 = 20_000;
/// Then events come at the measured pace for this many seconds, and do not count.
const WARM_UP: u32 = 2;

/// Events a second.
pub fn rate(kind: Kind) -> u32 {
    if kind == Kind::Busy { 50 } else { 500 }
}

struct Insert {
    number: u32,
    sent: Instant,
    committed: Instant,
}

pub async fn measure(turn: &Turn<'_>) -> Result<Vec<Figure>> {
    let outbox = Outbox::set_up(turn).await?;
    let mut consumer = Destination::fresh(turn).await?.consume().await?;
    if turn.contestant == Contestant::Publisher {
        return floor(turn, &mut consumer).await;
    }
    let running = Running::relay(turn);
    let figures = async {
        let burst = turn.scaled(BURST);
        tokio::try_join!(outbox.write(0..burst), consumer.receive(burst))?;
        let load = match turn.case.kind {
            Kind::Busy => Some(busy::start(turn.arena).await?),
            _ => None,
        };
        let events = time_events(turn, &mut consumer, None).await?;
        let row = turn.contestant.label();
        let mut figures = percentiles(&row, &events, |it, at| at - it.sent)?;
        if load.is_some() {
            figures.extend(Figure::row(&row, busy::watch(turn, &running).await?));
        }
        figures.extend(Figure::row(&row, [(Metric::Memory, running.megabytes()?)]));
        anyhow::Ok(figures)
    };
    let figures = figures.await.with_context(|| running.log())?;
    running.stop().await?;
    Ok(figures)
}

async fn floor(turn: &Turn<'_>, consumer: &mut Consumer) -> Result<Vec<Figure>> {
    let amqp = turn.arena.rabbitmq.connect().await;
    amqp.channel.confirm_select(Default::default()).await?;
    let events = time_events(turn, consumer, Some(&amqp.channel)).await?;
    amqp.connection.close(200, "".into()).await?;
    let figures = [
        percentiles("Floor: the INSERT's commit", &events, |it, _| {
            it.committed - it.sent
        })?,
        percentiles("Floor: a direct publish", &events, |it, at| {
            at - it.committed
        })?,
        percentiles("Floor: one after the other", &events, |it, at| at - it.sent)?,
    ];
    Ok(figures.concat())
}

/// Each insert that counts, with the time at which its event arrived.
async fn time_events(
    turn: &Turn<'_>,
    consumer: &mut Consumer,
    direct: Option<&Channel>,
) -> Result<Vec<(Insert, Instant)>> {
    let (first, rate) = (turn.scaled(BURST), rate(turn.case.kind));
    let count = rate * (WARM_UP + u32::try_from(turn.span.as_secs())?);
    let (inserts, arrivals) = tokio::try_join!(
        insert_paced(turn, first..first + count, direct),
        consumer.receive(count)
    )?;
    let counted = inserts
        .into_iter()
        .filter(|it| it.number >= first + rate * WARM_UP);
    let with_arrival = |insert: Insert| {
        let arrived = *arrivals.get(&insert.number).context("an event was lost")?;
        Ok((insert, arrived))
    };
    counted.map(with_arrival).collect()
}

/// Inserts on a fixed schedule, whatever became of the earlier events.
async fn insert_paced(
    turn: &Turn<'_>,
    numbers: Range<u32>,
    direct: Option<&Channel>,
) -> Result<Vec<Insert>> {
    let (workload, rate) = (turn.case.workload, rate(turn.case.kind));
    let (began, payload) = (Instant::now(), workload.payload());
    let write = async |writer| {
        let client = turn.arena.postgres.connect(DATABASE).await;
        let statement = client
            .prepare(&workload.insert("(values ($1::integer))"))
            .await?;
        let mut inserts = Vec::new();
        for number in (numbers.start + writer..numbers.end).step_by(WRITERS as usize) {
            let properties = workload.properties(number, UNIX_EPOCH.elapsed()?.as_secs());
            let due = began + Duration::from_secs((number - numbers.start).into()) / rate;
            sleep_until(due.into()).await;
            let sent = Instant::now();
            client.execute(&statement, &[&number.cast_signed()]).await?;
            inserts.push(Insert {
                number,
                sent,
                committed: Instant::now(),
            });
            if let Some(channel) = direct {
                let options = BasicPublishOptions {
                    mandatory: true,
                    immediate: false,
                };
                let (exchange, key, body) =
                    (EXCHANGE.into(), ROUTING_KEY.into(), payload.as_bytes());
                channel
                    .basic_publish(exchange, key, options, body, properties)
                    .await?;
            }
        }
        anyhow::Ok(inserts)
    };
    let inserts = try_join_all((0..WRITERS).map(write)).await?;
    Ok(inserts.into_iter().flatten().collect())
}

fn percentiles(
    row: &str,
    events: &[(Insert, Instant)],
    delay: fn(&Insert, Instant) -> Duration,
) -> Result<Vec<Figure>> {
    let mut micros = Histogram::<u64>::new(3)?;
    for (insert, arrived) in events {
        micros.record(delay(insert, *arrived).as_micros().try_into()?)?;
    }
    let millis = |quantile| micros.value_at_quantile(quantile) as f64 / 1e3;
    let sent = events.iter().map(|(insert, _)| insert.sent);
    let (first, last) = sent
        .clone()
        .min()
        .zip(sent.max())
        .context("no event counts")?;
    let values = [
        (Metric::Median, millis(0.5)),
        (Metric::P99, millis(0.99)),
        (
            Metric::Rate,
            (events.len() - 1) as f64 / (last - first).as_secs_f64(),
        ),
    ];
    Ok(Figure::row(row, values))
}

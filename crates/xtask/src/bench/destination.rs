//! The queue or the streams that a turn fills.
//!
//! A consumer would compete for the cores, so during a drain their size is polled instead.

use anyhow::Result;
use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use walrelay_tests::Amqp;

use super::consumer::Consumer;
use super::stream::StreamClient;
use super::turn::Turn;
use super::workload::{EXCHANGE, ROUTING_KEY};

/// Quorum queues share a log that is flushed when it is full. What one turn left in it would bring
/// that moment forward in the next.
const EMPTY_QUORUM_LOG: &str =
    "true = is_pid(whereis(ra_log_wal)), ra_log_wal:force_roll_over(ra_log_wal).";

/// Plain ones, without the arguments that the tests' queues have.
#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    Classic,
    Quorum,
    Stream,
    SuperStream,
}

impl Sink {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
            Self::SuperStream => "super",
        }
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Stream | Self::SuperStream)
    }

    pub fn queues(self) -> Vec<&'static str> {
        match self {
            Self::SuperStream => vec!["super-0", "super-1", "super-2"],
            _ => vec![self.name()],
        }
    }
}

pub struct Destination {
    pub sink: Sink,
    pub amqp: Amqp,
    pub streams: StreamClient,
    /// Where each stream's last chunk began at the last look, and the count that was given then.
    last_seen: (Vec<Option<u64>>, Option<u32>),
}

impl Destination {
    /// An empty one, on servers that have come to rest.
    pub async fn fresh(turn: &Turn<'_>) -> Result<Self> {
        let (rabbitmq, sink) = (&turn.arena.rabbitmq, turn.case.sink);
        let destination = Self {
            sink,
            amqp: rabbitmq.connect().await,
            streams: StreamClient::connect(rabbitmq.stream_port())?,
            last_seen: Default::default(),
        };
        let all = [Sink::Classic, Sink::Quorum, Sink::Stream, Sink::SuperStream];
        for queue in all.into_iter().flat_map(Sink::queues) {
            let channel = &destination.amqp.channel;
            channel
                .queue_delete(queue.into(), Default::default())
                .await?;
        }
        if sink == Sink::Quorum {
            rabbitmq.ctl(&["eval", EMPTY_QUORUM_LOG]).await;
        }
        destination.declare().await?;
        turn.arena.settle().await?;
        Ok(destination)
    }

    async fn declare(&self) -> Result<()> {
        let (channel, name) = (&self.amqp.channel, self.sink.name());
        let kind = if self.sink.is_stream() {
            "stream"
        } else {
            name
        };
        for queue in self.sink.queues() {
            let arguments = table("x-queue-type", AMQPValue::LongString(kind.into()));
            let durable = QueueDeclareOptions::durable();
            channel
                .queue_declare(queue.into(), durable, arguments)
                .await?;
        }
        if self.sink != Sink::SuperStream {
            self.amqp.declare_exchange(EXCHANGE).await;
            self.amqp.bind(name, EXCHANGE, ROUTING_KEY).await;
            return Ok(());
        }
        let durable = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let arguments = table("x-super-stream", AMQPValue::Boolean(true));
        channel
            .exchange_declare(name.into(), ExchangeKind::Direct, durable, arguments)
            .await?;
        for (index, queue) in (0..).zip(self.sink.queues()) {
            let order = table("x-stream-partition-order", AMQPValue::LongInt(index));
            let key = index.to_string().into();
            channel
                .queue_bind(queue.into(), name.into(), key, Default::default(), order)
                .await?;
        }
        Ok(())
    }

    pub async fn consume(self) -> Result<Consumer> {
        Consumer::start(self.amqp, self.sink).await
    }

    /// How many messages it holds. A stream's last chunk counts only once nothing more has come.
    pub async fn count(&mut self) -> Result<u32> {
        if !self.sink.is_stream() {
            return Ok(self.amqp.depth(self.sink.name()).await);
        }
        let queues = self.sink.queues();
        let starts = queues.iter().map(|it| self.streams.last_chunk(it));
        let starts = starts.collect::<Result<Vec<_>>>()?;
        let mut count = starts.iter().flatten().sum::<u64>().try_into()?;
        if starts != self.last_seen.0 {
            self.last_seen = (starts, None);
            return Ok(count);
        } else if let Some(exact) = self.last_seen.1 {
            return Ok(exact);
        }
        for (queue, start) in queues.into_iter().zip(starts) {
            let Some(start) = start else { continue };
            self.streams.read(queue, [start, start], |_| {
                count += 1;
                Ok(())
            })?;
        }
        Ok(*self.last_seen.1.insert(count))
    }
}

fn table(name: &str, value: AMQPValue) -> FieldTable {
    let mut table = FieldTable::default();
    table.insert(name.into(), value);
    table
}

//! A consumer that notes when each event arrives.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions};
use tokio::time::timeout;
use walrelay_tests::{Amqp, PATIENCE};

use super::destination::Sink;
use super::workload::Workload;

/// A stream insists on a prefetch limit, and on acknowledgements.
const PREFETCH: u16 = 2000;
const ACK_EVERY: u64 = 500;

pub struct Consumer {
    deliveries: lapin::Consumer,
    acks: bool,
    _connection: Amqp,
}

impl Consumer {
    pub async fn start(amqp: Amqp, sink: Sink) -> Result<Self> {
        let (channel, acks) = (&amqp.channel, sink.is_stream());
        let options = BasicConsumeOptions {
            no_ack: !acks,
            ..Default::default()
        };
        channel.basic_qos(PREFETCH, Default::default()).await?;
        let consume =
            channel.basic_consume(sink.name().into(), "".into(), options, Default::default());
        Ok(Self {
            deliveries: consume.await?,
            acks,
            _connection: amqp,
        })
    }

    /// The times at which the next `count` events arrive, by their numbers.
    pub async fn receive(&mut self, count: u32) -> Result<HashMap<u32, Instant>> {
        let mut arrivals = HashMap::with_capacity(count as usize);
        for _ in 0..count {
            let message = timeout(PATIENCE, self.deliveries.next()).await;
            let arrived = Instant::now();
            let message = message
                .context("no event came")?
                .context("the queue is gone")??;
            let number = number_of(&message)?;
            ensure!(
                arrivals.insert(number, arrived).is_none(),
                "event {number} came twice"
            );
            if self.acks && message.delivery_tag % ACK_EVERY == 0 {
                message.ack(BasicAckOptions { multiple: true }).await?;
            }
        }
        Ok(arrivals)
    }
}

/// Debezium has the id in a header.
pub fn number_of(message: &Delivery) -> Result<u32> {
    let in_header = || {
        let header = message.properties.headers().as_ref()?.inner().get("id")?;
        str::from_utf8(header.as_long_string()?.as_bytes()).ok()
    };
    let id = message
        .properties
        .message_id()
        .as_ref()
        .map(|it| it.as_str());
    let number = id.or_else(in_header).and_then(Workload::number);
    number.context("a message has no event's id")
}

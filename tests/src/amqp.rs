//! A broker client that shares no code with the relay.

use std::collections::BTreeMap;

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ConnectionProperties, ExchangeKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    Classic,
    Quorum,
    /// A classic queue that answers with a nack while it holds this many messages.
    RejectingAbove(i32),
    /// The relay reaches it through the stream protocol.
    Stream,
}

/// A connection with one channel.
pub struct Amqp {
    pub channel: Channel,
    pub connection: Connection,
}

impl Amqp {
    pub async fn try_connect(url: &str) -> lapin::Result<Self> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        Ok(Self {
            channel: connection.create_channel().await?,
            connection,
        })
    }

    /// Declares a durable topic exchange.
    pub async fn declare_exchange(&self, name: &str) {
        let options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        self.channel
            .exchange_declare(
                name.into(),
                ExchangeKind::Topic,
                options,
                FieldTable::default(),
            )
            .await
            .expect("cannot declare the exchange");
    }

    /// Declares a durable queue.
    pub async fn declare_queue(&self, name: &str, kind: Queue) {
        let text = |value: &str| AMQPValue::LongString(value.into());
        let mut arguments = FieldTable::default();
        match kind {
            Queue::Classic => {}
            Queue::Quorum => {
                arguments.insert("x-queue-type".into(), text("quorum"));
                // An inbox that reconnects must not overtake what its old connection still holds.
                arguments.insert("x-single-active-consumer".into(), AMQPValue::Boolean(true));
            }
            Queue::RejectingAbove(length) => {
                arguments.insert("x-max-length".into(), AMQPValue::LongInt(length));
                arguments.insert("x-overflow".into(), text("reject-publish"));
            }
            Queue::Stream => {
                arguments.insert("x-queue-type".into(), text("stream"));
            }
        }
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let declared = self
            .channel
            .queue_declare(name.into(), options, arguments)
            .await;
        declared.expect("cannot declare the queue");
    }

    /// Declares a super stream as RabbitMQ's tools do: a stream `NAME-KEY` for each binding key.
    pub async fn declare_super_stream(&self, name: &str, keys: &[&str]) {
        let argument = |name: &str, value| BTreeMap::from([(name.into(), value)]).into();
        let options = ExchangeDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let marked = argument("x-super-stream", AMQPValue::Boolean(true));
        self.channel
            .exchange_declare(name.into(), ExchangeKind::Direct, options, marked)
            .await
            .expect("cannot declare the super stream");
        for (&key, order) in keys.iter().zip(0..) {
            let partition = format!("{name}-{key}");
            self.declare_queue(&partition, Queue::Stream).await;
            let order = argument("x-stream-partition-order", AMQPValue::LongInt(order));
            let options = Default::default();
            self.channel
                .queue_bind(partition.into(), name.into(), key.into(), options, order)
                .await
                .expect("cannot bind the partition");
        }
    }

    pub async fn delete_queue(&self, name: &str) {
        let deleted = self.channel.queue_delete(name.into(), Default::default());
        deleted.await.expect("cannot delete the queue");
    }

    pub async fn bind(&self, queue: &str, exchange: &str, pattern: &str) {
        let (options, arguments) = Default::default();
        self.channel
            .queue_bind(
                queue.into(),
                exchange.into(),
                pattern.into(),
                options,
                arguments,
            )
            .await
            .expect("cannot bind the queue");
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, pattern: &str) {
        self.channel
            .queue_unbind(
                queue.into(),
                exchange.into(),
                pattern.into(),
                FieldTable::default(),
            )
            .await
            .expect("cannot unbind the queue");
    }

    /// How many messages wait in the queue.
    pub async fn depth(&self, queue: &str) -> u32 {
        let options = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        let found = self
            .channel
            .queue_declare(queue.into(), options, FieldTable::default())
            .await;
        found.expect("cannot find the queue").message_count()
    }
}

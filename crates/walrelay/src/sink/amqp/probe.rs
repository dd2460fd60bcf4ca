//! Questions to a broker that leave it as it was.

use std::time::Duration;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::{AMQPClass, basic, exchange, queue, tx};

use super::LinkError;
use super::handshake::{self, DECLARING as CHANNEL, open_channel};
use super::link::Link;
use crate::config::Options;
use crate::sink::deadline::within;
use crate::sink::{Broker, unexpected};

pub struct Probe {
    link: Link,
    limit: Duration,
}

pub enum Answer<T> {
    Yes(T),
    NotFound,
    /// With the broker's reason.
    Refused(String),
}

pub struct QueueState {
    pub messages: u32,
    pub consumers: u32,
}

type Asked<T> = Result<Answer<T>, LinkError>;

impl Probe {
    pub async fn connect(broker: &Broker<'_>, options: &Options) -> Result<Self, LinkError> {
        let limit = options.delivery.link_timeout;
        let open = async {
            let mut link = Link::new(broker.dial().await?, limit);
            handshake::log_in(&mut link, broker, options).await?;
            open_channel(&mut link, CHANNEL).await?;
            Ok(Self { link, limit })
        };
        within(broker.patience(), open).await
    }

    pub async fn find_exchange(&mut self, name: &str) -> Asked<AMQPClass> {
        let find = exchange::Declare {
            exchange: name.into(),
            passive: true,
            ..Default::default()
        };
        self.call(AMQPClass::Exchange(exchange::AMQPMethod::Declare(find)))
            .await
    }

    pub async fn find_queue(&mut self, name: &str) -> Asked<QueueState> {
        let find = AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
            queue: name.into(),
            passive: true,
            ..Default::default()
        }));
        self.ask(async |link| match link.call(CHANNEL, find).await? {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(found)) => Ok(QueueState {
                messages: found.message_count,
                consumers: found.consumer_count,
            }),
            _ => Err(unexpected("queue.declare-ok")),
        })
        .await
    }

    /// Removing a binding that cannot exist takes the same permissions as making one.
    pub async fn may_bind(&mut self, queue: &str, exchange: &str) -> Asked<AMQPClass> {
        let unbind = queue::Unbind {
            queue: queue.into(),
            exchange: exchange.into(),
            routing_key: format!("walrelay.check.{:032x}", fastrand::u128(..)).into(),
            ..Default::default()
        };
        self.call(AMQPClass::Queue(queue::AMQPMethod::Unbind(unbind)))
            .await
    }

    /// Publishes in a transaction that is never committed: the broker tests the permission at once,
    /// and would hand the message to its queues only at the commit. An alarm ends the wait, and
    /// the broker then reads no more from this connection.
    pub async fn may_publish(&mut self, exchange: &str) -> Asked<()> {
        let publish = basic::Publish {
            exchange: exchange.into(),
            routing_key: "walrelay.check".into(),
            ..Default::default()
        };
        let publish = AMQPClass::Basic(basic::AMQPMethod::Publish(publish));
        let empty = AMQPContentHeader {
            class_id: publish.get_amqp_class_id(),
            body_size: 0,
            properties: Default::default(),
        };
        self.ask(async |link| {
            let select = AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {}));
            let AMQPClass::Tx(_) = link.call(CHANNEL, select).await? else {
                return Err(unexpected("tx.select-ok"));
            };
            let rollback = AMQPClass::Tx(tx::AMQPMethod::Rollback(tx::Rollback {}));
            link.queue(&AMQPFrame::Method(CHANNEL, publish))?;
            link.queue(&AMQPFrame::Header(CHANNEL, empty))?;
            link.queue(&AMQPFrame::Method(CHANNEL, rollback))?;
            while link.try_next()?.is_none() && link.alarm.is_none() {
                link.wire.transfer().await?;
            }
            Ok(())
        })
        .await
    }

    /// Known only after a publish.
    pub fn is_blocked(&self) -> bool {
        self.link.alarm.is_some()
    }

    pub async fn close(mut self) {
        handshake::close(&mut self.link).await;
    }

    async fn call(&mut self, method: AMQPClass) -> Asked<AMQPClass> {
        self.ask(async |link| link.call(CHANNEL, method).await)
            .await
    }

    /// The broker says no by closing the channel.
    async fn ask<T>(
        &mut self,
        question: impl AsyncFnOnce(&mut Link) -> Result<T, LinkError>,
    ) -> Asked<T> {
        within(self.limit, async {
            match question(&mut self.link).await {
                Err(LinkError::ChannelClosed { code, text }) => {
                    open_channel(&mut self.link, CHANNEL).await?;
                    Ok(match code {
                        super::topology::NOT_FOUND => Answer::NotFound,
                        _ => Answer::Refused(text),
                    })
                }
                answer => answer.map(Answer::Yes),
            }
        })
        .await
    }
}

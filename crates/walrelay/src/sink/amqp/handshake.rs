//! The exchanges of methods that come before publishing, and the one that ends it.

use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, ProtocolVersion};
use amq_protocol::protocol::connection::AMQPMethod as Connection;
use amq_protocol::protocol::{AMQPClass, channel, confirm, connection};
use amq_protocol::types::{AMQPValue, FieldTable};

use tokio::time::timeout;

use super::link::{Link, MAX_FRAME};
use super::{LinkError, topology};
use crate::config::Options;
use crate::sink::deadline::within;
use crate::sink::{Broker, introduction, unexpected};

pub const PUBLISHING: u16 = 1;
/// Asking for a missing exchange or queue closes the channel, so that has one of its own.
pub const DECLARING: u16 = 2;

/// A logged-in link whose publishing channel is in confirm mode.
pub async fn connect(broker: &Broker<'_>, options: &Options) -> Result<Link, LinkError> {
    let limit = options.delivery.link_timeout;
    let open = async {
        let mut link = Link::new(broker.dial().await?, limit);
        log_in(&mut link, broker, options).await?;
        open_channel(&mut link, PUBLISHING).await?;
        let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
        link.call(PUBLISHING, AMQPClass::Confirm(select)).await?;
        open_channel(&mut link, DECLARING).await?;
        topology::declare(&mut link, options).await?;
        Ok(link)
    };
    within(broker.patience(), open).await
}

/// A courtesy that keeps a warning out of the broker's log. A blocked broker never answers.
pub async fn close(link: &mut Link) {
    let close = connection::Close {
        reply_code: 200,
        ..Default::default()
    };
    let _ = timeout(
        Duration::from_millis(500),
        link.call(0, AMQPClass::Connection(Connection::Close(close))),
    )
    .await;
}

pub async fn log_in(
    link: &mut Link,
    broker: &Broker<'_>,
    options: &Options,
) -> Result<(), LinkError> {
    let uri = &broker.uri;
    link.queue(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()))?;
    let AMQPClass::Connection(Connection::Start(_)) = link.next_method().await? else {
        return Err(unexpected("connection.start"));
    };

    let (mechanism, response) = broker.credentials();
    let start_ok = connection::StartOk {
        client_properties: client_properties(options),
        mechanism: mechanism.into(),
        response,
        locale: "en_US".into(),
    };
    let AMQPClass::Connection(Connection::Tune(tune)) = link
        .call(0, AMQPClass::Connection(Connection::StartOk(start_ok)))
        .await?
    else {
        return Err(unexpected("connection.tune"));
    };

    let frame_max = broker.frame_max(tune.frame_max, MAX_FRAME).max(4096);
    let heartbeat = broker.heartbeat();
    let tune_ok = connection::TuneOk {
        channel_max: DECLARING,
        frame_max,
        heartbeat,
    };
    link.queue(&AMQPFrame::Method(
        0,
        AMQPClass::Connection(Connection::TuneOk(tune_ok)),
    ))?;
    link.frame_max = frame_max as usize;
    link.wire.start_heartbeats(heartbeat);

    let open = connection::Open {
        virtual_host: uri.vhost.as_str().into(),
    };
    link.call(0, AMQPClass::Connection(Connection::Open(open)))
        .await
        .map(drop)
}

pub async fn open_channel(link: &mut Link, id: u16) -> Result<(), LinkError> {
    link.call(
        id,
        AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})),
    )
    .await
    .map(drop)
}

fn client_properties(options: &Options) -> FieldTable {
    let mut capabilities = FieldTable::default();
    for capability in [
        "publisher_confirms",
        "basic.nack",
        "connection.blocked",
        "authentication_failure_close",
    ] {
        capabilities.insert(capability.into(), AMQPValue::Boolean(true));
    }
    let mut properties = FieldTable::default();
    for (property, text) in introduction(options) {
        properties.insert(property.into(), AMQPValue::LongString(text.into()));
    }
    properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    properties
}

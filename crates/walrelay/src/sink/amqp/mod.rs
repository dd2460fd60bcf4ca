//! Publishes to RabbitMQ over AMQP 0-9-1: mandatory, and with pipelined confirms.
//!
//! `amq-protocol`, the codec under lapin, reads and writes every frame. The sink drives the one
//! channel itself, on the relay's thread: lapin's own thread and its two promises for each message
//! cost more CPU than all the rest of the relay.

mod confirms;
mod encode;
mod handshake;
mod link;
mod probe;
mod publisher;
mod routes;
mod suspects;
mod topology;

use tracing::info;

pub use self::probe::{Answer, Probe};
use self::publisher::Publisher;
pub(super) use self::suspects::Suspects;
pub use self::topology::fixed_exchanges;
use super::{Broker, Ending, LinkError, stopping};
use crate::config::Options;
use crate::relay::Hub;

pub(super) async fn serve(
    broker: &Broker<'_>,
    options: &Options,
    hub: &Hub,
    suspects: &mut Suspects,
) -> Ending {
    let link = tokio::select! {
        connected = handshake::connect(broker, options) => match connected {
            Ok(link) => link,
            Err(error) => return Ending::Failed(error),
        },
        () = stopping(hub) => return Ending::Stopped,
    };
    info!(%broker, "connected to the broker");
    let mut publisher = Publisher::new(link, hub, options, suspects);
    match publisher.run().await {
        Ok(()) => Ending::Stopped,
        Err(error) if publisher.blame_event(&error) => Ending::Again,
        Err(error) => Ending::Failed(error),
    }
}

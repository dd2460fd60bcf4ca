//! Where events go. A sink takes events from the ledger, and owes each an outcome or a disconnect.

pub mod amqp;
mod broker;
mod deadline;
pub mod stream;
mod url;
mod wire;

use std::io;

use tokio::time::sleep;
use tracing::warn;
use walrelay_postgres::tls::TlsError;

pub use self::broker::{Broker, Brokers};
use crate::config::Options;
use crate::failure::Result;
use crate::relay::{Hub, Phase, reconnect_delays};
use crate::status::Blocker;

pub const WRONG_LOGIN: &str = "correct the user and password in --broker-url or --broker-password-file; guest works only from localhost";

/// Why a connection ended. None of these is a reason to give an event up.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Tls(#[from] TlsError),
    #[error("it closed the channel with {code}: {text:?}")]
    ChannelClosed { code: u16, text: String },
    #[error("it closed the connection with {code}: {text:?}")]
    ConnectionClosed { code: u16, text: String },
    #[error("it has gone silent")]
    Silent,
    #[error("it has not confirmed an event in time")]
    Unconfirmed,
    #[error("it does not speak the protocol as expected ({0}); check the URL's scheme and port")]
    Protocol(String),
    /// The stream protocol gives only a code, so the words are ours.
    #[error("{problem}; {remedy}")]
    Refused { problem: String, remedy: String },
}

/// How the work on one connection ended.
enum Ending {
    /// The relay is stopping, and no confirm is outstanding.
    Stopped,
    /// The broker is not to blame, so the next connection is made at once.
    Again,
    Failed(LinkError),
}

pub struct Sink<'a> {
    options: &'a Options,
    brokers: Brokers<'a>,
}

impl<'a> Sink<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        Ok(Self {
            options,
            brokers: Brokers::new(options)?,
        })
    }

    /// Returns when the relay is stopping and no confirm is outstanding.
    pub async fn run(&self, hub: &Hub) {
        let (mut delays, mut suspects) = (reconnect_delays(), amqp::Suspects::default());
        for brokers in self.brokers.in_rotation() {
            let broker = &brokers[0];
            let answers = hub.read(|shared| shared.signs.meter.answers());
            let ending = if self.options.goes_to_streams() {
                stream::serve(&brokers, self.options, hub).await
            } else {
                amqp::serve(broker, self.options, hub, &mut suspects).await
            };
            hub.update(|shared| {
                shared.ledger.handle_disconnect();
                shared.broker_is_up = false;
            });
            if hub.read(|shared| shared.signs.meter.answers()) != answers {
                delays = reconnect_delays();
            }
            let cause = match ending {
                Ending::Stopped => return,
                Ending::Again => continue,
                Ending::Failed(error) => error.to_string(),
            };
            warn!(%broker, "the broker is unavailable: {cause}");
            hub.update(|shared| shared.signs.broker_fault = Some(Blocker::Broker { cause }));
            tokio::select! {
                () = sleep(delays.next().unwrap_or_default()) => {}
                () = stopping(hub) => return,
            }
        }
    }
}

fn unexpected(wanted: &str) -> LinkError {
    LinkError::Protocol(format!("no {wanted} came"))
}

async fn stopping(hub: &Hub) {
    hub.wait_until(|shared| shared.phase != Phase::Running)
        .await;
}

/// What the relay tells a broker of itself.
fn introduction(options: &Options) -> [(&'static str, &str); 3] {
    [
        ("product", "walrelay"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("connection_name", &options.database.name),
    ]
}

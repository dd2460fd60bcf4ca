//! One connection to one node: the login, and commands with their answers.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Buf;
use rabbitmq_stream_protocol::codec::{Decoder, Encoder};
use rabbitmq_stream_protocol::commands::close::CloseRequest;
use rabbitmq_stream_protocol::commands::open::OpenCommand;
use rabbitmq_stream_protocol::commands::peer_properties::PeerPropertiesCommand;
use rabbitmq_stream_protocol::commands::sasl_authenticate::SaslAuthenticateCommand;
use rabbitmq_stream_protocol::commands::sasl_handshake::SaslHandshakeCommand;
use rabbitmq_stream_protocol::commands::tune::TunesCommand;
use rabbitmq_stream_protocol::{Request, Response, ResponseCode, ResponseKind};
use tokio::time::timeout;

use super::refused;
use crate::config::Options;
use crate::sink::deadline::within;
use crate::sink::wire::Wire;
use crate::sink::{Broker, LinkError, WRONG_LOGIN, introduction, unexpected};

/// Answers come in the order of their questions, so one correlation id does for all.
pub const CORRELATION: u32 = 1;
const HEARTBEAT: &[u8] = &[0, 0, 0, 4, 0, 0x17, 0, 1];
/// A frame's key, as the broker sends it to close the connection.
const CLOSE: [u8; 2] = [0, 0x16];
/// Where an answer has its code, after the length, the key, the version and the correlation id.
const CODE_AT: usize = 12;
/// For a broker that sets no limit, and for what it sends.
const MAX_FRAME: u32 = 128 << 20;

/// The host and the port that a node advertises.
pub type Address = (String, u32);

pub struct Link {
    pub wire: Wire,
    pub frame_max: usize,
    pub address: Address,
    /// The first two numbers of the broker's version.
    pub version: (u32, u32),
    /// How many publisher ids are taken.
    pub publishers: usize,
    limit: Duration,
}

pub struct Reply {
    pub kind: ResponseKind,
    /// Of a reply that has one. The codec keeps some to itself.
    pub code: Option<ResponseCode>,
}

impl Link {
    pub async fn connect(broker: &Broker<'_>, options: &Options) -> Result<Self, LinkError> {
        let limit = options.delivery.link_timeout;
        let open = async {
            let mut link = Self {
                wire: Wire::new(broker.dial().await?, HEARTBEAT, limit),
                frame_max: 0,
                address: Address::default(),
                version: (0, 0),
                publishers: 0,
                limit,
            };
            link.introduce(options).await?;
            link.log_in(broker).await?;
            Ok(link)
        };
        within(broker.patience(), open).await
    }

    /// A courtesy that keeps a warning out of the broker's log.
    pub async fn close(&mut self) {
        let close = CloseRequest::new(CORRELATION, ResponseCode::Ok, "stopping".into());
        let _ = timeout(Duration::from_millis(500), self.call(close)).await;
    }

    pub fn queue(&mut self, command: impl Into<Request>) -> Result<(), LinkError> {
        let encoded = command.into().encode(&mut self.wire.outbox);
        encoded.map_err(|error| LinkError::Protocol(format!("cannot encode a command: {error:?}")))
    }

    /// No confirm may be outstanding.
    pub async fn call(&mut self, command: impl Into<Request>) -> Result<Reply, LinkError> {
        self.queue(command)?;
        self.next().await
    }

    /// The next frame that has arrived, but for those that concern only the link.
    pub fn try_next(&mut self) -> Result<Option<Reply>, LinkError> {
        while let Some(reply) = self.parse()? {
            match reply.kind {
                ResponseKind::Heartbeat(_) => {}
                // The broker has dropped the publishers of that stream.
                ResponseKind::MetadataUpdate(_) => {
                    return Err(refused(
                        "a stream has lost its leader or was deleted",
                        "the relay looks for it again",
                    ));
                }
                _ => return Ok(Some(reply)),
            }
        }
        Ok(None)
    }

    async fn next(&mut self) -> Result<Reply, LinkError> {
        within(self.limit, async {
            loop {
                match self.try_next()? {
                    Some(reply) => return Ok(reply),
                    None => self.wire.transfer().await?,
                }
            }
        })
        .await
    }

    async fn introduce(&mut self, options: &Options) -> Result<(), LinkError> {
        let ours = introduction(options).map(|(name, text)| (name.to_owned(), text.to_owned()));
        let ResponseKind::PeerProperties(peer) = self
            .call(PeerPropertiesCommand::new(CORRELATION, ours.into()))
            .await?
            .kind
        else {
            return Err(unexpected("properties"));
        };
        let version = property(&peer.server_properties, "version");
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        self.version = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        Ok(())
    }

    async fn log_in(&mut self, broker: &Broker<'_>) -> Result<(), LinkError> {
        self.call(SaslHandshakeCommand::new(CORRELATION)).await?;
        let (mechanism, answer) = broker.credentials();
        let log_in =
            SaslAuthenticateCommand::new(CORRELATION, mechanism.into(), answer.as_bytes().into());
        if let Some(code) = self.call(log_in).await?.refusal() {
            return Err(refused(
                format!("it refuses the login ({code:?})"),
                WRONG_LOGIN,
            ));
        }

        let ResponseKind::Tunes(tune) = self.next().await?.kind else {
            return Err(unexpected("tune"));
        };
        let frame_max = broker.frame_max(tune.max_frame_size, MAX_FRAME);
        self.queue(TunesCommand::new(frame_max, broker.heartbeat().into()))?;
        self.wire.start_heartbeats(broker.heartbeat());
        self.frame_max = frame_max as usize;

        match self
            .call(OpenCommand::new(CORRELATION, broker.uri.vhost.clone()))
            .await?
            .kind
        {
            ResponseKind::Open(open) if open.is_ok() => {
                let advertised = |name| property(&open.connection_properties, name);
                self.address = (
                    advertised("advertised_host"),
                    advertised("advertised_port").parse().unwrap_or(0),
                );
                Ok(())
            }
            _ => Err(refused(
                format!("it refuses the virtual host {:?}", broker.uri.vhost),
                format!("correct that in --broker-url, or {}", broker.permitting()),
            )),
        }
    }

    fn parse(&mut self) -> Result<Option<Reply>, LinkError> {
        let inbox = &self.wire.inbox[..];
        let Some(length) = inbox
            .first_chunk()
            .map(|length| u32::from_be_bytes(*length))
        else {
            return Ok(None);
        };
        if length > MAX_FRAME {
            return Err(unexpected(
                "frame of the stream protocol, whose usual port is 5552,",
            ));
        }
        let Some(frame) = inbox.get(..size_of::<u32>() + length as usize) else {
            return Ok(None);
        };
        let code = frame
            .get(CODE_AT..)
            .and_then(|rest| Some(ResponseCode::decode(rest).ok()?.1));
        if frame.get(4..6) == Some(&CLOSE) {
            let text = String::from_utf8_lossy(frame.get(CODE_AT + 4..).unwrap_or_default());
            return Err(LinkError::ConnectionClosed {
                code: code.as_ref().map_or(0, u16::from),
                text: text.into(),
            });
        }
        let (_, response) = Response::decode(frame)
            .map_err(|_| LinkError::Protocol("a frame is malformed".into()))?;
        self.wire.inbox.advance(size_of::<u32>() + length as usize);
        Ok(Some(Reply {
            kind: response.kind(),
            code,
        }))
    }
}

impl Reply {
    pub fn refusal(&self) -> Option<ResponseCode> {
        Some(self.code.clone().unwrap_or(ResponseCode::UnknownFrame))
            .filter(|code| *code != ResponseCode::Ok)
    }
}

fn property(properties: &HashMap<String, String>, name: &str) -> String {
    properties.get(name).cloned().unwrap_or_default()
}

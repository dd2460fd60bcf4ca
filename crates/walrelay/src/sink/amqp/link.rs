//! AMQP's frames on the wire, and those that concern only the connection.

use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, GenError, WriteContext, frame_len, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, channel, connection};
use bytes::Buf;

use super::LinkError;
use crate::sink::broker::Socket;
use crate::sink::wire::Wire;

/// RabbitMQ's default, and the most that the relay agrees to.
pub const MAX_FRAME: u32 = 128 * 1024;
const HEARTBEAT: &[u8] = &[8, 0, 0, 0, 0, 0, 0, 0xCE];

pub struct Link {
    pub wire: Wire,
    pub frame_max: usize,
    /// The reason that the broker gave for blocking this connection.
    pub alarm: Option<String>,
}

impl Link {
    pub fn new(socket: Box<dyn Socket>, timeout: Duration) -> Self {
        Self {
            wire: Wire::new(socket, HEARTBEAT, timeout),
            frame_max: MAX_FRAME as usize,
            alarm: None,
        }
    }

    pub fn queue(&mut self, frame: &AMQPFrame) -> Result<(), LinkError> {
        let buffer = WriteContext::from(std::mem::take(&mut self.wire.outbox));
        let failed =
            |error: GenError| LinkError::Protocol(format!("cannot encode a frame: {error}"));
        self.wire.outbox = gen_frame(frame)(buffer).map_err(failed)?.write;
        Ok(())
    }

    /// Sends a method and returns the answer. No confirm may be outstanding.
    pub async fn call(&mut self, channel: u16, method: AMQPClass) -> Result<AMQPClass, LinkError> {
        self.queue(&AMQPFrame::Method(channel, method))?;
        self.next_method().await
    }

    pub async fn next_method(&mut self) -> Result<AMQPClass, LinkError> {
        loop {
            match self.try_next()? {
                Some(AMQPFrame::Method(_, method)) => return Ok(method),
                Some(other) => return Err(LinkError::Protocol(format!("unexpected {other}"))),
                None => self.wire.transfer().await?,
            }
        }
    }

    /// The next frame that has arrived, but for those that concern only the link.
    pub fn try_next(&mut self) -> Result<Option<AMQPFrame>, LinkError> {
        use connection::AMQPMethod::{Blocked, Close, Unblocked};
        while let Some(frame) = self.parse()? {
            match frame {
                AMQPFrame::Heartbeat => {}
                AMQPFrame::Method(_, AMQPClass::Connection(Blocked(blocked))) => {
                    tracing::warn!(reason = ?blocked.reason.as_str(), "the broker is blocked by an alarm; waiting");
                    self.alarm = Some(blocked.reason.to_string());
                }
                AMQPFrame::Method(_, AMQPClass::Connection(Unblocked(_))) => {
                    tracing::info!("the broker is unblocked");
                    self.alarm = None;
                }
                AMQPFrame::Method(_, AMQPClass::Connection(Close(close))) => {
                    return Err(LinkError::ConnectionClosed {
                        code: close.reply_code,
                        text: close.reply_text.into(),
                    });
                }
                AMQPFrame::Method(id, AMQPClass::Channel(channel::AMQPMethod::Close(close))) => {
                    let close_ok = channel::AMQPMethod::CloseOk(channel::CloseOk {});
                    self.queue(&AMQPFrame::Method(id, AMQPClass::Channel(close_ok)))?;
                    return Err(LinkError::ChannelClosed {
                        code: close.reply_code,
                        text: close.reply_text.into(),
                    });
                }
                frame => return Ok(Some(frame)),
            }
        }
        Ok(None)
    }

    fn parse(&mut self) -> Result<Option<AMQPFrame>, LinkError> {
        let Ok(length) = frame_len(&self.wire.inbox[..]) else {
            return Ok(None);
        };
        // A returned message's header frame can be a little larger than it was sent.
        if length > 2 * u64::from(MAX_FRAME) {
            return Err(LinkError::Protocol(format!(
                "it announced a frame of {length} bytes"
            )));
        }
        let Some(bytes) = self.wire.inbox.get(..length as usize) else {
            return Ok(None);
        };
        let (_, frame) =
            parse_frame(bytes).map_err(|_| LinkError::Protocol("a frame is malformed".into()))?;
        self.wire.inbox.advance(length as usize);
        Ok(Some(frame))
    }
}

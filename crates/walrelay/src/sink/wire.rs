//! Bytes over a socket, with heartbeats. It reads while it writes, so neither side can stall the other.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::time::{Sleep, sleep};

use super::LinkError;
use super::broker::Socket;

const BUFFER: usize = 64 * 1024;

pub struct Wire {
    pub inbox: BytesMut,
    pub outbox: Vec<u8>,
    socket: Box<dyn Socket>,
    written: usize,
    needs_flush: bool,
    heartbeat: &'static [u8],
    /// The broker is pinged this often, and is silent after four times as long.
    ping_period: Duration,
    ping: Pin<Box<Sleep>>,
    heard_at: Instant,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>, heartbeat: &'static [u8], timeout: Duration) -> Self {
        Self {
            inbox: BytesMut::new(),
            outbox: Vec::new(),
            socket,
            written: 0,
            needs_flush: false,
            heartbeat,
            ping_period: timeout,
            ping: Box::pin(sleep(timeout)),
            heard_at: Instant::now(),
        }
    }

    pub fn start_heartbeats(&mut self, negotiated_seconds: u16) {
        self.ping_period = Duration::from_secs(negotiated_seconds.into()) / 2;
        self.ping
            .as_mut()
            .reset((Instant::now() + self.ping_period).into());
    }

    /// Whether enough awaits writing that more should stay in the ledger.
    pub fn is_congested(&self) -> bool {
        self.outbox.len() >= BUFFER
    }

    /// Writes what is queued. Returns when something was read, or a congestion has cleared.
    /// Cancel-safe.
    pub async fn transfer(&mut self) -> Result<(), LinkError> {
        poll_fn(|context| self.poll_transfer(context)).await
    }

    pub fn poll_transfer(&mut self, context: &mut Context) -> Poll<Result<(), LinkError>> {
        let was_congested = self.is_congested();
        // A write fails once the broker has closed, but its reason may be there to read.
        let written = self.poll_write(context);
        self.inbox.reserve(BUFFER / 4);
        if let Poll::Ready(read) = pin!(self.socket.read_buf(&mut self.inbox)).poll(context) {
            if read? == 0 {
                Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "it closed the connection",
                ))?;
            }
            self.heard_at = Instant::now();
            return Poll::Ready(Ok(()));
        }
        let _ = written?;
        if self.ping.as_mut().poll(context).is_ready() {
            return Poll::Ready(self.send_ping());
        }
        if was_congested && !self.is_congested() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn send_ping(&mut self) -> Result<(), LinkError> {
        let now = Instant::now();
        if now - self.heard_at > 4 * self.ping_period {
            return Err(LinkError::Silent);
        }
        self.ping.as_mut().reset((now + self.ping_period).into());
        if self.outbox.is_empty() {
            self.outbox.extend(self.heartbeat);
        }
        Ok(())
    }

    fn poll_write(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while let Some(unwritten @ [_, ..]) = self.outbox.get(self.written..) {
            match std::task::ready!(Pin::new(&mut self.socket).poll_write(context, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => (self.written, self.needs_flush) = (self.written + count, true),
            }
        }
        self.outbox.clear();
        self.outbox.shrink_to(8 * BUFFER);
        self.written = 0;
        if self.needs_flush {
            std::task::ready!(Pin::new(&mut self.socket).poll_flush(context))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

//! The CopyBoth stream that follows `START_REPLICATION`.

use std::time::Duration;

use bytes::{Buf, Bytes};
use postgres_protocol::message::frontend;
use tokio::time::{Instant, timeout};
use tokio_postgres::error::SqlState;
use tokio_util::task::AbortOnDropHandle;

use super::status::Reporter;
use super::wire::{Incoming, Outgoing, tag};
use crate::error::within;
use crate::reader::Reader;
use crate::{Error, Lsn, ServerError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A pgoutput message. It shares the read buffer, about 128 KiB, and keeps that alive.
    Data(Bytes),
    /// Every transaction that committed before `wal_end` has been sent.
    Keepalive { wal_end: Lsn },
}

/// Call [`try_next`](Self::try_next) until it gives `None`, then [`fill`](Self::fill).
/// Dropping the stream closes the connection.
pub struct ReplicationStream {
    incoming: Incoming,
    reporter: Reporter,
    status_task: AbortOnDropHandle<Option<Outgoing>>,
    timeout: Duration,
    silence_limit: Duration,
    /// The time spent in `fill` since anything arrived.
    silence: Duration,
}

impl ReplicationStream {
    pub(super) fn new(incoming: Incoming, outgoing: Outgoing, timeout: Duration) -> Self {
        let reporter = Reporter::default();
        Self {
            incoming,
            status_task: AbortOnDropHandle::new(tokio::spawn(
                reporter.clone().run(outgoing, timeout),
            )),
            reporter,
            timeout,
            silence_limit: timeout,
            silence: Duration::ZERO,
        }
    }

    /// Takes the next frame from the buffer, with no I/O and no copy.
    #[inline]
    pub fn try_next(&mut self) -> Result<Option<Frame>, Error> {
        while let Some((tag, body)) = self.incoming.try_next()? {
            if let Some(frame) = interpret(tag, body, &self.reporter)? {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Waits for the next frame.
    pub async fn next(&mut self) -> Result<Frame, Error> {
        loop {
            match self.try_next()? {
                Some(frame) => return Ok(frame),
                None => self.fill().await?,
            }
        }
    }

    /// Waits for more bytes, or returns at once if a whole message is buffered. Cancel-safe.
    ///
    /// Fails with [`Error::Silent`] once the calls since anything arrived, cancelled ones
    /// included, have together waited for the silence limit.
    pub async fn fill(&mut self) -> Result<(), Error> {
        let patience = self.silence_limit.saturating_sub(self.silence);
        let stopwatch = Stopwatch {
            started: Instant::now(),
            total: &mut self.silence,
        };
        timeout(patience, self.incoming.fill())
            .await
            .map_err(|_| Error::Silent)??;
        drop(stopwatch);
        self.silence = Duration::ZERO;
        Ok(())
    }

    /// Replaces the silence limit, which starts as the connection's timeout. Time that has
    /// already been waited counts towards the new one.
    pub fn set_silence_limit(&mut self, limit: Duration) {
        self.silence_limit = limit;
    }

    pub fn reporter(&self) -> Reporter {
        self.reporter.clone()
    }

    /// Ends the stream within the connection's timeout. The server handles messages in order,
    /// so its CopyDone proves that it has applied the last reported position.
    pub async fn finish(mut self) -> Result<(), Error> {
        self.reporter.finish();
        within(self.timeout, async {
            let Ok(Some(mut outgoing)) = (&mut self.status_task).await else {
                return Err(self.reporter.failed().await);
            };
            while self.incoming.next().await?.0 != tag::COPY_DONE {}
            // Only spares the server's log a complaint, so a failure does not matter.
            let goodbye = outgoing.send(|out| {
                frontend::terminate(out);
                Ok(())
            });
            goodbye.await.or(Ok(()))
        })
        .await
    }
}

#[inline]
fn interpret(tag: u8, mut body: Bytes, reporter: &Reporter) -> Result<Option<Frame>, Error> {
    let mut reader = Reader(&body);
    match tag {
        tag::COPY_DATA => match reader.u8()? {
            b'w' => {
                let _start_end_and_clock = reader.bytes(24)?;
                body.advance(body.len() - reader.0.len());
                Ok(Some(Frame::Data(body)))
            }
            b'k' => {
                let (wal_end, _clock) = (reader.lsn()?, reader.bytes(8)?);
                if reader.u8()? != 0 {
                    reporter.request_reply();
                }
                Ok(Some(Frame::Keepalive { wal_end }))
            }
            other => Err(Error::unexpected(other)),
        },
        tag::NOTICE_RESPONSE => match ServerError::parse(&body)? {
            // Where earlier versions fail, Postgres 18 warns and drops the publication's changes.
            notice if *notice.code() == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
                Err(Error::Warning(notice))
            }
            _ => Ok(None),
        },
        tag::PARAMETER_STATUS => Ok(None),
        // A server that shuts down sends CommandComplete with no CopyDone before it.
        tag::COPY_DONE | tag::COMMAND_COMPLETE => Err(Error::Closed),
        other => Err(Error::unexpected(other)),
    }
}

/// Adds its lifetime to `total`, so that a cancelled wait counts too.
struct Stopwatch<'a> {
    started: Instant,
    total: &'a mut Duration,
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        *self.total += self.started.elapsed();
    }
}

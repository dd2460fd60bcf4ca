//! Makes Postgres decode a backlog, as it must for any relay, and throws the result away.
//!
//! It counts bytes and parses none, so that all the cost is the server's.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use postgres_protocol::message::backend::{ERROR_RESPONSE_TAG, READY_FOR_QUERY_TAG};
use postgres_protocol::message::frontend;
use socket2::SockRef;

use super::outbox::{DATABASE, SLOT};
use super::publisher::dial;

const COPY_BOTH_RESPONSE_TAG: u8 = b'W';
/// The walsender is fastest while the receiver's buffer is full, since the kernel then gathers its
/// small writes. So the buffer is small, and the reader comes for them in bursts.
const RECEIVE_BUFFER: usize = 64 * 1024;
const PAUSE: Duration = Duration::from_millis(10);

pub struct Decoder {
    socket: BufReader<TcpStream>,
    read: u64,
    total: u64,
}

impl Decoder {
    /// `total` is the size of the backlog's stream in bytes.
    pub fn connect(port: u16, total: u64) -> Result<Self> {
        let mut decoder = Self {
            socket: dial(port)?,
            read: 0,
            total,
        };
        SockRef::from(decoder.socket.get_ref()).set_recv_buffer_size(RECEIVE_BUFFER)?;
        let parameters = [
            ("user", "postgres"),
            ("database", DATABASE),
            ("replication", "database"),
            // It never answers a keepalive.
            ("wal_sender_timeout", "0"),
        ];
        let mut request = BytesMut::new();
        frontend::startup_message(parameters, &mut request)?;
        decoder.call(&request.split(), READY_FOR_QUERY_TAG)?;
        let start = format!(
            "START_REPLICATION SLOT {SLOT} LOGICAL 0/0 \
             (proto_version '1', publication_names '{SLOT}')"
        );
        frontend::query(&start, &mut request)?;
        decoder.call(&request, COPY_BOTH_RESPONSE_TAG)?;
        Ok(decoder)
    }

    fn call(&mut self, request: &[u8], last_tag: u8) -> Result<()> {
        self.socket.get_mut().write_all(request)?;
        loop {
            let mut header = [0; 5];
            self.socket.read_exact(&mut header)?;
            let [tag, length @ ..] = header;
            let mut body = vec![0; u32::from_be_bytes(length).saturating_sub(4) as usize];
            self.socket.read_exact(&mut body)?;
            match tag {
                ERROR_RESPONSE_TAG => bail!("Postgres refused: {}", body.escape_ascii()),
                _ if tag == last_tag => return Ok(()),
                _ => {}
            }
        }
    }

    /// Reads until this share of the backlog, from 0 to 1, has come.
    pub fn read_up_to(&mut self, share: f64) -> Result<()> {
        while self.read < (self.total as f64 * share) as u64 {
            self.discard()?;
        }
        Ok(())
    }

    /// Reads the whole backlog as fast as Postgres can decode it, and reports each share reached.
    pub fn read_all(mut self, report: impl Fn(f64)) -> Result<()> {
        while self.read < self.total {
            let length = self.discard()?;
            report(self.read.min(self.total) as f64 / self.total as f64);
            if length < RECEIVE_BUFFER / 16 {
                thread::sleep(PAUSE);
            }
        }
        Ok(())
    }

    fn discard(&mut self) -> Result<usize> {
        let length = self.socket.fill_buf()?.len();
        ensure!(length > 0, "Postgres closed the replication connection");
        self.socket.consume(length);
        self.read += length as u64;
        Ok(length)
    }
}

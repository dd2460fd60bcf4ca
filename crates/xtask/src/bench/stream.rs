//! Enough of the stream protocol to count messages without reading them, and to read them later.
//!
//! The client crate cannot ask for a stream's statistics, and AMQP's count is seconds old.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};

use super::publisher::dial;

const SUBSCRIBE: u16 = 7;
const DELIVER: u16 = 8;
const CREDIT: u16 = 9;
const UNSUBSCRIBE: u16 = 12;
const PEER_PROPERTIES: u16 = 17;
const SASL_HANDSHAKE: u16 = 18;
const SASL_AUTHENTICATE: u16 = 19;
const TUNE: u16 = 20;
const OPEN: u16 = 21;
const STREAM_STATS: u16 = 28;
const RESPONSE: u16 = 0x8000;
const OK: u16 = 1;

const EMPTY_MAP: &[u8] = &[0; 4];
const SUBSCRIPTION: &[u8] = &[0];
const BY_OFFSET: &[u8] = &[0, 4];
const ONE_CHUNK: &[u8] = &[0, 1];

pub struct StreamClient(BufReader<TcpStream>);

impl StreamClient {
    pub fn connect(port: u16) -> Result<Self> {
        let mut client = Self(dial(port)?);
        client.call(PEER_PROPERTIES, &[EMPTY_MAP])?;
        client.call(SASL_HANDSHAKE, &[])?;
        let secret = b"\0guest\0guest";
        let length = (secret.len() as u32).to_be_bytes();
        client.call(SASL_AUTHENTICATE, &[&text("PLAIN"), &length, secret])?;
        client.receive(TUNE)?;
        // No limit on frames, and no heartbeat.
        client.send(TUNE, &[&[0; 8]])?;
        client.call(OPEN, &[&text("/")])?;
        Ok(client)
    }

    /// The offset at which the last chunk begins. It costs the broker a look at a counter.
    pub fn last_chunk(&mut self, stream: &str) -> Result<Option<u64>> {
        let mut statistics = self.call(STREAM_STATS, &[&text(stream)])?;
        for _ in 0..statistics.try_get_u32()? {
            let length = statistics.try_get_u16()?;
            let name = take(&mut statistics, length.into())?;
            let value = statistics.try_get_i64()?;
            if name == "committed_chunk_id" {
                return Ok(value.try_into().ok());
            }
        }
        Ok(None)
    }

    /// Shows each message from the chunk at `from` to the end of the chunk at `last`.
    pub fn read(
        &mut self,
        stream: &str,
        [from, last]: [u64; 2],
        mut show: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (name, from) = (text(stream), from.to_be_bytes());
        let subscription = [SUBSCRIPTION, &name, BY_OFFSET, &from, ONE_CHUNK, EMPTY_MAP];
        self.call(SUBSCRIBE, &subscription)?;
        loop {
            let mut chunk = self.receive(DELIVER)?;
            take(&mut chunk, SUBSCRIPTION.len())?;
            let header = take(&mut chunk, 48)?;
            for _ in 0..(&header[2..]).get_u16() {
                let length = chunk.try_get_u32()?;
                show(&take(&mut chunk, length as usize)?)?;
            }
            if (&header[24..]).get_u64() >= last {
                return self.call(UNSUBSCRIBE, &[SUBSCRIPTION]).map(drop);
            }
            self.send(CREDIT, &[SUBSCRIPTION, ONE_CHUNK])?;
        }
    }

    fn call(&mut self, key: u16, fields: &[&[u8]]) -> Result<Bytes> {
        let correlation = [0; 4];
        self.send(key, &[&correlation, &fields.concat()])?;
        let mut response = self.receive(key | RESPONSE)?;
        take(&mut response, correlation.len())?;
        let code = response.try_get_u16()?;
        ensure!(
            code == OK,
            "the broker answers command {key} with code {code}"
        );
        Ok(response)
    }

    fn send(&mut self, key: u16, fields: &[&[u8]]) -> Result<()> {
        let body = [&key.to_be_bytes()[..], &[0, 1], &fields.concat()].concat();
        let frame = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
        Ok(self.0.get_mut().write_all(&frame)?)
    }

    /// The fields of the next frame with this key.
    fn receive(&mut self, key: u16) -> Result<Bytes> {
        loop {
            let mut length = [0; 4];
            self.0
                .read_exact(&mut length)
                .context("the stream connection failed")?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            self.0.read_exact(&mut frame)?;
            let mut frame = Bytes::from(frame);
            let (found, _version) = (frame.try_get_u16()?, frame.try_get_u16()?);
            if found == key {
                return Ok(frame);
            }
        }
    }
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    ensure!(
        length <= bytes.len(),
        "a frame of the stream protocol is cut short"
    );
    Ok(bytes.split_to(length))
}

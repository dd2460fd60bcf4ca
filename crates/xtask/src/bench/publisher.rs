//! A publisher that costs next to nothing, also in a debug build: its frames are encoded
//! beforehand, and it only writes slices of them. What it reaches is the broker's limit.

use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::UNIX_EPOCH;

use amq_protocol::frame::{
    AMQPContentHeader, AMQPFrame, FRAME_END_SIZE, FRAME_HEADER_SIZE, FRAME_OVERHEAD,
    ProtocolVersion, WriteContext, gen_frame, parse_frame,
};
use amq_protocol::protocol::connection::AMQPMethod as Connection;
use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection};
use anyhow::{Context, Result, anyhow, bail};
use walrelay_tests::PATIENCE;

use super::decoder::Decoder;
use super::workload::{EXCHANGE, ROUTING_KEY, Workload};

/// As walrelay's default.
const WINDOW: usize = 4096;
const FRAME_MAX: u32 = 128 * 1024;
const CHANNEL: u16 = 1;

/// The frames of a whole backlog.
pub struct Messages {
    bytes: Vec<u8>,
    /// The length of each message.
    stride: usize,
}

impl Messages {
    /// Encodes the first message, and makes the others by writing over its id and its key.
    pub fn encode(workload: Workload, events: u32) -> Result<Self> {
        let mut message = first_message(workload)?;
        let place_of = |text: String| {
            let mut windows = message.windows(text.len());
            let start = windows.position(|window| window == text.as_bytes());
            let start = start.with_context(|| format!("the first message lacks {text}"))?;
            anyhow::Ok(start..start + text.len())
        };
        let key_of = |number| workload.key(number).unwrap_or_default();
        let (id, key) = (place_of(Workload::id(0))?, place_of(key_of(0))?);
        let stride = message.len();
        let mut bytes = Vec::with_capacity(stride * events as usize);
        for number in 0..events {
            message[id.clone()].copy_from_slice(Workload::id(number).as_bytes());
            message[key.clone()].copy_from_slice(key_of(number).as_bytes());
            bytes.extend_from_slice(&message);
        }
        Ok(Self { bytes, stride })
    }

    /// Returns when all are confirmed. With a decoder, none is sent before Postgres has decoded it.
    pub fn publish(&self, port: u16, mut decoder: Option<Decoder>) -> Result<()> {
        let mut link = Link::open(port)?;
        let total = self.bytes.len() / self.stride;
        let (mut sent, mut confirmed) = (0, 0);
        while confirmed < total {
            let allowed = total.min(confirmed + WINDOW);
            if let Some(decoder) = &mut decoder {
                decoder.read_up_to(allowed as f64 / total as f64)?;
            }
            let batch = &self.bytes[sent * self.stride..allowed * self.stride];
            link.socket.get_mut().write_all(batch)?;
            sent = allowed;
            confirmed = confirmed.max(link.highest_confirm()?);
        }
        let close = Connection::Close(connection::Close::default());
        link.send(&AMQPFrame::Method(0, AMQPClass::Connection(close)))?;
        link.read_frame()
    }
}

fn first_message(workload: Workload) -> Result<Vec<u8>> {
    let payload = workload.payload();
    let publish = basic::AMQPMethod::Publish(basic::Publish {
        exchange: EXCHANGE.into(),
        routing_key: ROUTING_KEY.into(),
        mandatory: true,
        immediate: false,
    });
    let header = AMQPContentHeader {
        class_id: basic::CLASS_ID,
        body_size: payload.len() as u64,
        properties: workload.properties(0, UNIX_EPOCH.elapsed()?.as_secs()),
    };
    let mut bytes = encode(&AMQPFrame::Method(CHANNEL, AMQPClass::Basic(publish)))?;
    bytes.extend(encode(&AMQPFrame::Header(CHANNEL, header))?);
    for chunk in payload
        .as_bytes()
        .chunks(FRAME_MAX as usize - FRAME_OVERHEAD)
    {
        bytes.extend(encode(&AMQPFrame::Body(CHANNEL, chunk.to_vec()))?);
    }
    Ok(bytes)
}

fn encode(frame: &AMQPFrame) -> Result<Vec<u8>> {
    let written = gen_frame(frame)(WriteContext::from(Vec::new()));
    Ok(written
        .map_err(|error| anyhow!("cannot encode {frame}: {error}"))?
        .write)
}

/// A blocking connection to a server on loopback.
pub fn dial(port: u16) -> Result<BufReader<TcpStream>> {
    let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(BufReader::with_capacity(128 * 1024, socket))
}

struct Link {
    socket: BufReader<TcpStream>,
    /// The last one read.
    frame: Vec<u8>,
}

impl Link {
    /// Logs in, and opens a channel in confirm mode.
    fn open(port: u16) -> Result<Self> {
        let control = |method| AMQPFrame::Method(0, AMQPClass::Connection(method));
        let log_in = control(Connection::StartOk(connection::StartOk {
            mechanism: "PLAIN".into(),
            response: "\0guest\0guest".into(),
            locale: "en_US".into(),
            ..Default::default()
        }));
        let tune = control(Connection::TuneOk(connection::TuneOk {
            channel_max: CHANNEL,
            frame_max: FRAME_MAX,
            heartbeat: 0,
        }));
        let open = control(Connection::Open(connection::Open {
            virtual_host: "/".into(),
        }));
        let channel = AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {}));
        let confirm = AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default()));
        let steps: [&[AMQPFrame]; _] = [
            &[AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1())],
            &[log_in],
            &[tune, open],
            &[AMQPFrame::Method(CHANNEL, channel)],
            &[AMQPFrame::Method(CHANNEL, confirm)],
        ];
        let mut link = Self {
            socket: dial(port)?,
            frame: Vec::new(),
        };
        for frames in steps {
            frames.iter().try_for_each(|frame| link.send(frame))?;
            link.read_frame()?;
        }
        Ok(link)
    }

    fn send(&mut self, frame: &AMQPFrame) -> Result<()> {
        Ok(self.socket.get_mut().write_all(&encode(frame)?)?)
    }

    fn read_frame(&mut self) -> Result<()> {
        let mut header = [0; FRAME_HEADER_SIZE];
        self.socket.read_exact(&mut header)?;
        let [_kind, _, _, size @ ..] = header;
        let rest = u32::from_be_bytes(size) as usize + FRAME_END_SIZE;
        self.frame.resize(FRAME_HEADER_SIZE + rest, 0);
        self.frame[..FRAME_HEADER_SIZE].copy_from_slice(&header);
        Ok(self
            .socket
            .read_exact(&mut self.frame[FRAME_HEADER_SIZE..])?)
    }

    /// Waits for a confirm, and takes those that came with it. One queue confirms in order.
    fn highest_confirm(&mut self) -> Result<usize> {
        // The class and the method of basic.ack. The library's parser is slow in a debug build.
        const ACK: &[u8] = &[0, 60, 0, 80];
        let mut highest = 0;
        while highest == 0 || !self.socket.buffer().is_empty() {
            self.read_frame()?;
            let arguments = self.frame[FRAME_HEADER_SIZE..].strip_prefix(ACK);
            let Some(tag) = arguments.and_then(<[u8]>::first_chunk) else {
                let frame = parse_frame(&self.frame[..]).map(|(_, frame)| frame);
                bail!("the broker sent {frame:?} in place of a confirm");
            };
            highest = highest.max(u64::from_be_bytes(*tag));
        }
        Ok(highest.try_into()?)
    }
}

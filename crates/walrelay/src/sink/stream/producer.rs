//! The publishes to one stream: staged, then sent, then confirmed and vouched for.

use std::collections::VecDeque;

use bytes::BufMut;
use rabbitmq_stream_protocol::commands::store_offset::StoreOffset;
use walrelay_core::ledger::Ticket;

use super::cluster::{Seat, ask_last_id};
use super::link::Link;
use super::numbering::Series;
use crate::sink::LinkError;

const PUBLISH: u16 = 2;
/// A publish frame's length, key, version, publisher and count.
const FRAME_HEAD: usize = 13;
/// That, and an entry's id, longest filter value and size.
pub const OVERHEAD: usize = FRAME_HEAD + 8 + 2 + 255 + 4;

pub struct Producer {
    pub stream: String,
    pub seat: Seat,
    /// None until it is declared.
    series: Option<Series>,
    /// The part of its name that every series shares, under which its witness is stored.
    stem: String,
    witness: Option<u64>,
    /// The highest id that the broker may have from this history.
    highest: u64,
    /// Up to here a confirm means that the broker has this very event.
    vouched: u64,
    /// In the order of their ids.
    outstanding: VecDeque<Publish>,
    /// Whole frames.
    staged: Vec<u8>,
    /// Where the last of them starts, whether it has filter values, and its number of messages.
    open_frame: Option<(usize, bool, u32)>,
}

/// One for the broker's last id, asked just before a batch.
pub struct Question {
    pub series: Series,
    /// A higher answer is another writer's, and has made the broker drop events.
    pub harmless_until: u64,
    batch_end: u64,
}

pub struct Publish {
    pub id: u64,
    pub ticket: Ticket,
    pub size: usize,
    is_confirmed: bool,
}

impl Producer {
    pub fn new(stream: String, seat: Seat) -> Self {
        Self {
            stream,
            seat,
            series: None,
            stem: String::new(),
            witness: None,
            highest: 0,
            vouched: 0,
            outstanding: VecDeque::new(),
            staged: Vec::new(),
            open_frame: None,
        }
    }

    /// `last_id` is the broker's.
    pub fn handle_declared(&mut self, stem: &str, series: Series, last_id: u64) {
        (self.stem, self.series, self.highest) = (stem.into(), Some(series), last_id);
        self.vouched = if series.is_contested() { 0 } else { u64::MAX };
    }

    pub fn is_declared(&self) -> bool {
        self.series.is_some()
    }

    pub fn has_staged(&self) -> bool {
        self.open_frame.is_some()
    }

    pub fn stage(
        &mut self,
        id: u64,
        ticket: Ticket,
        filter_value: Option<&str>,
        message: &[u8],
        frame_max: usize,
    ) {
        let out = &mut self.staged;
        let fits = |(start, filters, _): &(usize, bool, u32)| {
            *filters == filter_value.is_some()
                && out.len() - start + OVERHEAD + message.len() <= frame_max
        };
        let (start, filters, count) =
            self.open_frame
                .filter(fits)
                .unwrap_or((out.len(), filter_value.is_some(), 0));
        out.resize(out.len().max(start + FRAME_HEAD), 0);
        out.put_u64(id);
        if let Some(value) = filter_value {
            out.put_u16(value.len() as u16);
            out.put_slice(value.as_bytes());
        }
        out.put_u32(message.len() as u32);
        out.put_slice(message);

        let length = out.len() - start - size_of::<u32>();
        let mut head = &mut out[start..];
        head.put_u32(length as u32);
        head.put_u16(PUBLISH);
        head.put_u16(if filters { 2 } else { 1 });
        head.put_u8(self.seat.id);
        head.put_u32(count + 1);
        self.open_frame = Some((start, filters, count + 1));
        self.outstanding.push_back(Publish {
            id,
            ticket,
            size: message.len(),
            is_confirmed: false,
        });
    }

    /// Queues what is staged, and returns the question that goes before it, if one does.
    pub fn send(
        &mut self,
        link: &mut Link,
        witness: Option<u64>,
    ) -> Result<Option<Question>, LinkError> {
        if let Some(offset) = witness
            && self.witness.replace(offset) != witness
        {
            link.queue(StoreOffset::new(
                self.stem.clone(),
                self.stream.clone(),
                offset,
            ))?;
        }
        let first_new = self
            .outstanding
            .partition_point(|publish| publish.id <= self.highest);
        let below_new = self
            .outstanding
            .get(first_new)
            .map(|publish| publish.id - 1);
        let batch_end = self.outstanding.back().map_or(0, |publish| publish.id);
        let contested = self.series.filter(|series| series.is_contested());
        let question = contested.map(|series| Question {
            series,
            harmless_until: below_new.unwrap_or(self.highest),
            batch_end,
        });
        if let Some(series) = contested {
            link.queue(ask_last_id(&self.stream, &series.name(&self.stem)))?;
        }
        link.wire.outbox.append(&mut self.staged);
        (self.open_frame, self.highest) = (None, self.highest.max(batch_end));
        Ok(question)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.staged.shrink_to(bytes);
    }

    /// The answer to it was harmless.
    pub fn vouch(&mut self, question: &Question) {
        self.vouched = question.batch_end;
    }

    /// Those of duplicates can come out of order.
    pub fn handle_confirms(&mut self, ids: &[u64]) {
        let mut next = 0;
        for id in ids {
            if self
                .outstanding
                .get(next)
                .is_none_or(|publish| publish.id != *id)
            {
                next = self.outstanding.partition_point(|publish| publish.id < *id);
            }
            if let Some(publish) = self
                .outstanding
                .get_mut(next)
                .filter(|publish| publish.id == *id)
            {
                publish.is_confirmed = true;
                next += 1;
            }
        }
    }

    pub fn pop_delivered(&mut self) -> Option<Ticket> {
        self.oldest()
            .filter(|publish| publish.is_confirmed && publish.id <= self.vouched)?;
        self.outstanding.pop_front().map(|publish| publish.ticket)
    }

    pub fn oldest(&self) -> Option<&Publish> {
        self.outstanding.front()
    }
}

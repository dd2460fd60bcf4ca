//! The publishes to one stream: staged, then sent, then confirmed and vouched for.

use std::collections::VecDeque;

use bytes::BufMut;
use walrelay_core::ledger::Ticket;

use super::cluster::{Seat, ask_last_id};
use super::link::Link;
use crate::sink::LinkError;

const PUBLISH: u16 = 2;
/// A publish frame's length, key, version, publisher and count.
const FRAME_HEAD: usize = 13;
/// That, and an entry's id, longest filter value and size.
pub const OVERHEAD: usize = FRAME_HEAD + 8 + 2 + 255 + 4;

pub struct Producer {
    pub stream: String,
    pub seat: Seat,
    /// Empty until it is declared.
    pub name: String,
    /// Whether another history could write under its name.
    is_contested: bool,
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
            name: String::new(),
            is_contested: false,
            highest: 0,
            vouched: 0,
            outstanding: VecDeque::new(),
            staged: Vec::new(),
            open_frame: None,
        }
    }

    /// `last_id` is the broker's.
    pub fn handle_declared(&mut self, name: String, last_id: u64, is_contested: bool) {
        (self.name, self.highest, self.is_contested) = (name, last_id, is_contested);
        self.vouched = if is_contested { 0 } else { u64::MAX };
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

    /// Queues what is staged. If it asks for the broker's last id too, it returns the id that the
    /// answer vouches for.
    pub fn send(&mut self, link: &mut Link) -> Result<Option<u64>, LinkError> {
        link.wire.outbox.append(&mut self.staged);
        // One of thousands of streams must not keep the room of its largest batch.
        self.staged.shrink_to(1024);
        self.open_frame = None;
        let last = self.outstanding.back().map_or(0, |publish| publish.id);
        self.highest = self.highest.max(last);
        if self.is_contested {
            link.queue(ask_last_id(&self.stream, &self.name))?;
        }
        Ok(self.is_contested.then_some(last))
    }

    /// Tells whether the broker's last id is one that the relay can account for.
    pub fn handle_last_id(&mut self, last_id: u64, asked_after: u64) -> bool {
        let is_ours = last_id <= self.highest;
        if is_ours {
            self.vouched = asked_after;
        }
        is_ours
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

//! A producer for each stream and partition in use, and the broker's replies to them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};
use walrelay_core::ledger::Ticket;
use walrelay_core::{Message, StreamShape, stable_hash};

use super::cluster::Seat;
use super::numbering::Series;
use super::producer::{OVERHEAD, Producer, Publish, Question};
use super::topology::partition;
use super::{Cluster, encode};
use crate::sink::{LinkError, unexpected};

/// Above this many bytes, staged events go before more are taken.
const MOST_STAGED: usize = 128 * 1024;
/// Shared out, since thousands of streams must not each keep the room of their largest batch.
const MOST_KEPT: usize = 4 * MOST_STAGED;

#[derive(Default)]
pub struct Producers {
    targets: BTreeMap<String, Target>,
    all: Vec<Producer>,
    by_seat: HashMap<Seat, usize>,
    /// For each link, the producers that await the broker's last id.
    questions: BTreeMap<usize, VecDeque<(usize, Question)>>,
    staged: Staged,
    /// How many publishes are sent and not delivered.
    in_flight: usize,
    scratch: Vec<u8>,
}

/// A stream or a super stream.
struct Target {
    producers: Range<usize>,
    /// What its producers may publish.
    series: Option<Series>,
}

#[derive(Default)]
struct Staged {
    producers: Vec<usize>,
    events: usize,
    bytes: usize,
    last: Option<Ticket>,
}

/// What the broker has from a target's producers.
#[derive(Default)]
pub struct Found {
    /// The highest.
    pub last_id: u64,
    pub witnesses: Vec<u64>,
}

pub enum Staging {
    Done,
    Undeclared,
    Unsendable(String),
}

pub enum Fault {
    Link(LinkError),
    /// An id was passed over, and a later one may have been taken.
    Hole(LinkError),
    /// Someone else has written this id under the relay's name.
    Overtaken {
        series: Series,
        last_id: u64,
    },
}

impl Producers {
    pub fn has_in_flight(&self) -> bool {
        self.in_flight > 0
    }

    pub fn last_staged(&self) -> Option<Ticket> {
        self.staged.last
    }

    pub fn takes_more(&self) -> bool {
        self.staged.bytes < MOST_STAGED
    }

    pub fn oldest_in_flight(&self) -> Option<&Publish> {
        let oldest = self
            .all
            .iter()
            .filter_map(Producer::oldest)
            .min_by_key(|publish| publish.ticket);
        oldest.filter(|_| self.has_in_flight())
    }

    /// Names the target's producers for `series`. Nothing may be staged or in flight.
    pub async fn declare(
        &mut self,
        cluster: &mut Cluster<'_>,
        (name, shape): (&str, &StreamShape),
        series: Series,
        routing: &[u8],
    ) -> Result<Found, LinkError> {
        let producers = match self.targets.get(name) {
            Some(target) => target.producers.clone(),
            None => self.seat(cluster, name, shape).await?,
        };
        self.targets.insert(
            name.into(),
            Target {
                producers: producers.clone(),
                series: None,
            },
        );
        let producers = &mut self.all[producers];
        // With other partitions, a key's events belong in another one.
        let parts: Vec<_> = producers
            .iter()
            .map(|producer| producer.stream.as_bytes())
            .chain([routing])
            .collect();
        let stem = format!(
            "{}-{:016x}",
            cluster.options.database.name,
            stable_hash(&parts)
        );
        let (name, mut found) = (series.name(&stem), Found::default());
        for producer in producers {
            if producer.is_declared() {
                cluster.undeclare(producer.seat).await?;
            }
            let last_id = cluster
                .declare(producer.seat, &producer.stream, &name)
                .await?;
            producer.handle_declared(&stem, series, last_id);
            found.last_id = found.last_id.max(last_id);
            let witness = cluster.offset(producer.seat, &producer.stream, &stem);
            found.witnesses.extend(witness.await?);
        }
        Ok(found)
    }

    /// Lets the producers that were just declared publish.
    pub fn trust(&mut self, name: &str, series: Series) {
        if let Some(target) = self.targets.get_mut(name) {
            target.series = Some(series);
        }
    }

    pub fn stage(
        &mut self,
        cluster: &Cluster,
        ticket: Ticket,
        (series, id): (Series, u64),
        message: &Message,
    ) -> Staging {
        let name = &*message.route.exchange;
        let Some(target) = self
            .targets
            .get(name)
            .filter(|target| target.series == Some(series))
        else {
            return if name.is_empty() || name.starts_with("amq.") {
                Staging::Unsendable("the stream's name is empty or starts with amq., which the broker keeps for its own".into())
            } else {
                Staging::Undeclared
            };
        };
        let index =
            target.producers.start + partition(&message.partition_key, target.producers.len());
        let producer = &mut self.all[index];
        let frame_max = cluster.links[producer.seat.link].frame_max;
        self.scratch.clear();
        let mut size = message.body.len();
        if size < frame_max {
            encode::message(&mut self.scratch, message, cluster.is_recent());
            size = self.scratch.len();
        }
        if size + OVERHEAD > frame_max {
            return Staging::Unsendable(format!(
                "the message takes {} bytes, and the broker's stream.frame_max allows {frame_max}",
                size + OVERHEAD
            ));
        }
        if !producer.has_staged() {
            self.staged.producers.push(index);
        }
        producer.stage(
            id,
            ticket,
            message.filter_value.as_deref(),
            &self.scratch,
            frame_max,
        );
        self.staged.events += 1;
        self.staged.bytes += size;
        self.staged.last = Some(ticket);
        Staging::Done
    }

    pub fn send(&mut self, cluster: &mut Cluster, witness: Option<u64>) -> Result<(), LinkError> {
        let staged = std::mem::take(&mut self.staged);
        self.in_flight += staged.events;
        let room = MOST_KEPT / self.all.len().max(1);
        for index in staged.producers {
            let link = self.all[index].seat.link;
            if let Some(question) = self.all[index].send(&mut cluster.links[link], witness)? {
                self.questions
                    .entry(link)
                    .or_default()
                    .push_back((index, question));
            }
            self.all[index].shrink_to(room);
        }
        Ok(())
    }

    pub fn take_replies(
        &mut self,
        cluster: &mut Cluster,
        mut deliver: impl FnMut(Ticket),
    ) -> Result<(), Fault> {
        for link in 0..cluster.links.len() {
            while let Some(reply) = cluster.links[link].try_next()? {
                let seated = |id| {
                    self.by_seat
                        .get(&Seat { link, id })
                        .copied()
                        .ok_or_else(|| unexpected("known publisher"))
                };
                let index = match &reply.kind {
                    ResponseKind::PublishConfirm(confirm) => {
                        let index = seated(confirm.publisher_id)?;
                        self.all[index].handle_confirms(&confirm.publishing_ids);
                        index
                    }
                    ResponseKind::PublishError(error) => {
                        let stream = &self.all[seated(error.publisher_id)?].stream;
                        return Err(
                            match error
                                .publishing_errors
                                .first()
                                .map(|first| first.error_code.clone())
                            {
                                // It takes no later one either.
                                Some(ResponseCode::PublisherDoesNotExist) | None => cluster
                                    .refusal(stream, ResponseCode::StreamNotAvailable)
                                    .into(),
                                Some(code) => Fault::Hole(cluster.refusal(stream, code)),
                            },
                        );
                    }
                    _ => {
                        let question = self.questions.get_mut(&link).and_then(VecDeque::pop_front);
                        let (index, question) = question.ok_or_else(|| unexpected("confirm"))?;
                        let last_id = cluster.last_id(&self.all[index].stream, reply)?;
                        if last_id > question.harmless_until {
                            let series = question.series;
                            return Err(Fault::Overtaken { series, last_id });
                        }
                        self.all[index].vouch(&question);
                        index
                    }
                };
                while let Some(ticket) = self.all[index].pop_delivered() {
                    self.in_flight -= 1;
                    deliver(ticket);
                }
            }
        }
        Ok(())
    }

    async fn seat(
        &mut self,
        cluster: &mut Cluster<'_>,
        name: &str,
        shape: &StreamShape,
    ) -> Result<Range<usize>, LinkError> {
        let first = self.all.len();
        for stream in cluster.find_or_create(name, shape).await? {
            let seat = cluster.seat(&stream).await?;
            self.by_seat.insert(seat, self.all.len());
            self.all.push(Producer::new(stream, seat));
        }
        Ok(first..self.all.len())
    }
}

impl From<LinkError> for Fault {
    fn from(error: LinkError) -> Self {
        Self::Link(error)
    }
}

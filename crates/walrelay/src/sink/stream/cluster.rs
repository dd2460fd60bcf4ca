//! Connections to the nodes that lead the streams.
//!
//! Any node would take a publish and pass it on. But the link between nodes can drop some messages
//! and deliver later ones, after which the leader takes the dropped ones for duplicates.

use std::future::poll_fn;
use std::task::Poll;

use futures_util::future::join_all;
use rabbitmq_stream_protocol::commands::declare_publisher::DeclarePublisherCommand;
use rabbitmq_stream_protocol::commands::delete_publisher::DeletePublisherCommand;
use rabbitmq_stream_protocol::commands::metadata::{Broker as Node, MetadataCommand};
use rabbitmq_stream_protocol::commands::query_offset::QueryOffsetRequest;
use rabbitmq_stream_protocol::commands::query_publisher_sequence::QueryPublisherRequest;
use rabbitmq_stream_protocol::{ResponseCode, ResponseKind};

use super::link::{Address, CORRELATION, Link, Reply};
use super::refused;
use crate::config::Options;
use crate::sink::{Broker, LinkError, unexpected};

/// A publisher's id is one byte.
const PUBLISHERS_A_LINK: usize = 256;

pub struct Cluster<'a> {
    /// At least one.
    pub(super) links: Vec<Link>,
    pub(super) options: &'a Options,
    pub(super) first: &'a Broker<'a>,
    brokers: &'a [Broker<'a>],
}

/// A publisher's link, and its id there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seat {
    pub link: usize,
    pub id: u8,
}

pub(super) struct Placement {
    leader: Address,
    nodes: usize,
}

impl<'a> Cluster<'a> {
    pub async fn connect(
        first: &'a Broker<'a>,
        brokers: &'a [Broker<'a>],
        options: &'a Options,
    ) -> Result<Self, LinkError> {
        let links = vec![Link::connect(first, options).await?];
        let cluster = Self {
            links,
            options,
            first,
            brokers,
        };
        if options
            .event_sources()
            .any(|outbox| outbox.stream.has_filter_values())
        {
            cluster.ensure_recent("a filter value")?;
        }
        Ok(cluster)
    }

    pub async fn close(&mut self) {
        join_all(self.links.iter_mut().map(Link::close)).await;
    }

    /// Does all that publishing takes, but for the publishing.
    pub async fn try_publisher(&mut self, stream: &str) -> Result<(), LinkError> {
        let seat = self.seat(stream).await?;
        self.declare(seat, stream, "walrelay-check").await.map(drop)
    }

    /// Takes a free publisher id on the stream's leader.
    pub(super) async fn seat(&mut self, stream: &str) -> Result<Seat, LinkError> {
        let placement = self
            .placement(stream)
            .await?
            .ok_or_else(|| self.refusal(stream, ResponseCode::StreamDoesNotExist))?;
        let has_seat =
            |link: &Link| link.address == placement.leader && link.publishers < PUBLISHERS_A_LINK;
        let link = match self.links.iter().position(has_seat) {
            Some(link) => link,
            None => {
                let link = self.reach(stream, &placement).await?;
                self.links.push(link);
                self.links.len() - 1
            }
        };
        let id = self.links[link].publishers as u8;
        self.links[link].publishers += 1;
        Ok(Seat { link, id })
    }

    /// Returns the broker's last id under that name, or 0.
    pub(super) async fn declare(
        &mut self,
        seat: Seat,
        stream: &str,
        name: &str,
    ) -> Result<u64, LinkError> {
        let declare =
            DeclarePublisherCommand::new(CORRELATION, seat.id, Some(name.into()), stream.into());
        if let Some(code) = self.links[seat.link].call(declare).await?.refusal() {
            return Err(self.refusal(stream, code));
        }
        // The leader may have moved since the seat was taken. From now on the broker announces that.
        let leader = self
            .placement(stream)
            .await?
            .map(|placement| placement.leader);
        if leader.as_ref() != Some(&self.links[seat.link].address) {
            return Err(self.refusal(stream, ResponseCode::StreamNotAvailable));
        }
        let reply = self.links[seat.link]
            .call(ask_last_id(stream, name))
            .await?;
        self.last_id(stream, reply)
    }

    /// The offset that is stored in the stream under that name.
    pub(super) async fn offset(
        &mut self,
        seat: Seat,
        stream: &str,
        name: &str,
    ) -> Result<Option<u64>, LinkError> {
        let ask = QueryOffsetRequest::new(CORRELATION, name.into(), stream.into());
        let reply = self.links[seat.link].call(ask).await?;
        match (reply.refusal(), reply.kind) {
            (None, ResponseKind::QueryOffset(answer)) => Ok(Some(answer.from_response())),
            (None, _) => Err(unexpected("offset")),
            (Some(ResponseCode::OffsetNotFound), _) => Ok(None),
            (Some(code), _) => Err(self.refusal(stream, code)),
        }
    }

    pub(super) async fn undeclare(&mut self, seat: Seat) -> Result<(), LinkError> {
        self.links[seat.link]
            .call(DeletePublisherCommand::new(CORRELATION, seat.id))
            .await
            .map(drop)
    }

    pub(super) fn last_id(&self, stream: &str, reply: Reply) -> Result<u64, LinkError> {
        match (reply.refusal(), reply.kind) {
            (None, ResponseKind::QueryPublisherSequence(answer)) => Ok(answer.from_response()),
            (None, _) => Err(unexpected("publishing id")),
            (Some(code), _) => Err(self.refusal(stream, code)),
        }
    }

    /// As [`Wire::transfer`](crate::sink::wire::Wire::transfer), on all links.
    pub(super) async fn transfer(&mut self) -> Result<(), LinkError> {
        poll_fn(|context| {
            let mut outcome = Poll::Pending;
            for link in &mut self.links {
                if link.wire.poll_transfer(context)?.is_ready() {
                    outcome = Poll::Ready(Ok(()));
                }
            }
            outcome
        })
        .await
    }

    pub(super) fn is_congested(&self) -> bool {
        self.links.iter().any(|link| link.wire.is_congested())
    }

    /// None if there is no such stream.
    pub(super) async fn placement(&mut self, stream: &str) -> Result<Option<Placement>, LinkError> {
        let ask = MetadataCommand::new(CORRELATION, vec![stream.into()]);
        let ResponseKind::Metadata(metadata) = self.links[0].call(ask).await?.kind else {
            return Err(unexpected("metadata"));
        };
        let found = metadata
            .stream_metadata
            .first()
            .ok_or_else(|| unexpected("metadata"))?;
        let leader = metadata
            .brokers
            .iter()
            .find(|node| node.reference == found.leader_reference);
        let namesakes = |of: &Node| {
            let nodes = metadata.brokers.iter();
            nodes
                .filter(|node| (&node.host, node.port) == (&of.host, of.port))
                .count()
        };
        match (&found.code, leader) {
            (ResponseCode::Ok, Some(leader)) if namesakes(leader) > 1 => Err(refused(
                format!("several nodes advertise the address of the leader of stream {stream:?}"),
                "give each its own stream.advertised_host; the relay needs no route to those",
            )),
            (ResponseCode::Ok, Some(leader)) => Ok(Some(Placement {
                leader: (leader.host.clone(), leader.port),
                nodes: metadata.brokers.len(),
            })),
            (ResponseCode::StreamDoesNotExist, _) => Ok(None),
            _ => Err(self.refusal(stream, ResponseCode::StreamNotAvailable)),
        }
    }

    pub(super) fn refusal(&self, stream: &str, code: ResponseCode) -> LinkError {
        let (problem, remedy) = match code {
            ResponseCode::AccessRefused => (
                "is not open to this user",
                format!("give it the write and read permissions, and configure to create it: {}", self.first.permitting()),
            ),
            ResponseCode::StreamNotAvailable => ("has no leader", "if that lasts, see `rabbitmq-streams stream_status`".into()),
            ResponseCode::StreamDoesNotExist => ("is gone", "the relay looks for it again".into()),
            ResponseCode::PreconditionFailed => (
                "is refused",
                "look for a disk alarm with `rabbitmq-diagnostics alarms`, for a queue of that name, and in the broker's log".into(),
            ),
            code => return refused(format!("stream {stream:?} is refused ({code:?})"), "see the broker's log"),
        };
        refused(format!("stream {stream:?} {problem}"), remedy)
    }

    /// Whether the broker is 3.13 or later.
    pub(super) fn is_recent(&self) -> bool {
        self.links[0].version >= (3, 13)
    }

    pub(super) fn ensure_recent(&self, what: &str) -> Result<(), LinkError> {
        let too_old = || {
            refused(
                format!("{what} needs RabbitMQ 3.13 or later"),
                "upgrade the broker, or do without",
            )
        };
        self.is_recent().then_some(()).ok_or_else(too_old)
    }

    /// Tries each URL a few times, since a load balancer leads to one node after another, and then
    /// the address that the leader advertises.
    async fn reach(
        &self,
        stream: &str,
        Placement { leader, nodes }: &Placement,
    ) -> Result<Link, LinkError> {
        let mut advertised = self.first.clone();
        advertised.uri.authority.host.clone_from(&leader.0);
        advertised.uri.authority.port = leader.1 as u16;
        let mut cause = "another node answers there".to_owned();
        for broker in self.brokers.iter().chain([&advertised]) {
            for _ in 0..=2 * nodes {
                match Link::connect(broker, self.options).await {
                    Ok(link) if link.address == *leader => return Ok(link),
                    Ok(mut other) => other.close().await,
                    Err(error) => {
                        cause = error.to_string();
                        break;
                    }
                }
            }
        }
        Err(refused(
            format!(
                "no URL leads to the leader of stream {stream:?}, nor does its address {advertised} ({cause})"
            ),
            "give a --broker-url for each node, or a load balancer that takes them in turn",
        ))
    }
}

pub fn ask_last_id(stream: &str, name: &str) -> QueryPublisherRequest {
    QueryPublisherRequest::new(CORRELATION, name.into(), stream.into())
}

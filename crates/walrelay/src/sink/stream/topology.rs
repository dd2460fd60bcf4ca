//! Finds streams and super streams, and creates what is missing. What exists is left as it is.

use rabbitmq_stream_protocol::commands::create_stream::CreateStreamCommand;
use rabbitmq_stream_protocol::commands::create_super_stream::CreateSuperStreamCommand;
use rabbitmq_stream_protocol::commands::superstream_partitions::SuperStreamPartitionsRequest;
use rabbitmq_stream_protocol::{Request, ResponseCode, ResponseKind};
use tracing::info;
use walrelay_core::StreamShape;

use super::link::CORRELATION;
use super::{Cluster, refused};
use crate::config::Options;
use crate::sink::{LinkError, unexpected};

/// The seed with which RabbitMQ's own clients hash a routing key.
const PARTITION_SEED: u32 = 104_729;

/// The streams that do not depend on the row.
pub fn fixed_streams(options: &Options) -> impl Iterator<Item = (&str, StreamShape)> {
    options
        .event_sources()
        .filter_map(|outbox| Some((outbox.stream.stream.constant()?, outbox.stream.shape())))
}

pub fn partition(mut key: &[u8], partitions: usize) -> usize {
    match partitions {
        1 => 0,
        // Reading from a slice cannot fail.
        _ => murmur3::murmur3_32(&mut key, PARTITION_SEED).unwrap_or(0) as usize % partitions,
    }
}

impl Cluster<'_> {
    /// The stream itself, the partitions of a super stream, or nothing if neither exists.
    pub async fn find(
        &mut self,
        name: &str,
        shape: &StreamShape,
    ) -> Result<Vec<String>, LinkError> {
        let found = if self.placement(name).await?.is_some() {
            vec![name.to_owned()]
        } else {
            self.partitions(name).await?
        };
        // Another relay may be creating them this moment, and a hash over some would misplace keys.
        let wanted = shape.binding_keys.len();
        if (1..wanted).contains(&found.len()) {
            return Err(refused(
                format!(
                    "{name:?} has {} of the {wanted} partitions that the settings ask for",
                    found.len()
                ),
                "correct --partitions, or name another --stream",
            ));
        }
        Ok(found)
    }

    pub fn ensure_creatable(&self, name: &str, shape: &StreamShape) -> Result<(), LinkError> {
        if self.options.broker.no_declare {
            Err(refused(
                format!("stream {name:?} is missing, and --no-declare forbids creating it"),
                "create it on the broker, correct --stream, or leave out --no-declare",
            ))
        } else if shape.binding_keys.is_empty() {
            Ok(())
        } else {
            self.ensure_recent("creating a super stream")
        }
    }

    /// As [`Self::find`], but never nothing.
    pub(super) async fn find_or_create(
        &mut self,
        name: &str,
        shape: &StreamShape,
    ) -> Result<Vec<String>, LinkError> {
        let mut found = self.find(name, shape).await?;
        if found.is_empty() {
            self.create(name, shape).await?;
            found = self.find(name, shape).await?;
        }
        if found.is_empty() {
            return Err(refused(
                format!("{name:?} is the name of a queue or an exchange that is no stream"),
                "name another --stream",
            ));
        }
        Ok(found)
    }

    async fn create(&mut self, name: &str, shape: &StreamShape) -> Result<(), LinkError> {
        self.ensure_creatable(name, shape)?;
        let keys = shape.binding_keys.clone();
        let arguments = shape
            .arguments
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()))
            .collect();
        let partitions: Vec<_> = keys.iter().map(|key| format!("{name}-{key}")).collect();
        let create: Request = if keys.is_empty() {
            CreateStreamCommand::new(CORRELATION, name.into(), arguments).into()
        } else {
            CreateSuperStreamCommand::new(
                CORRELATION,
                name.into(),
                partitions.clone(),
                keys,
                arguments,
            )
            .into()
        };
        match self.links[0].call(create).await?.refusal() {
            None if partitions.is_empty() => info!(?name, "created a stream"),
            None => info!(?name, ?partitions, "created a super stream"),
            Some(ResponseCode::StreamAlreadyExists) => {}
            Some(code) => return Err(self.refusal(name, code)),
        }
        Ok(())
    }

    /// The broker answers for any exchange, with whatever is bound to it. That of a super stream has
    /// only streams, and they carry its name.
    async fn partitions(&mut self, name: &str) -> Result<Vec<String>, LinkError> {
        let ask = SuperStreamPartitionsRequest::new(CORRELATION, name.into());
        let ResponseKind::SuperStreamPartitions(answer) = self.links[0].call(ask).await?.kind
        else {
            return Err(unexpected("list of partitions"));
        };
        for bound in &answer.streams {
            if !bound.starts_with(name) || self.placement(bound).await?.is_none() {
                return Ok(Vec::new());
            }
        }
        Ok(answer.streams)
    }
}

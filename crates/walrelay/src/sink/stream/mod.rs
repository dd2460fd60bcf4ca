//! Publishes to RabbitMQ streams, each event exactly once.
//!
//! The broker confirms and drops a publishing id that is not above the last one under the same producer
//! name. That makes a replay harmless, and it loses an event whose id was used or passed over before.
//! So four rules hold:
//!
//! 1. **An id names one event.** It follows from the event's commit and the routing settings, or it
//!    was stored before it was used: see `numbering`.
//! 2. **No id is passed over.** Events go in the ledger's order, each stream's on one connection to its
//!    leader. After any fault all that is unconfirmed goes again. A parked event is stored before a
//!    later one goes, or a restart could find it sendable and its id passed. For a restore that loses
//!    that record, see `relay::witness`.
//! 3. **The broker's last id is of this history**, before a lower one is sent: see `relay::lineage`.
//! 4. **A confirm counts once the broker's last id from just before the publish is accounted for.**
//!    Otherwise a relay on a copy of the database may be writing under the same name.
//!
//! `rabbitmq-stream-protocol`, the codec under `rabbitmq-stream-client`, reads and writes the commands.
//! That client's own producer does not reconnect, leaves confirms pending when its link ends, and does
//! not deduplicate in a super stream.

mod cluster;
mod encode;
mod link;
mod numbering;
mod producer;
mod producers;
mod publisher;
mod topology;

use tracing::info;

pub use self::cluster::Cluster;
use self::producers::Fault;
use self::publisher::{Publisher, doubt};
pub use self::topology::fixed_streams;
use super::{Broker, Ending, LinkError, stopping};
use crate::config::Options;
use crate::relay::Hub;

pub(super) async fn serve(brokers: &[Broker<'_>], options: &Options, hub: &Hub) -> Ending {
    let connect = async {
        let mut cluster = Cluster::connect(&brokers[0], brokers, options).await?;
        for (name, shape) in fixed_streams(options) {
            cluster.find_or_create(name, &shape).await?;
        }
        Ok(cluster)
    };
    let cluster = tokio::select! {
        connected = connect => match connected {
            Ok(cluster) => cluster,
            Err(error) => return Ending::Failed(error),
        },
        () = stopping(hub) => return Ending::Stopped,
    };
    info!(broker = %brokers[0], "connected to the broker");
    match Publisher::new(cluster, hub).run().await {
        Ok(ending) => ending,
        Err(Fault::Overtaken { series, last_id }) => {
            hub.update(|shared| doubt(shared, series, last_id));
            Ending::Again
        }
        Err(Fault::Link(error)) => Ending::Failed(error),
        Err(Fault::Hole(error)) => {
            hub.update(|shared| shared.lineage.has_hole = true);
            Ending::Failed(error)
        }
    }
}

fn refused(problem: impl Into<String>, remedy: impl Into<String>) -> LinkError {
    LinkError::Refused {
        problem: problem.into(),
        remedy: remedy.into(),
    }
}

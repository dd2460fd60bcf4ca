//! What holds events back. The log, `status`, the metrics and the console all speak of it this way.

use serde::{Deserialize, Serialize};

/// The relay stores it as JSON, so a release must go on reading what the one before it wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Blocker {
    #[error("no relay is active")]
    NoRelay,
    #[error("{cause}")]
    Damage { cause: String },
    #[error("the database does not serve the relay: {cause}")]
    Database { cause: String },
    #[error("commits wait for a synchronous standby")]
    Standby,
    #[error("the broker does not serve the relay: {cause}")]
    Broker { cause: String },
    #[error("the broker has raised an alarm: {reason:?}")]
    Alarm { reason: String },
    #[error("the broker has stopped confirming")]
    Unconfirmed,
    #[error("the broker refuses events to exchange {exchange:?} with routing key {routing_key:?}")]
    Refused {
        exchange: String,
        routing_key: String,
    },
    #[error("no queue takes events to exchange {exchange:?} with routing key {routing_key:?}")]
    Unroutable {
        exchange: String,
        routing_key: String,
    },
    #[error("one key limits the rate to one event a confirm: {key:?}")]
    HotKey { key: String },
    #[error("too many keys and routes have dead letters")]
    DeadLetters,
    #[error("new events wait for a change of the number of shards")]
    Resharding,
    /// A prepared transaction has no pid.
    #[error("a long transaction{} holds back WAL, and any events that it wrote",
        .pid.map(|pid| format!(" of pid {pid}")).unwrap_or_default())]
    LongTransaction { pid: Option<i32> },
}

impl Blocker {
    /// Every value of [`Self::kind`].
    pub const KINDS: [&str; 13] = [
        "no_relay",
        "damage",
        "database",
        "standby",
        "broker",
        "alarm",
        "unconfirmed",
        "refused",
        "unroutable",
        "hot_key",
        "dead_letters",
        "resharding",
        "long_transaction",
    ];

    pub fn kind(&self) -> String {
        let stored = serde_json::json!(self);
        stored["kind"].as_str().unwrap_or_default().to_owned()
    }

    pub fn remedy(&self) -> String {
        match self {
            Self::NoRelay => "start `walrelay run`",
            Self::Damage { .. } => "run `walrelay recover`, with --dry-run first",
            Self::Database { .. } | Self::Broker { .. } => {
                "mend the server or the way to it; the relay reconnects by itself"
            }
            Self::Standby => "bring the standby back, or take it out of synchronous_standby_names and synchronized_standby_slots",
            Self::Alarm { .. } => "free memory or disk on the broker; see `rabbitmq-diagnostics alarms`",
            Self::Unconfirmed => "look for a queue without a leader; see `rabbitmqctl list_queues name state`",
            Self::Refused { .. } => "drain the full queue on that route, or raise its length limit",
            Self::Unroutable { .. } => "bind a queue to that route",
            Self::HotKey { .. } => "use finer keys, or --order commit",
            Self::DeadLetters => "nothing more is read until some are retried or discarded; see `walrelay dead-letters summary`",
            Self::Resharding => "see what `walrelay reshard` waits for, or interrupt it",
            Self::LongTransaction { pid: Some(pid) } => {
                return format!("let it end, or end it with `select pg_terminate_backend({pid})`");
            }
            Self::LongTransaction { pid: None } => "commit or roll back the oldest one in pg_prepared_xacts",
        }
        .to_owned()
    }

    /// Whether no event at all can go.
    pub fn is_outage(&self) -> bool {
        use Blocker::*;
        match self {
            NoRelay
            | Damage { .. }
            | Database { .. }
            | Standby
            | Broker { .. }
            | Alarm { .. }
            | Unconfirmed
            | DeadLetters
            | Resharding => true,
            Refused { .. } | Unroutable { .. } | HotKey { .. } | LongTransaction { .. } => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_metrics_know_every_kind() {
        // Serde lists the variants that it expects.
        let error = serde_json::from_str::<Blocker>(r#"{"kind": "?"}"#)
            .unwrap_err()
            .to_string();
        let expected: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        assert_eq!(expected, Blocker::KINDS);
    }
}

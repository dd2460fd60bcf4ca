//! All the settings together, and those of delivery and the log.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use secrecy::ExposeSecret;
use walrelay_core::ledger::Size;

use super::values::{duration_from, window_bytes};
use super::{
    BrokerOptions, DatabaseOptions, Existing, OutboxOptions, STREAM_SCHEME, Source, Translation,
};
use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct Options {
    /// A TOML file of settings, or Debezium Server's .properties file
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// What Debezium's configuration came to, if the settings are from one.
    #[arg(skip)]
    pub translation: Option<Translation>,
    #[command(flatten)]
    pub database: DatabaseOptions,
    #[command(flatten)]
    pub broker: BrokerOptions,
    #[command(flatten)]
    pub outbox: OutboxOptions,
    /// The tables: those of the `[[outbox]]` sections, or else that of the general settings.
    #[arg(skip)]
    pub outboxes: Vec<OutboxOptions>,
    #[command(flatten)]
    pub delivery: DeliveryOptions,
    #[command(flatten)]
    pub monitoring: super::MonitoringOptions,
    #[command(flatten)]
    pub log: LogOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Delivery")]
pub struct DeliveryOptions {
    #[arg(
        long,
        value_enum,
        default_value = "key",
        help = "Which events must not overtake each other"
    )]
    pub order: Order,
    /// What happens to an event that no queue is bound for
    #[arg(long, value_enum, default_value = "park")]
    pub unroutable: Unroutable,
    /// How long such an event is retried before it is parked
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration_from(0))]
    pub unroutable_grace: Duration,
    /// The most events under way, and so the most duplicates of one lost broker connection [default: 4096; 16384 to streams]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    window_events: Option<u32>,
    /// The most bytes under way; one larger event still passes, alone
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = window_bytes)]
    pub window_bytes: usize,
    /// How long either server may stay silent before the relay connects again
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = duration_from(2000))]
    pub link_timeout: Duration,
    /// How long a stop waits for outstanding confirms
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration_from(0))]
    pub stop_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Log")]
pub struct LogOptions {
    /// The form of each line on standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// The least severe lines to show
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true, value_parser =
        PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|level| level.parse::<tracing::Level>()))]
    pub log_level: tracing::Level,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Order {
    /// Those of one key, even when the broker refuses some
    Key,
    /// All are sent in commit order without waiting, so a refused one can be overtaken
    Commit,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Unroutable {
    /// Keep it as a dead letter, and send it once a queue is bound
    Park,
    /// Retry it for ever, holding the slot
    Wait,
    /// Forget it
    Drop,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Options {
    /// A command that needs no broker may lack the right to read the file of its URLs.
    pub(super) fn choose_sink(&mut self) {
        let urls = self.broker.urls().unwrap_or_default();
        let first = urls
            .first()
            .map_or("", |url| url.expose_secret().trim_start());
        let is_stream = first.to_ascii_lowercase().starts_with(STREAM_SCHEME);
        for outbox in self.outboxes.iter_mut().chain([&mut self.outbox]) {
            outbox.stream.is_chosen = is_stream;
        }
    }

    pub fn goes_to_streams(&self) -> bool {
        self.outbox.stream.is_chosen
    }

    /// On a stream a larger window costs no duplicates.
    pub fn window(&self) -> Size {
        let usual = if self.goes_to_streams() { 16_384 } else { 4096 };
        Size {
            events: self.delivery.window_events.unwrap_or(usual) as usize,
            bytes: self.delivery.window_bytes,
        }
    }

    /// Refuses settings that contradict each other.
    pub(super) fn check(&self) -> Result<()> {
        let polls = self.database.source == Source::Poll;
        let binding = || {
            self.event_sources()
                .filter(|outbox| !outbox.bind.is_empty())
        };
        let problem = if self.outboxes.iter().any(|outbox| outbox.table.is_empty()) {
            "an [[outbox]] section has an empty `table`; name one"
        } else if self.event_sources().next().is_none() {
            "--table is empty, so there is nothing to relay; name one, or give --message-prefix"
        } else if polls && self.database.message_prefix.is_some() {
            "logical messages are only in the WAL; leave out --message-prefix or --source poll"
        } else if polls
            && self
                .outboxes
                .iter()
                .any(|outbox| outbox.existing == Some(Existing::Skip))
        {
            "--source poll sends every row that is not marked, so it cannot skip any; mark or delete those first"
        } else if self.database.database_url.is_some() && self.database.database_url_file.is_some()
        {
            "--database-url and --database-url-file are both set; keep one"
        } else if !self.broker.broker_url.is_empty() && self.broker.broker_url_file.is_some() {
            "--broker-url and --broker-url-file are both set; keep one"
        } else if self.goes_to_streams()
            && (binding().next().is_some() || self.broker.route_queues.is_some())
        {
            "--bind and --route-queues declare queues, and a stream URL has none; leave them out, or give an amqp:// URL"
        } else if self.broker.no_declare && binding().next().is_some() {
            "--bind declares queues and --no-declare forbids it; leave one out"
        } else if self.broker.no_declare && self.broker.route_queues.is_some() {
            "--route-queues declares queues and --no-declare forbids it; leave one out"
        } else if let Some(problem) = self.event_sources().find_map(|outbox| {
            outbox
                .format
                .contradiction()
                .or(outbox.stream.contradiction())
        }) {
            problem
        } else if binding().any(|outbox| outbox.exchange.constant().is_none()) {
            "--bind needs an --exchange without placeholders; bind the queues of the others on the broker"
        } else {
            return Ok(());
        };
        Err(Failure::Usage(problem.into()))
    }

    pub fn table_names(&self) -> Vec<&str> {
        self.outboxes
            .iter()
            .map(|outbox| outbox.table.as_str())
            .collect()
    }

    /// The settings of each table, and those of logical messages if they are relayed.
    pub fn event_sources(&self) -> impl Iterator<Item = &OutboxOptions> {
        self.outboxes.iter().chain(
            self.database
                .message_prefix
                .is_some()
                .then_some(&self.outbox),
        )
    }

    /// The outbox that a command's `--outbox` names, or the only one.
    pub fn choose_outbox(&self, table: Option<&str>) -> Result<&OutboxOptions> {
        let found = match (table, self.outboxes.as_slice()) {
            (None, [only]) => Some(only),
            (table, all) => all
                .iter()
                .find(|outbox| Some(outbox.table.as_str()) == table),
        };
        found.ok_or_else(|| {
            Failure::Usage(format!(
                "say with --outbox which of these tables is meant: {:?}",
                self.table_names()
            ))
        })
    }
}

/// A choice as the user writes it.
pub fn word(choice: &impl ValueEnum) -> String {
    choice
        .to_possible_value()
        .map(|value| value.get_name().to_owned())
        .unwrap_or_default()
}

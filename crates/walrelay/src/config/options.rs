//! The settings.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, ValueEnum, value_parser};
use secrecy::{ExposeSecret, SecretString};

use walrelay_postgres::Settings;

use super::values::{duration_from, publication_name, slot_name, window_bytes};
use super::{Existing, OutboxOptions, STREAM_SCHEME, Translation, secret};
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

#[derive(Args, Clone)]
#[command(next_help_heading = "Database")]
pub struct DatabaseOptions {
    /// A URL or key=value pairs, as libpq reads them [default: the PG* variables]
    #[arg(long, value_name = "URL")]
    database_url: Option<SecretString>,
    /// A file that holds that URL, read again at each reconnect
    #[arg(long, value_name = "FILE")]
    database_url_file: Option<PathBuf>,
    /// A file whose password replaces the URL's, read again at each reconnect
    #[arg(long, value_name = "FILE")]
    database_password_file: Option<PathBuf>,
    /// Names the relay and its slot
    #[arg(long, default_value = "walrelay", value_parser = slot_name)]
    pub name: String,
    /// Names the publication [default: --name]
    #[arg(long, value_name = "NAME", value_parser = publication_name)]
    pub(super) publication: Option<String>,
    /// Relay share I of N, counted from 0; give every shard the same settings but this one
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    pub shard: walrelay_core::Shard,
    #[arg(skip)]
    pub family: super::shard::Family,
    /// Take over a slot and a publication of those names as they are
    #[arg(long, value_enum, value_name = "WHEN", default_value = "no")]
    pub adopt: Adopt,
    /// When the relay's schema, publication and slot are made
    #[arg(long, value_enum, value_name = "WHEN", default_value = "by-init")]
    pub set_up: SetUp,
    /// Where events are read
    #[arg(long, value_enum, default_value = "wal")]
    pub source: Source,
    /// How often --source poll looks for rows
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = duration_from(10))]
    pub poll_interval: Duration,
    /// Also relay transactional pg_logical_emit_message calls with this prefix; '*' for any
    #[arg(long, value_name = "PREFIX")]
    pub message_prefix: Option<String>,
    /// A SQL function of one jsonb that `dead-letters discard` calls with each event
    #[arg(long, value_name = "FUNCTION")]
    pub compensate: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerOptions {
    /// amqp[s]:// or rabbitmq-stream[+tls]://; give several to try them in turn [default: amqp://localhost]
    #[arg(long, value_name = "URL")]
    broker_url: Vec<SecretString>,
    /// A file that holds those URLs, one a line, read again at each reconnect
    #[arg(long, value_name = "FILE")]
    pub broker_url_file: Option<PathBuf>,
    /// A file whose password replaces that of each URL, read again at each reconnect
    #[arg(long, value_name = "FILE")]
    broker_password_file: Option<PathBuf>,
    /// The authorities to trust for TLS, in PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub broker_ca_file: Option<PathBuf>,
    /// A client certificate for TLS, in PEM
    #[arg(long, value_name = "FILE")]
    pub broker_cert_file: Option<PathBuf>,
    /// Its private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub broker_key_file: Option<PathBuf>,
    /// The type of the queues that --bind declares
    #[arg(long, value_enum, value_name = "TYPE", default_value = "quorum")]
    pub queue_type: QueueType,
    /// Declare a queue named as each routing key, and bind it to nothing
    #[arg(long, value_enum, value_name = "KIND")]
    pub route_queues: Option<RouteQueues>,
    /// Declare nothing on the broker, not even a missing exchange or stream
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value = "false",
        default_missing_value = "true", action = ArgAction::Set, value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    pub no_declare: bool,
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
    /// The most events under way, and so the most duplicates of one lost broker connection
    #[arg(long, value_name = "N", default_value = "4096", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub window_events: u32,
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
pub enum Source {
    /// A logical replication slot
    Wal,
    /// Queries on the table, which needs --after-confirm mark or delete
    Poll,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Adopt {
    /// Refuse them
    No,
    /// Take over what is there, and make what is not
    IfPresent,
    /// The same, but never make the publication
    Publication,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum SetUp {
    ByInit,
    /// By the first `run`, which creates no outbox table
    AtStart,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum RouteQueues {
    Durable,
    Transient,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum QueueType {
    Quorum,
    Classic,
    Stream,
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

impl DatabaseOptions {
    pub fn publication(&self) -> &str {
        self.publication.as_deref().unwrap_or(&self.name)
    }

    /// Reads the files anew.
    pub fn settings(&self) -> Result<Settings> {
        let from_file = secret::read("--database-url-file", self.database_url_file.as_deref())?;
        let url = from_file.as_ref().or(self.database_url.as_ref());
        let url = url.map_or("", ExposeSecret::expose_secret);
        // The relay stores its position, so among several hosts it needs the primary.
        let defaults = [
            ("application_name", "walrelay"),
            ("target_session_attrs", "read-write"),
        ];
        let settings = Settings::parse(url, &defaults).map_err(|error| match from_file {
            Some(_) => Failure::SecretFile(format!("--database-url-file: {error}")),
            None => Failure::Usage(format!("--database-url: {error}")),
        })?;
        let password = self.database_password_file.as_deref();
        Ok(match secret::read("--database-password-file", password)? {
            Some(password) => settings.with_password(password),
            None => settings,
        })
    }
}

impl BrokerOptions {
    /// Each holds any number of URLs, between white space. Reads the file anew.
    pub fn urls(&self) -> Result<Vec<SecretString>> {
        let from_file = secret::read("--broker-url-file", self.broker_url_file.as_deref())?;
        Ok(match from_file {
            Some(urls) => vec![urls],
            None if self.broker_url.is_empty() => vec!["amqp://localhost".into()],
            None => self.broker_url.clone(),
        })
    }

    /// Reads the file anew.
    pub fn password(&self) -> Result<Option<SecretString>> {
        secret::read(
            "--broker-password-file",
            self.broker_password_file.as_deref(),
        )
    }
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
        let tables = || {
            self.outboxes
                .iter()
                .map(|outbox| &outbox.table)
                .collect::<Vec<_>>()
        };
        found.ok_or_else(|| {
            Failure::Usage(format!(
                "say with --outbox which of these tables is meant: {:?}",
                tables()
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

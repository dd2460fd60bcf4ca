//! The settings of the broker's side.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use secrecy::SecretString;

use super::secret;
use crate::failure::Result;

#[derive(Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerOptions {
    /// amqp[s]:// or rabbitmq-stream[+tls]://; give several to try them in turn [default: amqp://localhost]
    #[arg(long, value_name = "URL")]
    pub(super) broker_url: Vec<SecretString>,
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

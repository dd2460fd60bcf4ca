//! The settings of the database's side.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use secrecy::{ExposeSecret, SecretString};
use walrelay_core::Shard;
use walrelay_postgres::Settings;

use super::secret;
use super::shard::Family;
use super::values::{duration_from, publication_name, slot_name};
use crate::failure::{Failure, Result};

#[derive(Args, Clone)]
#[command(next_help_heading = "Database")]
pub struct DatabaseOptions {
    /// A URL or key=value pairs, as libpq reads them [default: the PG* variables]
    #[arg(long, value_name = "URL")]
    pub(super) database_url: Option<SecretString>,
    /// A file that holds that URL, read again at each reconnect
    #[arg(long, value_name = "FILE")]
    pub(super) database_url_file: Option<PathBuf>,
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
    pub shard: Shard,
    #[arg(skip)]
    pub family: Family,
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

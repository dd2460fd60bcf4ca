//! Postgres connection settings, TLS, login and logical replication with pgoutput.
//!
//! [`Settings`] reads a connection string as libpq does and connects a [`Session`] for SQL. The
//! session opens a [`ReplicationConnection`] to the same server, which becomes a
//! [`ReplicationStream`] of [`pgoutput`] messages. Nothing here retries, or decides which
//! position is safe to report.

mod connect;
mod dial;
mod dialled;
mod error;
#[cfg(test)]
mod fuzz;
mod lsn;
pub mod pgoutput;
mod reader;
mod replication;
mod session;
mod settings;
pub mod tls;

pub use error::{Attempt, Error, ServerError};
pub use lsn::{Lsn, ParseLsnError};
pub use replication::{Frame, ReplicationConnection, ReplicationStream, Reporter};
pub use session::Session;
pub use settings::{Settings, SettingsError};
pub use tokio_postgres;

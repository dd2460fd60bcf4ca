//! Every way a command can fail, and which of them time can mend.

use std::io;
use std::process::ExitCode;

use walrelay_postgres::Error as DatabaseError;
use walrelay_postgres::tokio_postgres;
use walrelay_postgres::tokio_postgres::error::SqlState;

use crate::printable::printable;

// SQLSTATEs, by their names in Postgres's manual.
pub const DEADLOCK_DETECTED: &str = "40P01";
pub const INSUFFICIENT_PRIVILEGE: &str = "42501";
pub const LOCK_NOT_AVAILABLE: &str = "55P03";
pub const OBJECT_IN_USE: &str = "55006";

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Wrong usage or configuration.
    #[error("{0}")]
    Usage(String),
    /// Wrong configuration at the start. Later, a rotation may be under way.
    #[error("{0}")]
    SecretFile(String),
    #[error("{0}")]
    NeedsOperator(String),
    #[error("{0}, so going on could lose events; run `walrelay recover`, with --dry-run first")]
    Unsafe(#[from] Damage),
    /// This turn at the slot is over, and the next may go better.
    #[error("{0}")]
    Interrupted(&'static str),
    #[error("{0}")]
    Database(DatabaseError),
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// A change under the relay after which the stream no longer holds every event.
#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("slot {0} is missing")]
    SlotMissing(String),
    #[error("slot {name} was invalidated ({reason})")]
    SlotInvalidated { name: String, reason: String },
    #[error("slot {0} was moved or made anew by someone else")]
    SlotMoved(String),
    #[error("publication {0} was dropped")]
    PublicationDropped(String),
    #[error("publication {0} was changed")]
    PublicationChanged(String),
    #[error("table {0} was replaced, or is not the table that this relay was set up for")]
    TableReplaced(String),
    #[error(
        "the shards divide table {0} by other columns than those that are now its key and its id"
    )]
    ShareChanged(String),
    #[error("the stored position belongs to another cluster")]
    OtherCluster,
    #[error("the server's history has forked: it lacks commits whose events the relay has read")]
    Forked,
    #[error("a recovery was interrupted")]
    RecoveryInterrupted,
    #[error(
        "{0} has been an unlogged, foreign or inheriting part of the outbox, whose rows the stream lacks (make it a logged partition first)"
    )]
    Unpublished(String),
    /// What an adopted publication leaves out.
    #[error("{0}")]
    Uncovered(String),
    /// One that an earlier run found, and that leaves no trace in the catalog.
    #[error("{0}")]
    Remembered(String),
}

impl Failure {
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if matches!(self, Self::Usage(_) | Self::SecretFile(_)) {
            2
        } else {
            1
        })
    }

    /// Whether `run` tries again. What the server refuses, an operator can allow meanwhile.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Usage(_) | Self::NeedsOperator(_) | Self::Unsafe(_) | Self::Io(_) => false,
            Self::Interrupted(_) | Self::SecretFile(_) => true,
            Self::Database(error) => is_transient(error),
        }
    }

    /// Without the server's detail, which can quote a whole row.
    pub fn summary(&self) -> String {
        match self {
            Self::Database(DatabaseError::Server(error)) => printable(error.message()),
            other => other.to_string(),
        }
    }

    pub fn is_timeout(&self) -> bool {
        matches!(
            self,
            Self::Database(DatabaseError::Silent | DatabaseError::TimedOut)
        )
    }

    /// A code may be only its first characters, such as a class.
    pub fn has_sqlstate(&self, codes: &[&str]) -> bool {
        let state = self.sqlstate();
        state.is_some_and(|state| codes.iter().any(|code| state.code().starts_with(code)))
    }

    pub fn sqlstate(&self) -> Option<&SqlState> {
        match self {
            Self::Database(error) => error.code(),
            _ => None,
        }
    }
}

fn is_transient(error: &DatabaseError) -> bool {
    use DatabaseError::*;
    match error {
        Pooler | Decode(_) => false,
        Connect(attempts) => attempts.iter().any(|attempt| is_transient(&attempt.error)),
        // The next connection's guard names a dropped publication.
        Warning(_) => true,
        Server(_) | Silent | TimedOut | Closed | Io(_) | Tls(_) | Unsuitable(_) | Protocol(_)
        | Client(_) => true,
    }
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        match error.code().map(|code| code.code()) {
            // sql/ raises this for wrong settings, and WR001 for what needs an operator.
            Some("WR002") => Self::Usage(error.to_string()),
            _ => Self::Database(error),
        }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        DatabaseError::from(error).into()
    }
}

//! A logical replication connection, from login to the start of the stream.

mod login;
mod status;
mod stream;
#[cfg(test)]
mod tests;
mod wire;

use std::time::Duration;

use bytes::Bytes;
use postgres_protocol::escape::escape_identifier;
use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

pub use status::Reporter;
pub use stream::{Frame, ReplicationStream};
use wire::{Incoming, Outgoing, tag};

use crate::dial::Link;
use crate::error::within;
use crate::reader::Reader;
use crate::session::PIN_SETTINGS;
use crate::settings::Host;
use crate::{Error, Lsn, Settings};

/// A connection to a walsender that is not streaming yet. After an error, drop it.
pub struct ReplicationConnection {
    incoming: Incoming,
    outgoing: Outgoing,
    backend_pid: i32,
    sql_ascii: bool,
    timeout: Duration,
}

impl ReplicationConnection {
    pub(crate) async fn open(
        link: Link,
        settings: &Settings,
        host: &Host,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (reading, writing) = tokio::io::split(link.socket);
        let mut connection = Self {
            incoming: Incoming::new(reading),
            outgoing: Outgoing(writing),
            backend_pid: 0,
            sql_ascii: false,
            timeout,
        };
        connection
            .log_in(settings, host, link.channel_binding)
            .await?;
        connection.read_until(tag::READY_FOR_QUERY).await?;
        // Asked for UTF8, a SQL_ASCII database would fail at the same bad byte on every retry.
        let encoding = if connection.sql_ascii {
            "SQL_ASCII"
        } else {
            "UTF8"
        };
        let milliseconds = timeout.as_millis().min(i32::MAX as u128);
        let pin = format!(
            "{PIN_SETTINGS}; SET client_encoding = '{encoding}'; \
             SET wal_sender_timeout = {milliseconds}"
        );
        connection.command(&pin, tag::READY_FOR_QUERY).await?;
        Ok(connection)
    }

    /// The walsender's process id, as the server announced it at login.
    pub fn backend_pid(&self) -> i32 {
        self.backend_pid
    }

    /// The end of the WAL.
    pub async fn flushed_lsn(&mut self) -> Result<Lsn, Error> {
        let row = self
            .replication_command("IDENTIFY_SYSTEM", tag::READY_FOR_QUERY)
            .await?;
        let mut row = Reader(&row);
        let (_columns, _system_id, _timeline) = (row.u16()?, row.counted()?, row.counted()?);
        let position = String::from_utf8_lossy(row.counted()?).parse();
        position.map_err(|_| Error::Protocol("its answer to IDENTIFY_SYSTEM is malformed".into()))
    }

    /// Streams the transactions that commit at or after `from`, or after the slot's confirmed
    /// position if that is later.
    pub async fn start(
        mut self,
        slot: &str,
        publication: &str,
        from: Lsn,
    ) -> Result<ReplicationStream, Error> {
        let command = start_command(slot, publication, from);
        self.replication_command(&command, tag::COPY_BOTH_RESPONSE)
            .await?;
        Ok(ReplicationStream::new(
            self.incoming,
            self.outgoing,
            self.timeout,
        ))
    }

    async fn replication_command(&mut self, command: &str, last: u8) -> Result<Bytes, Error> {
        match self.command(command, last).await {
            // An ordinary backend answered: something on the way dropped `replication=database`.
            Err(error) if error.code() == Some(&SqlState::SYNTAX_ERROR) => Err(Error::Pooler),
            outcome => outcome,
        }
    }

    async fn command(&mut self, command: &str, last: u8) -> Result<Bytes, Error> {
        within(self.timeout, async {
            self.outgoing
                .send(|out| frontend::query(command, out))
                .await?;
            self.read_until(last).await
        })
        .await
    }

    /// Reads up to the message tagged `last`, and returns the last row on the way, if any.
    async fn read_until(&mut self, last: u8) -> Result<Bytes, Error> {
        let mut row = Bytes::new();
        loop {
            let (tag, body) = self.incoming.next().await?;
            let mut reader = Reader(&body);
            match tag {
                _ if tag == last => return Ok(row),
                tag::DATA_ROW => row = body,
                tag::BACKEND_KEY_DATA => self.backend_pid = reader.u32()?.cast_signed(),
                tag::PARAMETER_STATUS => {
                    let (name, value) = (reader.string()?, reader.string()?);
                    self.sql_ascii |= name == "server_encoding" && value == "SQL_ASCII";
                }
                tag::ROW_DESCRIPTION | tag::COMMAND_COMPLETE => {}
                _ => return Err(Error::unexpected(tag)),
            }
        }
    }
}

/// The publication is an identifier inside a string. The replication grammar has no `E''`
/// strings, and takes a backslash as it is.
fn start_command(slot: &str, publication: &str, from: Lsn) -> String {
    let slot = escape_identifier(slot);
    let publication = escape_identifier(publication).replace('\'', "''");
    format!(
        "START_REPLICATION SLOT {slot} LOGICAL {from} \
         (proto_version '1', messages 'true', publication_names '{publication}')"
    )
}

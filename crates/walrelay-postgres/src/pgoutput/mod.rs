//! Version 1 of the pgoutput protocol, as far as an insert-only publication needs it.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use crate::Lsn;
use crate::reader::{Reader, Truncated};

/// Seconds from the Unix epoch to Postgres's, the start of the year 2000.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);
const TRANSACTIONAL: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Begin {
        /// Where the commit record starts.
        commit_lsn: Lsn,
        commit_time: SystemTime,
        xid: u32,
    },
    Commit {
        commit_lsn: Lsn,
        /// The first byte after the commit record: the position to report for this transaction.
        end_lsn: Lsn,
    },
    Relation {
        oid: u32,
        namespace: String,
        name: String,
        columns: Vec<Column>,
    },
    /// A type that is not built in. For a domain, the names are those of its base type.
    Type {
        oid: u32,
        /// Empty for `pg_catalog`.
        namespace: String,
        name: String,
    },
    Insert {
        relation: u32,
        values: Values<'a>,
    },
    /// A transactional `pg_logical_emit_message`.
    Logical {
        prefix: Cow<'a, str>,
        content: &'a [u8],
    },
    /// One that is sent even if its transaction rolls back, and outside of it.
    NonTransactional {
        prefix: Cow<'a, str>,
        end_lsn: Lsn,
    },
    /// An update, delete, truncate or origin, or the stream abort that Postgres 18 can send
    /// although nothing was streamed.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
}

/// A row's columns in text form, `None` for NULL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Values<'a> {
    reader: Reader<'a>,
    remaining: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("the message goes on after its last field")]
    TrailingBytes,
    #[error("the message has the unknown tag '{}'", .0.escape_ascii())]
    UnknownTag(u8),
    #[error("an insert holds no new row")]
    NoNewRow,
    #[error("a column is of kind '{}', which is neither text nor NULL", .0.escape_ascii())]
    ColumnKind(u8),
    #[error("the commit time is out of range")]
    CommitTime,
}

impl From<Truncated> for DecodeError {
    fn from(_: Truncated) -> Self {
        Self::Truncated
    }
}

/// Decodes one message. Only `Relation` and `Type` allocate.
#[inline]
pub fn decode(bytes: &[u8]) -> Result<Message<'_>, DecodeError> {
    let mut reader = Reader(bytes);
    let message = match reader.u8()? {
        b'I' => insert(&mut reader)?,
        b'B' => Message::Begin {
            commit_lsn: reader.lsn()?,
            commit_time: time(i64::from_be_bytes(reader.array()?))?,
            xid: reader.u32()?,
        },
        b'C' => {
            let _flags = reader.u8()?;
            let (commit_lsn, end_lsn) = (reader.lsn()?, reader.lsn()?);
            let _commit_time = reader.bytes(8)?;
            Message::Commit {
                commit_lsn,
                end_lsn,
            }
        }
        b'R' => relation(&mut reader)?,
        b'Y' => Message::Type {
            oid: reader.u32()?,
            namespace: reader.string()?.into(),
            name: reader.string()?.into(),
        },
        b'M' => {
            let (flags, end_lsn) = (reader.u8()?, reader.lsn()?);
            let (prefix, content) = (reader.string()?, reader.counted()?);
            match flags & TRANSACTIONAL {
                0 => Message::NonTransactional { prefix, end_lsn },
                _ => Message::Logical { prefix, content },
            }
        }
        b'U' | b'D' | b'T' | b'O' | b'A' => return Ok(Message::Ignored),
        tag => return Err(DecodeError::UnknownTag(tag)),
    };
    match reader.0 {
        [] => Ok(message),
        _ => Err(DecodeError::TrailingBytes),
    }
}

#[inline]
fn insert<'a>(reader: &mut Reader<'a>) -> Result<Message<'a>, DecodeError> {
    let relation = reader.u32()?;
    if reader.u8()? != b'N' {
        return Err(DecodeError::NoNewRow);
    }
    let values = Values {
        remaining: reader.u16()?,
        reader: reader.clone(),
    };
    // Walking the row once here is what lets `Values` iterate without errors.
    for _ in 0..values.remaining {
        value(reader)?;
    }
    Ok(Message::Insert { relation, values })
}

#[inline]
fn value<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, DecodeError> {
    match reader.u8()? {
        b't' => Ok(Some(reader.counted()?)),
        b'n' => Ok(None),
        kind => Err(DecodeError::ColumnKind(kind)),
    }
}

fn relation(reader: &mut Reader<'_>) -> Result<Message<'static>, Truncated> {
    let oid = reader.u32()?;
    let (namespace, name) = (reader.string()?.into(), reader.string()?.into());
    let _replica_identity = reader.u8()?;
    let mut columns = Vec::new();
    for _ in 0..reader.u16()? {
        let _flags = reader.u8()?;
        columns.push(Column {
            name: reader.string()?.into(),
            type_oid: reader.u32()?,
        });
        let _type_modifier = reader.u32()?;
    }
    Ok(Message::Relation {
        oid,
        namespace,
        name,
        columns,
    })
}

fn time(microseconds: i64) -> Result<SystemTime, DecodeError> {
    let distance = Duration::from_micros(microseconds.unsigned_abs());
    let time = match microseconds {
        0.. => epoch().checked_add(distance),
        _ => epoch().checked_sub(distance),
    };
    time.ok_or(DecodeError::CommitTime)
}

/// The instant from which Postgres counts its timestamps.
pub(crate) fn epoch() -> SystemTime {
    SystemTime::UNIX_EPOCH + POSTGRES_EPOCH
}

impl<'a> Iterator for Values<'a> {
    type Item = Option<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        value(&mut self.reader).ok()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining.into(), Some(self.remaining.into()))
    }
}

impl ExactSizeIterator for Values<'_> {}

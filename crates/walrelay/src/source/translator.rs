//! Follows the stream's transactions and table shapes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use tracing::warn;
use walrelay_core::{Column, Declaration, Event, Mapping, MessageReader, Role, Row, Shard};
use walrelay_postgres::pgoutput::{self, Message};
use walrelay_postgres::tokio_postgres::types::Type;
use walrelay_postgres::{Error, Frame, Lsn};

use super::share::is_in_share;
use super::{Checkpoint, Commit, Position, column_kind};
use crate::config::Options;
use crate::logging::Throttle;
use crate::store::{MARKER_PREFIX, Outbox};

pub enum Item {
    Begin(Commit),
    Event(Event, Position),
    Checkpoint(Checkpoint),
}

pub struct Translator<'a> {
    outboxes: &'a [Outbox],
    shard: Shard,
    /// By OID, which a rename keeps. Partitions come under their root's.
    mappings: BTreeMap<u32, Arc<Mapping>>,
    messages: Option<(&'a str, MessageReader)>,
    /// As Debezium matches it.
    prefix_in_any_case: bool,
    passed_over_log: Throttle,
    /// The stream names a domain's base type before it uses the domain.
    domains: HashMap<u32, String>,
    /// The open transaction, and how many inserts and messages it has had. Those that are no events
    /// count too, so that a change of settings cannot move an event's position.
    open: Option<(Commit, i64)>,
    last_commit: Option<Commit>,
}

impl<'a> Translator<'a> {
    pub fn new(options: &'a Options, outboxes: &'a [Outbox]) -> Self {
        let prefix = options.database.message_prefix.as_deref();
        Self {
            outboxes,
            shard: options.database.shard,
            mappings: BTreeMap::new(),
            messages: prefix.map(|prefix| (prefix, MessageReader::new(options.outbox.rules(None)))),
            prefix_in_any_case: options.outbox.format.is_debezium(),
            passed_over_log: Throttle::default(),
            domains: HashMap::new(),
            open: None,
            last_commit: None,
        }
    }

    pub fn translate(&mut self, frame: &Frame) -> Result<Option<Item>, Error> {
        match frame {
            Frame::Data(data) => self.handle_message(pgoutput::decode(data)?),
            Frame::Keepalive { wal_end } => Ok(self
                .open
                .is_none()
                .then(|| self.checkpoint(*wal_end, false))),
        }
    }

    fn handle_message(&mut self, message: Message) -> Result<Option<Item>, Error> {
        match message {
            Message::Begin {
                commit_lsn,
                commit_time,
                ..
            } => {
                let commit = Commit {
                    commit_lsn,
                    time: commit_time,
                };
                self.open = Some((commit, 0));
                return Ok(Some(Item::Begin(commit)));
            }
            Message::Commit { end_lsn, .. } => {
                self.open = None;
                return Ok(Some(self.checkpoint(end_lsn, false)));
            }
            Message::Insert { relation, values } => {
                let (commit, position) = self.next_position()?;
                // Another table's row is no event. An adopted publication may have many.
                let Some(mapping) = self.mappings.get(&relation) else {
                    return Ok(None);
                };
                if mapping.columns().len() != values.len() {
                    return Err(Error::Protocol(
                        "a row does not fit the table that was announced".into(),
                    ));
                }
                return Ok(self.event(mapping.clone(), Row::new(values), commit, position));
            }
            Message::Logical { prefix, content } => {
                let (commit, position) = self.next_position()?;
                let shard = self.shard;
                if let Some(reader) = self.reader_for(&prefix) {
                    let (mapping, row) = reader.read(content, &default_id(commit, position, shard));
                    return Ok(self.event(mapping, row, commit, position));
                }
            }
            Message::NonTransactional { prefix, end_lsn }
                if prefix == MARKER_PREFIX && self.open.is_none() =>
            {
                return Ok(Some(self.checkpoint(end_lsn, true)));
            }
            Message::NonTransactional { prefix, .. } => {
                if self.reader_for(&prefix).is_some() && self.passed_over_log.allows(Instant::now())
                {
                    warn!(
                        ?prefix,
                        "passed over a logical message that is not transactional, since its transaction \
                         may roll back; give pg_logical_emit_message true as its first argument"
                    );
                }
            }
            Message::Relation { oid, columns, .. } => {
                if let Some(outbox) = self
                    .outboxes
                    .iter()
                    .find(|outbox| outbox.table_oids.contains(&oid))
                {
                    let columns = columns
                        .into_iter()
                        .map(|column| self.column(outbox, column))
                        .collect();
                    let mapping = Arc::new(Mapping::new(
                        &outbox.rules(outbox.table_oids.last() != Some(&oid)),
                        columns,
                    ));
                    let earlier = self.mappings.insert(oid, mapping.clone());
                    warn_of_lost_columns(
                        earlier.as_ref().unwrap_or(&outbox.table.mapping),
                        &mapping,
                    );
                }
            }
            Message::Type {
                oid,
                namespace,
                name,
            } => {
                if matches!(namespace.as_str(), "" | "pg_catalog") {
                    self.domains.insert(oid, name);
                }
            }
            Message::Ignored => {}
        }
        Ok(None)
    }

    /// None unless messages with this prefix are events.
    fn reader_for(&mut self, prefix: &str) -> Option<&mut MessageReader> {
        let (wanted, reader) = self.messages.as_mut()?;
        let is_alike = self.prefix_in_any_case && wanted.eq_ignore_ascii_case(prefix);
        (*wanted == prefix || *wanted == "*" || is_alike).then_some(reader)
    }

    fn next_position(&mut self) -> Result<(Commit, Position), Error> {
        let (commit, changes) = self
            .open
            .as_mut()
            .ok_or_else(|| Error::Protocol("a change came outside a transaction".into()))?;
        *changes += 1;
        Ok((
            *commit,
            Position {
                commit_lsn: commit.commit_lsn,
                ordinal: *changes,
            },
        ))
    }

    fn event(
        &mut self,
        mapping: Arc<Mapping>,
        row: Row,
        commit: Commit,
        position: Position,
    ) -> Option<Item> {
        let event = Some(Event::new(mapping, row, commit.time)).filter(|event| {
            event.is_wanted() && is_in_share(self.shard, self.outboxes, event, commit)
        })?;
        self.last_commit = Some(commit);
        Some(Item::Event(event, position))
    }

    /// The stream tells only a column's type. The rest is as the catalog had it at the last connect.
    fn column(&self, outbox: &Outbox, column: pgoutput::Column) -> Column {
        if let Some(known) = outbox.table.declared(&column.name, column.type_oid) {
            return known.clone();
        }
        let type_name = match Type::from_oid(column.type_oid) {
            Some(built_in) => built_in.name().to_owned(),
            None => self
                .domains
                .get(&column.type_oid)
                .cloned()
                .unwrap_or("text".into()),
        };
        Column {
            name: column.name,
            kind: column_kind(&type_name),
            declared: Declaration {
                type_name,
                ..Declaration::default()
            },
        }
    }

    fn checkpoint(&self, lsn: Lsn, is_marker: bool) -> Item {
        Item::Checkpoint(Checkpoint {
            lsn,
            last_commit: self.last_commit,
            is_marker,
        })
    }
}

/// A table may do without these, so a row that lacks one that was found by its name still goes.
fn warn_of_lost_columns(earlier: &Mapping, mapping: &Mapping) {
    for role in [Role::Key, Role::Type, Role::Headers] {
        if let (Some(lost), None) = (earlier.column(role), mapping.column(role)) {
            warn!(column = ?lost.name, "rows now come without this column; if it was renamed, give its new name in the settings");
        }
    }
}

/// The same on every replay. With the time in it, another cluster cannot repeat it.
/// Each shard counts ordinals by itself.
fn default_id(commit: Commit, position: Position, shard: Shard) -> String {
    let micros = commit.micros();
    shard.name(&format!(
        "{micros:x}-{:x}-{:x}",
        position.commit_lsn.0, position.ordinal
    ))
}

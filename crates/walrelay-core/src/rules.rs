//! How the rows of one outbox become messages, as configured.

use std::str::FromStr;
use std::sync::Arc;

use jiff::tz::TimeZone;

use crate::{ColumnChoices, Property, Role, Template, debezium};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The number under which the outbox is stored. None for logical messages, which have no row.
    pub outbox: Option<i32>,
    /// None for walrelay's own message.
    pub debezium: Option<Arc<debezium::Format>>,
    /// Whether the broker may keep the message in memory only.
    pub transient: bool,
    /// Or the stream.
    pub exchange: Template,
    /// None for an exchange.
    pub stream: Option<StreamRules<Template>>,
    pub routing_key: Option<Template>,
    pub content_type: Option<String>,
    pub columns: ColumnChoices,
    pub headers: Vec<(String, Template)>,
    pub properties: Vec<(Property, Template)>,
    /// A row is an event if it meets them all.
    pub filter: Vec<Condition>,
    /// For a not-before time that names none. UTC if there is none here either.
    pub not_before_zone: Option<TimeZone>,
}

/// What only a stream knows of a message.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamRules<T> {
    pub filter_value: Option<T>,
    /// The header that is the filter value instead.
    pub filter_header: Option<String>,
    /// In place of the key.
    pub partition_by: Option<T>,
    pub shape: StreamShape,
}

/// How a missing stream is created.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StreamShape {
    /// One for each partition, and none for a plain stream.
    pub binding_keys: Vec<String>,
    /// As the broker names them.
    pub arguments: Vec<(&'static str, String)>,
}

impl<T> StreamRules<T> {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &T> {
        self.filter_value.iter().chain(&self.partition_by)
    }
}

/// `column=a,b` or `column!=a,b`, on the column's text. NULL equals nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub column: String,
    pub values: Vec<String>,
    pub negated: bool,
}

impl Rules {
    /// A text that changes with every rule on which it depends whether a row is sent, and to where.
    pub fn routing(&self) -> String {
        let Self {
            outbox,
            exchange,
            stream,
            columns,
            filter,
            ..
        } = self;
        let partition_by = stream.as_ref().map(|stream| &stream.partition_by);
        let router = self.debezium.as_deref().map(|format| {
            (
                &format.route_column,
                &format.route_pattern,
                &format.route_replacement,
                format.key,
                &format.topic_prefix,
            )
        });
        format!(
            "{:?}",
            (outbox, exchange, partition_by, columns, filter, router)
        )
    }

    /// Every column that the rules name.
    pub(crate) fn named_columns(&self) -> impl Iterator<Item = &str> {
        let templates = [Some(&self.exchange), self.routing_key.as_ref()]
            .into_iter()
            .flatten()
            .chain(self.stream.iter().flat_map(StreamRules::templates))
            .chain(self.headers.iter().map(|(_, template)| template))
            .chain(self.properties.iter().map(|(_, template)| template));
        Role::ALL
            .into_iter()
            .filter_map(|role| self.columns.get(role))
            .filter(|name| !name.is_empty())
            .chain(templates.flat_map(Template::columns))
            .chain(
                self.debezium
                    .iter()
                    .flat_map(|format| format.named_columns()),
            )
            .chain(
                self.filter
                    .iter()
                    .map(|condition| condition.column.as_str()),
            )
    }
}

impl Condition {
    pub(crate) fn accepts(&self, value: Option<&[u8]>) -> bool {
        self.values
            .iter()
            .any(|wanted| Some(wanted.as_bytes()) == value)
            != self.negated
    }
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let usage = "write column=value or column!=value, with commas between values and no quotes";
        let (left, values) = text.split_once('=').ok_or(usage)?;
        let column = left.strip_suffix('!').unwrap_or(left).trim();
        let values: Vec<String> = values
            .split(',')
            .map(|value| value.trim().to_owned())
            .collect();
        // As SQL, `queue = 'events'` would match no row, and every event would be passed over.
        let looks_like_code = values
            .iter()
            .any(|value| value.starts_with(['\'', '"', '=']));
        if column.is_empty() || column.ends_with(['<', '>']) || looks_like_code {
            return Err(usage);
        }
        Ok(Self {
            column: column.to_owned(),
            values,
            negated: left.ends_with('!'),
        })
    }
}

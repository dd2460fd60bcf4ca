//! The settings of one outbox. Each `[[outbox]]` section of the file makes another set of them.

use std::sync::Arc;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use jiff::tz::TimeZone;
use walrelay_core::{ColumnChoices, Condition, Property, Rules, Template, check_header_name};

use super::format::FormatOptions;
use super::stream::StreamOptions;
use super::values::{assignment, retention, short_text};

#[derive(Clone, Parser)]
pub struct OutboxOptions {
    /// The outbox, as written in SQL; '' for none, with --message-prefix
    #[arg(long, default_value = "outbox", help_heading = "Outbox")]
    pub table: String,
    /// What `init` does with rows that are there already
    #[arg(long, value_enum, help_heading = "Outbox")]
    pub existing: Option<Existing>,
    /// Relay only rows that meet every such condition: column=a,b or column!=a,b
    #[arg(
        long,
        value_name = "CONDITION",
        value_delimiter = '\n',
        help_heading = "Outbox"
    )]
    pub filter: Vec<Condition>,
    /// The zone of a not-before column that has none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get, help_heading = "Outbox")]
    pub not_before_zone: Option<TimeZone>,
    /// What becomes of a delivered row [default: mark if there is a status column, else keep]
    #[arg(long, value_enum, value_name = "ACTION", help_heading = "Outbox")]
    pub after_confirm: Option<AfterConfirm>,
    /// Delete delivered rows once they are this old, such as 7d [default: never]
    #[arg(long, value_name = "TIME", value_parser = retention, help_heading = "Outbox")]
    pub retain: Option<Duration>,
    /// The status of a row that is still to be sent [default: pending]
    #[arg(long, value_name = "WORD", help_heading = "Outbox")]
    pub pending_status: Option<String>,
    /// The status of a delivered row
    #[arg(
        long,
        value_name = "WORD",
        default_value = "sent",
        help_heading = "Outbox"
    )]
    pub sent_status: String,
    /// The status of a parked row; '' leaves it as it is
    #[arg(
        long,
        value_name = "WORD",
        default_value = "failed",
        help_heading = "Outbox"
    )]
    pub failed_status: String,

    /// Declared as a durable topic exchange if absent; '' is the default exchange
    #[arg(
        long,
        value_name = "TEMPLATE",
        default_value = "outbox",
        help_heading = "Message"
    )]
    pub exchange: Template,
    /// Text with {column} placeholders [default: {topic}, or {aggregatetype}.{type}]
    #[arg(long, value_name = "TEMPLATE", help_heading = "Message")]
    routing_key: Option<Template>,
    /// The body's MIME type [default: by the payload column's type]
    #[arg(long, value_name = "TYPE", value_parser = short_text, help_heading = "Message")]
    content_type: Option<String>,
    /// A transient message is lost when the broker restarts, though it was confirmed
    #[arg(
        long,
        value_enum,
        value_name = "MODE",
        default_value = "persistent",
        help_heading = "Message"
    )]
    delivery_mode: DeliveryMode,
    /// Add a header, unless one of its columns is NULL
    #[arg(long, value_name = "NAME=TEMPLATE", value_parser = header, value_delimiter = '\n', help_heading = "Message")]
    header: Vec<(String, Template)>,
    /// Set an AMQP property such as correlation_id, unless one of its columns is NULL
    #[arg(long, value_name = "NAME=TEMPLATE", value_parser = assignment::<Property, Template>, value_delimiter = '\n', help_heading = "Message")]
    property: Vec<(Property, Template)>,
    /// Declare a queue if it is absent, and bind it to the exchange
    #[arg(long, value_name = "QUEUE=PATTERN", value_parser = binding, value_delimiter = '\n', help_heading = "Message")]
    pub bind: Vec<(String, String)>,

    #[command(flatten)]
    pub stream: StreamOptions,
    #[command(flatten)]
    pub columns: ColumnOptions,
    #[command(flatten)]
    pub format: FormatOptions,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Columns ('' for none)")]
pub struct ColumnOptions {
    /// Names a row, and becomes message_id [default: id]
    #[arg(long, value_name = "COLUMN")]
    pub id_column: Option<String>,
    /// Becomes the body [default: payload]
    #[arg(long, value_name = "COLUMN")]
    payload_column: Option<String>,
    /// Events with the same value keep their order [default: key or aggregateid]
    #[arg(long, value_name = "COLUMN")]
    pub key_column: Option<String>,
    /// Becomes the type property [default: type, event_type or topic]
    #[arg(long, value_name = "COLUMN")]
    type_column: Option<String>,
    /// A JSON object whose members become headers [default: headers]
    #[arg(long, value_name = "COLUMN")]
    headers_column: Option<String>,
    /// When the row was made, for replay, recover and --retain [default: created_at]
    #[arg(long, value_name = "COLUMN")]
    pub created_column: Option<String>,
    /// A time before which the row is not sent [default: none]
    #[arg(long, value_name = "COLUMN")]
    not_before_column: Option<String>,
    /// Marked as sent or failed [default: status, beside topic]
    #[arg(long, value_name = "COLUMN")]
    pub status_column: Option<String>,
    /// Marked with the time of delivery [default: sent_at, published_at, processed_at or dispatched_at]
    #[arg(long, value_name = "COLUMN")]
    pub sent_at_column: Option<String>,
    /// Raised by each failed attempt [default: retry_count or retries]
    #[arg(long, value_name = "COLUMN")]
    retries_column: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Existing {
    Send,
    Skip,
    /// Skip them if the slot is adopted, since its last reader has seen to them
    SendUnlessAdopted,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum DeliveryMode {
    Persistent,
    Transient,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum AfterConfirm {
    Keep,
    Mark,
    Delete,
}

impl OutboxOptions {
    /// `outbox` is the number under which the table is stored, if the rows come from one.
    pub fn rules(&self, outbox: Option<i32>) -> Rules {
        let columns = self.columns.clone();
        Rules {
            outbox,
            debezium: self.format.debezium(&self.table).map(Arc::new),
            transient: self.delivery_mode == DeliveryMode::Transient,
            exchange: if self.stream.is_chosen {
                &self.stream.stream
            } else {
                &self.exchange
            }
            .clone(),
            stream: self.stream.rules(),
            routing_key: self.routing_key.clone(),
            content_type: self.content_type.clone(),
            headers: self.header.clone(),
            properties: self.property.clone(),
            filter: self.filter.clone(),
            not_before_zone: self.not_before_zone.clone(),
            columns: ColumnChoices {
                id: columns.id_column,
                payload: columns.payload_column,
                key: columns.key_column,
                kind: columns.type_column,
                headers: columns.headers_column,
                created: columns.created_column,
                not_before: columns.not_before_column,
                status: columns.status_column,
                sent_at: columns.sent_at_column,
                retries: columns.retries_column,
            },
        }
    }

    pub fn pending_status(&self) -> &str {
        self.pending_status.as_deref().unwrap_or("pending")
    }
}

fn header(text: &str) -> Result<(String, Template), String> {
    let (name, template): (String, Template) = assignment(text)?;
    check_header_name(&name).map_err(|problem| problem.to_string())?;
    Ok((name, template))
}

fn binding(text: &str) -> Result<(String, String), String> {
    let (queue, pattern): (String, String) = assignment(text)?;
    Ok((short_text(&queue)?, short_text(&pattern)?))
}

//! The settings of Debezium's message format.

use std::sync::LazyLock;

use clap::{Args, ValueEnum};
use walrelay_core::debezium::{self, Format, Nulls, Pattern, Placement, Replacement};

static RUN_ID: LazyLock<String> = LazyLock::new(|| {
    let random = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes());
    random.into_uuid().to_string()
});

#[derive(Clone, Args)]
#[command(next_help_heading = "Debezium's format")]
pub struct FormatOptions {
    /// Whose message a row becomes; the settings below apply to Debezium's
    #[arg(long, value_enum, default_value = "native")]
    format: MessageFormat,
    /// The column whose value becomes {@topic}
    #[arg(long, value_name = "COLUMN", default_value = "aggregatetype")]
    route_column: String,
    /// A value that matches this as a whole is replaced; any other is the topic as it is
    #[arg(long, value_name = "REGEX", default_value = "(?<routedByValue>.*)")]
    route_pattern: Pattern,
    /// What replaces it, with $1 or ${name} for a group
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "outbox.event.${routedByValue}"
    )]
    route_replacement: Replacement,
    /// How the body is written
    #[arg(
        long,
        value_enum,
        value_name = "ENCODING",
        default_value = "json-with-schema"
    )]
    body_encoding: Encoding,
    /// How {@key} is written
    #[arg(
        long,
        value_enum,
        value_name = "ENCODING",
        default_value = "json-with-schema"
    )]
    key_encoding: Encoding,
    /// How each header is written: one of the two kinds of JSON
    #[arg(
        long,
        value_enum,
        value_name = "ENCODING",
        default_value = "json-with-schema"
    )]
    header_encoding: Encoding,
    /// Also send a column: COLUMN:header[:NAME] or COLUMN:envelope[:NAME]
    #[arg(long, value_name = "PLACEMENT", value_delimiter = ',')]
    place: Vec<Placement>,
    /// What becomes of a --place whose column the table lacks
    #[arg(long, value_enum, value_name = "ACTION", default_value = "refuse")]
    missing_place: MissingPlace,
    /// Send a JSON payload as a structure, which loses its empty arrays and the digits beyond a float's
    #[arg(long, value_enum, value_name = "HOW", default_value = "no")]
    expand: Expand,
    /// What becomes of the null members of a logical message
    #[arg(long, value_enum, value_name = "ACTION", default_value = "drop")]
    message_nulls: MessageNulls,
    /// What a NULL or blank payload becomes
    #[arg(long, value_enum, value_name = "ACTION", default_value = "encode")]
    empty_payload: EmptyPayload,
    /// The body of a message that has no value
    #[arg(long, value_name = "TEXT", default_value = "default")]
    null_body: String,
    /// A column of Java properties whose traceparent, tracestate and baggage become headers
    #[arg(long, value_name = "COLUMN")]
    trace_column: Option<String>,
    /// Debezium's name for the database, in the context headers and the envelope's schema
    #[arg(long, value_name = "NAME", default_value = "walrelay")]
    topic_prefix: String,
    /// The four __debezium.context headers
    #[arg(long, value_enum, value_name = "ACTION", default_value = "send")]
    context_headers: ContextHeaders,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MessageFormat {
    Native,
    Debezium,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Encoding {
    JsonWithSchema,
    Json,
    Text,
    Bytes,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum MissingPlace {
    Refuse,
    Skip,
}

#[derive(Clone, Copy, ValueEnum)]
enum Expand {
    No,
    DropNulls,
    KeepNulls,
}

#[derive(Clone, Copy, ValueEnum)]
enum MessageNulls {
    Drop,
    Keep,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EmptyPayload {
    /// A value like any other
    Encode,
    /// No value, so the body is --null-body
    Tombstone,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ContextHeaders {
    Send,
    Omit,
}

impl FormatOptions {
    pub fn is_debezium(&self) -> bool {
        self.format == MessageFormat::Debezium
    }

    /// `table` is written as in SQL.
    pub(super) fn debezium(&self, table: &str) -> Option<Format> {
        self.is_debezium().then(|| Format {
            route_column: self.route_column.clone(),
            route_pattern: self.route_pattern.clone(),
            route_replacement: self.route_replacement.clone(),
            body: self.body_encoding.into(),
            key: self.key_encoding.into(),
            header_schemas: self.header_encoding == Encoding::JsonWithSchema,
            placements: self.place.clone(),
            skips_missing: self.missing_place == MissingPlace::Skip,
            expansion: match self.expand {
                Expand::No => None,
                Expand::DropNulls => Some(Nulls::Drop),
                Expand::KeepNulls => Some(Nulls::Keep),
            },
            message_nulls: match self.message_nulls {
                MessageNulls::Drop => Nulls::Drop,
                MessageNulls::Keep => Nulls::Keep,
            },
            tombstones: self.empty_payload == EmptyPayload::Tombstone,
            null_body: self.null_body.clone(),
            trace_column: self.trace_column.clone(),
            topic_prefix: self.topic_prefix.clone(),
            run_id: (self.context_headers == ContextHeaders::Send).then(|| RUN_ID.clone()),
            table: match table.replace('"', "") {
                qualified if qualified.contains('.') => qualified,
                bare => format!("public.{bare}"),
            },
        })
    }

    /// How the settings contradict each other, if they do.
    pub(super) fn contradiction(&self) -> Option<&'static str> {
        let has_envelope = self.place.iter().any(Placement::is_in_envelope);
        if !self.route_pattern.serves(&self.route_replacement) {
            Some("--route-replacement names a group that --route-pattern lacks; correct either")
        } else if matches!(self.header_encoding, Encoding::Text | Encoding::Bytes) {
            Some("headers are always JSON; give --header-encoding json or json-with-schema")
        } else if has_envelope && self.body_encoding == Encoding::Bytes {
            Some("an envelope cannot be written as bytes; place its columns in headers")
        } else {
            None
        }
    }
}

impl From<Encoding> for debezium::Encoding {
    fn from(encoding: Encoding) -> Self {
        match encoding {
            Encoding::JsonWithSchema => Self::JsonWithSchema,
            Encoding::Json => Self::Json,
            Encoding::Text => Self::Text,
            Encoding::Bytes => Self::Bytes,
        }
    }
}

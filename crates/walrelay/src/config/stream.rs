//! The settings of one outbox that count with a stream URL.

use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, value_parser};
use walrelay_core::{StreamRules, StreamShape, Template};

use super::values::{retention, short_text};

pub const STREAM_SCHEME: &str = "rabbitmq-stream";

#[derive(Clone, Args)]
#[command(next_help_heading = "Stream (with a rabbitmq-stream:// URL)")]
pub struct StreamOptions {
    /// Whether the broker URL is a stream's.
    #[arg(skip)]
    pub is_chosen: bool,
    /// The stream or super stream, created if absent
    #[arg(long, value_name = "TEMPLATE", default_value = "outbox")]
    pub stream: Template,
    /// What consumers can filter by, unless one of its columns is NULL
    #[arg(long, value_name = "TEMPLATE")]
    stream_filter_value: Option<Template>,
    /// The same, from the header of this name
    #[arg(long, value_name = "NAME")]
    stream_filter_header: Option<String>,
    /// Create a super stream of this many partitions
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    partitions: Option<u16>,
    /// Create a super stream with a partition for each of these binding keys
    #[arg(long, value_name = "KEYS", value_delimiter = ',', value_parser = binding_key)]
    partition_keys: Vec<String>,
    /// Its hash chooses the partition [default: the key, or else the id]
    #[arg(long, value_name = "TEMPLATE")]
    partition_by: Option<Template>,
    /// A created stream drops messages of this age [default: never]
    #[arg(long, value_name = "TIME", value_parser = retention)]
    stream_max_age: Option<Duration>,
    /// A created stream drops its oldest messages beyond this size [default: never]
    #[arg(long, value_name = "SIZE")]
    stream_max_size: Option<ByteSize>,
    /// The size of a created stream's files, which are dropped whole [default: the broker's]
    #[arg(long, value_name = "SIZE")]
    stream_segment_size: Option<ByteSize>,
}

impl StreamOptions {
    pub(super) fn rules(&self) -> Option<StreamRules<Template>> {
        self.is_chosen.then(|| StreamRules {
            filter_value: self.stream_filter_value.clone(),
            filter_header: self.stream_filter_header.clone(),
            partition_by: self.partition_by.clone(),
            shape: self.shape(),
        })
    }

    pub fn has_filter_values(&self) -> bool {
        self.stream_filter_value.is_some() || self.stream_filter_header.is_some()
    }

    pub fn shape(&self) -> StreamShape {
        let numbers = (0..self.partitions.unwrap_or(0)).map(|number| number.to_string());
        let bytes = |size: Option<ByteSize>| size.map(|size| size.as_u64().to_string());
        let arguments = [
            (
                "max-age",
                self.stream_max_age.map(|age| format!("{}s", age.as_secs())),
            ),
            ("max-length-bytes", bytes(self.stream_max_size)),
            (
                "stream-max-segment-size-bytes",
                bytes(self.stream_segment_size),
            ),
        ];
        StreamShape {
            binding_keys: numbers.chain(self.partition_keys.clone()).collect(),
            arguments: arguments
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .collect(),
        }
    }

    pub(super) fn contradiction(&self) -> Option<&'static str> {
        let sizes = [self.stream_max_size, self.stream_segment_size];
        if self.partitions.is_some() && !self.partition_keys.is_empty() {
            Some("--partitions and --partition-keys are both set; keep one")
        } else if self.stream_filter_value.is_some() && self.stream_filter_header.is_some() {
            Some("--stream-filter-value and --stream-filter-header are both set; keep one")
        } else if sizes
            .into_iter()
            .flatten()
            .any(|size| size < ByteSize::kb(1))
        {
            Some("a stream's size is under 1 kB; give its unit, such as 20GB")
        } else {
            None
        }
    }
}

fn binding_key(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("a binding key is empty; write them as a,b,c"),
        key => short_text(key),
    }
}

//! `debezium.sink.rabbitmqstream.*`: the broker, the stream and its partitions.

use jiff::{Span, SpanRelativeTo};

use super::Translator;
use super::sink::{Address, as_constant};

pub(super) fn key(name: &str) -> String {
    format!("debezium.sink.rabbitmqstream.{name}")
}

impl Translator<'_> {
    pub(super) fn stream_address(&self) -> Result<Address, String> {
        let options = self.options;
        let or = |name, default: &str| {
            Ok::<_, String>(options.get(&key(name))?.unwrap_or(default.into()))
        };
        let encrypted = options.switch(&key("tls.enable"), false)?;
        Ok(Address {
            scheme: if encrypted {
                "rabbitmq-stream+tls"
            } else {
                "rabbitmq-stream"
            },
            // The deprecated names win, and TLS does not change the port.
            host: or("connection.host", &or("host", "localhost")?)?,
            port: or("connection.port", &or("port", "5552")?)?,
            vhost: or("virtualHost", "/")?,
            user: or("username", "guest")?,
            password: options
                .verbatim(&key("password"))?
                .unwrap_or("guest".into()),
        })
    }

    pub(super) fn stream(&mut self) -> Result<(), String> {
        let name = self.options.get(&key("stream"))?;
        self.set("stream", name.map_or("{@topic}".into(), as_constant));
        // This is the only place where that sink's consumers find the key.
        self.set("property", "message_id={@key}");
        self.copy(&key("producer.filterValue"), "stream-filter-header")?;
        self.copy(&key("stream.maxLength"), "stream-max-size")?;
        self.copy(&key("stream.maxSegmentSize"), "stream-segment-size")?;
        self.max_age()?;
        if self.options.switch(&key("superStream.enable"), false)? {
            self.super_stream()?;
        }
        Ok(())
    }

    fn max_age(&mut self) -> Result<(), String> {
        let key = key("stream.maxAge");
        if let Some(text) = self.options.get(&key)? {
            let age = text
                .parse::<Span>()
                .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
                .map_err(|_| format!("{key} is no duration; write it as P7D or PT12H"))?;
            self.set("stream-max-age", format!("{}s", age.as_secs()));
        }
        Ok(())
    }

    fn super_stream(&mut self) -> Result<(), String> {
        // The encoded key, quotes and all, so that no key moves to another partition.
        self.set("partition-by", "{@key}");
        match self.options.get(&key("superStream.bindingKeys"))? {
            Some(keys) => self.set("partition-keys", keys),
            None => {
                self.set("partitions", "3");
                self.copy(&key("superStream.partitions"), "partitions")?;
            }
        }
        Ok(())
    }
}

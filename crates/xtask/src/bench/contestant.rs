//! Who takes part.

#[derive(Clone, Copy, PartialEq)]
pub enum Contestant {
    Walrelay,
    /// With the promise that Debezium makes.
    CommitOrder,
    /// With `--listen`, and a scrape every second.
    Scraped,
    Shards(u32),
    Debezium,
    /// Throws its events away: faster than it could be with any sink.
    DebeziumAlone,
    /// Sends walrelay's messages straight to the broker.
    Publisher,
    /// The same, while Postgres decodes the backlog at that pace.
    PublisherAndDecoder,
    /// Reads the slot, and throws the bytes away.
    Decoder,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Team {
    /// In each of the ways that a case runs it
    Walrelay,
    /// Tuned for speed
    Debezium,
    /// No relay: what Postgres or the broker can do alone
    Bare,
}

impl Contestant {
    pub fn label(self) -> String {
        let label = match self {
            Self::Walrelay => "walrelay",
            Self::CommitOrder => "walrelay, `--order commit`",
            Self::Scraped => "walrelay, scraped",
            Self::Shards(count) => return format!("walrelay, {count} shards"),
            Self::Debezium => "Debezium",
            Self::DebeziumAlone => "Debezium, no sink",
            Self::Publisher => "Publisher alone",
            Self::PublisherAndDecoder => "Publisher beside Postgres decoding",
            Self::Decoder => "Postgres decoding alone",
        };
        label.to_owned()
    }

    pub fn team(self) -> Team {
        match self {
            Self::Walrelay | Self::CommitOrder | Self::Scraped | Self::Shards(_) => Team::Walrelay,
            Self::Debezium | Self::DebeziumAlone => Team::Debezium,
            Self::Publisher | Self::PublisherAndDecoder | Self::Decoder => Team::Bare,
        }
    }

    pub fn is_debezium(self) -> bool {
        self.team() == Team::Debezium
    }
}

//! One contestant in one case, and the settings that follow from that.

use std::time::Duration;

use walrelay_tests::Invocation;

use super::arena::Arena;
use super::cases::{Case, Kind, Link};
use super::contestant::Contestant;
use super::outbox::DATABASE;
use super::workload::{EXCHANGE, ROUTING_KEY};

const PEER_SETTINGS: &str = include_str!("../../peer/peer.properties");
/// The cheapest format, which leaves the payload as it is stored.
const PLAIN_STRINGS: &str = "debezium.format.key=simplestring
    debezium.format.value=simplestring
    debezium.format.header.schemas.enable=false";

pub struct Turn<'a> {
    pub arena: &'a Arena,
    pub case: &'static Case,
    pub contestant: Contestant,
    pub scale: f64,
    /// How long latency or idleness is measured.
    pub span: Duration,
}

impl Turn<'_> {
    /// Even, so that it has a half.
    pub fn scaled(&self, events: u32) -> u32 {
        (f64::from(events) * self.scale / 2.0).ceil() as u32 * 2
    }

    pub fn events(&self) -> u32 {
        let by_key = self.contestant == Contestant::Walrelay;
        let fewer = self.case.events_by_key.filter(|_| by_key);
        self.scaled(fewer.unwrap_or(self.case.events))
    }

    /// How long the events may take.
    pub fn limit(&self) -> Duration {
        Duration::from_secs(150).mul_f64(self.scale.max(1.0)) + 5 * self.span
    }

    fn ssl_mode(&self) -> &'static str {
        match self.case.link {
            Link::Tls => "verify-full",
            Link::Plain | Link::Delayed => "disable",
        }
    }

    pub fn walrelay(&self, command: &str) -> Invocation {
        let (ports, authority) = (self.arena.ports(self.case.link), &self.arena.authority);
        let tls = self.case.link == Link::Tls;
        let (scheme, port) = match (self.case.sink.is_stream(), tls) {
            (false, false) => ("amqp", ports.amqp),
            (false, true) => ("amqps", ports.amqp),
            (true, false) => ("rabbitmq-stream", ports.stream),
            (true, true) => ("rabbitmq-stream+tls", ports.stream),
        };
        let database = format!(
            "host=127.0.0.1 port={} user=postgres dbname={DATABASE} sslmode={} sslrootcert={authority}",
            ports.postgres,
            self.ssl_mode()
        );
        let broker = format!("{scheme}://guest:guest@127.0.0.1:{port}/%2f");
        let mut invocation = Invocation::of(&self.arena.binary, &[command])
            .args(self.case.flags)
            .env("WALRELAY_DATABASE_URL", database)
            .env("WALRELAY_BROKER_URL", broker);
        if tls {
            invocation = invocation.env("WALRELAY_BROKER_CA_FILE", authority);
        }
        if self.case.sink.is_stream() {
            invocation = invocation.env("WALRELAY_STREAM", self.case.sink.name());
        }
        invocation
    }

    /// The command once for each shard, or just once.
    pub fn each_walrelay(&self, command: &str) -> Vec<Invocation> {
        let Contestant::Shards(count) = self.contestant else {
            return vec![self.walrelay(command)];
        };
        let shard = |index| {
            self.walrelay(command)
                .args(&["--shard", &format!("{index}/{count}")])
        };
        (0..count).map(shard).collect()
    }

    /// One shard's `init` sets up all of them.
    pub async fn init(&self) {
        self.each_walrelay("init")
            .remove(0)
            .output()
            .await
            .success();
    }

    /// Writes Debezium's `application.properties`, and returns its path.
    pub fn properties_file(&self) -> String {
        let (case, ports) = (self.case, self.arena.ports(self.case.link));
        let mut properties = format!(
            "{PEER_SETTINGS}
            debezium.source.poll.interval.ms={}
            debezium.source.database.port={}
            debezium.source.database.sslmode={}
            debezium.source.database.sslrootcert={}
            debezium.sink.rabbitmq.connection.port={}
            debezium.sink.rabbitmq.connection.ssl.enabled={}
            debezium.sink.rabbitmq.exchange={EXCHANGE}
            debezium.sink.rabbitmq.routingKey={ROUTING_KEY}
            {}
            {}\n",
            if case.kind == Kind::Drain { 5 } else { 1 },
            ports.postgres,
            self.ssl_mode(),
            self.arena.authority,
            ports.amqp,
            case.link == Link::Tls,
            if case.drop_in { "" } else { PLAIN_STRINGS },
            case.properties
        );
        if self.contestant == Contestant::DebeziumAlone {
            properties += "debezium.sink.type=discard\n";
        }
        // It cannot read headers from JSON, so it gets the same ones from a column.
        let names = case.workload.header_names();
        let places: Vec<_> = names.map(|name| format!("type:header:{name}")).collect();
        if !places.is_empty() {
            properties += "debezium.transforms.outbox.table.fields.additional.placement=";
            properties += &places.join(",");
        }
        self.arena
            .scratch
            .write("application.properties", properties)
    }
}

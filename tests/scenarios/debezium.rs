//! Standing in for Debezium Server, on its own configuration.

mod adopted;
mod differential;
mod first_start;
mod generated;
mod properties;
mod recorded;
mod samples;
mod stream;
mod takeover;

use std::collections::BTreeMap;

use futures_util::StreamExt;
use lapin::options::BasicConsumeOptions;
use lapin::types::AMQPValue;
use lapin::{BasicProperties, Consumer};
use walrelay_tests::{
    Amqp, Invocation, PATIENCE, Process, Queue, Relay, Scenario, Scratch, eventually, peer, within,
};

/// What every configuration has. Its HTTP port is on loopback.
const COMMON: &str = "
debezium.sink.type=rabbitmq
debezium.sink.rabbitmq.connection.host=127.0.0.1
debezium.source.connector.class=io.debezium.connector.postgresql.PostgresConnector
debezium.source.plugin.name=pgoutput
debezium.source.database.hostname=127.0.0.1
debezium.source.database.user=postgres
debezium.source.topic.prefix=shop
debezium.source.table.include.list=public.outbox
debezium.transforms=outbox
debezium.transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
quarkus.http.host=127.0.0.1
quarkus.http.port=0
";

/// A table that the harness can write to, and another of the application's.
const TABLES: &str = "
    create table outbox (id uuid primary key, topic text not null, key text, payload json, headers jsonb,
        created_at timestamptz not null default now());
    create table orders (id serial primary key, note text);";

/// Changes to the other table, of every kind.
const BUSINESS: &str =
    "insert into orders (note) values ('a'), ('b'); update orders set note = 'c';
    delete from orders where id % 2 = 0; truncate orders";

/// An `application.properties` on disk.
pub struct Configuration {
    path: String,
    _folder: Scratch,
}

impl Configuration {
    fn of(text: impl AsRef<[u8]>) -> Self {
        let folder = Scratch::new("properties");
        Self {
            path: folder.write("application.properties", text),
            _folder: folder,
        }
    }

    /// For the scenario's servers. Later lines win.
    fn new(scenario: &Scenario, lines: &str) -> Self {
        Self::of(format!(
            "{COMMON}
            debezium.sink.rabbitmq.connection.port={}
            debezium.source.database.port={}
            debezium.source.database.password=unused
            debezium.source.database.dbname={}
            debezium.source.slot.name={}
            {lines}",
            scenario.brokers[0].port(),
            scenario.postgres.port(),
            scenario.database,
            scenario.name
        ))
    }

    /// For [`TABLES`], with messages that the oracle can judge.
    fn judged(scenario: &Scenario, lines: &str) -> Self {
        let judged = format!(
            "debezium.sink.rabbitmq.exchange={}
            debezium.sink.rabbitmq.routingKey.source=topic
            debezium.format.schemas.enable=false
            debezium.format.value=simplestring
            debezium.transforms.outbox.route.by.field=topic
            debezium.transforms.outbox.table.field.event.key=key
            {lines}",
            scenario.exchange
        );
        Self::new(scenario, &judged)
    }

    fn walrelay(&self, arguments: &[&str]) -> Invocation {
        Invocation::new(arguments).args(&["--config", &self.path])
    }

    async fn run(&self) -> Relay {
        let relay = self.walrelay(&["run"]).spawn();
        relay.wait_for("relaying").await;
        relay
    }
}

/// A JVM that starts fast rather than runs fast.
fn start_debezium<'a>(configurations: impl IntoIterator<Item = &'a Configuration>) -> Process {
    let paths: Vec<_> = configurations
        .into_iter()
        .map(|it| it.path.clone())
        .collect();
    peer::start(&paths, "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
}

/// Waits for a condition that Debezium is to bring about.
async fn while_running(debezium: &Process, what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || {
        assert!(
            debezium.status().is_none(),
            "Debezium has stopped:\n{}",
            debezium.output()
        );
        condition().await
    })
    .await;
}

/// All that a consumer can see of a message, but for its `message_id` and the digits of its `runId`.
#[derive(Debug, PartialEq)]
struct Seen {
    exchange: String,
    routing_key: String,
    headers: BTreeMap<String, String>,
    properties: BasicProperties,
    /// With escapes for the bytes that are not ASCII.
    body: String,
}

impl Seen {
    fn new(
        route: [&str; 2],
        mut headers: BTreeMap<String, String>,
        properties: BasicProperties,
        body: &[u8],
    ) -> Self {
        if let Some(run_id) = headers.get_mut("__debezium.context.runId") {
            let end = run_id.rfind('"').unwrap();
            let digits = run_id[end - 36..end].replace(|char: char| char.is_ascii_hexdigit(), "0");
            run_id.replace_range(end - 36..end, &digits);
        }
        Self {
            exchange: route[0].to_owned(),
            routing_key: route[1].to_owned(),
            headers,
            properties: properties
                .with_message_id("".into())
                .with_headers(Default::default()),
            body: body.escape_ascii().to_string(),
        }
    }
}

/// Declares a queue that gets all that is sent to these exchanges.
async fn tap(amqp: &Amqp, queue: &str, exchanges: &[impl AsRef<str>]) {
    amqp.declare_queue(queue, Queue::Classic).await;
    for exchange in exchanges {
        amqp.declare_exchange(exchange.as_ref()).await;
        amqp.bind(queue, exchange.as_ref(), "#").await;
    }
}

async fn consume(amqp: &Amqp, queue: &str) -> Consumer {
    let options = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let consumer = amqp
        .channel
        .basic_consume(queue.into(), "".into(), options, Default::default());
    consumer.await.unwrap()
}

async fn next_message(consumer: &mut Consumer) -> Seen {
    let delivery = within(PATIENCE, "a message arrives", consumer.next())
        .await
        .unwrap()
        .unwrap();
    let text = |value: &AMQPValue| {
        String::from_utf8(value.as_long_string().unwrap().as_bytes().to_vec()).unwrap()
    };
    let headers = delivery
        .properties
        .headers()
        .iter()
        .flat_map(|table| table.inner());
    let headers = headers
        .map(|(name, value)| (name.to_string(), text(value)))
        .collect();
    let route = [delivery.exchange.as_str(), delivery.routing_key.as_str()];
    Seen::new(route, headers, delivery.properties.clone(), &delivery.data)
}

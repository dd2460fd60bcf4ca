//! One set-up and one check for every scenario.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::time::{Instant, sleep};
use tokio_postgres::Client;

use crate::slot_watch::{SlotWatch, dead_letters, slot_position};
use crate::wait::POLL_INTERVAL;
use crate::writer::column;
use crate::{
    Amqp, Event, Inbox, Invocation, Oracle, PATIENCE, Postgres, Proxy, Queue, RabbitMq, Relay,
    Report, Task, Violation, Writer, eventually,
};

/// How a scenario differs from the usual one: `Setup { .., ..Setup::default() }.start()`.
pub struct Setup<'a> {
    /// A private server, on which the relay has its default name. Otherwise the shared one.
    pub postgres: Option<Arc<Postgres>>,
    /// A private broker or cluster; the relay is linked to the first node. Otherwise the shared one.
    pub brokers: Vec<Arc<RabbitMq>>,
    /// What follows the name in `CREATE DATABASE`.
    pub database_options: &'a str,
    /// SQL to run before `init`.
    pub schema: &'a str,
    /// The outbox, as written in SQL.
    pub table: &'a str,
    /// Environment variables for every command of the relay.
    pub environment: &'a [(&'a str, &'a str)],
    /// With [`Queue::Stream`] the relay gets a stream URL, and [`Scenario::queue`] as `--stream`.
    pub queue: Queue,
    /// The streams that the inbox reads, each as what follows [`Scenario::queue`] in its name.
    pub streams: &'a [&'a str],
    /// Whether the queue or the streams are there before the relay.
    pub declare: bool,
    /// The patterns that bind the queue to the exchange.
    pub bindings: &'a [&'a str],
    /// Whether to run `init` and watch the slot.
    pub init: bool,
    /// Whether the inbox reads from the start.
    pub consume: bool,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            postgres: None,
            brokers: Vec::new(),
            database_options: "",
            schema: "",
            table: "outbox",
            environment: &[],
            queue: Queue::Classic,
            streams: &[""],
            declare: true,
            bindings: &["#"],
            init: true,
            consume: true,
        }
    }
}

impl Setup<'_> {
    /// The usual set-up, with a stream in place of the exchange and the queue.
    pub fn stream() -> Self {
        Self {
            queue: Queue::Stream,
            ..Self::default()
        }
    }

    pub async fn start(mut self) -> Scenario {
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let unique = format!("scenario_{}", STARTED.fetch_add(1, Ordering::Relaxed));
        let (postgres, name) = match self.postgres {
            Some(postgres) => (postgres, "walrelay".to_owned()),
            None => (Postgres::shared().await, unique.clone()),
        };
        if self.brokers.is_empty() {
            self.brokers.push(RabbitMq::shared().await);
        }
        let create = format!("CREATE DATABASE {unique} {}", self.database_options);
        let created = postgres
            .connect("postgres")
            .await
            .batch_execute(&create)
            .await;
        created.expect("cannot create the database");

        let oracle = Oracle::default();
        let urls = self.brokers.iter().map(|node| node.url()).collect();
        let environment = self.environment.iter();
        let is_stream = self.queue == Queue::Stream;
        let streams = self.streams.iter().map(|end| format!("{unique}{end}"));
        let (streams, first_node): (Vec<_>, _) = (streams.collect(), &self.brokers[0]);
        let (inbox, port) = if is_stream {
            let inbox = Inbox::of_streams(urls, &streams, &oracle);
            (inbox, first_node.stream_port())
        } else {
            (Inbox::new(urls, &unique, &oracle), first_node.port())
        };
        let scenario = Scenario {
            slot_watch: Mutex::default(),
            is_stream,
            inbox,
            oracle,
            database_link: Proxy::to(postgres.port()).await,
            broker_link: Proxy::to(port).await,
            name,
            database: unique.clone(),
            table: self.table.to_owned(),
            exchange: unique.clone(),
            queue: unique,
            environment: environment
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
            postgres,
            brokers: self.brokers,
        };

        let amqp = scenario.amqp().await;
        if self.declare && is_stream {
            for stream in &streams {
                amqp.declare_queue(stream, Queue::Stream).await;
            }
        } else if self.declare {
            amqp.declare_exchange(&scenario.exchange).await;
            amqp.declare_queue(&scenario.queue, self.queue).await;
            for pattern in self.bindings {
                amqp.bind(&scenario.queue, &scenario.exchange, pattern)
                    .await;
            }
        }
        if self.consume {
            scenario.inbox.resume();
        }
        scenario.sql(self.schema).await;
        if self.init {
            scenario.walrelay(&["init"]).output().await.success();
            scenario.watch_slot(true);
        }
        scenario
    }
}

/// A database, an exchange and a queue of one test's own. The relay reaches both servers through
/// proxies; the test's own clients go direct.
pub struct Scenario {
    slot_watch: Mutex<Option<Task>>,
    is_stream: bool,
    pub inbox: Inbox,
    pub oracle: Oracle,
    pub database_link: Proxy,
    pub broker_link: Proxy,
    /// The name of the relay, and so of its slot and publication.
    pub name: String,
    pub database: String,
    pub table: String,
    pub exchange: String,
    pub queue: String,
    environment: Vec<(String, String)>,
    pub postgres: Arc<Postgres>,
    pub brokers: Vec<Arc<RabbitMq>>,
}

impl Scenario {
    /// The usual scenario: shared servers, `init` done, everything routed to one classic queue.
    pub async fn start() -> Self {
        Setup::default().start().await
    }

    /// The usual scenario on a private database server.
    pub async fn on(postgres: Arc<Postgres>) -> Self {
        let setup = Setup {
            postgres: Some(postgres),
            ..Setup::default()
        };
        setup.start().await
    }

    /// A command of the relay. This scenario's settings are in its environment, so flags win.
    pub fn walrelay(&self, arguments: &[&str]) -> Invocation {
        let invocation = Invocation::new(arguments)
            .env("WALRELAY_DATABASE_URL", self.database_url("postgres"))
            .env("WALRELAY_BROKER_URL", self.broker_url())
            .env("WALRELAY_NAME", &self.name)
            .env("WALRELAY_TABLE", &self.table);
        let invocation = if self.is_stream {
            invocation.env("WALRELAY_STREAM", &self.queue)
        } else {
            invocation.env("WALRELAY_EXCHANGE", &self.exchange)
        };
        self.environment
            .iter()
            .fold(invocation, |all, (name, value)| all.env(name, value))
    }

    /// Starts `walrelay run`, and waits until it has both the slot and the broker.
    pub async fn run(&self, flags: &[&str]) -> Relay {
        let relay = self.walrelay(&["run"]).args(flags).spawn();
        relay.wait_for("relaying").await;
        relay.wait_for("connected to the broker").await;
        relay
    }

    /// The database through its proxy, for `user` or `user:password`.
    pub fn database_url(&self, login: &str) -> String {
        format!(
            "postgres://{login}@127.0.0.1:{}/{}",
            self.database_link.port(),
            self.database
        )
    }

    /// The database for its superuser, not through the proxy.
    pub fn direct_url(&self) -> String {
        self.postgres.url(&self.database)
    }

    /// The broker through its proxy.
    pub fn broker_url(&self) -> String {
        self.broker_url_at(self.broker_link.port())
    }

    /// The same for another port.
    pub fn broker_url_at(&self, port: u16) -> String {
        if self.is_stream {
            RabbitMq::stream_url_at(port)
        } else {
            RabbitMq::url_at(port)
        }
    }

    /// Where a node speaks this scenario's protocol.
    pub fn port_of(&self, node: &RabbitMq) -> u16 {
        if self.is_stream {
            node.stream_port()
        } else {
            node.port()
        }
    }

    /// A new superuser session.
    pub async fn client(&self) -> Client {
        self.postgres.connect(&self.database).await
    }

    /// Runs statements in a new session, and returns the first column of their rows as text.
    pub async fn sql(&self, sql: &str) -> Vec<String> {
        let rows = column(&self.client().await, sql).await;
        rows.unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// The one value that a query returns, as text.
    pub async fn value(&self, sql: &str) -> String {
        let mut rows = self.sql(sql).await;
        assert_eq!(rows.len(), 1, "{sql} returned {rows:?}");
        rows.remove(0)
    }

    /// Waits until a query returns true.
    pub async fn until(&self, sql: &str) {
        eventually(sql, async || self.sql(sql).await == ["t"]).await;
    }

    /// A new session of the application.
    pub async fn writer(&self) -> Writer {
        let url = self.direct_url();
        Writer::connect(&url, &self.table, &self.oracle)
            .await
            .expect("cannot connect to Postgres")
    }

    /// Commits `events` in one transaction.
    pub async fn commit(&self, events: &[Event]) {
        self.commit_in_batches(events, events.len().max(1)).await;
    }

    /// Commits `events` in transactions of `size`.
    pub async fn commit_in_batches(&self, events: &[Event], size: usize) {
        let writer = self.writer().await;
        for batch in events.chunks(size) {
            writer.commit(batch).await.expect("cannot commit");
        }
    }

    /// Runs SQL that commits `events`, for rows that [`Writer::insert`] cannot write.
    pub async fn commit_with(&self, sql: &str, events: &[Event]) {
        self.writer()
            .await
            .commit_with(sql, events)
            .await
            .expect("cannot commit");
    }

    /// A new connection to the first broker node that runs.
    pub async fn amqp(&self) -> Amqp {
        let node = self.brokers.iter().find(|node| node.is_running());
        node.expect("no broker runs").connect().await
    }

    pub async fn bind(&self, pattern: &str) {
        self.amqp()
            .await
            .bind(&self.queue, &self.exchange, pattern)
            .await;
    }

    /// The slot's `confirmed_flush_lsn`.
    pub async fn slot_position(&self) -> u64 {
        let position = slot_position(&self.client().await, &self.name).await;
        position
            .expect("cannot read the slot")
            .expect("there is no slot")
    }

    /// The ids in the dead-letter table, discarded ones included.
    pub async fn dead_letters(&self) -> HashSet<String> {
        dead_letters(&self.client().await, &self.name)
            .await
            .expect("cannot read dead letters")
    }

    /// Turn this off before the slot rightly passes events that are yet to be sent: when it is
    /// moved by hand, or made anew by `recover`.
    pub fn watch_slot(&self, on: bool) {
        *self.slot_watch.lock().unwrap() = on.then(|| self.new_slot_watch().spawn());
    }

    fn new_slot_watch(&self) -> SlotWatch {
        SlotWatch {
            url: self.direct_url(),
            name: self.name.clone(),
            inbox: self.inbox.clone(),
            oracle: self.oracle.clone(),
        }
    }

    fn watches_slot(&self) -> bool {
        self.slot_watch.lock().unwrap().is_some()
    }

    /// Points the database link and the test's own clients at another server.
    pub fn fail_over_to(&mut self, postgres: Arc<Postgres>) {
        self.database_link.retarget(postgres.port());
        self.database_link.cut();
        self.postgres = postgres;
        self.watch_slot(self.watches_slot());
    }

    /// Waits until every committed event has arrived, and panics at any broken promise. It can be
    /// called more than once, but not while a commit is under way.
    pub async fn check(&self) -> Report {
        self.judge(false).await
    }

    /// As [`Scenario::check`], but returns the broken promises.
    pub async fn verdict(&self) -> Result<Report, Vec<Violation>> {
        self.await_verdict(false).await
    }

    /// As [`Scenario::check`], but an event may stand in the dead-letter table instead.
    pub async fn check_allowing_dead_letters(&self) -> Report {
        self.judge(true).await
    }

    async fn judge(&self, may_be_parked: bool) -> Report {
        let verdict = self.await_verdict(may_be_parked).await;
        verdict.unwrap_or_else(|violations| {
            let report = self.oracle.report();
            panic!("promises were broken: {violations:#?}\n{report:?}")
        })
    }

    async fn await_verdict(&self, may_be_parked: bool) -> Result<Report, Vec<Violation>> {
        self.inbox.resume();
        self.resolve_doubts().await;
        // Patience runs from the last progress, so that a backlog of any size can drain.
        let (mut fewest, mut progressed) = (usize::MAX, Instant::now());
        let mut parked = HashSet::new();
        while self.oracle.violations().is_empty() && progressed.elapsed() < PATIENCE {
            if may_be_parked {
                parked = self.dead_letters().await;
            }
            let missing = self.oracle.missing(&parked);
            if missing == 0 && self.inbox.catch_up().await {
                break;
            } else if missing < fewest {
                (fewest, progressed) = (missing, Instant::now());
            }
            sleep(POLL_INTERVAL).await;
        }
        if self.watches_slot() {
            let sample = self.new_slot_watch().sample(&self.client().await).await;
            sample.expect("cannot sample the slot");
        }
        self.oracle.verdict_excusing(&parked)
    }

    async fn resolve_doubts(&self) {
        let ids = self.oracle.in_doubt();
        if !ids.is_empty() {
            let query = format!(
                "SELECT id::text FROM {} WHERE id::text = ANY ($1)",
                self.table
            );
            let rows = self.client().await.query(&query, &[&ids]).await;
            let rows = rows.expect("cannot look for events in doubt");
            self.oracle
                .resolve(&rows.iter().map(|row| row.get(0)).collect());
        }
    }
}

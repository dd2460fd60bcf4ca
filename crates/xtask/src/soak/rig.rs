//! The servers, and two relays that each reach them over links of their own.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use futures_util::future::join_all;
use tokio::sync::Mutex;
use walrelay_tests::{
    Invocation, Postgres, PostgresOptions, Proxy, Queue, RabbitMq, RabbitMqOptions, Relay,
    Scenario, Setup,
};

use super::audit;
use super::load::{FLAKY_TOPIC, STEADY_TOPIC};

/// Short, so that a fault of a few seconds outlasts them.
const TIMEOUTS: [&str; 3] = [
    "--link-timeout=2s",
    "--stop-timeout=1s",
    "--unroutable-grace=500ms",
];
const LOG_LINES_SHOWN: usize = 30;

pub struct Rig {
    pub hosts: [Host; 2],
    pub scenario: Scenario,
}

/// Where one relay runs, and is restarted.
pub struct Host {
    /// Locked by a fault that signals the process.
    pub relay: Mutex<Relay>,
    pub links: Links,
    binary: PathBuf,
}

pub struct Links {
    pub database: Proxy,
    pub brokers: Vec<Proxy>,
}

impl Rig {
    pub async fn start(binary: PathBuf, streams: bool) -> Self {
        let options = PostgresOptions {
            // Keeps the recovery from a crash short.
            settings: &["checkpoint_timeout = 30s"],
            ..PostgresOptions::default()
        };
        let (postgres, brokers) = tokio::join!(
            Postgres::with(options),
            RabbitMq::cluster(RabbitMqOptions::default())
        );
        let setup = Setup {
            postgres: Some(postgres),
            brokers,
            queue: if streams {
                Queue::Stream
            } else {
                Queue::Quorum
            },
            bindings: &[STEADY_TOPIC, FLAKY_TOPIC],
            init: false,
            ..Setup::default()
        };
        let scenario = setup.start().await;
        let init = Invocation::of(&binary, &["init", "--database-url", &scenario.direct_url()]);
        init.output().await.success();
        scenario.watch_slot(true);
        if streams {
            audit::prepare(&scenario).await;
        }
        let hosts = [
            Host::start(&scenario, binary.clone()).await,
            Host::start(&scenario, binary).await,
        ];
        Self { hosts, scenario }
    }

    /// The active host, then the standby. Only the former has a replication connection.
    pub fn hosts_by_role(&self) -> [&Host; 2] {
        let mut hosts = self.hosts.each_ref();
        hosts.sort_by_key(|host| host.links.database.open_connections() < 2);
        hosts
    }

    pub fn ensure_relays_run(&self) -> Result<()> {
        let mut undisturbed = self.hosts.iter().flat_map(|host| host.relay.try_lock());
        undisturbed.try_for_each(|relay| ensure_runs(&relay))
    }

    pub fn show_logs(&self) {
        for relay in self.hosts.iter().flat_map(|host| host.relay.try_lock()) {
            let log = relay.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("\nThe log of relay {} ends:\n{tail}", relay.id());
        }
    }
}

impl Host {
    async fn start(scenario: &Scenario, binary: PathBuf) -> Self {
        let nodes = scenario.brokers.iter();
        let links = Links {
            database: Proxy::to(scenario.postgres.port()).await,
            brokers: join_all(nodes.map(|node| Proxy::to(scenario.port_of(node)))).await,
        };
        Self {
            relay: Mutex::new(links.launch(&binary, scenario).await),
            links,
            binary,
        }
    }

    pub async fn launch(&self, scenario: &Scenario) -> Relay {
        self.links.launch(&self.binary, scenario).await
    }
}

impl Links {
    /// Returns once the new relay handles signals.
    async fn launch(&self, binary: &Path, scenario: &Scenario) -> Relay {
        let (port, database) = (self.database.port(), &scenario.database);
        let database_url = format!("postgres://postgres@127.0.0.1:{port}/{database}");
        let ports = self.brokers.iter().map(Proxy::port);
        let broker_urls: Vec<_> = ports.map(|port| scenario.broker_url_at(port)).collect();
        let relay = Invocation::of(binary, &["run", "--exchange", &scenario.exchange])
            .args(&["--stream", &scenario.queue])
            .args(&TIMEOUTS)
            .env("WALRELAY_DATABASE_URL", database_url)
            .env("WALRELAY_BROKER_URL", broker_urls.join(" "))
            .spawn();
        relay.wait_for("starting").await;
        relay
    }
}

/// No fault here is a reason for a relay to end.
pub fn ensure_runs(relay: &Relay) -> Result<()> {
    match relay.status() {
        Some(status) => bail!("relay {} ended by itself, {status}", relay.id()),
        None => Ok(()),
    }
}

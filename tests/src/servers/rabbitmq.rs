//! A private RabbitMQ node, alone or in a cluster.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::{env, iter};

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::Daemon;
use super::install::{Installation, RABBITMQ};
use crate::{Amqp, Identity, Port, Process, Scratch};

static INSTALLATION: LazyLock<Installation> = LazyLock::new(|| {
    RABBITMQ
        .chosen()
        .unwrap_or_else(|error| panic!("{error:#}"))
});

/// For every Erlang VM, those of the tools included: listen on loopback only, start no epmd, and
/// leave idle cores to others.
const ERLANG_FLAGS: &str = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false \
                            +sbwt none +sbwtdcpu none +sbwtdio none";

/// A stream's replicas have no setting for their address, so every listener is tied to loopback.
const ADVANCED_CONFIG: &str =
    r#"[{kernel, [{inet_default_listen_options, [{bind_to_device, <<"lo">>}]}]}]."#;

#[derive(Default)]
pub struct RabbitMqOptions<'a> {
    /// Lines for rabbitmq.conf.
    pub settings: &'a [&'a str],
    /// Adds TLS listeners. Client certificates are checked against this identity's authority.
    pub tls: Option<Identity>,
}

pub struct RabbitMq {
    daemon: Daemon,
    port: Port,
    tls_port: Port,
    stream_port: Port,
    stream_tls_port: Port,
    distribution_port: Port,
    epmd: Arc<Epmd>,
    scratch: Scratch,
}

/// Erlang's name server, and the secret of the nodes that use it.
struct Epmd {
    daemon: Daemon,
    port: Port,
    cookie: String,
}

impl Epmd {
    async fn start() -> Arc<Self> {
        let cookie = iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let epmd = Self {
            daemon: Daemon::default(),
            port: Port::claim(),
            cookie,
        };
        let scratch = Scratch::new("epmd");
        let mut command = erlang_command(&scratch, "epmd".into());
        command.args(["-address", "127.0.0.1", "-port", &epmd.port.to_string()]);
        let address = ("127.0.0.1", epmd.port.number());
        let ready = async move || TcpStream::connect(address).await.is_ok();
        epmd.daemon
            .start(command, &scratch, Signal::SIGKILL, ready)
            .await;
        Arc::new(epmd)
    }
}

impl RabbitMq {
    /// The broker for tests that neither restart nor reconfigure it.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<RabbitMq>> = OnceCell::const_new();
        SHARED.get_or_init(Self::private).await.clone()
    }

    pub async fn private() -> Arc<Self> {
        Self::with(RabbitMqOptions::default()).await
    }

    pub async fn with(options: RabbitMqOptions<'_>) -> Arc<Self> {
        Self::node(Epmd::start().await, &options).await
    }

    /// Three nodes in one cluster.
    pub async fn cluster(options: RabbitMqOptions<'_>) -> Vec<Arc<Self>> {
        let epmd = Epmd::start().await;
        let nodes = join_all([(); 3].map(|()| Self::node(epmd.clone(), &options))).await;
        for node in &nodes[1..] {
            node.ctl(&["stop_app"]).await;
            node.ctl(&["join_cluster", &nodes[0].node_name()]).await;
            node.ctl(&["start_app"]).await;
        }
        nodes
    }

    async fn node(epmd: Arc<Epmd>, options: &RabbitMqOptions<'_>) -> Arc<Self> {
        let node = Self {
            daemon: Daemon::default(),
            port: Port::claim(),
            tls_port: Port::claim(),
            stream_port: Port::claim(),
            stream_tls_port: Port::claim(),
            distribution_port: Port::claim(),
            epmd,
            scratch: Scratch::new("rabbitmq"),
        };
        let scratch = &node.scratch;
        let mut settings = vec![
            format!("listeners.tcp.1 = 127.0.0.1:{}", node.port),
            format!("stream.listeners.tcp.1 = 127.0.0.1:{}", node.stream_port),
            "stream.advertised_host = 127.0.0.1".to_owned(),
        ];
        if let Some(Identity {
            certificate,
            key,
            authority,
        }) = &options.tls
        {
            settings.extend([
                format!("listeners.ssl.1 = 127.0.0.1:{}", node.tls_port),
                format!(
                    "stream.listeners.ssl.1 = 127.0.0.1:{}",
                    node.stream_tls_port
                ),
                format!(
                    "ssl_options.certfile = {}",
                    scratch.write("server.crt", certificate)
                ),
                format!("ssl_options.keyfile = {}", scratch.write("server.key", key)),
                format!(
                    "ssl_options.cacertfile = {}",
                    scratch.write("root.crt", authority)
                ),
                "ssl_options.verify = verify_peer".to_owned(),
            ]);
        }
        settings.extend(options.settings.iter().map(ToString::to_string));
        scratch.write("rabbitmq.conf", settings.join("\n") + "\n");
        scratch.write("advanced.config", ADVANCED_CONFIG);
        scratch.write("enabled_plugins", "[rabbitmq_stream].\n");
        scratch.write(".erlang.cookie", &node.epmd.cookie);
        node.start().await;
        Arc::new(node)
    }

    /// One of the installation's scripts, kept away from any system-wide broker and its files.
    fn command(&self, script: &str) -> Command {
        let file = |name| self.scratch.file(name);
        let mut command =
            erlang_command(&self.scratch, INSTALLATION.home.join("sbin").join(script));
        command
            .env("ERL_AFLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_PORT", self.epmd.port.to_string())
            .env("ERL_CRASH_DUMP_SECONDS", "0")
            .env("RABBITMQ_NODENAME", self.node_name())
            .env("RABBITMQ_DIST_PORT", self.distribution_port.to_string())
            .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u")
            .env("RABBITMQ_CONF_ENV_FILE", file("rabbitmq-env.conf"))
            .env("RABBITMQ_CONFIG_FILE", file("rabbitmq.conf"))
            .env("RABBITMQ_CONFIG_FILES", file("conf.d"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", file("advanced.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", file("enabled_plugins"))
            .env("RABBITMQ_MNESIA_BASE", file("data"))
            .env("RABBITMQ_LOG_BASE", file("log"))
            .env("RABBITMQ_LOGS", "-");
        command
    }

    pub async fn start(&self) {
        let mut server = self.command("rabbitmq-server");
        // With input allowed the script becomes the VM, so that signals reach the broker itself.
        server.env("RABBITMQ_ALLOW_INPUT", "true").arg("-noinput");
        let (url, address) = (self.url(), ("127.0.0.1", self.port()));
        // An AMQP connection costs a thread, so it is tried only once the port is open.
        let ready = async move || {
            TcpStream::connect(address).await.is_ok() && Amqp::try_connect(&url).await.is_ok()
        };
        self.daemon
            .start(server, &self.scratch, Signal::SIGKILL, ready)
            .await;
    }

    pub async fn stop(&self) {
        self.daemon.stop(Signal::SIGTERM).await;
    }

    /// `kill -9`. Only quorum queues and streams keep all that they confirmed through this.
    pub async fn kill(&self) {
        self.daemon.stop(Signal::SIGKILL).await;
    }

    pub async fn restart(&self) {
        self.stop().await;
        self.start().await;
    }

    pub fn signal(&self, signal: Signal) {
        self.daemon.process().signal(signal);
    }

    /// Runs `rabbitmqctl`, which takes about a second, and returns what it printed.
    pub async fn ctl(&self, arguments: &[&str]) -> String {
        self.tool("rabbitmqctl", arguments).await
    }

    /// Runs another of the broker's tools, such as `rabbitmq-queues`.
    pub async fn tool(&self, name: &str, arguments: &[&str]) -> String {
        let port = Port::claim();
        let mut tool = self.command(name);
        tool.env("RABBITMQ_CTL_DIST_PORT_MIN", port.to_string())
            .env("RABBITMQ_CTL_DIST_PORT_MAX", port.to_string());
        Process::run(tool.args(arguments).arg("--quiet"), &self.scratch).await
    }

    /// The version under test, such as `4.2.5`.
    pub fn version() -> &'static str {
        &INSTALLATION.version
    }

    pub fn node_name(&self) -> String {
        format!("rabbit{}@localhost", self.port)
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_running()
    }

    /// The Erlang VM's process id.
    pub fn id(&self) -> u32 {
        self.daemon.process().id()
    }

    /// The log since the last start.
    pub fn log(&self) -> String {
        self.daemon.process().output()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn tls_port(&self) -> u16 {
        self.tls_port.number()
    }

    pub fn stream_port(&self) -> u16 {
        self.stream_port.number()
    }

    pub fn stream_tls_port(&self) -> u16 {
        self.stream_tls_port.number()
    }

    /// The URL of the default user and virtual host, not through any proxy.
    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// The same URL for another port, such as a proxy's.
    pub fn url_at(port: u16) -> String {
        format!("amqp://guest:guest@127.0.0.1:{port}/%2f")
    }

    /// As [`RabbitMq::url`], for the stream protocol.
    pub fn stream_url(&self) -> String {
        Self::stream_url_at(self.stream_port())
    }

    pub fn stream_url_at(port: u16) -> String {
        format!("rabbitmq-stream://guest:guest@127.0.0.1:{port}/%2f")
    }

    pub async fn connect(&self) -> Amqp {
        Amqp::try_connect(&self.url())
            .await
            .expect("cannot connect to RabbitMQ")
    }
}

fn erlang_command(scratch: &Scratch, program: PathBuf) -> Command {
    // A conda prefix brings its own Erlang; any other installation uses the one on the PATH.
    let own = INSTALLATION.home.join("../../bin");
    let path = format!("{}:{}", own.display(), env::var("PATH").unwrap_or_default());
    let mut command = scratch.command(program);
    command.env("PATH", path);
    command
}

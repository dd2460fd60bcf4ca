//! A private PostgreSQL cluster.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use nix::sys::signal::Signal;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls};

use super::Daemon;
use super::install::{Installation, POSTGRES};
use crate::writer::column;
use crate::{Identity, Port, Process, Scratch, eventually};

static INSTALLATION: LazyLock<Installation> = LazyLock::new(|| {
    POSTGRES
        .chosen()
        .unwrap_or_else(|error| panic!("{error:#}"))
});

/// The shared server carries a slot for each scenario.
const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
wal_level = logical
max_replication_slots = 1000
max_wal_senders = 50
max_connections = 200
max_prepared_transactions = 10
";

const TRUST_EVERYONE: &str = "
local all all trust
host all all 127.0.0.1/32 trust
host replication all 127.0.0.1/32 trust
";

#[derive(Default)]
pub struct PostgresOptions<'a> {
    /// Lines for postgresql.conf.
    pub settings: &'a [&'a str],
    /// Lines for pg_hba.conf. They come before those that trust everyone, and must leave the
    /// user `postgres` trusted without TLS.
    pub hba: &'a [&'a str],
    /// Turns TLS on. Client certificates are checked against this identity's authority.
    pub tls: Option<Identity>,
    /// Keeps fsync on. Without it data still survives any crash of the server alone.
    pub durable: bool,
}

#[derive(Clone, Copy)]
pub enum Shutdown {
    Fast,
    /// As in a crash: no checkpoint, and recovery at the next start.
    Immediate,
}

pub struct Postgres {
    daemon: Daemon,
    port: Port,
    scratch: Scratch,
}

impl Postgres {
    /// The server for tests that neither restart nor reconfigure it.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<Postgres>> = OnceCell::const_new();
        SHARED.get_or_init(Self::private).await.clone()
    }

    pub async fn private() -> Arc<Self> {
        Self::with(PostgresOptions::default()).await
    }

    pub async fn with(options: PostgresOptions<'_>) -> Arc<Self> {
        let server = Self::empty();
        let mut initdb = server.command("initdb");
        initdb.args([
            "-D",
            "data",
            "-U",
            "postgres",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]);
        Process::run(&mut initdb, &server.scratch).await;

        let hba = format!("{}{TRUST_EVERYONE}", options.hba.join("\n"));
        server.scratch.write("data/pg_hba.conf", hba);
        server.configure(&[SETTINGS]);
        if !options.durable {
            server.configure(&["fsync = off"]);
        }
        if let Some(identity) = &options.tls {
            server
                .scratch
                .write("data/server.crt", &identity.certificate);
            server.scratch.write("data/server.key", &identity.key);
            server.scratch.write("data/root.crt", &identity.authority);
            server.configure(&["ssl = on", "ssl_ca_file = 'root.crt'"]);
        }
        server.configure(options.settings);
        server.start().await;
        Arc::new(server)
    }

    /// A streaming standby, with this server's settings and then `settings`. `name` is both its
    /// `application_name` and the physical slot that it reads.
    pub async fn standby(&self, name: &str, settings: &[&str]) -> Arc<Self> {
        let standby = Self::empty();
        let primary = format!(
            "host=127.0.0.1 port={} user=postgres dbname=postgres",
            self.port
        );
        let mut backup = standby.command("pg_basebackup");
        backup.args([
            "-D",
            "data",
            "-d",
            &primary,
            "--create-slot",
            "--slot",
            name,
        ]);
        Process::run(
            backup.args(["--checkpoint=fast", "--no-sync"]),
            &standby.scratch,
        )
        .await;

        standby.scratch.write("data/standby.signal", "");
        standby.configure(&[
            &format!("primary_conninfo = '{primary} application_name={name}'"),
            &format!("primary_slot_name = '{name}'"),
            "hot_standby_feedback = on",
            "wal_retrieve_retry_interval = 100ms",
        ]);
        standby.configure(settings);
        standby.start().await;
        Arc::new(standby)
    }

    fn empty() -> Self {
        Self {
            daemon: Daemon::default(),
            port: Port::claim(),
            scratch: Scratch::new("postgres"),
        }
    }

    /// The major version under test.
    pub fn major() -> u32 {
        INSTALLATION.major()
    }

    /// The path of one of the installation's programs, such as `psql`.
    pub fn program(name: &str) -> PathBuf {
        INSTALLATION.home.join("bin").join(name)
    }

    fn command(&self, program: &str) -> Command {
        self.scratch.command(Self::program(program))
    }

    /// Adds lines to postgresql.conf, for the next start or reload.
    pub fn configure(&self, settings: &[&str]) {
        let file = "data/postgresql.conf";
        self.scratch
            .write(file, self.scratch.read(file) + &settings.join("\n") + "\n");
    }

    /// Changes a setting of the running server, and waits until new sessions have it.
    pub async fn set(&self, name: &str, value: &str) {
        self.configure(&[&format!("{name} = '{value}'")]);
        self.daemon.process().signal(Signal::SIGHUP);
        eventually(&format!("{name} is {value}"), async || {
            let shown = column(&self.connect("postgres").await, &format!("SHOW {name}")).await;
            shown.expect("cannot read a setting") == [value]
        })
        .await;
    }

    pub async fn start(&self) {
        let mut postgres = self.command("postgres");
        postgres
            .args(["-D", "data", "-p", &self.port.to_string(), "-k"])
            .arg(self.socket_folder());
        let url = self.url("postgres");
        let ready = async move || connect(&url).await.is_ok();
        // Unlike SIGKILL, SIGQUIT lets it end its children and free its shared memory.
        self.daemon
            .start(postgres, &self.scratch, Signal::SIGQUIT, ready)
            .await;
    }

    pub async fn stop(&self, shutdown: Shutdown) {
        let signal = match shutdown {
            Shutdown::Fast => Signal::SIGINT,
            Shutdown::Immediate => Signal::SIGQUIT,
        };
        self.daemon.stop(signal).await;
    }

    pub async fn restart(&self, shutdown: Shutdown) {
        self.stop(shutdown).await;
        self.start().await;
    }

    /// Restarts a server that has no slot yet, with its WAL going on at the segment of this name.
    pub async fn skip_to_segment(&self, name: &str) {
        self.stop(Shutdown::Fast).await;
        let mut reset = self.command("pg_resetwal");
        Process::run(reset.args(["-l", name, "data"]), &self.scratch).await;
        self.start().await;
    }

    pub async fn promote(&self) {
        let promoted = self
            .connect("postgres")
            .await
            .query_one("SELECT pg_promote()", &[])
            .await;
        assert!(
            promoted.expect("cannot promote").get::<_, bool>(0),
            "promotion timed out"
        );
    }

    /// Copies the files of the stopped server, as a disk snapshot would.
    pub async fn cold_copy(&self) -> Scratch {
        let copy = Scratch::new("postgres-copy");
        self.copy_data(&self.scratch, &copy).await;
        copy
    }

    /// Puts a cold copy in place of the stopped server's files.
    pub async fn restore(&self, copy: &Scratch) {
        self.copy_data(copy, &self.scratch).await;
    }

    async fn copy_data(&self, from: &Scratch, to: &Scratch) {
        assert!(!self.is_running(), "stop the server first");
        Process::run(to.command("rm").args(["-rf", "data"]), to).await;
        Process::run(
            to.command("cp").args(["-Rp", &from.file("data"), "data"]),
            to,
        )
        .await;
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_running()
    }

    /// The postmaster's process id.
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

    pub fn socket_folder(&self) -> &Path {
        self.scratch.path()
    }

    /// The superuser's URL, not through any proxy.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }

    pub async fn connect(&self, database: &str) -> Client {
        connect(&self.url(database))
            .await
            .expect("cannot connect to Postgres")
    }
}

/// Connects without TLS.
pub async fn connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

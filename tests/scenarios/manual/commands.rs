//! The commands of the first pages, as they stand there, in one shell.

use std::process::Command;

use walrelay_tests::*;

use super::pages::{blocks, repository};

/// What a reader has or does besides. Installing and `cargo xtask` have checks of their own.
const READER: &str = r#"
set -euo pipefail
cargo() {
    case "$*" in
        'xtask demo' | 'xtask test') ;;
        'install --locked --path '*) grep -qx 'name = "walrelay"' "$REPOSITORY/$4/Cargo.toml" ;;
        *) return 1 ;;
    esac
}
# A relay gets a terminal of its own, and is stopped once it has delivered what there is.
walrelay() {
    case $1 in
        run) "$WALRELAY" "$@" 2>relay.log & relay=$!; logged 'connected to the broker'; logged relaying ;;
        remove) stop; "$WALRELAY" "$@" ;;
        *) "$WALRELAY" "$@" ;;
    esac
}
logged() { until grep -qs "$1" relay.log; do kill -0 "$relay"; sleep 0.05; done; }
stop() {
    until [ -e delivered ]; do sleep 0.05; done
    [ -z "$relay" ] || { kill "$relay"; wait "$relay"; relay=; }
}
"#;

#[tokio::test]
async fn the_commands_of_the_readme_deliver_an_event() {
    let postgres = server().await;
    let administrator = postgres.connect("postgres").await;
    for statement in [
        "CREATE ROLE shop LOGIN REPLICATION PASSWORD 'password'",
        "CREATE DATABASE shop OWNER shop",
    ] {
        administrator.batch_execute(statement).await.unwrap();
    }
    follow("README.md", &postgres).await;
}

#[tokio::test]
async fn the_commands_of_getting_started_deliver_an_event_and_leave_no_slot() {
    let postgres = server().await;
    follow("docs/getting-started.md", &postgres).await;
    let administrator = postgres.connect("postgres").await;
    let slots = administrator.query("SELECT FROM pg_replication_slots", &[]);
    assert!(slots.await.unwrap().is_empty());
}

async fn server() -> std::sync::Arc<Postgres> {
    Postgres::with(PostgresOptions {
        hba: &["host all shop,relay 127.0.0.1/32 scram-sha-256"],
        ..PostgresOptions::default()
    })
    .await
}

async fn follow(page: &str, postgres: &Postgres) {
    let (broker, home) = (RabbitMq::shared().await, Scratch::new("reader"));
    let vhost = page.replace('/', "-");
    broker.ctl(&["add_vhost", &vhost]).await;
    let permit = ["set_permissions", "-p", &vhost, "guest", ".*", ".*", ".*"];
    broker.ctl(&permit).await;
    let broker_url = broker.url().replace("%2f", &vhost);

    let commands = blocks(page, "sh")
        .concat()
        .replace("amqp://guest:guest@localhost", &broker_url)
        .replace("@localhost/", &format!("@127.0.0.1:{}/", postgres.port()));
    assert!(!commands.contains("localhost"), "{commands}");
    let path = format!("{}:/usr/bin:/bin", Postgres::program("").display());
    let mut shell = Command::new("bash");
    shell
        .args(["-c", &format!("{READER}{commands}stop")])
        .current_dir(home.path())
        .env_clear()
        .env("HOME", home.path())
        .env("PATH", path)
        .env("PSQLRC", home.write("psqlrc", "\\set ON_ERROR_STOP on\n"))
        .env("PGHOST", "127.0.0.1")
        .env("PGPORT", postgres.port().to_string())
        .env("REPOSITORY", repository(""))
        .env("WALRELAY", std::path::absolute(binary()).unwrap());
    let shell = Process::spawn(&mut shell, &home, Signal::SIGKILL);

    let amqp = Amqp::try_connect(&broker_url).await.unwrap();
    let shown = || shell.output() + &home.read("relay.log");
    eventually("the event is in the queue", async || {
        assert!(shell.status().is_none(), "{}", shown());
        shell.stdout().contains("INSERT 0 1") && amqp.depth("orders").await == 1
    })
    .await;
    home.write("delivered", "");
    assert!(shell.wait().await.success(), "{}", shown());
}

//! The compose file, as Docker Compose reads it.

use serde_json::Value;
use walrelay_tests::*;

use super::{invocation, items, text, tool};
use crate::manual::repository;

#[tokio::test]
async fn the_compose_file_sets_up_and_relays_and_publishes_ports_on_loopback_only() {
    let home = Scratch::new("compose");
    let mut compose = tool("docker-compose=5", "docker-compose", &home);
    compose.arg("--file").arg(repository("docker/compose.yml"));
    let printed = Process::run(compose.args(["config", "--format=json"]), &home).await;
    let services = &serde_json::from_str::<Value>(&printed).unwrap()["services"];
    for service in services.as_object().unwrap().values() {
        assert!(items(&service["ports"]).all(|port| port["host_ip"] == "127.0.0.1"));
    }

    // The servers get what their images would make of the file.
    let variable = |service: &str, name: &str| text(&services[service]["environment"][name]);
    let flags = items(&services["postgres"]["command"]).map(text);
    let mut settings = vec!["wal_level = replica"];
    settings.extend(flags.filter(|word| word.contains('=')));
    let owner = variable("postgres", "POSTGRES_USER");
    let postgres = Postgres::with(PostgresOptions {
        settings: &settings,
        hba: &[&format!("host all {owner} 127.0.0.1/32 scram-sha-256")],
        ..PostgresOptions::default()
    })
    .await;
    let broker = RabbitMq::shared().await;
    let password = variable("postgres", "POSTGRES_PASSWORD");
    let administrator = postgres.connect("postgres").await;
    for statement in [
        format!("CREATE ROLE {owner} LOGIN SUPERUSER PASSWORD '{password}'"),
        format!("CREATE DATABASE {owner} OWNER {owner}"),
    ] {
        administrator.batch_execute(&statement).await.unwrap();
    }
    let login = ["RABBITMQ_DEFAULT_USER", "RABBITMQ_DEFAULT_PASS"];
    let login = login.map(|name| variable("rabbitmq", name)).join(":");

    let http = Http::claim();
    let here = [
        (
            "postgres:5432".into(),
            format!("127.0.0.1:{}", postgres.port()),
        ),
        (format!("amqp://{login}@rabbitmq:5672"), broker.url()),
        ("0.0.0.0:9464".into(), http.address()),
    ];
    let container = |service: &str| {
        let mut command = invocation(&services[service]["command"]);
        for (name, value) in services[service]["environment"].as_object().unwrap() {
            let Some(value) = value.as_str() else {
                continue;
            };
            let local = |value: String, (from, to): &(String, String)| value.replace(from, to);
            let value = here.iter().fold(value.to_owned(), local);
            let is_address = name.ends_with("_URL") || name.ends_with("_LISTEN");
            assert!(!is_address || value.contains("127.0.0.1:"), "{value}");
            command = command.env(name, value);
        }
        // The broker is shared, and this queue takes whatever its exchange gets.
        command.env("WALRELAY_EXCHANGE", "compose")
    };
    container("init").output().await.success();
    let relay = container("relay").spawn();
    relay.wait_for("connected to the broker").await;
    let insert = "INSERT INTO outbox (topic, payload) VALUES ('order.placed', '{}')";
    let application = postgres.connect(owner).await;
    application.batch_execute(insert).await.unwrap();
    eventually("the event is confirmed", async || {
        http.metric("walrelay_publishes_total", "confirmed").await == Some(1.0)
    })
    .await;
    assert_eq!(broker.connect().await.depth("events").await, 1);
}

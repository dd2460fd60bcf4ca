//! Flags, environment and file; what a mistake in them is told; logs.

mod secret_files;

use serde_json::Value;
use walrelay_tests::*;

#[tokio::test]
async fn a_flag_beats_the_environment_which_beats_the_file() {
    let (scenario, files) = (Scenario::start().await, Scratch::new("config"));
    let file = files.write(
        "walrelay.toml",
        "routing-key = 'file'\ncontent_type = 'from/file'",
    );
    let run = || scenario.walrelay(&["run", "--config", &file]);
    let with_variable = || run().env("WALRELAY_ROUTING_KEY", "environment");
    for (invocation, winner) in [
        (run(), "file"),
        (with_variable(), "environment"),
        (with_variable().args(&["--routing-key", "flag"]), "flag"),
    ] {
        let (relay, events) = (invocation.spawn(), Event::many(1, 0));
        scenario.commit(&events).await;
        let message = scenario.inbox.message(&events[0].id).await;
        assert_eq!(message.routing_key, winner);
        assert_eq!(message.properties.content_type(), &Some("from/file".into()));
        relay.stop().await;
    }
    scenario.check().await;
}

#[tokio::test]
async fn an_unknown_key_flag_or_column_is_refused_with_the_nearest_name() {
    let (scenario, files) = (Scenario::start().await, Scratch::new("config"));
    let file = files.write("walrelay.toml", "routing-kye = 'a'");
    for (arguments, wrong, nearest) in [
        (["--config", &file], "routing-kye", "routing-key"),
        (["--routing-kye", "a"], "routing-kye", "--routing-key"),
        (["--payload-column", "paylod"], "paylod", "\"payload\""),
        (["--routing-key", "v1.{topik}"], "topik", "\"topic\""),
        (["--exchange", "{kay}"], "kay", "\"key\""),
    ] {
        for command in ["init", "run"] {
            scenario
                .walrelay(&[command])
                .args(&arguments)
                .output()
                .await
                .failure(2, &[wrong, nearest]);
        }
    }
}

#[tokio::test]
async fn a_value_that_cannot_work_is_refused_with_its_flag() {
    let scenario = Scenario::start().await;
    for [flag, value] in [
        ["--routing-key", "{topic"],
        ["--order", "random"],
        ["--window-events", "0"],
        ["--link-timeout", "1s"],
        ["--name", "Not a slot's name"],
    ] {
        scenario
            .walrelay(&["run", flag, value])
            .output()
            .await
            .failure(2, &[flag]);
    }
}

#[tokio::test]
async fn every_line_of_a_json_log_is_an_object_down_to_the_last_error() {
    let scenario = Scenario::start().await;
    let json = ["--log-format", "json", "--log-level", "debug"];
    let relay = scenario.run(&json).await;
    scenario.broker_link.cut();
    scenario.commit(&Event::many(5, 1)).await;
    scenario.check().await;
    let stopped = relay.stop().await;
    let failed = scenario
        .walrelay(&["run", "--name", "absent"])
        .args(&json)
        .output()
        .await;
    failed.failure(1, &["is not set up"]);

    assert_eq!((&*stopped.stdout, &*failed.stdout), ("", ""));
    for line in stopped.stderr.lines().chain(failed.stderr.lines()) {
        let entry: Value =
            serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
        assert!(
            entry["level"].is_string() && entry["timestamp"].is_string(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn no_output_holds_a_password_or_a_payload_even_at_debug_level() {
    let hba = &["host all relay 127.0.0.1/32 scram-sha-256"];
    let postgres = Some(
        Postgres::with(PostgresOptions {
            hba,
            ..Default::default()
        })
        .await,
    );
    let environment = &[("WALRELAY_LOG_LEVEL", "debug")];
    let scenario = Setup {
        postgres,
        environment,
        ..Setup::default()
    }
    .start()
    .await;
    let (broker, user) = (&scenario.brokers[0], &scenario.queue);
    scenario
        .sql("CREATE ROLE relay LOGIN SUPERUSER PASSWORD 'hunter2'")
        .await;
    broker.ctl(&["add_user", user, "hunter2"]).await;
    broker
        .ctl(&["set_permissions", user, ".*", ".*", ".*"])
        .await;

    let database_url = scenario.database_url("relay:hunter2");
    let broker_url = scenario
        .broker_url()
        .replace("guest:guest", &format!("{user}:hunter2"));
    let walrelay = |arguments: &[&str]| {
        let invocation = scenario
            .walrelay(arguments)
            .env("WALRELAY_DATABASE_URL", &database_url);
        invocation.env("WALRELAY_BROKER_URL", &broker_url)
    };
    let assert_discreet = |output: Output| {
        let all = output.stdout + &output.stderr;
        assert!(!all.is_empty() && !all.contains("hunter2"), "{all}");
    };

    let relay = walrelay(&["run"]).spawn();
    for link in [&scenario.broker_link, &scenario.database_link] {
        scenario
            .commit(&[Event::new("user.created").with_payload(r#""hunter2""#)])
            .await;
        scenario.check().await;
        link.cut();
    }
    relay.wait_for_times("relaying", 2).await;
    assert_discreet(relay.stop().await);

    let wrong = |url: &str| url.replace("hunter2", "hunter2-wrong");
    let relay = walrelay(&["run", "--broker-url", &wrong(&broker_url)]).spawn();
    relay.wait_for("the broker is unavailable").await;
    assert_discreet(relay.stop().await);

    let files = Scratch::new("config");
    let unclosed = files.write("unclosed.toml", format!("database-url = '{database_url}"));
    let mistyped = files.write(
        "mistyped.toml",
        format!("broker-url = ['{broker_url}', 1.5]"),
    );
    let commands: [&[&str]; 11] = [
        &["init"],
        &["sql"],
        &["run", "--help"],
        &["init", "--database-url", &wrong(&database_url)],
        &[
            "init",
            "--database-url",
            &format!("{database_url}?sslmode=sometimes"),
        ],
        &[
            "init",
            "--database-url",
            &format!("{database_url}?port=none"),
        ],
        &["run", "--broker-url", &broker_url.replace("amqp:", "ampq:")],
        &["run", "--broker-url", &broker_url.replace("/%2f", "x/%2f")],
        &["run", "--config", &unclosed],
        &["run", "--config", &mistyped],
        &["remove", "--force"],
    ];
    for arguments in commands {
        assert_discreet(walrelay(arguments).output().await);
    }
}

//! Passwords and URLs in files.

use walrelay_tests::{Event, Postgres, PostgresOptions, Scenario, Scratch};

const FLAGS: [&str; 4] = [
    "--database-url-file",
    "--database-password-file",
    "--broker-url-file",
    "--broker-password-file",
];

/// A scenario in which the user `rotated` has the password `secret-one` on both servers.
async fn with_passwords() -> Scenario {
    let options = PostgresOptions {
        hba: &["host all rotated 127.0.0.1/32 scram-sha-256"],
        ..PostgresOptions::default()
    };
    let scenario = Scenario::on(Postgres::with(options).await).await;
    scenario
        .sql("create role rotated login superuser password 'secret-one'")
        .await;
    let broker = &scenario.brokers[0];
    broker.ctl(&["add_user", "rotated", "secret-one"]).await;
    broker
        .ctl(&["set_permissions", "rotated", ".*", ".*", ".*"])
        .await;
    scenario
}

#[tokio::test]
async fn both_passwords_and_both_urls_are_rotated_under_a_running_relay() {
    let scenario = with_passwords().await;
    let files = Scratch::new("secrets");
    let broker_url = scenario
        .broker_url()
        .replace("guest:guest", "rotated:stale");
    let contents = [
        scenario.database_url("rotated:stale") + "\n",
        "secret-one\r\n".to_owned(),
        broker_url + "\r\n",
        "secret-one\n".to_owned(),
    ];
    let mut command = scenario
        .walrelay(&["run"])
        .env_remove("WALRELAY_DATABASE_URL")
        .env_remove("WALRELAY_BROKER_URL");
    for (flag, content) in FLAGS.iter().zip(&contents) {
        command = command.args(&[flag, &files.write(flag, content)]);
    }
    let relay = command.spawn();
    scenario.commit(&Event::many(10, 2)).await;
    scenario.check().await;

    // Spaces belong to a password, and nothing in it needs an escape.
    let second = " secret-two @:/%#' ";
    let alter = format!("alter role rotated password $${second}$$");
    scenario.sql(&alter).await;
    scenario.brokers[0]
        .ctl(&["change_password", "rotated", second])
        .await;
    scenario.database_link.cut();
    scenario.broker_link.cut();
    relay.wait_for("password authentication failed").await;
    relay.wait_for("ACCESS_REFUSED").await;
    scenario.commit(&Event::many(10, 2)).await;

    for flag in [FLAGS[1], FLAGS[3]] {
        std::fs::remove_file(files.file(flag)).unwrap();
        relay
            .wait_for(&format!("{flag}: cannot read the file"))
            .await;
        files.write(flag, format!("{second}\n"));
    }
    scenario.check().await;

    // Each URL is caught half written, and then leads past its proxy, which stays closed.
    let direct = [
        (
            FLAGS[0],
            &scenario.database_link,
            scenario.postgres.port(),
            &contents[0],
        ),
        (
            FLAGS[2],
            &scenario.broker_link,
            scenario.brokers[0].port(),
            &contents[2],
        ),
    ];
    for (flag, proxy, port, url) in direct {
        files.write(flag, "half://rotated:secret-");
        proxy.refuse();
        relay.wait_for(&format!("{flag}: ")).await;
        files.write(
            flag,
            url.replace(&format!(":{}/", proxy.port()), &format!(":{port}/")),
        );
    }
    scenario.commit(&Event::many(10, 2)).await;
    scenario.check().await;
    let log = relay.stop().await.stderr;
    assert!(!log.contains("secret-"), "{log}");
}

#[tokio::test]
async fn a_file_that_is_unusable_at_the_start_is_wrong_configuration() {
    let scenario = Scenario::start().await;
    let files = Scratch::new("secrets");
    let unusable = [
        (files.file("hunter2"), "cannot read the file"),
        (files.write("empty", "\n"), "the file is empty"),
        (files.write("binary", b"hunter2\xff"), "UTF-8"),
        (
            files.write("large", "hunter2".repeat(10_000)),
            "larger than",
        ),
    ];
    for (flag, replaced) in
        FLAGS
            .into_iter()
            .zip(["WALRELAY_DATABASE_URL", "", "WALRELAY_BROKER_URL", ""])
    {
        for ((file, problem), command) in unusable.iter().zip(["run", "check"].iter().cycle()) {
            let command = scenario.walrelay(&[command, flag, file]);
            let output = command.env_remove(replaced).output().await;
            output.failure(2, &[flag, problem]);
            assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
        }
        let bare = scenario.walrelay(&["run", flag]).output().await;
        bare.failure(2, &[flag]);
    }
    for flag in [FLAGS[0], FLAGS[2]] {
        let beside_url = scenario.walrelay(&["run", flag, &unusable[0].0]);
        beside_url.output().await.failure(2, &["both set"]);
    }
}

//! Reaching the broker: TLS, and several URLs.

use walrelay_tests::*;

use crate::steps::with_broker;

#[tokio::test]
async fn amqps_needs_a_trusted_authority_the_right_name_and_the_clients_certificate() {
    let (authority, files) = (Authority::new("trusted"), Scratch::new("certificates"));
    let options = RabbitMqOptions {
        settings: &["ssl_options.fail_if_no_peer_cert = true"],
        tls: Some(authority.server(&["localhost"])),
    };
    let broker = RabbitMq::with(options).await;
    let scenario = with_broker(broker.clone()).await;
    scenario.broker_link.retarget(broker.tls_port());
    scenario.commit(&Event::many(10, 2)).await;

    let client = authority.client("guest");
    let (certificate, key) = (
        files.write("client.crt", client.certificate),
        files.write("client.key", client.key),
    );
    let identity = [
        "--broker-cert-file",
        &certificate,
        "--broker-key-file",
        &key,
    ];
    let trusted = [
        "--broker-ca-file",
        &files.write("trusted.crt", authority.certificate()),
    ];
    let other = [
        "--broker-ca-file",
        &files.write("other.crt", Authority::new("other").certificate()),
    ];
    let run = |host: &str, roots: &[&str], identity: &[&str]| {
        let url = format!(
            "amqps://guest:guest@{host}:{}/%2f",
            scenario.broker_link.port()
        );
        scenario
            .walrelay(&["run", "--broker-url", &url])
            .args(roots)
            .args(identity)
            .spawn()
    };

    let refused: [(_, &[&str], &[&str]); 4] = [
        ("localhost", &[], &identity),
        ("localhost", &other, &identity),
        ("127.0.0.1", &trusted, &identity),
        ("localhost", &trusted, &[]),
    ];
    for (host, roots, identity) in refused {
        let relay = run(host, roots, identity);
        relay.wait_for("the broker is unavailable").await;
        let log = relay.stop().await.stderr;
        assert!(
            !log.contains("connected to the broker"),
            "{host} {roots:?} {identity:?}"
        );
        assert!(
            identity.is_empty() || log.contains("certificate"),
            "the cause is not named"
        );
    }
    assert!(scenario.inbox.catch_up().await);
    assert_eq!(scenario.oracle.report().delivered, 0);

    let _relay = run("localhost", &trusted, &identity);
    assert_eq!(scenario.check().await.delivered, 10);
}

#[tokio::test]
async fn several_broker_urls_are_tried_in_rotation() {
    let scenario = Scenario::start().await;
    let (first, second) = (
        &scenario.broker_link,
        &Proxy::to(scenario.brokers[0].port()).await,
    );
    first.refuse();
    let urls = [
        "--broker-url",
        &scenario.broker_url(),
        "--broker-url",
        &RabbitMq::url_at(second.port()),
    ];
    let _relay = scenario.run(&urls).await;
    for (broken, working) in [(first, second), (second, first), (first, second)] {
        working.heal();
        broken.refuse();
        scenario.commit(&Event::many(100, 10)).await;
        scenario.check().await;
        assert_eq!(working.open_connections(), 1);
    }
}

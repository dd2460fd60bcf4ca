//! The probes, and clients that misbehave.

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use walrelay_tests::*;

use super::{blocked_by, listening, until_metric, until_readiness};
use crate::steps::IMPATIENT;

#[tokio::test]
async fn an_outage_of_either_server_fails_readiness_and_never_liveness() {
    let scenario = Scenario::start().await;
    let (_relay, http) = listening(&scenario, IMPATIENT).await;
    for (link, kind) in [
        (&scenario.broker_link, "broker"),
        (&scenario.database_link, "database"),
    ] {
        until_readiness(&http, 200, "active").await;
        link.freeze();
        until_readiness(&http, 503, kind).await;
        assert_eq!(http.get("/health/live").await.status, 200);
        until_metric(&http, "walrelay_blocker", kind, 1.0).await;
        if kind == "broker" {
            blocked_by(&scenario, kind).await;
        }
        link.heal();
    }
    until_readiness(&http, 200, "active").await;
}

#[tokio::test]
async fn a_healthy_standby_is_ready_and_its_role_changes_when_it_takes_over() {
    let scenario = Scenario::start().await;
    let active = scenario.run(&[]).await;
    let (_standby, http) = listening(&scenario, &[]).await;
    until_readiness(&http, 200, "standby").await;
    assert_eq!(http.metric("walrelay_role", "active").await, Some(0.0));
    active.stop().await;
    until_readiness(&http, 200, "active").await;
    assert_eq!(http.metric("walrelay_role", "active").await, Some(1.0));
}

#[tokio::test]
async fn clients_that_never_finish_a_request_stop_neither_events_nor_probes() {
    let scenario = Scenario::start().await;
    let (_relay, http) = listening(&scenario, &[]).await;
    let mut idlers = Vec::new();
    for _ in 0..150 {
        let mut socket = TcpStream::connect(http.address()).await.unwrap();
        socket.write_all(b"GET /metr").await.unwrap();
        idlers.push(socket);
    }
    scenario.commit(&Event::many(100, 10)).await;
    assert_eq!(scenario.check().await.delivered, 100);
    assert_eq!(http.get("/health/live").await.status, 200);
}

#[tokio::test]
async fn an_address_that_is_taken_is_a_mistake_in_the_settings() {
    let scenario = Scenario::start().await;
    let (_relay, http) = listening(&scenario, &[]).await;
    let second = scenario.walrelay(&["run", "--listen", &http.address()]);
    second
        .output()
        .await
        .failure(2, &["--listen", "choose another address"]);
}

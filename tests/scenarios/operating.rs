//! What an operator sees: `status`, metrics, health, alerts and the console.

mod blockers;
mod console;
mod console_access;
mod health;
mod metrics;
mod status;

use serde_json::Value;
use walrelay_tests::*;

const TOKEN: &str = "a-token-for-the-tests";
async fn status(scenario: &Scenario) -> Value {
    let output = scenario.walrelay(&["status", "--json"]).output().await;
    serde_json::from_str(output.success()).expect("status prints JSON")
}

/// Waits until `status` names a blocker of this kind, and returns it.
pub async fn blocked_by(scenario: &Scenario, kind: &str) -> Value {
    let mut blocker = Value::Null;
    eventually(&format!("the blocker is {kind}"), async || {
        blocker = status(scenario).await["blocker"].take();
        blocker["kind"] == kind
    })
    .await;
    blocker
}

async fn unblocked(scenario: &Scenario) {
    eventually("nothing blocks", async || {
        let status = status(scenario).await;
        status["blocker"].is_null() && status["lag_seconds"].as_f64() == Some(0.0)
    })
    .await;
}

pub async fn listening(scenario: &Scenario, flags: &[&str]) -> (Relay, Http) {
    let http = Http::claim();
    let relay = scenario
        .walrelay(&["run", "--listen", &http.address()])
        .args(flags)
        .spawn();
    relay.wait_for("listening").await;
    (relay, http)
}

pub async fn until_metric(http: &Http, name: &str, label: &str, value: f64) {
    eventually(&format!("{name} with {label:?} is {value}"), async || {
        http.metric(name, label).await == Some(value)
    })
    .await;
}

async fn until_readiness(http: &Http, status: u16, phrase: &str) {
    eventually(&format!("readiness says {status} {phrase}"), async || {
        let reply = http.get("/health/ready").await;
        reply.status == status && reply.body.contains(phrase)
    })
    .await;
}

/// Its routing key is too long for AMQP.
fn unsendable() -> Event {
    Event::new(&"x".repeat(300))
}

//! The stream protocol. Here the oracle demands each event exactly once, and in commit order.
//!
//! The broker confirms and drops a publishing id that it has seen. So beside a repeat there is the
//! reverse fault, an id that is used again for another event, which the `reuse_*` modules stage.

mod basics;
mod cluster;
mod faults;
mod filtering;
mod operating;
mod partitions;
mod refusals;
mod reuse_history;
mod reuse_letters;
mod reuse_rows;
mod reuse_settings;
mod stall;

use walrelay_tests::*;

pub use self::filtering::filtered;
use self::stall::{Stall, kill_ahead};
use crate::dead_letters::ids;
use crate::steps::{deliver, succeed, until_parked};

type Settings<'a> = &'a [(&'a str, &'a str)];

/// A scenario on one stream, which exists.
async fn on_stream(environment: Settings<'_>) -> Scenario {
    let setup = Setup {
        environment,
        ..Setup::stream()
    };
    setup.start().await
}

/// The same on a private database server.
async fn on_private_postgres(environment: Settings<'_>) -> Scenario {
    let setup = Setup {
        postgres: Some(Postgres::private().await),
        environment,
        ..Setup::stream()
    };
    setup.start().await
}

/// A scenario whose inbox reads these streams, none of which exists yet.
async fn before_streams(streams: &[&str]) -> Scenario {
    let setup = Setup {
        streams,
        declare: false,
        consume: false,
        ..Setup::stream()
    };
    setup.start().await
}

/// The scenario's name for a stream, or for a template.
fn named(scenario: &Scenario, end: &str) -> String {
    format!("{}{end}", scenario.queue)
}

/// `count` events of each topic, in turn. No two topics share a key.
fn of_topics(topics: &[&str], count: usize) -> Vec<Event> {
    let event = |topic: &&str| Event::new(topic).with_key(topic);
    let all = topics.iter().cycle().take(count * topics.len());
    all.map(event).collect()
}

/// Runs a relay until it has sent all that it had, which a new event shows, and judges.
async fn drain(scenario: &Scenario, flags: &[&str]) -> Report {
    let relay = scenario.run(flags).await;
    finish(scenario, relay).await
}

async fn finish(scenario: &Scenario, relay: Relay) -> Report {
    let is_idle = "SELECT NOT EXISTS (SELECT FROM walrelay.backlog)
        AND NOT EXISTS (SELECT FROM walrelay.dead_letter WHERE sending)";
    scenario.until(is_idle).await;
    scenario.commit(&[Event::new("a")]).await;
    scenario.check().await;
    relay.stop().await;
    scenario.check().await
}

/// The first copy of each message in one stream, read apart from the scenario's oracle.
pub async fn contents(scenario: &Scenario, end: &str) -> Vec<Message> {
    let urls = vec![scenario.brokers[0].url()];
    let inbox = Inbox::of_streams(urls, &[named(scenario, end)], &Oracle::default());
    inbox.resume();
    eventually("the stream is read", async || inbox.catch_up().await).await;
    inbox.messages()
}

async fn bodies(scenario: &Scenario, end: &str) -> Vec<Vec<u8>> {
    let messages = contents(scenario, end).await.into_iter();
    messages.map(|message| message.body).collect()
}

/// Before 3.13 a broker has no filter values, and creates no super stream over this protocol.
pub fn is_recent() -> bool {
    !["3.10.", "3.11.", "3.12."]
        .iter()
        .any(|old| RabbitMq::version().starts_with(old))
}

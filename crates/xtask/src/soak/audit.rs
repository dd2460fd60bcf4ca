//! The last word on a stream: it is read again from its start, and held against the WAL.
//!
//! The sessions' commits overlap, so only Postgres knows their order. A second slot, which nobody
//! reads until the end, keeps it.

use std::slice;

use walrelay_tests::{Inbox, Scenario, Violation};

const WITNESS: &str = "SELECT pg_create_logical_replication_slot('witness', 'pgoutput')";

/// The first UUID in an Insert message is the event's id.
const COMMIT_ORDER: &str = "
    SELECT substring(encode(data, 'escape') FROM '[0-9a-f]{8}-[-0-9a-f]{27}')
    FROM pg_logical_slot_peek_binary_changes(
        'witness', NULL, NULL, 'proto_version', '1', 'publication_names', 'walrelay')
    WHERE get_byte(data, 0) = ascii('I')";

/// Must come before the first event.
pub async fn prepare(scenario: &Scenario) {
    scenario.sql(WITNESS).await;
    scenario.oracle.let_keys_overtake();
}

/// For when every event has arrived.
pub async fn violations(scenario: &Scenario) -> Vec<Violation> {
    let oracle = (scenario.oracle).with_commit_order(&scenario.sql(COMMIT_ORDER).await);
    let urls = scenario.brokers.iter().map(|node| node.url()).collect();
    let inbox = Inbox::of_streams(urls, slice::from_ref(&scenario.queue), &oracle);
    inbox.resume();
    let mut progress = None;
    while !inbox.catch_up().await && progress.replace(oracle.report()) != Some(oracle.report()) {}
    oracle.verdict().err().unwrap_or_default()
}

//! What an operator sees of dead letters, and how they are chosen.

mod discard;
mod retry;
mod scale;
mod unroutable;
mod unsendable;

use serde_json::{Value, json};
use walrelay_tests::*;

use crate::steps::{
    commit_and_settle, of_size, until_delivered, while_committing, with_broker, with_schema,
};

/// `order.*` has a queue, `refund.*` has none, and the grace is short.
pub async fn partly_bound() -> Scenario {
    let setup = Setup {
        bindings: &["order.*"],
        // Without `type` the topic is the type too, and a corrected route cannot mend a long one.
        schema: "CREATE TABLE outbox (id uuid PRIMARY KEY, key text, topic text, type text,
                     payload json, headers jsonb)",
        environment: &[("WALRELAY_UNROUTABLE_GRACE", "100ms")],
        ..Setup::default()
    };
    setup.start().await
}

/// `count` events that no queue is bound for, with keys of their own.
pub fn refunds(count: usize, keys: usize) -> Vec<Event> {
    let refund = |event: Event| Event {
        topic: "refund.issued".into(),
        key: event.key.as_ref().map(|key| format!("refund-{key}")),
        ..event
    };
    Event::many(count, keys).into_iter().map(refund).collect()
}

pub fn order(key: &str) -> Event {
    Event::new("order.placed").with_key(key)
}

/// An event whose topic is too long for a routing key.
pub fn unsendable(key: &str) -> Event {
    Event::new(&"x".repeat(256)).with_key(key)
}

pub fn ids<'a>(events: impl IntoIterator<Item = &'a Event>) -> Vec<&'a str> {
    events.into_iter().map(|event| event.id.as_str()).collect()
}

/// Runs `walrelay dead-letters` with a broker that refuses it, since it must need none.
pub async fn command(scenario: &Scenario, arguments: &[&str]) -> Output {
    let broker = Proxy::to(scenario.brokers[0].port()).await;
    broker.refuse();
    let invocation = scenario.walrelay(&["dead-letters"]).args(arguments);
    let invocation = invocation.env("WALRELAY_BROKER_URL", RabbitMq::url_at(broker.port()));
    let output = invocation.output().await;
    assert_eq!(broker.connections(), 0, "{arguments:?} dialled the broker");
    output
}

pub async fn command_json(scenario: &Scenario, arguments: &[&str]) -> Value {
    let output = command(scenario, &[arguments, &["--json"]].concat()).await;
    serde_json::from_str(output.success()).expect("the output is not JSON")
}

/// One field of each letter that `list` gives under `filter`.
pub async fn listed(scenario: &Scenario, field: &str, filter: &[&str]) -> Vec<String> {
    let letters = command_json(scenario, &[&["list"], filter].concat()).await;
    let text = |letter: &Value| letter[field].as_str().unwrap().to_owned();
    letters.as_array().unwrap().iter().map(text).collect()
}

/// Waits until exactly `count` letters stand, and none of them is due for a retry.
pub async fn until_parked(scenario: &Scenario, count: usize) {
    let sql = format!(
        "SELECT count(*) = {count} AND count(*) FILTER (WHERE due_at IS NOT NULL OR sending) = 0
         FROM walrelay.dead_letter WHERE discarded_at IS NULL"
    );
    scenario.until(&sql).await;
}

/// Commits `events`, and waits until they are all the dead letters there are.
pub async fn park(scenario: &Scenario, events: &[Event]) {
    scenario.commit(events).await;
    until_parked(scenario, events.len()).await;
}

#[tokio::test]
async fn summary_list_and_show_need_neither_a_broker_nor_a_relay() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&[]).await;
    let events = [refunds(3, 1), vec![unsendable("a"), order("a"), order("a")]].concat();
    park(&scenario, &events).await;
    relay.stop().await;

    let summary = command_json(&scenario, &["summary"]).await;
    let tally = |line: &Value| json!([line["count"], line["reason"], line["routing_key"]]);
    assert_eq!(
        Value::from_iter(summary.as_array().unwrap().iter().map(tally)),
        json!([
            [3, "unroutable", "refund.issued"],
            [2, "behind", "order.placed"],
            [1, "unsendable", null]
        ])
    );
    assert_eq!(listed(&scenario, "id", &[]).await, ids(&events));
    let table = command(&scenario, &["list"]).await;
    let first_words = table.success().lines().map(|line| line.split(' ').next());
    assert!(first_words.skip(1).flatten().eq(ids(&events)), "{table:?}");

    let letter = command_json(&scenario, &["show", &events[0].id]).await;
    assert_eq!(letter["exchange"], scenario.exchange);
    assert_eq!(letter["key"], "refund-key-0");
    let payload = letter["row"]["payload"].as_str().unwrap();
    assert_eq!(payload.as_bytes(), events[0].payload);
    let shown = command(&scenario, &["show", &events[0].id]).await;
    assert!(shown.success().contains(payload), "{shown:?}");
    let unknown = command(&scenario, &["show", "no-such-id"]).await;
    unknown.failure(1, &["no-such-id", "dead-letters list"]);
}

#[tokio::test]
async fn filters_choose_by_reason_route_key_and_time_and_combine() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&[]).await;
    let events = [
        refunds(2, 2),
        vec![unsendable("a"), order("a"), unsendable("b"), order("b")],
    ]
    .concat();
    park(&scenario, &events).await;
    relay.stop().await;
    let age = "UPDATE walrelay.dead_letter SET parked_at = '2020-01-01 12:00Z' WHERE key = 'a'";
    scenario.sql(age).await;

    let cases: [(&[&str], &[usize]); 10] = [
        (&["--reason", "unroutable"], &[0, 1]),
        (&["--reason", "unsendable"], &[2, 4]),
        (&["--route", "order.placed"], &[3, 5]),
        (&["--key", "b"], &[4, 5]),
        (&["--key", "b", "--reason", "behind"], &[5]),
        (&["--since", "2h"], &[0, 1, 4, 5]),
        (&["--until", "2h"], &[2, 3]),
        (&["--until", "2020-01-01T12:00:01Z"], &[2, 3]),
        (&["--until", "2020-01-01T12:59:59+01:00"], &[]),
        (&["--limit", "3"], &[0, 1, 2]),
    ];
    for (filter, indexes) in cases {
        let expected = ids(indexes.iter().map(|&index| &events[index]));
        let found = listed(&scenario, "id", filter).await;
        assert_eq!(found, expected, "{filter:?}");
    }

    let retry = ["retry", "--key", "a", "--reason", "unsendable", "--yes"];
    command(&scenario, &retry).await.success();
    let discard = ["discard", "--key", "b", "--yes"];
    command(&scenario, &discard).await.success();
    let states = listed(&scenario, "state", &["--until", "2h"]).await;
    assert_eq!(states, ["retrying", "parked"]);
    let discarded = listed(&scenario, "id", &["--discarded"]).await;
    assert_eq!(discarded, ids(&events[4..]));
}

#[tokio::test]
async fn nothing_changes_in_a_dry_run_or_without_consent() {
    let scenario = partly_bound().await;
    let relay = scenario.run(&[]).await;
    let events = [unsendable("a"), unsendable("b")];
    park(&scenario, &events).await;
    relay.stop().await;

    for (verb, state) in [("retry", "retrying"), ("discard", "discarded")] {
        let states = async || {
            let mut states = listed(&scenario, "state", &[]).await;
            states.extend(listed(&scenario, "state", &["--discarded"]).await);
            states
        };
        let before = states().await;
        let dry = command(&scenario, &[verb, "--all", "--yes", "--dry-run"]).await;
        assert!(dry.success().contains(&format!("Would {verb} 2 ")));
        let refused: [(&[&str], _, _); 4] = [
            (&[verb], 2, "--all"),
            (&[verb, "--all"], 2, "--yes"),
            (&[verb, "--key", "a"], 2, "--yes"),
            (&[verb, &events[0].id, "no-such-id"], 1, "no-such-id"),
        ];
        for (arguments, code, phrase) in refused {
            command(&scenario, arguments).await.failure(code, &[phrase]);
        }
        let asking = || scenario.walrelay(&["dead-letters", verb, "--all"]);
        for no in ["\n", "n\n"] {
            let output = asking().output_after_typing(no).await;
            output.failure(0, &[&format!("{verb} 2 dead letters?")]);
        }
        assert_eq!(states().await, before);

        asking().output_after_typing("y\n").await.success();
        assert_eq!(states().await, [state; 2]);
    }
}

#[tokio::test]
async fn control_characters_in_a_row_reach_no_terminal() {
    const HOSTILE: &str = "a\x1b[2J\r\x07\x7f\u{9b}31m\t\nforged";
    let scenario = partly_bound().await;
    let relay = scenario.run(&[]).await;
    let event = Event::new(HOSTILE).with_key(HOSTILE);
    park(&scenario, std::slice::from_ref(&event)).await;
    let mut outputs = vec![("run".to_owned(), relay.stop().await.stderr)];
    assert_eq!(listed(&scenario, "key", &[]).await, [HOSTILE]);

    let function = "CREATE FUNCTION quote(event jsonb) RETURNS void LANGUAGE plpgsql
                    AS $$ BEGIN RAISE 'no account %', event->>'key'; END $$";
    scenario.sql(function).await;
    let commands: [&[&str]; 7] = [
        &["summary"],
        &["list"],
        &["show", &event.id],
        &["summary", "--json"],
        &["list", "--json"],
        &["show", &event.id, "--json"],
        &["discard", &event.id, "--compensate", "quote"],
    ];
    for arguments in commands {
        let output = command(&scenario, arguments).await;
        outputs.push((arguments.join(" "), output.stdout + &output.stderr));
    }
    outputs.retain(|(name, text)| {
        assert!(text.contains("forged"), "{name} left the text out: {text}");
        text.contains("\nforged") || text.contains(|char: char| char.is_control() && char != '\n')
    });
    assert!(outputs.is_empty(), "{outputs:#?}");
}

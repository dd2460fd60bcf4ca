//! `walrelay check`. Each finding is staged, and where its fix is a statement, that is run too.

mod broker;
mod server;
mod setup;

use serde_json::Value;
use walrelay_tests::{Event, Invocation, Postgres, PostgresOptions, Scenario, Setup};

pub struct Findings(Vec<Value>);

pub async fn check(scenario: &Scenario, flags: &[&str]) -> Findings {
    findings_of(scenario.walrelay(&["check"]).args(flags)).await
}

/// Also asserts that the exit status and the counts agree with the findings.
async fn findings_of(command: Invocation) -> Findings {
    let output = command.args(&["--json"]).output().await;
    let whole: Value = serde_json::from_str(&output.stdout).expect(&output.stderr);
    let findings = Findings(whole["findings"].as_array().unwrap().clone());
    assert_eq!(whole["errors"], findings.at("error").len());
    assert_eq!(whole["warnings"], findings.at("warning").len());
    output.failure((whole["errors"] != 0).into(), &[]);
    findings
}

impl Findings {
    /// The names of the checks that found something at this level.
    fn at(&self, level: &str) -> Vec<&str> {
        let found = self.0.iter().filter(|found| found["level"] == level);
        found.filter_map(|found| found["check"].as_str()).collect()
    }

    /// Asserts a finding whose message holds `phrase`, and returns its remedy.
    #[track_caller]
    pub fn has(&self, level: &str, check: &str, phrase: &str) -> &str {
        let found = self.0.iter().find(|found| {
            found["level"] == level
                && found["check"] == check
                && found["message"].as_str().unwrap().contains(phrase)
        });
        let Some(found) = found else {
            panic!("no {level} of {check} says {phrase:?}: {:#}", self.all());
        };
        found["remedy"].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn has_errors_of(&self, checks: &[&str]) {
        assert_eq!(self.at("error"), checks, "{:#}", self.all());
    }

    pub fn all(&self) -> Value {
        self.0.clone().into()
    }
}

fn before_init() -> Setup<'static> {
    Setup {
        init: false,
        ..Setup::default()
    }
}

async fn on_server_with(settings: &[&str], setup: Setup<'_>) -> Scenario {
    let options = PostgresOptions {
        settings,
        ..PostgresOptions::default()
    };
    let postgres = Some(Postgres::with(options).await);
    Setup { postgres, ..setup }.start().await
}

/// Runs the statements of a remedy one by one, as ALTER SYSTEM demands.
async fn apply(scenario: &Scenario, statements: &str) {
    for statement in statements.split("; ") {
        scenario.sql(statement).await;
    }
}

#[tokio::test]
async fn a_check_writes_nothing_publishes_nothing_and_leaves_a_running_relay_alone() {
    let settings = ["max_slot_wal_keep_size = 1GB", "autovacuum = off"];
    let scenario = on_server_with(&settings, Setup::default()).await;
    let next_transaction = "select pg_snapshot_xmax(pg_current_snapshot())";
    let before = scenario.value(next_transaction).await;
    let idle = check(&scenario, &[]).await;
    idle.has_errors_of(&[]);
    idle.has("ok", "permissions", &scenario.exchange);
    assert_eq!(scenario.value(next_transaction).await, before);

    let relay = scenario.run(&[]).await;
    let holder = "select active_pid from pg_replication_slots";
    let pid = scenario.value(holder).await;
    let findings = check(&scenario, &[]).await;
    findings.has("ok", "setup", &format!("pid {pid} reads its slot"));
    assert_eq!(scenario.value(holder).await, pid);
    // The queue is bound to every routing key, and the oracle rejects a message that is no event.
    scenario.commit(&Event::many(3, 1)).await;
    scenario.check().await;
    assert_eq!(relay.count("relaying"), 1);
}

#[tokio::test]
async fn the_text_is_aligned_has_a_fix_under_each_fault_and_ends_with_a_summary() {
    let scenario = Scenario::start().await;
    let flags = ["--queue", "red\u{1b}[31m", "--source", "poll"];
    let output = scenario.walrelay(&["check"]).args(&flags).output().await;
    output.failure(1, &[]);
    assert!(!output.stdout.contains('\u{1b}'), "{}", output.stdout);

    let (table, summary) = output.stdout.split_once("\n\n").unwrap();
    assert_eq!(summary, "3 errors, 0 warnings, 6 passed.\n", "{table}");
    let column = table.find("logged in").unwrap();
    let lines: Vec<_> = table.lines().map(|line| line.split_at(column)).collect();
    for (index, (head, message)) in lines.iter().enumerate() {
        assert!(head.ends_with("  ") && !message.starts_with(' '), "{table}");
        if head.starts_with("error") {
            assert!(lines[index + 1].1.starts_with("fix: "), "{table}");
        }
    }
}

#[tokio::test]
async fn either_server_is_checked_while_the_other_is_out_of_reach() {
    let scenario = Scenario::start().await;
    scenario.database_link.refuse();
    let findings = check(&scenario, &[]).await;
    findings.has_errors_of(&["database"]);
    findings.has("ok", "exchange", "exists");

    scenario.database_link.heal();
    scenario.broker_link.freeze();
    let url = scenario.broker_url() + "?connection_timeout=300";
    let findings = check(&scenario, &["--broker-url", &url]).await;
    findings.has_errors_of(&["broker"]);
    findings.has("ok", "table", "outbox");
}

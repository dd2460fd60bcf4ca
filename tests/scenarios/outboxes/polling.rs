//! `--source poll`, on a server without logical replication.

use tokio::sync::OnceCell;

use super::*;
use crate::steps::rows_read;

async fn polled(schema: &str, settings: Settings<'_>) -> Scenario {
    static SERVER: OnceCell<Arc<Postgres>> = OnceCell::const_new();
    let options = PostgresOptions {
        settings: &["wal_level = replica"],
        ..PostgresOptions::default()
    };
    let setup = Setup {
        postgres: Some(SERVER.get_or_init(|| Postgres::with(options)).await.clone()),
        schema,
        environment: &[&[POLL, ("WALRELAY_POLL_INTERVAL", "50ms")], settings].concat(),
        init: false,
        ..Setup::default()
    };
    let scenario = setup.start().await;
    succeed(&scenario, &["init"]).await;
    scenario
}

#[tokio::test]
async fn each_row_of_a_busy_application_is_sent_once_and_then_marked_or_deleted() {
    let emptied = "SELECT count(*) = 0 FROM outbox";
    for (schema, action, done) in [(CLASSIC, MARK, ALL_SENT), (PLAIN, DELETE, emptied)] {
        let scenario = polled(schema, &[action]).await;
        let application = Busy::start(&scenario, "outbox", event).await;
        let relay = scenario.run(&[]).await;
        until_more_arrive(&scenario).await;
        relay.stop().await;
        let _relay = scenario.run(&[]).await;
        until_more_arrive(&scenario).await;
        application.write_more().await;
        let written = application.stop().await;
        scenario.until(done).await;
        assert_once_each(&scenario, written).await;
        let publications = scenario.sql("SELECT pubname FROM pg_publication").await;
        assert_eq!(publications, [""; 0]);
    }
}

#[tokio::test]
async fn a_row_that_commits_after_those_with_higher_ids_is_not_missed() {
    let scenario = polled(CLASSIC, &[]).await;
    let _relay = scenario.run(&[]).await;
    let (slow, early) = (scenario.writer().await, events(1..=5));
    let begin = format!("BEGIN; {}", insert("outbox", &early, &[]));
    slow.client.batch_execute(&begin).await.unwrap();
    commit(&scenario, &events(6..=10), &[]).await;
    scenario.until(ALL_SENT).await;
    slow.commit_with("COMMIT", &early).await.unwrap();
    scenario.until(ALL_SENT).await;
    assert_once_each(&scenario, 10).await;
}

#[tokio::test]
async fn a_second_relay_stands_by_and_takes_over_after_a_kill() {
    let scenario = polled(CLASSIC, &[]).await;
    let first = scenario.run(&[]).await;
    let second = stand_by(&scenario, &[]).await;
    commit(&scenario, &events(1001..=1500), &[]).await;
    scenario.until(ALL_SENT).await;
    assert_once_each(&scenario, 500).await;
    assert_eq!(second.count("relaying"), 0);

    commit(&scenario, &events(1501..=4000), &[]).await;
    scenario.inbox.message("1501").await;
    first.kill().await;
    commit(&scenario, &events(1..=100), &[]).await;
    second.wait_for("relaying").await;
    scenario.until(ALL_SENT).await;
    assert_eq!(scenario.check().await.delivered, 3100);
}

/// Polls a few more rows through, the first of which has the id `first`.
async fn poll_some_more(scenario: &Scenario, first: u32) {
    for id in first..first + 3 {
        commit(scenario, &[event(id)], &[]).await;
        scenario.inbox.message(&id.to_string()).await;
    }
}

#[tokio::test]
async fn a_parked_row_that_looks_unsent_is_not_polled_again_even_once_discarded() {
    let unmarked = ("WALRELAY_FAILED_STATUS", "");
    for (schema, setting) in [(PLAIN, DELETE), (CLASSIC, unmarked)] {
        let scenario = polled(schema, &[setting]).await;
        let _relay = scenario.run(&[]).await;
        commit_unwanted(&scenario, &[unsendable(1)], &[]).await;
        until_parked(&scenario, "1").await;
        scenario.sql("UPDATE outbox SET topic = 'mended'").await;
        poll_some_more(&scenario, 10).await;
        succeed(&scenario, &["dead-letters", "discard", "1"]).await;
        poll_some_more(&scenario, 20).await;
        let letters = "SELECT count(*) FROM walrelay.dead_letter";
        assert_eq!(scenario.value(letters).await, "1");
        assert_once_each(&scenario, 6).await;
    }
}

#[tokio::test]
async fn a_row_with_an_overlong_id_is_parked_once() {
    let scenario = polled(&PLAIN.replace("bigint", "text"), &[DELETE]).await;
    let relay = scenario.run(&[]).await;
    let overlong = Event {
        id: "x".repeat(600),
        ..event(0)
    };
    commit_unwanted(&scenario, &[overlong], &[]).await;
    relay.wait_for("parked an event").await;
    poll_some_more(&scenario, 1).await;
    let letters = "SELECT count(*) FROM walrelay.dead_letter";
    assert_eq!(scenario.value(letters).await, "1");
}

#[tokio::test]
async fn a_delivered_row_that_is_locked_is_not_sent_again_while_its_mark_waits() {
    let scenario = polled(CLASSIC, &[]).await;
    commit(&scenario, &[event(1)], &[]).await;
    let application = scenario.client().await;
    let lock = "BEGIN; SELECT FROM outbox FOR UPDATE";
    application.batch_execute(lock).await.unwrap();
    let _relay = scenario.run(&[]).await;
    poll_some_more(&scenario, 2).await;
    until_status(&scenario, 4, "sent").await;
    application.batch_execute("COMMIT").await.unwrap();
    scenario.until(ALL_SENT).await;
    assert_once_each(&scenario, 4).await;
}

#[tokio::test]
async fn settings_with_which_polling_cannot_work_are_refused() {
    let scenario = before_init(PLAIN, &[POLL]).await;
    let cases: [(&[&str], _); 3] = [
        (&[], "--after-confirm"),
        (&["--existing", "skip"], "cannot skip"),
        (&["--message-prefix", "outbox"], "only in the WAL"),
    ];
    for (flags, complaint) in cases {
        let refused = scenario.walrelay(&["init"]).args(flags).output().await;
        refused.failure(2, &[complaint]);
    }
}

#[tokio::test]
async fn a_poll_for_new_rows_reads_neither_the_parked_nor_the_scheduled_ones() {
    const RESTING: usize = 5000;
    const POLLS: u32 = 20;
    let schema = format!(
        "{CLASSIC}; ALTER TABLE outbox ADD due timestamptz; CREATE INDEX ON outbox (due) WHERE status = 'pending'"
    );
    let scheduled = [("WALRELAY_NOT_BEFORE_COLUMN", "due")];
    for (settings, topic, due) in [
        (&[][..], "NULL", "NULL"),
        (&scheduled, "'t'", "now() + '1 day'"),
    ] {
        let scenario = polled(&schema, settings).await;
        let relay = scenario.run(&[]).await;
        let rows = format!("SELECT -n, {topic}, {due} FROM generate_series(1, {RESTING}) n");
        scenario
            .sql(&format!("INSERT INTO outbox (id, topic, due) {rows}"))
            .await;
        let parked = format!("SELECT sum(count) = {RESTING} FROM walrelay.letter_count");
        scenario.until(&parked).await;
        relay.stop().await;
        scenario.sql("ANALYZE").await;
        let before = rows_read(&scenario, "dead_letter", &format!("n_tup_ins = {RESTING}")).await;

        let relay = scenario.run(&[]).await;
        for id in 1..=POLLS {
            commit(&scenario, &[event(id)], &[]).await;
            scenario.inbox.message(&id.to_string()).await;
        }
        relay.stop().await;
        let queued = RESTING + POLLS as usize;
        rows_read(&scenario, "backlog", &format!("n_tup_del = {queued}")).await;
        let read = rows_read(&scenario, "dead_letter", "true").await - before;
        assert!(
            read < RESTING * POLLS as usize / 2,
            "{read} letters were read"
        );
    }
}

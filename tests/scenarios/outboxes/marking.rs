//! What becomes of a row once it is delivered or parked.

use super::*;

#[tokio::test]
async fn a_classic_row_is_marked_sent_with_the_time_and_only_after_its_confirm() {
    let scenario = after_init(CLASSIC, &[]).await;
    let _relay = scenario.run(&[]).await;
    scenario.broker_link.hold(Direction::ToClient);
    commit(&scenario, &events(1..=300), &[]).await;
    scenario.inbox.message("1").await;
    let aged = "SELECT min(created_at) < now() - interval '1 s' FROM outbox";
    scenario.until(aged).await;
    let untouched = "SELECT bool_and(status = 'pending' AND sent_at IS NULL) FROM outbox";
    assert_eq!(scenario.value(untouched).await, "t");

    scenario.broker_link.heal();
    scenario.until(ALL_SENT).await;
    let marks = "SELECT count(*) FROM outbox WHERE retry_count = 0 AND sent_at > created_at";
    assert_eq!(scenario.value(marks).await, "300");
    assert_once_each(&scenario, 300).await;
}

#[tokio::test]
async fn a_parked_row_is_failed_until_a_retry_delivers_it() {
    let scenario = after_init(CLASSIC, &[]).await;
    let _relay = scenario.run(&[]).await;
    commit(&scenario, &[unsendable(1)], &[("retry_count", "2")]).await;
    until_status(&scenario, 1, "failed").await;
    let marks = "SELECT (retry_count, sent_at IS NOT NULL) FROM outbox";
    assert_eq!(scenario.value(marks).await, "(3,f)");

    let retry = ["dead-letters", "retry", "1", "--to-routing-key", "mended"];
    succeed(&scenario, &retry).await;
    until_status(&scenario, 1, "sent").await;
    assert_eq!(scenario.value(marks).await, "(3,t)");
    assert_once_each(&scenario, 1).await;
}

#[tokio::test]
async fn an_unroutable_row_counts_its_attempts_and_is_sent_once_a_queue_is_bound() {
    let setup = Setup {
        schema: CLASSIC,
        bindings: &[],
        ..Setup::default()
    };
    let scenario = setup.start().await;
    let _relay = scenario.run(&["--unroutable-grace", "200ms"]).await;
    commit(&scenario, &[event(1)], &[]).await;
    until_status(&scenario, 1, "failed").await;
    let retried = "SELECT retry_count > 1 FROM outbox";
    scenario.until(retried).await;
    scenario.bind("#").await;
    until_status(&scenario, 1, "sent").await;
    assert_eq!(scenario.value(retried).await, "t");
    assert_once_each(&scenario, 1).await;
}

#[tokio::test]
async fn a_status_may_be_an_enum_or_a_number_once_its_words_are_given() {
    for (kind, [pending, sent, failed]) in [
        ("state", ["NEW", "DONE", "DEAD"]),
        ("smallint", ["0", "1", "9"]),
    ] {
        let schema = format!(
            "CREATE TYPE state AS ENUM ('NEW', 'DONE', 'DEAD');
             CREATE TABLE outbox (id bigint PRIMARY KEY, topic text, payload json, status {kind} DEFAULT '{pending}')"
        );
        let scenario = before_init(&schema, &[]).await;
        commit_unwanted(&scenario, &[event(1)], &[("status", &format!("'{sent}'"))]).await;
        commit(&scenario, &[event(2)], &[]).await;
        let unconfigured = scenario.walrelay(&["init"]).output().await;
        unconfigured.failure(2, &["--pending-status"]);

        let words = [
            ["--pending-status", pending],
            ["--sent-status", sent],
            ["--failed-status", failed],
        ];
        succeed(&scenario, &[&["init"], words.as_flattened()].concat()).await;
        let relay = scenario.run(words.as_flattened()).await;
        commit(&scenario, &[event(3), unsendable(4)], &[]).await;
        until_status(&scenario, 4, failed).await;
        assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 2);
        relay.stop().await;
        let statuses = scenario.sql("SELECT status FROM outbox ORDER BY id").await;
        assert_eq!(statuses, [sent, sent, sent, failed]);
    }
}

#[tokio::test]
async fn a_kill_between_confirm_and_mark_leaves_no_row_pending_and_repeats_none() {
    let scenario = after_init(CLASSIC, &[]).await;
    commit(&scenario, &events(1..=200), &[]).await;
    let locker = scenario.client().await;
    let lock = "BEGIN; SELECT FROM outbox FOR UPDATE";
    locker.batch_execute(lock).await.unwrap();
    let relay = scenario.run(&[]).await;
    let all_receipted = "SELECT sum(cardinality(event_ids)) = 200 FROM walrelay.receipt";
    scenario.until(all_receipted).await;
    relay.kill().await;
    let relay_is_gone = "SELECT count(*) = 0 FROM pg_stat_activity
        WHERE datname = current_database() AND application_name = 'walrelay'";
    scenario.until(relay_is_gone).await;
    locker.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(scenario.value(ALL_SENT).await, "f");

    let _relay = scenario.run(&[]).await;
    scenario.until(ALL_SENT).await;
    assert_once_each(&scenario, 200).await;
}

#[tokio::test]
async fn kills_under_a_busy_application_leave_no_row_pending() {
    let scenario = after_init(CLASSIC, &[]).await;
    let application = Busy::start(&scenario, "outbox", event).await;
    for _ in 0..4 {
        let relay = scenario.run(&[]).await;
        until_more_arrive(&scenario).await;
        application.write_more().await;
        relay.kill().await;
    }
    let written = application.stop().await;
    let _relay = scenario.run(&[]).await;
    scenario.until(ALL_SENT).await;
    assert_eq!(scenario.check().await.delivered, written);
}

#[tokio::test]
async fn a_locked_row_is_marked_later_and_holds_up_neither_the_rest_nor_the_application() {
    let scenario = after_init(CLASSIC, &[]).await;
    commit(&scenario, &events(1..=3), &[]).await;
    let application = scenario.client().await;
    let lock =
        "BEGIN; SET LOCAL lock_timeout = '5s'; UPDATE outbox SET retry_count = 7 WHERE id = 2";
    application.batch_execute(lock).await.unwrap();
    let _relay = scenario.run(&[]).await;
    until_status(&scenario, 1, "sent").await;
    until_status(&scenario, 3, "sent").await;

    // Had the relay kept these two while it waited for the other, this would be a deadlock.
    let finish = "UPDATE outbox SET retry_count = 7 WHERE id <> 2; COMMIT";
    application.batch_execute(finish).await.unwrap();
    scenario.until(ALL_SENT).await;
    let counts = scenario.sql("SELECT retry_count FROM outbox").await;
    assert_eq!(counts, ["7"; 3]);
    assert_once_each(&scenario, 3).await;
}

#[tokio::test]
async fn a_mark_that_the_table_refuses_stops_no_other_and_puts_no_payload_in_the_log() {
    let schema = format!("{CLASSIC}; ALTER TABLE outbox ADD CHECK (status <> 'failed')");
    let scenario = after_init(&schema, &[]).await;
    let relay = scenario.run(&[]).await;
    let refused = unsendable(2).with_payload(r#""confidential""#);
    commit(&scenario, &[event(1), refused, event(3)], &[]).await;
    relay.wait_for("--failed-status").await;
    commit(&scenario, &[event(4)], &[]).await;
    for id in [1, 3, 4] {
        until_status(&scenario, id, "sent").await;
    }
    assert_eq!(relay.count("confidential"), 0);
}

#[tokio::test]
async fn keep_writes_to_no_row() {
    let scenario = after_init(CLASSIC, &[("WALRELAY_AFTER_CONFIRM", "keep")]).await;
    commit(&scenario, &[event(1), unsendable(2), event(3)], &[]).await;
    let versions = "SELECT (xmin, xmax, ctid) FROM outbox ORDER BY id";
    let before = scenario.sql(versions).await;
    let relay = scenario.run(&[]).await;
    assert_eq!(scenario.check_allowing_dead_letters().await.delivered, 2);
    relay.stop().await;
    assert_eq!(scenario.sql(versions).await, before);
}

#[tokio::test]
async fn delete_takes_delivered_rows_and_leaves_a_parked_one_until_it_is_delivered() {
    let scenario = after_init(PLAIN, &[DELETE]).await;
    let _relay = scenario.run(&[]).await;
    commit(&scenario, &[unsendable(1)], &[]).await;
    commit(&scenario, &events(2..=500), &[]).await;
    scenario.until("SELECT count(*) <= 1 FROM outbox").await;
    assert_eq!(ids_left(&scenario).await, ["1"]);
    let retry = ["dead-letters", "retry", "1", "--to-routing-key", "mended"];
    succeed(&scenario, &retry).await;
    scenario.until("SELECT count(*) = 0 FROM outbox").await;
    assert_once_each(&scenario, 500).await;
}

#[tokio::test]
async fn a_row_that_the_application_deletes_itself_leaves_no_receipt_behind() {
    let scenario = after_init(CLASSIC, &[]).await;
    let relay = scenario.run(&[]).await;
    let gone = events(1..=5);
    let sql = insert("outbox", &gone, &[]) + "DELETE FROM outbox";
    scenario.commit_with(&sql, &gone).await;
    commit(&scenario, &[event(6)], &[]).await;
    until_status(&scenario, 6, "sent").await;
    let none_left = "SELECT count(*) = 0 FROM walrelay.receipt";
    scenario.until(none_left).await;
    assert_eq!(relay.count("cannot mark"), 0);
    assert_once_each(&scenario, 6).await;
}

#[tokio::test]
async fn mark_is_refused_for_a_table_with_nothing_to_mark() {
    let scenario = before_init(PLAIN, &[MARK]).await;
    let refused = scenario.walrelay(&["init"]).output().await;
    refused.failure(2, &["--status-column", "--sent-at-column"]);
}

#[tokio::test]
async fn a_record_whose_answer_is_lost_counts_a_failure_once() {
    let scenario = after_init(CLASSIC, &[]).await;
    // After a warning the relay takes a write for failed, though it has committed.
    let warn_once = "
        CREATE FUNCTION warn() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE WARNING 'once'; RETURN NULL; END $$;
        CREATE TRIGGER warn AFTER INSERT ON walrelay.dead_letter FOR EACH ROW EXECUTE FUNCTION warn()";
    scenario.sql(warn_once).await;
    let relay = scenario.run(&[]).await;
    commit(&scenario, &[unsendable(1)], &[]).await;
    relay.wait_for("ended with a warning").await;
    commit(&scenario, &[event(2)], &[]).await;
    until_status(&scenario, 2, "sent").await;
    relay.stop().await;
    let marks = "SELECT (status, retry_count) FROM outbox WHERE id = 1";
    assert_eq!(scenario.value(marks).await, "(failed,1)");
    assert_eq!(relay.count("parked an event"), 1);
}

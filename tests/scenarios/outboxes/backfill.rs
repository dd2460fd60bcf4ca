//! The rows that are in the table at `init`.

use super::*;
use crate::steps::rows_read;

const SEND: (&str, &str) = ("WALRELAY_EXISTING", "send");

fn keyed(id: u32) -> Event {
    event(id).with_key(&format!("key-{}", id % 50))
}

#[tokio::test]
async fn backfill_meets_the_stream_of_a_busy_application_with_no_gap_and_no_overlap() {
    let scenario = before_init(PLAIN, &[SEND]).await;
    let application = Busy::start(&scenario, "outbox", keyed).await;
    succeed(&scenario, &["init"]).await;
    application.write_more().await;
    let _relay = scenario.run(&[]).await;
    application.write_more().await;
    let written = application.stop().await;
    assert_once_each(&scenario, written).await;
}

#[tokio::test]
async fn a_backfill_goes_on_after_a_kill_and_repeats_only_what_was_under_way() {
    const ROWS: u32 = 6000;
    let scenario = before_init(PLAIN, &[SEND, ("WALRELAY_WINDOW_EVENTS", "100")]).await;
    commit(&scenario, &(1..=ROWS).map(keyed).collect::<Vec<_>>(), &[]).await;
    succeed(&scenario, &["init"]).await;
    commit(&scenario, &[keyed(ROWS + 1)], &[]).await;
    scenario.broker_link.throttle(100_000);
    let relay = scenario.run(&[]).await;
    let under_way = "SELECT count(*) < 5000 FROM walrelay.backlog";
    scenario.until(under_way).await;
    relay.kill().await;
    assert!(scenario.oracle.report().outstanding > 1000);

    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    let report = scenario.check().await;
    assert_eq!(report.delivered, ROWS as usize + 1);
    assert!(report.duplicates < 1000, "{report:?}");
}

#[tokio::test]
async fn memory_is_bounded_by_the_window_when_small_rows_give_way_to_large_ones() {
    let scenario = before_init(PLAIN, &[SEND, ("WALRELAY_WINDOW_BYTES", "2MiB")]).await;
    commit(&scenario, &events(1..=2000), &[]).await;
    let payload = format!("{:?}", "x".repeat(250_000));
    let large: Vec<_> = (2001..=2400)
        .map(|id| event(id).with_payload(&*payload))
        .collect();
    let hundred_megabytes = "INSERT INTO outbox (id, topic, payload)
        SELECT id, 'order.placed', to_json(repeat('x', 250000)) FROM generate_series(2001, 2400) id";
    scenario.commit_with(hundred_megabytes, &large).await;
    succeed(&scenario, &["init"]).await;
    let relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 2400).await;
    let peak = relay.peak_rss();
    relay.stop().await;

    let at_rest = scenario.run(&[]).await.peak_rss();
    let growth = peak.saturating_sub(at_rest) as usize / MEGABYTE;
    assert!(growth < 25, "the relay grew by {growth} MB");
}

#[tokio::test]
async fn a_terminal_gets_a_progress_bar_and_a_log_file_does_not() {
    let scenario = before_init(PLAIN, &[SEND]).await;
    commit(&scenario, &events(1..=1200), &[]).await;
    let said = succeed(&scenario, &["init"]).await;
    assert!(said.contains("1200 rows"), "{said}");
    scenario.broker_link.refuse();
    let on_terminal = scenario.walrelay(&["run"]);
    on_terminal.watch_terminal_for("of 1,200 rows").await;

    scenario.broker_link.heal();
    let relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 1200).await;
    assert_eq!(relay.count("rows=1200"), 1);
    assert_eq!((relay.count("1,200"), relay.count("\x1b")), (0, 0));
}

#[tokio::test]
async fn a_row_deleted_before_its_turn_is_named_and_the_rest_go_on() {
    let scenario = before_init(PLAIN, &[SEND]).await;
    commit_unwanted(&scenario, &[event(777)], &[]).await;
    commit(&scenario, &events(778..=780), &[]).await;
    succeed(&scenario, &["init"]).await;
    scenario.sql("DELETE FROM outbox WHERE id = 777").await;
    let relay = scenario.run(&[]).await;
    assert_once_each(&scenario, 3).await;
    relay.wait_for(r#"["777"]"#).await;
}

#[tokio::test]
async fn a_backlog_that_was_never_analysed_is_not_read_whole_for_each_batch() {
    const ROWS: usize = 20_000;
    let scenario = before_init(PLAIN, &[]).await;
    commit(&scenario, &events(1..=ROWS as u32), &[]).await;
    succeed(&scenario, &["init", "--existing", "send"]).await;
    scenario
        .sql("ALTER TABLE walrelay.backlog SET (autovacuum_enabled = off)")
        .await;
    let relay = scenario.run(&["--window-events", "256"]).await;
    assert_once_each(&scenario, ROWS).await;
    relay.stop().await;
    let read = rows_read(&scenario, "backlog", &format!("n_tup_del = {ROWS}")).await;
    assert!(read < 10 * ROWS, "{read} rows were read to send {ROWS}");
}

//! What watching a relay costs: scrapes during a drain, and pages over many dead letters.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;
use walrelay_tests::{Http, Invocation, Relay, Task, eventually};

use super::arena::Arena;
use super::destination::Destination;
use super::metric::Metric;
use super::outbox::{DATABASE, Outbox};
use super::results::Figure;
use super::turn::Turn;

/// Fifteen times as often as is usual.
const SCRAPE_PERIOD: Duration = Duration::from_secs(1);
const TOKEN: &str = "a-token-for-the-benchmark";
/// Longer than the relay keeps what the database has told it, so that each page asks anew.
const PAUSE: Duration = Duration::from_millis(1100);

/// Starts `run` with `--listen`, and scrapes it until the task is dropped.
pub fn scraped(run: Invocation) -> (Relay, Task) {
    let http = Http::claim();
    let relay = run.args(&["--listen", &http.address()]).spawn();
    let scraper = Task::spawn(async move {
        http.until_listening().await;
        loop {
            http.get("/metrics").await;
            sleep(SCRAPE_PERIOD).await;
        }
    });
    (relay, scraper)
}

/// Times `status` and the slowest page of the console, beside a running relay.
pub async fn measure(turn: &Turn<'_>) -> Result<Vec<Figure>> {
    let (arena, letters) = (turn.arena, turn.events());
    Outbox::set_up(turn).await?;
    park(arena, letters).await?;
    Destination::fresh(turn).await?;
    let http = Http::claim();
    let flags = ["--listen", &http.address(), "--console-token", TOKEN];
    let relay = turn.walrelay("run").args(&flags).spawn();
    relay.wait_for("relaying").await;
    let counted =
        async || http.metric("walrelay_dead_letters", "unsendable").await == Some(letters.into());
    eventually("the relay counts the dead letters", counted).await;

    let began = Instant::now();
    turn.walrelay("status").output().await.success();
    let status = began.elapsed();

    let (cookie, mut slowest) = (http.log_in(TOKEN).await, Duration::ZERO);
    let views = [
        "all",
        "unroutable",
        "unsendable",
        "behind",
        "scheduled",
        "discarded",
    ];
    let others = [
        "/".into(),
        format!("/letters?after=0.{}.0", letters / 10 * 9),
        format!("/letters?id=event-{letters}"),
        format!("/letters/{letters}"),
    ];
    sleep(PAUSE).await;
    for path in others
        .into_iter()
        .chain(views.map(|view| format!("/letters?view={view}")))
    {
        let began = Instant::now();
        let reply = http.send("GET", &path, &[&cookie], "").await;
        slowest = slowest.max(began.elapsed());
        ensure!(reply.status == 200, "{path} answers {reply:?}");
    }
    relay.stop().await;
    let values = [(Metric::Status, status), (Metric::SlowestPage, slowest)];
    let values = values.map(|(metric, time)| (metric, time.as_secs_f64() * 1e3));
    Ok(Figure::row(&turn.contestant.label(), values))
}

/// Writes the letters directly. They have one reason, so the views of the others must find nothing among them.
async fn park(arena: &Arena, letters: u32) -> Result<()> {
    let script = format!(
        r#"insert into walrelay.dead_letter (relay, history, commit_lsn, ordinal, event_id, key, lane, route,
            reason, detail, row_columns, row_values, committed_at)
        select 'walrelay', 0, '0/0'::pg_lsn + n, 1, 'event-' || n, n % 10000, n % 10000, 0,
            'unsendable', 'it is too large', '[{{"name": "payload", "kind": "text"}}]',
            int4send(256) || convert_to(repeat('x', 256), 'UTF8'), now()
        from generate_series(1, {letters}) n;
        analyze walrelay.dead_letter"#
    );
    Ok(arena
        .postgres
        .connect(DATABASE)
        .await
        .batch_execute(&script)
        .await?)
}

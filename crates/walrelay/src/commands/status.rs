//! `status`: whether events flow, what blocks them and what to do, from the database alone.

use std::io::{Write, stdout};
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Map, Value, json};
use walrelay_core::Shard;

use crate::config::{Options, StatusArgs};
use crate::failure::{Failure, Result};
use crate::printable::{printable, printable_json};
use crate::status::{Status, Waiting, rough};
use crate::store::{Gaps, Store, shard_list, time_text};

/// How long the oldest event is searched for when no exit status hangs on it.
const GLANCE: Duration = Duration::from_secs(2);

pub async fn status(options: &Options, args: &StatusArgs) -> Result<()> {
    let (name, timeout) = (&options.database.name, options.delivery.link_timeout);
    let store = Store::open(&options.database, Some(timeout)).await?;
    let mut status = store.status().await?;
    status
        .search(&store, options, args.max_age.map_or(GLANCE, |_| timeout))
        .await?;

    let (shard, gaps) = (options.database.shard, store.gaps().await?);
    let report = if args.json {
        let mut report = as_json(name, &status);
        if !shard.is_whole() || gaps.is_changing {
            report["shard"] = json!({
                "index": shard.index,
                "count": shard.count,
                "is_changing": gaps.is_changing,
                "not_running": gaps.not_running,
                "not_set_up": gaps.not_set_up,
            });
        }
        printable_json(&report)?
    } else {
        as_text(name, &status, shard_fact(shard, &gaps))
    };
    let written = writeln!(stdout(), "{report}");
    // Before a closed pipe, which would pass for success.
    args.max_age
        .map_or(Ok(()), |limit| ensure_within(limit, &status))?;
    Ok(written?)
}

fn ensure_within(limit: Duration, status: &Status) -> Result<()> {
    let problem = match (&status.waiting, status.age()) {
        (Waiting::Unknown(why), _) => {
            format!("an event may have waited longer than --max-age: {why}")
        }
        (_, Some(age)) if age > limit => {
            format!("an event has waited {}, longer than --max-age", rough(age))
        }
        _ => return Ok(()),
    };
    Err(Failure::NeedsOperator(printable(&problem)))
}

fn shard_fact(shard: Shard, gaps: &Gaps) -> Option<(&'static str, String)> {
    let others = match (gaps.not_set_up.as_slice(), gaps.not_running.as_slice()) {
        _ if gaps.is_changing => {
            "the slots of another set hold WAL; if `walrelay reshard` was interrupted, run it again"
                .into()
        }
        _ if shard.is_whole() => return None,
        ([], []) => "all are running".into(),
        ([], idle) => format!("nobody runs {}", shard_list(idle, shard.count)),
        (missing, _) => format!(
            "not set up, so run `walrelay init`: {}",
            shard_list(missing, shard.count)
        ),
    };
    Some(("Shard", format!("{shard}; {others}")))
}

fn as_text(name: &str, status: &Status, shard: Option<(&'static str, String)>) -> String {
    let headline = match &status.blocker {
        Some(blocker) => format!("{name}: {blocker}"),
        None => format!("{name}: nothing blocks delivery"),
    };
    let remedy = status
        .blocker
        .iter()
        .map(|blocker| ("To do", blocker.remedy()));
    let lines = remedy
        .chain(shard)
        .chain(facts(status))
        .map(|(label, text)| format!("  {label:<14}{text}"));
    let lines: Vec<_> = std::iter::once(headline)
        .chain(lines)
        .map(|line| printable(&line))
        .collect();
    lines.join("\n")
}

fn facts(status: &Status) -> Vec<(&'static str, String)> {
    let active = status
        .active
        .as_ref()
        .map_or("none active".into(), |active| {
            let tenure = status.now.duration_since(active.since).unwrap_or_default();
            format!("{}, active for {}", active.process, rough(tenure))
        });
    let waiting = match &status.waiting {
        Waiting::Nothing => "none is waiting".into(),
        Waiting::Since(_) => format!("has waited {}", rough(status.age().unwrap_or_default())),
        Waiting::Unknown(why) => format!("unknown: {why}"),
    };
    let mut facts = vec![
        (
            "Relay",
            format!("{active}; {} standing by", status.standbys),
        ),
        ("Oldest event", waiting),
    ];
    if let Some(wal) = &status.wal {
        let room = wal.room.map_or("no limit is set".into(), |room| {
            format!("room for {} more", ByteSize(room))
        });
        facts.push((
            "Lag",
            format!("{} of WAL past {}", ByteSize(wal.lag), wal.position),
        ));
        facts.push((
            "Retained WAL",
            format!("{}; {room}", ByteSize(wal.retained)),
        ));
    }
    let dead = status
        .letters
        .dead()
        .into_iter()
        .filter(|(_, count)| *count > 0);
    let dead: Vec<_> = dead
        .map(|(reason, count)| format!("{count} {reason}"))
        .collect();
    facts.push((
        "Dead letters",
        match dead.as_slice() {
            [] => "none".into(),
            some => format!("{}; see `walrelay dead-letters summary`", some.join(", ")),
        },
    ));
    if let scheduled @ 1.. = status.letters.of("scheduled") {
        facts.push(("Scheduled", scheduled.to_string()));
    }
    facts
}

fn as_json(name: &str, status: &Status) -> Value {
    let wal = status.wal.as_ref();
    let dead = status
        .letters
        .dead()
        .map(|(reason, count)| (reason.to_owned(), count.into()));
    json!({
        "name": name,
        "source": if status.polls { "poll" } else { "wal" },
        "active": status.active.as_ref().map(|active| json!({
            "process": active.process,
            "since": time_text(active.since),
        })),
        "standbys": status.standbys,
        "position": wal.map(|wal| wal.position.to_string()),
        "lag_bytes": wal.map(|wal| wal.lag),
        "lag_seconds": status.age().map(|age| age.as_secs_f64()),
        "retained_wal_bytes": wal.map(|wal| wal.retained),
        "wal_room_bytes": wal.and_then(|wal| wal.room),
        "dead_letters": Map::from_iter(dead),
        "scheduled": status.letters.of("scheduled"),
        "blocker": status.blocker.as_ref().map(|blocker| {
            let mut fields = json!(blocker);
            fields["message"] = blocker.to_string().into();
            fields["remedy"] = blocker.remedy().into();
            fields
        }),
    })
}

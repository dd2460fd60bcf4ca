//! The first page: whether events flow, what blocks them, and the last minutes.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use bytesize::ByteSize;
use maud::{Markup, html};

use super::Console;
use super::access::Session;
use super::history::Sample;
use super::layout::{Section, count};
use super::plot::{Plot, seconds, whole};
use crate::http::Picture;
use crate::printable::printable;
use crate::relay::Role;
use crate::status::{Status, rough};

pub async fn page(
    State(console): State<Arc<Console>>,
    Extension(session): Extension<Session>,
) -> Markup {
    let content = html! {
        p #stale .notice .bad role="alert" hidden { "The relay does not answer. These figures are old." }
        div #panel { (panel(State(console.clone())).await) }
    };
    console.page(&session, Section::Overview, "Overview", content)
}

/// The part that the script fetches anew.
pub async fn panel(State(console): State<Arc<Console>>) -> Markup {
    let picture = console.app.picture().await;
    let (window, limits) = (picture.vitals.window, console.app.options.window());
    html! {
        (verdict(&picture))
        div .row { (plots(&console)) }
        div .row {
            section .card {
                h2 { "Relay" }
                dl .facts {
                    dt { "This process" } dd { (picture.vitals.role.name()) }
                    @if let Some(status) = &picture.status { (relays(status)) }
                    dt { "Under way" } dd { (whole(window.events as f64)) " of " (whole(limits.events as f64)) " events" }
                }
            }
            @if let Some(status) = &picture.status {
                (wal(status))
                (letters(status))
            } @else {
                section .card { h2 { "Database" } p .muted { "It does not answer, so its figures are missing." } }
            }
        }
    }
}

fn verdict(picture: &Picture) -> Markup {
    let dead = picture
        .status
        .as_ref()
        .map_or(0, |status| status.letters.total_dead());
    let (tone, headline, advice) = match (picture.blocker(), picture.vitals.role) {
        (Some(blocker), _) => (
            if blocker.is_outage() { "bad" } else { "warn" },
            blocker.to_string(),
            blocker.remedy(),
        ),
        (None, Role::Connecting) => ("warn", "connecting".into(), "the relay is starting".into()),
        (None, Role::Standby) => (
            "good",
            "standing by".into(),
            "another relay is active; the plots show only this process".into(),
        ),
        (None, Role::Active) if dead > 0 => (
            "good",
            "events are flowing".into(),
            "nothing blocks delivery, but some are parked as dead letters".into(),
        ),
        (None, Role::Active) => (
            "good",
            "events are flowing".into(),
            "nothing blocks delivery".into(),
        ),
    };
    let advice = printable(&advice);
    html! {
        section .verdict .(tone) {
            h1 { (printable(&headline)) }
            p { @for (index, part) in advice.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            } "." }
        }
    }
}

fn plots(console: &Console) -> Markup {
    let samples = console.history.newest_first();
    let series = |value: fn(&Sample) -> Option<f64>| samples.iter().map(value).collect();
    let p99 = samples.front().and_then(|sample| sample.p99);
    let plots = [
        Plot {
            title: "Rate",
            caption: "events a second".into(),
            format: whole,
            least_top: 10.0,
            values: series(|sample| Some(sample.rate)),
            companion: Vec::new(),
        },
        Plot {
            title: "Commit to confirm",
            format: seconds,
            least_top: 0.01,
            caption: p99.map_or("no event just now".into(), |p99| {
                format!("median; 99 % within {} (dashed)", seconds(p99))
            }),
            values: series(|sample| sample.median),
            companion: series(|sample| sample.p99),
        },
        Plot {
            title: "Lag",
            caption: "age of the oldest waiting event".into(),
            format: seconds,
            least_top: 1.0,
            values: series(|sample| Some(sample.lag)),
            companion: Vec::new(),
        },
    ];
    html! { @for plot in plots { (plot.render()) } }
}

fn relays(status: &Status) -> Markup {
    html! {
        @if let Some(active) = &status.active {
            dt { "Active relay" } dd { (printable(&active.process)) }
            dt { "Active for" } dd { (rough(status.now.duration_since(active.since).unwrap_or_default())) }
        }
        dt { "Standing by" } dd { (status.standbys) }
    }
}

fn wal(status: &Status) -> Markup {
    html! {
        section .card {
            h2 { "Write-ahead log" }
            @if let Some(wal) = &status.wal {
                dl .facts {
                    dt { "Position" } dd { (wal.position) }
                    dt { "Written since" } dd { (ByteSize(wal.lag)) }
                    dt { "Retained" } dd { (ByteSize(wal.retained)) }
                    dt { "Room left" } dd { @if let Some(room) = wal.room { (ByteSize(room)) } @else { "no limit is set" } }
                }
            } @else {
                p .muted { @if status.polls { "This relay polls, and has no slot." } @else { "The slot is lost." } }
            }
        }
    }
}

fn letters(status: &Status) -> Markup {
    html! {
        section .card {
            h2 { "Dead letters" }
            dl .facts {
                @for (reason, number) in status.letters.dead() {
                    dt { a #(reason) href={ "/letters?view=" (reason) } { (reason) } }
                    dd .problem[number > 0] { (count(number)) }
                }
                dt { a #scheduled href="/letters?view=scheduled" { "scheduled" } }
                dd { (count(status.letters.of("scheduled"))) }
            }
        }
    }
}

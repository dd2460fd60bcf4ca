//! Retry and discard, by the same calls as `walrelay dead-letters`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, html};
use tracing::info;

use super::access::Session;
use super::forms::Submission;
use super::layout::{Section, dead_letters};
use super::{Console, Refusal, letters};
use crate::config::{RetryArgs, short_text};
use crate::store::{Letter, Store};

pub async fn retry(
    State(console): State<Arc<Console>>,
    form: Submission,
) -> Result<Redirect, Refusal> {
    let route = |field| {
        let given = form.values(field).next().map(short_text).transpose();
        given.map_err(|problem| {
            Refusal(
                StatusCode::BAD_REQUEST,
                format!("That route is too long: {problem}."),
            )
        })
    };
    let args = RetryArgs {
        to_exchange: route("exchange")?,
        to_routing_key: route("routing_key")?,
        ..RetryArgs::default()
    };
    let store = console.store().await?;
    let letters = chosen(&store, &form).await?;
    let count = store
        .mark_for_retry(&Letter::numbers(&letters), &args)
        .await?;
    info!(count, ids = ?ids(&letters), "the console marked dead letters for a retry");
    Ok(Redirect::to(&format!("/letters?retried={count}")))
}

pub async fn confirm_discard(
    State(console): State<Arc<Console>>,
    Extension(session): Extension<Session>,
    form: Submission,
) -> Result<Markup, Refusal> {
    let letters = chosen(&console.store().await?, &form).await?;
    let question = format!("Discard {}?", dead_letters(letters.len()));
    let content = html! {
        div .heading { h1 { (question) } }
        p .notice .warn {
            "A discarded event is never sent, and the events parked behind it are then delivered. This cannot be undone."
            @if let Some(function) = &console.app.options.database.compensate { " " code { (function) } " is called with each." }
        }
        form .card .flush method="post" action="/discard" {
            (session.csrf_field())
            @for letter in &letters { input type="hidden" name="letter" value=(letter.number); }
            (letters::table(&letters, false))
            div .toolbar { button #confirm .danger { "Discard" } a href="/letters" { "Cancel" } }
        }
    };
    Ok(console.page(&session, Section::Letters, &question, content))
}

pub async fn discard(
    State(console): State<Arc<Console>>,
    form: Submission,
) -> Result<Redirect, Refusal> {
    let store = console.store().await?;
    let function = store.compensation(&console.app.options.database).await?;
    let letters = chosen(&store, &form).await?;
    let count = store
        .discard(&Letter::numbers(&letters), function.as_deref())
        .await?;
    info!(count, ids = ?ids(&letters), "the console discarded dead letters");
    Ok(Redirect::to(&format!("/letters?discarded={count}")))
}

async fn chosen(store: &Store, form: &Submission) -> Result<Vec<Letter>, Refusal> {
    let numbers: Vec<i64> = form
        .values("letter")
        .filter_map(|number| number.parse().ok())
        .collect();
    let letters = store.numbered_letters(&numbers).await?;
    if letters.is_empty() {
        let problem = "No dead letter was chosen, or those that were have gone since.";
        return Err(Refusal(StatusCode::BAD_REQUEST, problem.into()));
    }
    Ok(letters)
}

fn ids(letters: &[Letter]) -> Vec<&str> {
    letters.iter().map(|letter| letter.id.as_str()).collect()
}

//! A form counts only if it comes from a page of the session that sends it.

use axum::Form;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode};
use maud::{Markup, html};

use super::Refusal;
use super::access::{Session, same};

/// The fields of a form that one of this session's pages has sent.
pub struct Submission(Vec<(String, String)>);

impl Session {
    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.csrf); }
    }
}

impl<S: Send + Sync> FromRequest<S> for Submission {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        ensure_same_origin(request.headers())?;
        let session = request
            .extensions()
            .get::<Session>()
            .cloned()
            .ok_or_else(foreign)?;
        let Form(fields) = Form::from_request(request, state)
            .await
            .map_err(|_| foreign())?;
        let submission = Self(fields);
        let is_ours = submission
            .values("csrf")
            .any(|given| same(given, &session.csrf));
        is_ours.then_some(submission).ok_or_else(foreign)
    }
}

impl Submission {
    /// Those that are not empty.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self
            .0
            .iter()
            .filter(move |(found, value)| found == name && !value.is_empty());
        named.map(|(_, value)| value.as_str())
    }
}

pub fn ensure_same_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    match headers.get("sec-fetch-site") {
        Some(site) if site != "same-origin" => Err(foreign()),
        _ => Ok(()),
    }
}

fn foreign() -> Refusal {
    Refusal(
        StatusCode::FORBIDDEN,
        "That form is not from this session of the console. Load its page again.".into(),
    )
}

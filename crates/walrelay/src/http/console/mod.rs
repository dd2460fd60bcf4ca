//! The console: pages made on the server, which work without their one small script.

mod access;
mod actions;
mod forms;
mod history;
mod layout;
mod letters;
mod overview;
mod plot;

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use maud::html;

use self::access::Sessions;
use self::history::History;
use super::App;
use crate::failure::{Failure, Result};
use crate::printable::printable;
use crate::store::Store;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub struct Console {
    app: Arc<App>,
    sessions: Sessions,
    history: History,
}

pub fn routes(app: Arc<App>) -> Router {
    let history = History::record(app.vitals.clone());
    let console = Arc::new(Console {
        app,
        sessions: Sessions::default(),
        history,
    });
    let asset = |kind: &'static str, content: &'static str| {
        get(async move || ([(header::CONTENT_TYPE, kind)], content))
    };
    let routes = Router::new()
        .route("/", get(overview::page))
        .route("/panel", get(overview::panel))
        .route("/letters", get(letters::list))
        .route("/letters/{number}", get(letters::show))
        .route("/retry", post(actions::retry))
        .route("/confirm-discard", post(actions::confirm_discard))
        .route("/discard", post(actions::discard))
        .route("/logout", post(access::log_out))
        .route_layer(from_fn_with_state(console.clone(), access::require_session))
        .route("/login", get(access::login_form).post(access::log_in))
        .route(
            "/console.css",
            asset("text/css", include_str!("console.css")),
        )
        .route(
            "/console.js",
            asset("text/javascript", include_str!("console.js")),
        )
        .route(
            "/icon.svg",
            asset("image/svg+xml", include_str!("icon.svg")),
        )
        .layer(map_response(harden));
    routes.with_state(console)
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Console {
    fn relay_name(&self) -> &str {
        &self.app.options.database.name
    }

    /// A connection for one request, so that a transaction which is cut short ends with it.
    async fn store(&self) -> Result<Store> {
        let options = &self.app.options;
        Store::open(&options.database, Some(options.delivery.link_timeout)).await
    }
}

/// Why a request was not carried out, as a page.
pub struct Refusal(StatusCode, String);

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        let status = if failure.is_transient() {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::CONFLICT
        };
        Self(status, failure.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let content = html! {
            h1 { "That did not work" }
            p role="alert" { (printable(&self.1)) }
            p { a href="/letters" { "Back to the dead letters" } }
        };
        (self.0, layout::dialog("That did not work", content)).into_response()
    }
}

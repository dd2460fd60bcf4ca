//! Who may use the console. The token is sent once, and buys a session of this process.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Request, State};
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::{Markup, html};
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;
use tracing::{info, warn};

use super::forms::{Submission, ensure_same_origin};
use super::{Console, Refusal, layout};
use crate::logging::Throttle;

const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 100;

#[derive(Clone)]
pub struct Session {
    id: String,
    /// Every form carries it, and another site cannot read it.
    pub csrf: String,
    opened_at: Instant,
    /// The session ends when the token changes.
    token: SecretString,
}

#[derive(Default)]
pub struct Sessions {
    open: Mutex<VecDeque<Session>>,
    failure_log: Mutex<Throttle>,
}

#[derive(Deserialize)]
pub struct Login {
    token: String,
}

pub async fn require_session(
    State(console): State<Arc<Console>>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(session) = console.session(request.headers()).await else {
        return Redirect::to("/login").into_response();
    };
    request.extensions_mut().insert(session);
    next.run(request).await
}

pub async fn login_form() -> Markup {
    login_page(None)
}

pub async fn log_in(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    Form(login): Form<Login>,
) -> Result<Response, Refusal> {
    ensure_same_origin(&headers)?;
    // Read each time, so that its file can change. Why it cannot be read is not for a stranger to see.
    let token = console.app.options.monitoring.console_token();
    let is_right =
        matches!(&token, Ok(Some(token)) if same(token.expose_secret(), login.token.trim()));
    if !is_right {
        if console
            .sessions
            .failure_log
            .lock()
            .await
            .allows(Instant::now())
        {
            warn!(
                problem = token.err().map(display),
                "a login to the console was refused"
            );
        }
        return Ok((
            StatusCode::FORBIDDEN,
            login_page(Some("That is not the token.")),
        )
            .into_response());
    }
    let session = Session {
        id: random()?,
        csrf: random()?,
        opened_at: Instant::now(),
        token: login.token.trim().into(),
    };
    // Behind a proxy that ends TLS, only the browser knows the scheme.
    let over_tls = headers
        .get(ORIGIN)
        .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = console.cookie(&session.id, SESSION_LIFE) + if over_tls { "; Secure" } else { "" };
    let mut open = console.sessions.open.lock().await;
    open.push_front(session);
    open.truncate(MOST_SESSIONS);
    info!("somebody has logged in to the console");
    Ok(([(SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

pub async fn log_out(
    State(console): State<Arc<Console>>,
    Extension(session): Extension<Session>,
    _: Submission,
) -> impl IntoResponse {
    console
        .sessions
        .open
        .lock()
        .await
        .retain(|open| open.id != session.id);
    (
        [(SET_COOKIE, console.cookie("", Duration::ZERO))],
        Redirect::to("/login"),
    )
}

impl Console {
    async fn session(&self, headers: &HeaderMap) -> Option<Session> {
        let lines = headers
            .get_all(COOKIE)
            .iter()
            .filter_map(|line| str::from_utf8(line.as_bytes()).ok());
        let name = self.cookie_name();
        let mut cookies = lines
            .flat_map(|line| line.split(';'))
            .filter_map(|cookie| cookie.trim().split_once('='));
        let (_, id) = cookies.find(|(found, _)| *found == name)?;
        let open = self.sessions.open.lock().await;
        let session = open.iter().find(|session| same(&session.id, id))?;
        let token = self.app.options.monitoring.console_token().ok()??;
        let is_current = same(token.expose_secret(), session.token.expose_secret());
        (is_current && session.opened_at.elapsed() < SESSION_LIFE).then(|| session.clone())
    }

    fn cookie(&self, id: &str, life: Duration) -> String {
        format!(
            "{}={id}; Max-Age={}; Path=/; HttpOnly; SameSite=Strict",
            self.cookie_name(),
            life.as_secs()
        )
    }

    /// Browsers share cookies among the ports of a host, where several relays may listen.
    fn cookie_name(&self) -> String {
        let port = self
            .app
            .options
            .monitoring
            .listen
            .map_or(0, |address| address.port());
        format!("walrelay-{}-{port}", self.relay_name())
    }
}

/// The time that this takes tells nothing of either text, not even whether their lengths differ.
pub fn same(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|text| digest(&SHA256, text.as_bytes()));
    one.as_ref().ct_eq(other.as_ref()).into()
}

fn random() -> Result<String, Refusal> {
    let bytes = generate::<[u8; 32]>(&SystemRandom::new());
    let unavailable = |_| {
        Refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            "The system gives no random numbers.".into(),
        )
    };
    Ok(hex::encode(bytes.map_err(unavailable)?.expose()))
}

fn login_page(problem: Option<&str>) -> Markup {
    layout::dialog(
        "Log in",
        html! {
            h1 { "Log in" }
            form .stack method="post" action="/login" {
                label { "Console token" input type="password" name="token" autocomplete="current-password" required autofocus; }
                @if let Some(problem) = problem { p .problem role="alert" { (problem) } }
                button .primary { "Log in" }
            }
        },
    )
}

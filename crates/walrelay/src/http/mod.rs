//! `--listen`: metrics, health and the console.
//!
//! All of it runs on a thread of its own, from a copy of the relay's vitals and over its own
//! database connections. So no client and no page can delay an event.

mod console;
mod health;
mod metrics;
mod picture;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio::sync::{Mutex, watch};

use self::picture::{Picture, StatusCache};
use crate::config::Options;
use crate::failure::Result;
use crate::relay::Vitals;

/// What every handler has.
struct App {
    options: Arc<Options>,
    vitals: watch::Receiver<Vitals>,
    status: Mutex<StatusCache>,
}

/// Serves until the process ends.
pub fn start(
    address: SocketAddr,
    options: Arc<Options>,
    vitals: watch::Receiver<Vitals>,
) -> Result<()> {
    let app = Arc::new(App {
        options,
        vitals,
        status: Mutex::default(),
    });
    let routes = Router::new()
        .route("/metrics", get(metrics::scrape))
        .route("/health/live", get(health::live))
        .route("/q/health", get(health::quarkus_live))
        .route("/q/health/live", get(health::quarkus_live))
        .route("/q/health/ready", get(health::quarkus_ready))
        .route("/health/ready", get(health::ready));
    let has_console = app.options.monitoring.console_token()?.is_some();
    // Debezium Server has its port until it is stopped, which comes after the relay has started.
    let may_wait = app
        .options
        .event_sources()
        .any(|outbox| outbox.format.is_debezium());
    server::spawn(address, may_wait, move || {
        let console = has_console.then(|| console::routes(app.clone()));
        routes.with_state(app).merge(console.unwrap_or_default())
    })
}

impl App {
    async fn picture(&self) -> Picture {
        let status = self.status.lock().await.get(&self.options).await;
        let vitals = self.vitals.borrow().clone();
        Picture { vitals, status }
    }
}

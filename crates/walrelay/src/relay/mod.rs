//! `walrelay run`: the database's side and the broker's side, around one ledger on one thread.
//!
//! Each side reconnects on its own, and the ledger outlives both.

mod clock;
mod courier;
mod herald;
mod hub;
mod janitor;
mod keeper;
mod lineage;
mod loader;
mod meter;
mod pace;
mod poller;
mod reader;
mod seat;
mod tenure;
mod vitals;
mod witness;

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

pub use self::hub::{Hub, Phase, Shared};
pub use self::janitor::finish_marking;
pub use self::meter::Meter;
pub use self::vitals::{Role, Vitals};
use crate::config::Options;
use crate::failure::Result;
use crate::http;
use crate::sink::Sink;

/// How long a stop may take to store the position, after the confirms are in.
const FINAL_RECORD_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(shared_options: Arc<Options>) -> Result<()> {
    let options = &*shared_options;
    options.database.settings()?;
    options.monitoring.console_token()?;
    let sink = Sink::new(options)?;
    let hub = Hub::new(options);
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    info!(
        version = env!("CARGO_PKG_VERSION"),
        name = options.database.name,
        "starting"
    );
    let mut sharing = None;
    if let Some(address) = options.monitoring.listen {
        let (copy, vitals) = watch::channel(hub.read(Shared::vitals));
        http::start(address, shared_options.clone(), vitals)?;
        sharing = Some(vitals::share(&hub, copy));
    }

    let publish_until_stopped = async {
        let stop = async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            hub.update(|shared| shared.phase = Phase::Stopping);
            sleep(options.delivery.stop_timeout).await;
            warn!("the broker has not confirmed everything; the next run sends those events again");
        };
        tokio::select! { biased; () = sink.run(&hub) => {}, () = stop => {} }
        hub.update(|shared| shared.phase = Phase::Drained);
        // A keeper at work may first have to finish a slow statement.
        let at_work = hub.read(|shared| shared.lease.is_some());
        sleep(if at_work {
            options.delivery.link_timeout.max(FINAL_RECORD_TIMEOUT)
        } else {
            FINAL_RECORD_TIMEOUT
        })
        .await;
        warn!(
            "the database has not stored the last position or marks; the next run may repeat some events"
        );
    };
    tokio::select! {
        biased;
        // Before the others, which under load use up the task's turn.
        Some(()) = OptionFuture::from(sharing) => {}
        // The reader comes before the sink, so that an event is published in the turn that brought it.
        outcome = tenure::run(options, &hub) => outcome?,
        () = publish_until_stopped => {}
    }
    match hub.read(|shared| shared.position) {
        Some(position) => info!(%position, "stopped"),
        None => info!("stopped"),
    }
    Ok(())
}

/// The pauses between attempts to reach a server.
pub fn reconnect_delays() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(2))
        .without_max_times()
        .with_jitter()
        .build()
}

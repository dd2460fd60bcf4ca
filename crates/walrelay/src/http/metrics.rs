//! Every metric. No label takes its value from an event, so the number of series is fixed.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::{App, Picture};
use crate::relay::{Meter, Role};
use crate::status::{Blocker, Status};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn scrape(State(app): State<Arc<App>>) -> Result<Response, StatusCode> {
    let relay = ("relay".into(), app.options.database.name.clone().into());
    let mut registry = Registry::with_prefix_and_labels("walrelay", [relay].into_iter());
    registry.register_collector(Box::new(Scrape {
        picture: app.picture().await,
        app,
    }));
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    // The library writes OpenMetrics. The older format, which every scraper and promtool read,
    // differs here only in how it announces a counter.
    let body = body.replace(" walrelay_publishes ", " walrelay_publishes_total ");
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], body).into_response())
}

struct Scrape {
    picture: Picture,
    app: Arc<App>,
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut out, picture) = (Page(encoder), &self.picture);
        let (vitals, limits) = (&picture.vitals, self.app.options.window());
        let blocker = picture.blocker().map(Blocker::kind);
        out.gauges(
            "build_info",
            "The running release",
            "version",
            [(env!("CARGO_PKG_VERSION"), 1)],
        )?;
        out.gauges(
            "role",
            "1 for the role that this process has",
            "role",
            Role::ALL.map(|role| (role.name(), i64::from(role == vitals.role))),
        )?;
        out.gauge(
            "ready",
            "1 if /health/ready passes",
            i64::from(vitals.unready.is_none()),
        )?;
        out.gauges(
            "blocker",
            "1 for what holds events back",
            "kind",
            Blocker::KINDS.map(|kind| (kind, i64::from(blocker.as_deref() == Some(kind)))),
        )?;
        out.gauge(
            "lag_seconds",
            "How long the oldest undelivered event has waited",
            picture.age().as_secs_f64(),
        )?;
        out.gauge(
            "window_events",
            "Events under way",
            vitals.window.events as f64,
        )?;
        out.gauge(
            "window_limit_events",
            "The most events under way",
            limits.events as f64,
        )?;
        out.gauge(
            "window_bytes",
            "Bytes under way",
            vitals.window.bytes as f64,
        )?;
        out.gauge(
            "window_limit_bytes",
            "The most bytes under way",
            limits.bytes as f64,
        )?;
        out.outcomes(&vitals.meter)?;
        out.latencies(&vitals.meter)?;
        picture
            .status
            .as_ref()
            .map_or(Ok(()), |status| out.database(status))
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn database(&mut self, status: &Status) -> fmt::Result {
        self.gauges(
            "dead_letters",
            "Events that are parked",
            "reason",
            status.letters.dead(),
        )?;
        self.gauge(
            "scheduled_events",
            "Events that wait for their time",
            status.letters.of("scheduled"),
        )?;
        let Some(wal) = &status.wal else {
            return Ok(());
        };
        self.gauge(
            "lag_bytes",
            "WAL written past the stored position",
            wal.lag as f64,
        )?;
        self.gauge(
            "retained_wal_bytes",
            "WAL that the slot keeps",
            wal.retained as f64,
        )?;
        wal.room.map_or(Ok(()), |room| {
            self.gauge(
                "wal_room_bytes",
                "WAL that may still be written before the slot is lost",
                room as f64,
            )
        })
    }

    fn outcomes(&mut self, meter: &Meter) -> fmt::Result {
        let help = "Attempts to publish an event";
        let mut family = self
            .0
            .encode_descriptor("publishes", help, None, MetricType::Counter)?;
        let counts = [
            ("confirmed", meter.confirmed),
            ("refused", meter.refused),
            ("returned", meter.returned),
            ("unsendable", meter.unsendable),
        ];
        counts.iter().try_for_each(|(outcome, count)| {
            family
                .encode_family(&[("outcome", *outcome)])?
                .encode_counter::<NoLabelSet, _, u64>(count, None)
        })
    }

    fn latencies(&mut self, meter: &Meter) -> fmt::Result {
        let help = "From an event's commit to the broker's confirm";
        let buckets: Vec<_> = Meter::BOUNDS.into_iter().zip(meter.latencies).collect();
        self.0
            .encode_descriptor(
                "commit_to_confirm_seconds",
                help,
                None,
                MetricType::Histogram,
            )?
            .encode_histogram::<NoLabelSet>(
                meter.latency_sum,
                meter.latencies.iter().sum(),
                &buckets,
                None,
            )
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl EncodeGaugeValue) -> fmt::Result {
        self.0
            .encode_descriptor(name, help, None, MetricType::Gauge)?
            .encode_gauge(&value)
    }

    fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: [(&str, i64); N],
    ) -> fmt::Result {
        let mut family = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        values
            .iter()
            .try_for_each(|(of, value)| family.encode_family(&[(label, *of)])?.encode_gauge(value))
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

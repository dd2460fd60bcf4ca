//! Each broker's login over the stream protocol, and then the streams, their leaders and the permissions.

use futures_util::future::join_all;
use walrelay_core::StreamShape;

use super::broker::{logged_in, unavailable};
use super::report::{Level, Report, counted};
use crate::config::Options;
use crate::sink::stream::{Cluster, fixed_streams};
use crate::sink::{Broker, LinkError};

pub async fn check(brokers: &[Broker<'_>], options: &Options) -> Report {
    let mut report = Report::default();
    let logins = join_all(
        brokers
            .iter()
            .map(|first| Cluster::connect(first, brokers, options)),
    )
    .await;
    let mut clusters = logged_in(&mut report, brokers, logins);
    if let Some((broker, cluster)) = clusters.first_mut() {
        for (name, shape) in fixed_streams(options) {
            if let Err(error) = inspect(&mut report, cluster, name, &shape).await {
                unavailable(report.on("stream"), Level::Error, broker, &error);
            }
        }
        if fixed_streams(options).count() < options.event_sources().count() {
            report
                .on("stream")
                .skip("--stream has placeholders, so only a row can tell its name");
        }
    }
    join_all(clusters.iter_mut().map(|(_, cluster)| cluster.close())).await;
    report
}

async fn inspect(
    report: &mut Report,
    cluster: &mut Cluster<'_>,
    name: &str,
    shape: &StreamShape,
) -> Result<(), LinkError> {
    let partitions = cluster.find(name, shape).await?;
    match partitions.as_slice() {
        [] => {
            cluster.ensure_creatable(name, shape)?;
            report.on("stream").warn(
                format!("{name:?} is missing"),
                "`walrelay run` creates it, given the configure permission",
            );
            return Ok(());
        }
        [only] if only == name => report.on("stream").ok(format!("{name:?} exists")),
        all => report.on("stream").ok(format!(
            "{name:?} is a super stream of {}",
            counted(all.len(), "partition")
        )),
    }
    for partition in &partitions {
        match cluster.try_publisher(partition).await {
            Err(LinkError::Refused { problem, remedy }) => {
                report.on("permissions").error(problem, remedy);
                return Ok(());
            }
            tried => tried?,
        }
    }
    report
        .on("permissions")
        .ok(format!("may publish to {name:?} on its leader"));
    Ok(())
}

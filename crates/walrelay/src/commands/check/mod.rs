//! `check`: one pass over all that would make a relay fail later. It changes nothing.

mod broker;
mod database;
mod failover;
mod privileges;
mod report;
mod server;
mod setup;
mod shards;
mod streams;
mod version;

use crate::config::{CheckArgs, Options};
use crate::failure::{Failure, Result};
use crate::sink::Brokers;

pub async fn check(options: &Options, args: &CheckArgs) -> Result<()> {
    options.database.settings()?;
    let brokers = Brokers::new(options)?;
    let of_brokers = async {
        if options.goes_to_streams() {
            streams::check(&brokers.all(), options).await
        } else {
            broker::check(&brokers, options, &args.queues).await
        }
    };
    let (mut report, of_brokers) = tokio::join!(database::check(options), of_brokers);
    report.append(of_brokers);
    let printed = if args.json {
        report.print_json()
    } else {
        report.print_text()
    };
    // The verdict counts even if the reader has gone.
    if report.has_errors() {
        Err(Failure::NeedsOperator(
            "the check failed; apply the fix under each error".into(),
        ))
    } else {
        Ok(printed?)
    }
}

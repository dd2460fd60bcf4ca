//! The other shards of this one's set.

use walrelay_core::Shard;

use super::report::Topic;
use crate::config::{Options, Source};
use crate::failure::Result;
use crate::store::{Server, Store, shard_list};

const FIRST_WITH_ROW_FILTERS: i32 = 150_000;

pub async fn check(
    topic: &mut Topic<'_>,
    store: &Store,
    server: &Server,
    options: &Options,
) -> Result<()> {
    let gaps = store.gaps().await?;
    if gaps.is_changing {
        topic.warn(
            "a change of the number of shards is not finished, and its slots hold WAL",
            "if `walrelay reshard` was interrupted, run it again",
        );
    }
    let shard @ Shard { count, .. } = options.database.shard;
    if shard.is_whole() {
        return Ok(());
    }
    let uses_slots = options.database.source == Source::Wal;
    let (needed, free) = (gaps.not_set_up.len(), server.slots.free());
    if uses_slots && server.version < FIRST_WITH_ROW_FILTERS {
        topic.error(
            "shards need the row filters of Postgres 15 or later",
            "upgrade Postgres, or leave out --shard",
        );
    } else if uses_slots && (needed as i64 > free || i64::from(count) > server.senders.most) {
        topic.error(
            format!("{count} shards need {count} WAL senders and {needed} more slots, and {free} slots are free"),
            "raise max_replication_slots and max_wal_senders, then restart",
        );
    } else if needed == count as usize {
        topic.ok(format!(
            "this is shard {shard}, and there is room for all {count}"
        ));
    } else if needed > 0 {
        topic.error(
            format!(
                "shard {} is not set up, so that share of the events is not relayed",
                shard_list(&gaps.not_set_up, count)
            ),
            "run `walrelay init`",
        );
    } else if !gaps.not_running.is_empty() {
        topic.warn(
            format!(
                "this is shard {shard}, and nobody runs {}",
                shard_list(&gaps.not_running, count)
            ),
            "start `walrelay run` for each shard",
        );
    } else {
        topic.ok(format!(
            "this is shard {shard}, and all {count} are running"
        ));
    }
    Ok(())
}

//! The part of sharding that no publication can do.

use walrelay_core::{Event, Shard};

use super::Commit;
use crate::store::Outbox;

/// Every shard sees each logical message, and each row of a table that has no row filter.
/// They all decide from the WAL and from what was set up, so exactly one takes it.
pub fn is_in_share(shard: Shard, outboxes: &[Outbox], event: &Event, commit: Commit) -> bool {
    if shard.is_whole() {
        return true;
    }
    let Some(number) = event.mapping.outbox() else {
        // Not by its id, since one that the relay makes up differs from shard to shard.
        let place = commit.commit_lsn.0.to_be_bytes();
        return shard.takes(event.key().unwrap_or(&place));
    };
    let outbox = outboxes.iter().find(|outbox| outbox.id == number.abs());
    let Some(columns) = outbox.and_then(|outbox| outbox.picks_by.as_ref()) else {
        return true;
    };
    let value = |name: &String| {
        let mut columns = event.mapping.columns().iter();
        event
            .row
            .get(columns.position(|column| column.name == *name)?)
    };
    shard.takes(columns.iter().find_map(value).unwrap_or_default())
}

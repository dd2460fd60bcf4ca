//! What the guard makes of the catalog: the damage that `recover` mends, and other obstacles.

use std::time::SystemTime;

use walrelay_postgres::Lsn;
use walrelay_postgres::tokio_postgres::Row;

use super::Store;
use crate::failure::{Damage, Failure, Result};

pub struct Inspection {
    /// What `recover` mends.
    pub damage: Option<Damage>,
    /// The slot still holds what it held, and can be read.
    pub slot_is_usable: bool,
    pub has_slot: bool,
    pub epoch: i64,
    /// The process that holds the slot.
    pub active_pid: Option<i32>,
    pub restart_lsn: Option<Lsn>,
    pub has_synchronous_standby: bool,
    /// Changes whenever dead letters may have become free to go.
    pub letter_signal: (i64, i64, Option<SystemTime>),
    /// Letters or rows wait under a rate limit.
    pub has_paced: bool,
    /// By the server's clock.
    pub now: SystemTime,
    /// Tables that the relay was set up for, and that the settings do not name.
    pub left_out: Vec<String>,
    /// What an operator has to mend by hand.
    obstacle: Option<String>,
}

impl Inspection {
    pub(super) fn read(row: &Row, store: &Store) -> Result<Self> {
        let is = |column| row.try_get::<_, bool>(column);
        let stream_damage = stream_damage(row, store)?;
        let standbys: &str = row.try_get("standbys")?;
        Ok(Self {
            slot_is_usable: stream_damage.is_none(),
            damage: match stream_damage {
                Some(damage) => Some(damage),
                None => coverage_damage(row, store)?,
            },
            has_slot: is("has_slot")?,
            epoch: row.try_get("epoch")?,
            active_pid: row.try_get("active_pid")?,
            restart_lsn: row.try_get("restart_lsn")?,
            has_synchronous_standby: !standbys.is_empty(),
            letter_signal: (
                row.try_get("discards")?,
                row.try_get("due")?,
                row.try_get("latest")?,
            ),
            now: row.try_get("now")?,
            has_paced: is("has_paced")?,
            left_out: row.try_get("left_out")?,
            obstacle: obstacle(row)?,
        })
    }

    pub fn ensure_sound(mut self) -> Result<Self> {
        match (self.damage.take(), self.obstacle.take()) {
            (Some(damage), _) => Err(damage.into()),
            (None, Some(obstacle)) => Err(Failure::NeedsOperator(obstacle)),
            (None, None) => Ok(self),
        }
    }
}

/// Damage after which the slot is of no more use.
fn stream_damage(row: &Row, store: &Store) -> Result<Option<Damage>> {
    let (is, name) = (
        |column| row.try_get::<_, bool>(column),
        || store.name.clone(),
    );
    Ok(if is("polls")? {
        None
    } else if !is("same_cluster")? {
        Some(Damage::OtherCluster)
    } else if !is("has_slot")? {
        Some(Damage::SlotMissing(name()))
    } else if let Some(reason) = row.try_get("invalid")? {
        Some(Damage::SlotInvalidated {
            name: name(),
            reason,
        })
    } else if !is("slot_is_ours")? {
        Some(Damage::SlotMoved(name()))
    } else if !is("same_publication")? {
        Some(Damage::PublicationDropped(store.publication.clone()))
    } else if is("republished")? {
        // Perhaps with a column list, so the slot may hold rows that lack columns.
        Some(Damage::PublicationChanged(store.publication.clone()))
    } else {
        None
    })
}

/// Damage after which the slot can be read, but may lack events.
fn coverage_damage(row: &Row, store: &Store) -> Result<Option<Damage>> {
    let is = |column| row.try_get::<_, bool>(column);
    Ok(if let Some(cause) = row.try_get("halted")? {
        Some(Damage::Remembered(cause))
    } else if row.try_get::<_, &str>("phase")? == "recovering" {
        Some(Damage::RecoveryInterrupted)
    } else if let Some(table) = row.try_get("unknown_table")?
        && !row.try_get::<_, Vec<&str>>("left_out")?.is_empty()
    {
        Some(Damage::TableReplaced(table))
    } else if let Some(table) = row.try_get("lost_share")? {
        Some(Damage::ShareChanged(table))
    } else if is("polls")? {
        None
    } else if !is("same_shape")? || !is("same_version")? {
        Some(Damage::PublicationChanged(store.publication.clone()))
    } else if let Some(gap) = row.try_get("gap")? {
        Some(Damage::Uncovered(gap))
    } else {
        row.try_get::<_, Option<String>>("unpublished")?
            .map(Damage::Unpublished)
    })
}

fn obstacle(row: &Row) -> Result<Option<String>> {
    Ok(
        if let Some(table) = row.try_get::<_, Option<&str>>("unknown_table")? {
            Some(format!(
                "the relay is not set up for table {table}; run `walrelay init`"
            ))
        } else if let Some(table) = row.try_get::<_, Vec<&str>>("left_out")?.first() {
            Some(format!(
                "the relay is set up for table {table}, which the settings leave out; name it again, or \
             stop relaying it with `walrelay recover`"
            ))
        } else if let Some(other) = row.try_get::<_, Option<&str>>("dissenter")? {
            Some(format!(
                "relay {other} divides a table by other columns than this shard; run `walrelay recover` \
             for every shard, with the same settings"
            ))
        } else {
            counted_as_standby(row.try_get("standbys")?, row.try_get("application")?)
        },
    )
}

/// The obstacle, if `synchronous_standby_names` matches the relay's `application_name`.
pub fn counted_as_standby(standbys: &str, application: &str) -> Option<String> {
    standbys
        .split([',', '(', ')'])
        .map(|name| name.trim().trim_matches('"'))
        .any(|name| name == "*" || (!name.is_empty() && name.eq_ignore_ascii_case(application)))
        .then(|| {
            format!(
                "synchronous_standby_names is {standbys:?}, so Postgres would count the relay as a \
                 synchronous standby; list the real standbys there by their application_name"
            )
        })
}

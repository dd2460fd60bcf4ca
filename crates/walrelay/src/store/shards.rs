//! The relays that go by one --name, and how they divide a table.

use walrelay_core::{Mapping, Role, Shard};

use super::Store;
use super::locks::{PRESENT, holders};
use crate::config::Options;
use crate::failure::{Failure, Result};
use crate::sql_text::identifier;

#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    /// It has handed over, and is yet to be dropped.
    Past,
    Now,
    /// It waits for `reshard` to let it start.
    Next,
}

pub struct Member {
    pub shard: Shard,
    pub turn: Turn,
    pub is_set_up: bool,
    /// Whether a `run` is connected.
    pub is_attended: bool,
}

/// The shards of this one's set that deliver nothing, by their numbers.
pub struct Gaps {
    pub not_set_up: Vec<i32>,
    pub not_running: Vec<i32>,
    /// Whether another set is there too, from a `reshard` that has not finished.
    pub is_changing: bool,
}

impl Store {
    pub async fn family(&self) -> Result<Vec<Member>> {
        if !self.is_current().await? {
            return Ok(Vec::new());
        }
        let sql = &format!(
            "select shard, shards, turn, phase <> 'new', exists (select {})
            from walrelay.relay where family = $1 order by shards, shard",
            holders(PRESENT, "name")
        );
        let mut members = Vec::new();
        for row in self.query(sql, &[&self.family]).await? {
            members.push(Member {
                shard: Shard {
                    index: row.try_get(0)?,
                    count: row.try_get(1)?,
                },
                turn: match row.try_get(2)? {
                    "past" => Turn::Past,
                    "next" => Turn::Next,
                    _ => Turn::Now,
                },
                is_set_up: row.try_get(3)?,
                is_attended: row.try_get(4)?,
            });
        }
        Ok(members)
    }

    pub async fn gaps(&self) -> Result<Gaps> {
        let family = self.family().await?;
        let lacking = |has: fn(&Member) -> bool| {
            let is_fine = |shard| {
                family
                    .iter()
                    .any(|member| member.shard == shard && has(member))
            };
            let shards = self.shard.all().filter(|shard| !is_fine(*shard));
            shards.map(|shard| shard.index).collect()
        };
        Ok(Gaps {
            not_set_up: lacking(|member| member.is_set_up),
            not_running: lacking(|member| member.is_attended),
            is_changing: family.iter().any(|member| member.turn != Turn::Now),
        })
    }

    /// Fails if it is the turn of a set with another number of shards.
    pub async fn ensure_turn(&self) -> Result<()> {
        let (members, name) = (self.family().await?, &self.family);
        let is_next = |member: &Member| member.shard == self.shard && member.turn == Turn::Next;
        match members.iter().find(|member| member.turn == Turn::Now) {
            _ if members.iter().any(is_next) => Err(Failure::NeedsOperator(format!(
                "relay {name} is still changing to --shard I/{}; wait for `walrelay reshard`, or run it again",
                self.shard.count
            ))),
            Some(Member { shard, .. }) if shard.count != self.shard.count => {
                Err(Failure::Usage(format!(
                    "relay {name} is set up for --shard I/{}; give that, or change the number with `walrelay reshard --shard 0/N`",
                    shard.count
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether row `t` is this shard's, in SQL. A table that is set up goes by the columns that were stored then.
    pub(super) async fn share(&self, mapping: &Mapping) -> Result<Option<String>> {
        let Shard { index, count } = self.shard;
        let columns = match mapping.outbox() {
            _ if self.shard.is_whole() => return Ok(None),
            Some(outbox) => {
                let sql = "select key_column, id_column from walrelay.outbox where id = $1";
                let row = self.one(sql, &[&outbox]).await?;
                [row.try_get(0)?, row.try_get(1)?]
            }
            None => share_columns(mapping),
        };
        let [key, id] = columns.map(|column| {
            column.map_or("null::text".into(), |name| {
                format!("t.{}", identifier(&name))
            })
        });
        Ok(Some(format!(
            "walrelay.shard_of({key}, {id}, {count}) = {index}"
        )))
    }

    /// A table that the settings would divide by other columns than those that were set up.
    pub async fn changed_share(&self, options: &Options) -> Result<Option<String>> {
        if self.shard.is_whole() {
            return Ok(None);
        }
        let sql = "select from walrelay.outbox where relay = $1 and (table_oid = to_regclass($2) or name = $2)
            and (key_column, id_column) is distinct from ($3, $4)";
        for outbox in &options.outboxes {
            if self.find_table(&outbox.table).await?.is_some() {
                let [key, id] = share_columns(&self.table(outbox, None).await?.mapping);
                let changed = self
                    .query(sql, &[&self.name, &outbox.table, &key, &id])
                    .await?;
                if !changed.is_empty() {
                    return Ok(Some(outbox.table.clone()));
                }
            }
        }
        Ok(None)
    }
}

fn share_columns(mapping: &Mapping) -> [Option<String>; 2] {
    [Role::Key, Role::Id].map(|role| Some(mapping.column(role)?.name.clone()))
}

/// Such as `0/4, 3/4`.
pub fn shard_list(indexes: &[i32], count: i32) -> String {
    let shards = indexes
        .iter()
        .map(|&index| Shard { index, count }.to_string());
    shards.collect::<Vec<_>>().join(", ")
}

//! The names under which each shard runs.

use walrelay_core::Shard;

use super::DatabaseOptions;
use super::values::LONGEST_NAME;
use crate::failure::{Failure, Result};

/// The names as the user has given them, without any shard's suffix.
#[derive(Clone, Default)]
pub struct Family {
    pub name: String,
    publication: String,
}

impl DatabaseOptions {
    /// From here on `name` and `publication` are this shard's own.
    pub(super) fn name_shard(&mut self) -> Result<()> {
        self.family = Family {
            name: self.name.clone(),
            publication: self.publication().to_owned(),
        };
        *self = self.of(self.shard);
        let is_too_long =
            |shard: Self| shard.name.len().max(shard.publication().len()) > LONGEST_NAME;
        if self.all_shards().any(is_too_long) {
            return Err(Failure::Usage(format!(
                "with a shard's suffix the name passes the {LONGEST_NAME} bytes that Postgres allows; shorten --name or --publication"
            )));
        }
        Ok(())
    }

    /// The same settings for another shard, of this set or of any other.
    pub fn of(&self, shard: Shard) -> Self {
        let mut other = self.clone();
        other.shard = shard;
        other.name = shard.name(&self.family.name);
        other.publication = Some(shard.name(&self.family.publication));
        other
    }

    pub fn all_shards(&self) -> impl Iterator<Item = Self> {
        self.shard.all().map(|shard| self.of(shard))
    }
}

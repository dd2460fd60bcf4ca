//! The version of the `walrelay` schema.

use tracing::info;

use super::Store;
use crate::failure::{Failure, INSUFFICIENT_PRIVILEGE, Result};
use crate::scripts;

const VERSION: i32 = 2;

impl Store {
    pub async fn is_registered(&self) -> Result<bool> {
        let sql = "select from walrelay.relay where name = $1";
        Ok(self.schema_version().await?.is_some()
            && !self.query(sql, &[&self.name]).await?.is_empty())
    }

    pub async fn is_outdated(&self) -> Result<bool> {
        let version = self.schema_version().await?;
        Ok(version.is_some_and(|version| version < VERSION))
    }

    pub(super) async fn is_current(&self) -> Result<bool> {
        Ok(self.schema_version().await? >= Some(VERSION))
    }

    /// Migrates the schema of an older release, whose relays may go on running.
    pub async fn upgrade(&self) -> Result<()> {
        if !self.is_outdated().await? {
            return Ok(());
        }
        match self.script(scripts::schema()).await {
            Err(refusal) if refusal.has_sqlstate(&[INSUFFICIENT_PRIVILEGE]) => {
                Err(Failure::NeedsOperator(
                    "the walrelay schema is of an older release, and this role may not upgrade it; \
                     run `walrelay init` as the schema's owner"
                        .into(),
                ))
            }
            upgraded => {
                upgraded.inspect(|()| info!("upgraded the walrelay schema to version {VERSION}"))
            }
        }
    }

    /// None without a schema. Fails on one that this release cannot use.
    async fn schema_version(&self) -> Result<Option<i32>> {
        let sql = "select to_regclass('walrelay.schema_version') is not null";
        if !self.value(sql, &[]).await? {
            return Ok(None);
        }
        let sql = "select max(version), max(readable_from) from walrelay.schema_version";
        let row = self.one(sql, &[]).await?;
        if row.try_get::<_, i32>(1)? > VERSION {
            let problem = "the walrelay schema was written by a newer release; upgrade this binary";
            return Err(Failure::NeedsOperator(problem.into()));
        }
        Ok(row.try_get(0)?)
    }
}

//! Whether a table has what the settings need.

use walrelay_core::Role;

use super::table::TableColumn;
use super::{Store, Table};
use crate::config::{AfterConfirm, Source};
use crate::failure::Result;

impl Store {
    pub async fn check_table(&self, table: &Table, source: Source) -> Result<()> {
        table.check(source)?;
        self.check_marking(table).await?;
        self.check_filter(table).await?;
        self.check_time_zone(table).await
    }

    /// Refuses a filter value that no row can have, such as `true` where Postgres prints `t`.
    async fn check_filter(&self, table: &Table) -> Result<()> {
        for condition in table.mapping.conditions() {
            let mut columns = table.mapping.columns().iter().zip(&table.columns);
            let Some((_, column)) = columns.find(|(mapped, _)| mapped.name == condition.column)
            else {
                continue;
            };
            for value in &condition.values {
                let problem = match self
                    .one(
                        &format!("select format('%s', $1::text::{})", column.sql_type),
                        &[value],
                    )
                    .await
                {
                    Ok(row) if row.try_get::<_, &str>(0)? == value => continue,
                    Ok(row) => format!(
                        "write {:?}, as Postgres prints it",
                        row.try_get::<_, &str>(0)?
                    ),
                    Err(failure) if failure.has_sqlstate(&["22"]) => failure.to_string(),
                    Err(failure) => return Err(failure),
                };
                return Err(table.unfit(&format!(
                    "--filter compares {} with {value:?}, which no row can match: {problem}",
                    column.sql_name
                )));
            }
        }
        Ok(())
    }

    /// In a database that is not on UTC, a time without a zone may be in either.
    async fn check_time_zone(&self, table: &Table) -> Result<()> {
        let ambiguous = |column: &&TableColumn| {
            column.is_time() && !column.knows_its_zone() && table.options.not_before_zone.is_none()
        };
        let Some(column) = table.column(Role::NotBefore).filter(ambiguous) else {
            return Ok(());
        };
        let sql = "select reset_val from pg_settings where name = 'TimeZone' and reset_val !~* '^(etc/)?(utc|gmt)$'";
        match self.query(sql, &[]).await?.first() {
            None => Ok(()),
            Some(zone) => Err(table.unfit(&format!(
                "{} has no time zone, and the database's is {}; say with --not-before-zone whether it is written in that or in UTC",
                column.sql_name,
                zone.try_get::<_, &str>(0)?
            ))),
        }
    }
}

impl Table {
    /// Whether the table has all that the settings need.
    pub fn check(&self, source: Source) -> Result<()> {
        self.mapping
            .check()
            .map_err(|error| self.unfit(&error.to_string()))?;
        let mut needed = self
            .columns
            .iter()
            .enumerate()
            .filter(|(index, _)| self.mapping.reads(*index));
        if let Some((_, column)) =
            needed.find(|(_, column)| column.generated && source == Source::Wal)
        {
            return Err(self.unfit(&format!(
                "column {} is generated, and the WAL stream leaves such columns out; \
                 fill it with a default or a trigger, or name another column",
                column.sql_name
            )));
        }
        match self.after_confirm() {
            AfterConfirm::Mark if self.is_marked().is_none() => Err(self.unfit(
                "--after-confirm mark has nothing to mark; name a --status-column or a --sent-at-column",
            )),
            AfterConfirm::Keep if source == Source::Poll => Err(self.unfit(
                "--source poll would send each row for ever; give --after-confirm mark or delete",
            )),
            _ if self.options.retain.is_some() => self.created_at().map(drop),
            _ => Ok(()),
        }
    }
}

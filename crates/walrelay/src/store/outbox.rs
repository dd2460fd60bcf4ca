//! The tables that a relay is set up for.

use walrelay_core::Rules;

use super::{Store, Table};
use crate::config::{Options, OutboxOptions};
use crate::failure::Result;

pub struct Outbox {
    /// The number under which letters, receipts and the backlog know it.
    pub id: i32,
    /// The tables that it replaced, and last its own.
    pub table_oids: Vec<u32>,
    pub table: Table,
    /// The key and id columns by which this shard picks its rows, if no row filter does.
    pub picks_by: Option<Vec<String>>,
}

impl Outbox {
    /// Events of a table that was replaced go under the negated number. Their ids may name other rows now.
    pub fn rules(&self, of_former_table: bool) -> Rules {
        self.table
            .options
            .rules(Some(if of_former_table { -self.id } else { self.id }))
    }
}

impl Store {
    pub async fn outboxes(&self, options: &Options) -> Result<Vec<Outbox>> {
        let mut outboxes = Vec::new();
        for options in &options.outboxes {
            outboxes.push(self.outbox(options).await?);
        }
        Ok(outboxes)
    }

    pub async fn outbox(&self, options: &OutboxOptions) -> Result<Outbox> {
        self.find_table(&options.table).await?;
        let sql = "select id, former_table_oids || table_oid,
                case when relay_picks then array_remove(array[key_column, id_column], null) end
            from walrelay.outbox
            where relay = $1 and table_oid = to_regclass($2)";
        let found = self.query(sql, &[&self.name, &options.table]).await?;
        let row = found.first().ok_or_else(|| self.not_set_up())?;
        let id = row.try_get(0)?;
        Ok(Outbox {
            id,
            table_oids: row.try_get(1)?,
            picks_by: row.try_get(2)?,
            table: self.table(options, Some(id)).await?,
        })
    }

    /// The tables of the settings, whether or not they are set up, each checked against them.
    pub async fn checked_tables(&self, options: &Options) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for outbox in &options.outboxes {
            let table = self.table(outbox, None).await?;
            self.check_table(&table, options.database.source).await?;
            tables.push(table);
        }
        Ok(tables)
    }
}

//! The outbox table, as the catalog describes it.

use std::sync::Arc;
use std::time::SystemTime;

use walrelay_core::{Column, Declaration, Mapping, Role, nearest};
use walrelay_postgres::tokio_postgres::types::Type;

use super::Store;
use crate::config::{AfterConfirm, OutboxOptions};
use crate::failure::{Failure, Result};
use crate::source::column_kind;
use crate::sql_text::{self, literal};

pub struct Table {
    /// How the user has set it up.
    pub options: OutboxOptions,
    /// Quoted by the server, so fit for a statement.
    pub sql_name: String,
    pub mapping: Arc<Mapping>,
    pub columns: Vec<TableColumn>,
    /// Whether row `t` is this shard's. None without shards.
    share: Option<String>,
}

pub struct TableColumn {
    pub sql_name: String,
    pub sql_type: String,
    type_oid: u32,
    base_type: u32,
    pub(super) generated: bool,
}

/// Syntax error, invalid name, and a name in another database.
const BAD_NAME: &[&str] = &["42601", "42602", "0A000", "22023"];

impl Store {
    pub async fn find_table(&self, name: &str) -> Result<Option<String>> {
        match self.one("select to_regclass($1)::text", &[&name]).await {
            Ok(row) => Ok(row.try_get(0)?),
            Err(failure) if failure.has_sqlstate(BAD_NAME) => Err(Failure::Usage(format!(
                "--table {name:?} is no table name; write it as in SQL, such as billing.\"OutboxMessage\""
            ))),
            Err(failure) => Err(failure),
        }
    }

    /// `outbox` is the number under which it is stored, if it is.
    pub async fn table(&self, options: &OutboxOptions, outbox: Option<i32>) -> Result<Table> {
        let name = &options.table;
        let Some(sql_name) = self.find_table(name).await? else {
            return Err(self.no_such_table(name).await?);
        };
        let sql = "
            with recursive typed as (
                select attrelid, attnum, attname, attgenerated, attnotnull, atttypmod, atttypid, atttypid as base
                from pg_attribute
                where attrelid = to_regclass($1) and attnum > 0 and not attisdropped
                union all
                select attrelid, attnum, attname, attgenerated, attnotnull, atttypmod, atttypid, typbasetype
                from typed join pg_type on oid = base and typtype = 'd')
            select attname::text, quote_ident(attname), format_type(atttypid, -1), base, attgenerated <> '',
                atttypid, case typtype when 'e' then 'enum' else typname::text end, attnotnull,
                case when typname in ('timestamp', 'timestamptz') then nullif(atttypmod, -1) end,
                (select pg_get_expr(adbin, adrelid) from pg_attrdef
                    where (adrelid, adnum, atttypid) = (attrelid, attnum, base)),
                array(select enumlabel::text from pg_enum where enumtypid = base order by enumsortorder)
            from typed join pg_type on oid = base and typtype <> 'd' order by attnum";
        let (mut mapped, mut columns) = (Vec::new(), Vec::new());
        for row in self.query(sql, &[&sql_name]).await? {
            let precision: Option<i32> = row.try_get(8)?;
            mapped.push(Column {
                name: row.try_get(0)?,
                kind: column_kind(row.try_get(6)?),
                declared: Declaration {
                    type_name: row.try_get(6)?,
                    required: row.try_get(7)?,
                    precision: precision.and_then(|digits| digits.try_into().ok()),
                    default: row.try_get(9)?,
                    labels: row.try_get(10)?,
                },
            });
            columns.push(TableColumn {
                sql_name: row.try_get(1)?,
                sql_type: row.try_get(2)?,
                type_oid: row.try_get(5)?,
                base_type: row.try_get(3)?,
                generated: row.try_get(4)?,
            });
        }
        let mapping = Arc::new(Mapping::new(&options.rules(outbox), mapped));
        Ok(Table {
            options: options.clone(),
            sql_name,
            share: self.share(&mapping).await?,
            mapping,
            columns,
        })
    }

    async fn no_such_table(&self, name: &str) -> Result<Failure> {
        let sql = "select oid::regclass::text from pg_class where relkind in ('r', 'p')
            and relnamespace not in ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)";
        let tables = self.query(sql, &[]).await?;
        let hint = match nearest(name, tables.iter().filter_map(|row| row.try_get(0).ok())) {
            Some(near) => format!("did you mean {near}?"),
            None => "create it, or name yours with --table".into(),
        };
        Ok(Failure::Usage(format!("there is no table {name}; {hint}")))
    }
}

impl Table {
    pub fn after_confirm(&self) -> AfterConfirm {
        let by_layout = if self.column(Role::Status).is_some() {
            AfterConfirm::Mark
        } else {
            AfterConfirm::Keep
        };
        self.options.after_confirm.unwrap_or(by_layout)
    }

    pub fn column(&self, role: Role) -> Option<&TableColumn> {
        self.columns.get(self.mapping.index(role)?)
    }

    /// The column of this name, if it still has this type.
    pub fn declared(&self, name: &str, type_oid: u32) -> Option<&Column> {
        let mut both = self.mapping.columns().iter().zip(&self.columns);
        both.find(|(mapped, column)| mapped.name == name && column.type_oid == type_oid)
            .map(|(mapped, _)| mapped)
    }

    pub fn id(&self) -> Result<&TableColumn> {
        self.column(Role::Id)
            .ok_or_else(|| self.unfit("it has no id column; name one with --id-column"))
    }

    /// The column that tells a row's age.
    pub fn created_at(&self) -> Result<&TableColumn> {
        let created = self.column(Role::Created).filter(|column| column.is_time());
        created.ok_or_else(|| {
            self.unfit("no timestamp tells when a row was created; name one with --created-column")
        })
    }

    pub(super) fn unfit(&self, problem: &str) -> Failure {
        Failure::Usage(format!("{}: {problem}", self.sql_name))
    }
}

/// SQL conditions on a row `t`. A word is an untyped literal, so it suits an enum or a number too.
impl Table {
    /// Whether it is this relay's to send, by --filter and by --shard.
    pub fn passes_filter(&self) -> String {
        let filter = sql_text::filter(self.mapping.conditions());
        format!("{filter} and {}", self.share.as_deref().unwrap_or("true"))
    }

    /// Rows without a time count as recent.
    pub fn is_created_since(&self, time: SystemTime) -> Result<String> {
        Ok(format!(
            "coalesce(t.{} >= {}, true)",
            self.created_at()?.sql_name,
            sql_text::time(time)
        ))
    }

    /// Whether it is still to be sent, in a table that shows it.
    pub fn is_pending(&self) -> Option<String> {
        self.has_status(self.options.pending_status())
            .or_else(|| Some(format!("not {}", self.is_marked()?)))
    }

    pub fn is_marked(&self) -> Option<String> {
        let sent_at = self
            .column(Role::SentAt)
            .filter(|_| heeds_sent_at(&self.options));
        self.has_status(&self.options.sent_status)
            .or_else(|| Some(format!("t.{} is not null", sent_at?.sql_name)))
    }

    fn has_status(&self, word: &str) -> Option<String> {
        Some(format!(
            "t.{} = {}",
            self.column(Role::Status)?.sql_name,
            literal(word)
        ))
    }
}

/// Whether a sent-at column stands in where there is no status.
pub fn heeds_sent_at(options: &OutboxOptions) -> bool {
    options
        .after_confirm
        .is_some_and(|action| action != AfterConfirm::Keep)
}

impl TableColumn {
    pub fn is_time(&self) -> bool {
        self.knows_its_zone() || self.base_type == Type::TIMESTAMP.oid()
    }

    pub fn knows_its_zone(&self) -> bool {
        self.base_type == Type::TIMESTAMPTZ.oid()
    }
}

//! The privileges that the role lacks, each as it stands between GRANT and TO.

use super::{Store, Table};
use crate::failure::Result;

impl Store {
    /// Of those that sql/grants.sql gives on the `walrelay` schema, if there is one.
    pub async fn missing_on_schema(&self) -> Result<Vec<String>> {
        let sql = "
            select 'USAGE ON SCHEMA walrelay' from pg_namespace
            where nspname = 'walrelay' and not has_schema_privilege(oid, 'USAGE')
            union all
            select privileges || ' ON ' || string_agg('walrelay.' || relname, ', ' order by relname) from (
                select relname, string_agg(privilege, ', ') as privileges
                from pg_class c join pg_namespace n on n.oid = relnamespace, unnest(case
                    when relname in ('schema_version', 'publication', 'outbox') then '{SELECT}'
                    when relname = 'relay' then '{SELECT,UPDATE}'
                    when relname in ('dead_letter', 'letter_count', 'backlog', 'receipt') then '{SELECT,INSERT,UPDATE,DELETE}'::text[]
                    end) privilege
                where nspname = 'walrelay' and not has_table_privilege(c.oid, privilege) group by relname) missing
            group by privileges";
        self.texts(sql, &[]).await
    }

    /// A grant on some columns passes, since the relay may need no others.
    pub async fn missing_on_table(&self, table: &Table, wanted: &[&str]) -> Result<Vec<String>> {
        let sql = "
            select string_agg(privilege, ', ') || ' ON ' || $1 from unnest($2::text[]) privilege
            where not case privilege when 'DELETE' then has_table_privilege($1::text, privilege)
                else has_any_column_privilege($1::text, privilege) end
            having count(*) > 0";
        self.texts(sql, &[&table.sql_name, &wanted]).await
    }

    /// Of those that `init` needs, with `tables` as the settings name them.
    pub async fn missing_for_init(&self, tables: &[&str], publishes: bool) -> Result<Vec<String>> {
        let sql = "
            select format('CREATE ON DATABASE %I', current_database())
            where ($2 or to_regnamespace('walrelay') is null) and not has_database_privilege(current_database(), 'CREATE')
            union
            select relowner::regrole::text from unnest($1::text[]) name join pg_class on oid = to_regclass(name)
            where $2 and not pg_has_role(relowner, 'USAGE')
            union
            select 'CREATE ON SCHEMA ' || quote_ident(nspname) from unnest($1::text[]) name, parse_ident(name) parts, pg_namespace
            where to_regclass(name) is null and nspname = coalesce(parts[cardinality(parts) - 1], current_schema())
                and not has_schema_privilege(oid, 'CREATE')";
        self.texts(sql, &[&tables, &publishes]).await
    }

    pub async fn has_row_security(&self, table: &Table) -> Result<bool> {
        let sql = "select row_security_active($1::text)";
        self.value(sql, &[&table.sql_name]).await
    }
}

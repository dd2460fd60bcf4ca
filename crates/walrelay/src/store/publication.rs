//! What a publication leaves out, as `walrelay.coverage` judges it, and what it has too much.

use super::{Store, Table};
use crate::failure::Result;
use crate::scripts;

impl Store {
    /// What an adopted publication leaves out of these tables, if anything.
    pub async fn adopted_gap(&self, tables: &[Table]) -> Result<Option<String>> {
        let names: Vec<&str> = tables.iter().map(|table| table.sql_name.as_str()).collect();
        let sql =
            "select min(gap) from walrelay.relay r join pg_publication p on pubname = publication,
                unnest($2::text[]) outbox, walrelay.coverage(p.oid, to_regclass(outbox))
            where r.name = $1 and adopted_publication";
        self.value(sql, &[&self.name, &names]).await
    }

    /// All that the publication leaves out of these tables, but for a shard's row filter. It needs no schema.
    pub async fn publication_gaps(&self, tables: &[&str]) -> Result<Vec<String>> {
        let body = scripts::schema()
            .rsplit("$coverage$")
            .nth(1)
            .unwrap_or_default();
        let body = body
            .replace("$1", "named.oid")
            .replace("$2", "to_regclass(outbox)");
        let sql = format!(
            "select phrase from pg_publication named, unnest($2::text[]) outbox,
                lateral ({body}) coverage (entries, gap, gaps), unnest(gaps) phrase
            where named.pubname = $1::text and ($3 or phrase not like 'filters the rows of %')"
        );
        self.texts(&sql, &[&self.publication, &tables, &self.shard.is_whole()])
            .await
    }

    /// What it has beyond the one that `init` makes for these tables.
    pub async fn publication_surplus(&self, tables: &[&str]) -> Result<Vec<String>> {
        let sql = "
            select 'has updates or deletes, which then fail on a table without a replica identity'
            from pg_publication where pubname = $1::text and (pubupdate or pubdelete)
            union all
            select 'also has ' || prrelid::regclass from pg_publication_rel join pg_publication p on p.oid = prpubid
            where pubname = $1::text and not exists (select from unnest($2::text[]) name where to_regclass(name) = prrelid)";
        self.texts(sql, &[&self.publication, &tables]).await
    }
}

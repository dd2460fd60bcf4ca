//! The shorter ways to ask: for nothing, for one value, for one column, and with parameters by name.

use walrelay_postgres::tokio_postgres::Row;
use walrelay_postgres::tokio_postgres::types::{FromSqlOwned, ToSql};

use super::{Params, Store};
use crate::failure::Result;

pub(super) type Named<'a> = &'a [(&'a str, &'a (dyn ToSql + Sync))];

impl Store {
    pub(super) async fn run(&self, sql: &str, params: Params<'_>) -> Result<()> {
        self.query(sql, params).await.map(drop)
    }

    /// The first column of the only row.
    pub(super) async fn value<T: FromSqlOwned>(&self, sql: &str, params: Params<'_>) -> Result<T> {
        Ok(self.one(sql, params).await?.try_get(0)?)
    }

    /// The first column of each row.
    pub(super) async fn texts(&self, sql: &str, params: Params<'_>) -> Result<Vec<String>> {
        let rows = self.query(sql, params).await?;
        rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
    }

    /// `$1` is the relay's name, and `$word` the value of that name. Postgres refuses a word that
    /// has no value, and a value that is not used.
    pub(super) async fn query_named(&self, sql: &str, named: Named<'_>) -> Result<Vec<Row>> {
        let relay: (&str, &(dyn ToSql + Sync)) = ("1", &self.name);
        let (names, values): (Vec<_>, Vec<_>) = [relay].iter().chain(named).copied().unzip();
        self.query(&numbered(sql, &names), &values).await
    }
}

fn numbered(sql: &str, names: &[&str]) -> String {
    let mut pieces = sql.split('$');
    let mut numbered = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let rest = piece.trim_start_matches(|char: char| char.is_alphanumeric() || char == '_');
        let word = piece.strip_suffix(rest);
        numbered += &match names.iter().position(|name| Some(*name) == word) {
            Some(index) => format!("${}{rest}", index + 1),
            None => format!("${piece}"),
        };
    }
    numbered
}

#[cfg(test)]
mod tests {
    use super::numbered;

    #[test]
    fn only_a_whole_known_word_becomes_its_number() {
        assert_eq!(
            numbered(
                "f($keys::text[], $key, $1, $keyed) = $key",
                &["1", "key", "keys"]
            ),
            "f($3::text[], $2, $1, $keyed) = $2"
        );
    }
}

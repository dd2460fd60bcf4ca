//! Parameters by name, for statements that have too many to count.

use walrelay_postgres::tokio_postgres::Row;
use walrelay_postgres::tokio_postgres::types::ToSql;

use super::Store;
use crate::failure::Result;

pub(super) type Named<'a> = &'a [(&'a str, &'a (dyn ToSql + Sync))];

impl Store {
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

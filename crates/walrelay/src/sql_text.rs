//! Users' text as SQL, for the places that take no parameters.

use std::time::SystemTime;

use walrelay_core::Condition;

/// A literal that cannot end the dollar quotes around it either.
pub fn literal(text: &str) -> String {
    if text.contains(['$', '\\']) {
        format!(
            "E'{}'",
            text.replace('\\', r"\\")
                .replace('\'', "''")
                .replace('$', r"\x24")
        )
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

pub fn literals(texts: &[String]) -> String {
    texts
        .iter()
        .map(|text| literal(text))
        .collect::<Vec<_>>()
        .join(", ")
}

/// The text of a `text[]`.
pub fn array(items: &[&str]) -> String {
    let quoted = |item: &&str| format!("\"{}\"", item.replace('\\', r"\\").replace('"', "\\\""));
    format!(
        "{{{}}}",
        items.iter().map(quoted).collect::<Vec<_>>().join(",")
    )
}

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn time(time: SystemTime) -> String {
    format!("timestamptz '{}'", humantime::format_rfc3339_micros(time))
}

/// The row filter as a condition on `t`. Like the relay, it compares a value as Postgres prints it.
pub fn filter(conditions: impl Iterator<Item = Condition>) -> String {
    conditions.fold(
        "true".to_owned(),
        |sql,
         Condition {
             column,
             values,
             negated,
         }| {
            let column = format!("t.{}", identifier(&column));
            format!(
                "{sql} and ({column} is not null and format('%s', {column}) in ({})) <> {negated}",
                literals(&values)
            )
        },
    )
}

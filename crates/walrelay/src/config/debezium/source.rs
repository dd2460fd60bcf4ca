//! `debezium.source.*`: the database, the slot and the tables.

use super::transforms::Chain;
use super::{Translator, literal};

/// Options that change the messages, each with the one value that is supported.
const MODES: [(&str, &str); 7] = [
    (
        "connector.class",
        "io.debezium.connector.postgresql.PostgresConnector",
    ),
    ("time.precision.mode", "adaptive"),
    ("binary.handling.mode", "bytes"),
    ("schema.name.adjustment.mode", "none"),
    ("field.name.adjustment.mode", "none"),
    ("provide.transaction.metadata", "false"),
    ("topic.delimiter", "."),
];

/// The beginnings of those that change the messages whatever their value.
const REFUSED: [&str; 10] = [
    "column.",
    "converters",
    "datatype.propagate.",
    "post.processors",
    "table.exclude.list",
    "message.prefix.exclude.list",
    "snapshot.select.statement.overrides",
    "snapshot.include.collection.list",
    "slot.stream.params",
    "transforms",
];

/// Debezium's name for a part of the connection, and libpq's.
const CONNECTION: [(&str, &str); 8] = [
    ("hostname", "host"),
    ("port", "port"),
    ("user", "user"),
    ("dbname", "dbname"),
    ("sslmode", "sslmode"),
    ("sslrootcert", "sslrootcert"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
];

fn key(name: &str) -> String {
    format!("debezium.source.{name}")
}

impl Translator<'_> {
    pub(super) fn source(&mut self, chain: &Chain) -> Result<(), String> {
        let options = self.options;
        for (name, only) in MODES {
            options.expect(&key(name), only)?;
        }
        for name in REFUSED {
            options.refuse(
                &key(name),
                "it would change the messages, so remove it if they do not depend on it",
            )?;
        }
        let skipped = key("skipped.operations");
        if options.list(&skipped)?.contains(&"c".to_owned()) {
            return Err(format!(
                "{skipped} leaves out inserts, which are the events; remove c from it"
            ));
        }
        self.connection()?;
        self.slot()?;
        self.copy(&key("topic.prefix"), "topic-prefix")?;
        self.map(
            &key("extended.headers.enabled"),
            "context-headers",
            &[("true", "send"), ("false", "omit")],
        )?;
        if chain.decodes_messages {
            self.message_prefix()?;
        }
        self.tables(chain)
    }

    fn connection(&mut self) -> Result<(), String> {
        let option = |name| key(&format!("database.{name}"));
        if ["database-url", "database-url-file"]
            .into_iter()
            .any(self.is_given)
        {
            return Ok(());
        }
        for name in ["sslpassword", "sslfactory"] {
            let remedy = "name certificates and an unencrypted key in PEM with sslrootcert, sslcert and sslkey";
            self.options.refuse(&option(name), remedy)?;
        }
        let pair = |name: &str, value: &str| {
            format!(
                "{name}='{}'",
                value.replace('\\', r"\\").replace('\'', r"\'")
            )
        };
        let mut pairs = Vec::new();
        for (theirs, ours) in CONNECTION {
            pairs.extend(
                self.options
                    .get(&option(theirs))?
                    .map(|value| pair(ours, &value)),
            );
        }
        let password = self.options.verbatim(&option("password"))?;
        self.set_secret("database-url", password.as_deref(), |password| {
            let all = pairs
                .iter()
                .cloned()
                .chain(password.map(|text| pair("password", text)));
            all.collect::<Vec<_>>().join(" ")
        });
        Ok(())
    }

    fn slot(&mut self) -> Result<(), String> {
        self.set("name", "debezium");
        self.set("publication", "dbz_publication");
        self.copy(&key("slot.name"), "name")?;
        self.copy(&key("publication.name"), "publication")?;
        // Whether a slot can be taken over is for the slot itself to say.
        self.options.get(&key("plugin.name"))?;
        let creation = [
            ("all_tables", "if-present"),
            ("filtered", "if-present"),
            ("disabled", "publication"),
            ("no_tables", "publication"),
        ];
        self.map(&key("publication.autocreate.mode"), "adopt", &creation)?;
        let snapshots = [
            ("initial", "send-unless-adopted"),
            ("when_needed", "send-unless-adopted"),
            ("no_data", "skip"),
            ("never", "skip"),
        ];
        self.map(&key("snapshot.mode"), "existing", &snapshots)
    }

    fn message_prefix(&mut self) -> Result<(), String> {
        let list = key("message.prefix.include.list");
        let prefix = match self.options.list(&list)?.as_slice() {
            [] => Some("*".to_owned()),
            [only] => literal(only),
            _ => None,
        };
        let refused = || {
            format!(
                "{list} is supported with one plain prefix; give that, or remove it to take all"
            )
        };
        self.set("message-prefix", prefix.ok_or_else(refused)?);
        Ok(())
    }

    fn tables(&mut self, chain: &Chain) -> Result<(), String> {
        let list = key("table.include.list");
        if (self.is_given)("table") {
            return Ok(());
        }
        let prefix = self.options.get(&key("topic.prefix"))?.unwrap_or_default();
        let mut tables = Vec::new();
        for pattern in self.options.list(&list)? {
            let name = literal(&pattern).unwrap_or_default();
            let (schema, table) = name.split_once('.').ok_or_else(|| {
                format!("{list} is supported with plain names, not patterns; list each outbox as schema.table, or give --table")
            })?;
            chain.ensure_routes(&format!("{prefix}.{name}"))?;
            tables.push(format!("{}.{}", identifier(schema), identifier(table)));
        }
        if chain.decodes_messages {
            chain.ensure_routes(&format!("{prefix}.message"))?;
        }
        match tables.as_slice() {
            // Without a list Debezium takes every published table, whose rows must not be passed over.
            [] if chain.decodes_messages
                && self
                    .options
                    .get(&key("publication.autocreate.mode"))?
                    .as_deref()
                    == Some("no_tables") =>
            {
                self.set("table", "")
            }
            [] => {
                return Err(format!(
                    "{list} is missing; name the outbox there, or give --table, with '' if there are only logical messages"
                ));
            }
            [only] => self.set("table", only),
            several => {
                let section = |table: &String| [("table".to_owned(), vec![table.clone()])].into();
                self.done.file.outboxes = several.iter().map(section).collect();
            }
        }
        Ok(())
    }
}

fn identifier(name: &str) -> String {
    if name
        .chars()
        .all(|char| matches!(char, 'a'..='z' | '0'..='9' | '_'))
    {
        name.to_owned()
    } else {
        crate::sql_text::identifier(name)
    }
}

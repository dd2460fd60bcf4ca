//! The files in sql/, with the user's names in place of the defaults.

use std::collections::HashMap;

use walrelay_core::Role;

use crate::config::{AfterConfirm, Options, OutboxOptions, word};
use crate::sql_text::{self, literal};
use crate::store::Table;

const FOR_EACH_TABLE: &str = "-- For each outbox table:\n";
/// The line with which psql reads another file.
const INCLUDE: &str = "\\ir ";

/// Makes the schema, or brings it up to date. setup.sql includes these files.
pub const SCHEMA: &str = concat!(
    include_str!("../sql/schema/1.sql"),
    "\n",
    include_str!("../sql/schema/2.sql"),
    "\n"
);

/// Values for the constants that the scripts declare, by name.
type Constants = HashMap<&'static str, String>;

pub struct Scripts {
    relay: Constants,
    tables: Vec<Constants>,
}

impl Scripts {
    pub fn new(options: &Options) -> Self {
        let relay = [
            ("relay_name", options.database.name.clone()),
            (
                "publication_name",
                options.database.publication().to_owned(),
            ),
            ("adopt", word(&options.database.adopt)),
            ("source_name", word(&options.database.source)),
        ];
        Self {
            relay: relay.into(),
            tables: options.outboxes.iter().map(table_constants).collect(),
        }
    }

    pub fn granting_to(mut self, role: &str) -> Self {
        self.relay.insert("role_name", role.to_owned());
        self
    }

    /// Names the columns as the mapping has found them.
    pub fn with_columns(mut self, tables: &[Table]) -> Self {
        for (constants, table) in self.tables.iter_mut().zip(tables) {
            for (constant, role) in [
                ("id_name", Role::Id),
                ("created_name", Role::Created),
                ("status_name", Role::Status),
            ] {
                constants.insert(
                    constant,
                    table
                        .mapping
                        .column(role)
                        .map(|column| column.name.clone())
                        .unwrap_or_default(),
                );
            }
            let mut condition = table.passes_filter();
            // The scripts know a status column, but not a sent-at column that stands in for one.
            if let Some(pending) = table
                .is_pending()
                .filter(|_| table.column(Role::Status).is_none())
            {
                condition = format!("{condition} and {pending}");
                constants.entry("existing").or_insert("send".into());
            }
            constants.insert("condition", condition);
        }
        self
    }

    /// Sets up anew, and queues the rows of each table that meet its condition.
    pub fn recovering(mut self, conditions: Vec<String>) -> Self {
        self.relay.insert("recovering", true.to_string());
        for (constants, condition) in self.tables.iter_mut().zip(conditions) {
            constants.extend([("condition", condition), ("status_name", String::new())]);
        }
        self
    }

    /// Says what `remove` leaves in place.
    pub fn keeping(mut self, slot: bool, publication: bool) -> Self {
        self.relay.extend([
            ("keep_slot", slot.to_string()),
            ("keep_publication", publication.to_string()),
        ]);
        self
    }

    pub fn outbox(&self) -> String {
        self.render(include_str!("../sql/outbox.sql"))
    }

    pub fn setup(&self) -> String {
        SCHEMA.to_owned() + &self.render(include_str!("../sql/setup.sql"))
    }

    pub fn grants(&self) -> String {
        self.render(include_str!("../sql/grants.sql"))
    }

    pub fn slot(&self) -> String {
        self.render(include_str!("../sql/slot.sql"))
    }

    pub fn remove(&self) -> String {
        self.render(include_str!("../sql/remove.sql"))
    }

    fn render(&self, script: &str) -> String {
        let (once, each) = script.split_at(script.find(FOR_EACH_TABLE).unwrap_or(script.len()));
        let for_table = |table: &Constants| {
            fill(each, |name| {
                table.get(name).or(self.relay.get(name)).cloned()
            })
        };
        fill(once, |name| self.relay.get(name).cloned())
            + &self.tables.iter().map(for_table).collect::<String>()
    }
}

fn table_constants(outbox: &OutboxOptions) -> Constants {
    let deletes = outbox.after_confirm == Some(AfterConfirm::Delete) || outbox.retain.is_some();
    let mut condition = sql_text::filter(outbox.filter.iter().cloned());
    if let (Some(sent_at), None, Some(AfterConfirm::Mark | AfterConfirm::Delete)) = (
        &outbox.columns.sent_at_column,
        &outbox.columns.status_column,
        outbox.after_confirm,
    ) && !sent_at.is_empty()
    {
        condition = format!(
            "{condition} and t.{} is null",
            sql_text::identifier(sent_at)
        );
    }
    let given = [
        ("outbox_name", Some(outbox.table.clone())),
        ("existing", outbox.existing.as_ref().map(word)),
        ("pending_status", outbox.pending_status.clone()),
        ("id_name", outbox.columns.id_column.clone()),
        ("created_name", outbox.columns.created_column.clone()),
        ("status_name", outbox.columns.status_column.clone()),
        ("condition", Some(condition)),
        (
            "marks",
            outbox
                .after_confirm
                .map(|action| (action == AfterConfirm::Mark).to_string()),
        ),
        ("deletes", Some(deletes.to_string())),
    ];
    given
        .into_iter()
        .filter_map(|(constant, value)| Some((constant, value?)))
        .collect()
}

fn fill(script: &str, value_of: impl Fn(&str) -> Option<String>) -> String {
    let filled = |line: &str| {
        let (declaration, _) = line.split_once(" := ")?;
        let (name, _) = declaration.trim_start().split_once(" constant ")?;
        Some(format!("{declaration} := {};\n", literal(&value_of(name)?)))
    };
    script
        .lines()
        .filter(|line| !line.starts_with(INCLUDE))
        .map(|line| filled(line).unwrap_or_else(|| format!("{line}\n")))
        .collect()
}

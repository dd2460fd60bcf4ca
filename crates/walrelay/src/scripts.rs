//! The files in sql/, with the user's names in place of the defaults.

use std::collections::HashMap;

use walrelay_core::{Layout, Role, Shard};

use crate::config::{AfterConfirm, DatabaseOptions, Options, OutboxOptions, word};
use crate::sql_text::{self, literal};
use crate::store::{Table, heeds_sent_at};

const FOR_EACH_TABLE: &str = "-- For each outbox table:\n";
const FOR_EACH_RELAY: &str = "-- For each relay:\n";
const SETUP: &str = include_str!("../sql/setup.sql");

/// Makes the schema, or brings it up to date.
pub fn schema() -> &'static str {
    &SETUP[..SETUP.find(FOR_EACH_RELAY).unwrap_or_default()]
}

/// Values for the constants that the scripts declare, by name.
type Constants = HashMap<&'static str, String>;

pub struct Scripts {
    /// Those that all shards have in common.
    relay: Constants,
    shards: Vec<Constants>,
    tables: Vec<Constants>,
}

impl Scripts {
    /// A set of shards is set up as a whole, so that no share can be forgotten.
    pub fn for_all_shards(options: &Options) -> Self {
        Self::new(options, options.database.all_shards())
    }

    pub fn for_shard(options: &Options, shard: Shard) -> Self {
        Self::new(options, [options.database.of(shard)].into_iter())
    }

    fn new(options: &Options, shards: impl Iterator<Item = DatabaseOptions>) -> Self {
        let mut relay = Constants::from([
            ("family_name", options.database.family.name.clone()),
            ("adopt", word(&options.database.adopt)),
            ("source_name", word(&options.database.source)),
        ]);
        let message_key = options.outbox.columns.key_column.clone();
        relay.extend(message_key.map(|column| ("message_key_name", column)));
        Self {
            relay,
            shards: shards.map(shard_constants).collect(),
            tables: options.outboxes.iter().map(table_constants).collect(),
        }
    }

    /// Sets up shards that wait for `reshard` to give them their turn.
    pub fn succeeding(mut self) -> Self {
        self.relay.insert("relay_turn", "next".into());
        self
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
            let key = table
                .mapping
                .column(Role::Key)
                .map(|column| column.name.as_str());
            constants.extend([
                ("key_names", sql_text::array(key.as_slice())),
                ("condition", sql_text::filter(table.mapping.conditions())),
            ]);
        }
        self
    }

    /// Sets up anew, and queues the rows of each table that meet its condition.
    pub fn recovering(mut self, conditions: Vec<String>) -> Self {
        self.relay.insert("recovering", true.to_string());
        for (constants, condition) in self.tables.iter_mut().zip(conditions) {
            constants.extend([
                ("condition", condition),
                ("status_name", String::new()),
                ("sent_at_names", sql_text::array(&[])),
            ]);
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
        self.render(include_str!("../sql/outbox.sql"), &Constants::new())
    }

    pub fn setup(&self) -> String {
        let schema = schema();
        schema.to_owned() + &self.for_each_shard(&SETUP[schema.len()..]).join("\n")
    }

    pub fn grants(&self) -> String {
        self.render(include_str!("../sql/grants.sql"), &Constants::new())
    }

    /// Each needs a transaction of its own.
    pub fn slots(&self) -> Vec<String> {
        self.for_each_shard(include_str!("../sql/slot.sql"))
    }

    pub fn remove(&self) -> String {
        self.for_each_shard(include_str!("../sql/remove.sql"))
            .concat()
    }

    fn for_each_shard(&self, script: &str) -> Vec<String> {
        let shards = self.shards.iter();
        shards.map(|shard| self.render(script, shard)).collect()
    }

    fn render(&self, script: &str, shard: &Constants) -> String {
        let of_relay = |name: &str| shard.get(name).or(self.relay.get(name)).cloned();
        let (once, each) = script.split_at(script.find(FOR_EACH_TABLE).unwrap_or(script.len()));
        let for_table = |table: &Constants| {
            fill(each, |name| {
                table.get(name).cloned().or_else(|| of_relay(name))
            })
        };
        fill(once, of_relay) + &self.tables.iter().map(for_table).collect::<String>()
    }
}

fn shard_constants(database: DatabaseOptions) -> Constants {
    Constants::from([
        ("publication_name", database.publication().to_owned()),
        ("shard_index", database.shard.index.to_string()),
        ("shard_count", database.shard.count.to_string()),
        ("relay_name", database.name),
    ])
}

fn table_constants(outbox: &OutboxOptions) -> Constants {
    let deletes = outbox.after_confirm == Some(AfterConfirm::Delete) || outbox.retain.is_some();
    let names = |role: Role, chosen: &Option<String>| match chosen {
        Some(name) => sql_text::array(&[name]),
        None => sql_text::array(role.usual_names(Layout::Custom)),
    };
    let given = [
        ("outbox_name", Some(outbox.table.clone())),
        ("existing", outbox.existing.as_ref().map(word)),
        ("pending_status", outbox.pending_status.clone()),
        ("id_name", outbox.columns.id_column.clone()),
        ("created_name", outbox.columns.created_column.clone()),
        ("status_name", outbox.columns.status_column.clone()),
        (
            "key_names",
            Some(names(Role::Key, &outbox.columns.key_column)),
        ),
        (
            "sent_at_names",
            heeds_sent_at(outbox).then(|| names(Role::SentAt, &outbox.columns.sent_at_column)),
        ),
        (
            "condition",
            Some(sql_text::filter(outbox.filter.iter().cloned())),
        ),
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
        .map(|line| filled(line).unwrap_or_else(|| format!("{line}\n")))
        .collect()
}

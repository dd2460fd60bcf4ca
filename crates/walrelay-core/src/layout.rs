//! Which column plays which role, by the names that common outbox tables use.

use crate::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// `topic` and `payload`, as `init` makes them.
    Native,
    /// `topic`, `payload` and the `status` of a polling publisher.
    Classic,
    /// `aggregatetype`, `aggregateid`, `type` and `payload`.
    Debezium,
    /// Any other table. It needs a routing key in the configuration.
    Custom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Id,
    Payload,
    Key,
    Type,
    Headers,
    Created,
    NotBefore,
    Status,
    SentAt,
    Retries,
}

/// Columns that the user has named. An empty name says that no column has the role.
#[derive(Clone, Debug, Default)]
pub struct ColumnChoices {
    pub id: Option<String>,
    pub payload: Option<String>,
    pub key: Option<String>,
    pub kind: Option<String>,
    pub headers: Option<String>,
    pub created: Option<String>,
    pub not_before: Option<String>,
    pub status: Option<String>,
    pub sent_at: Option<String>,
    pub retries: Option<String>,
}

const AGGREGATE_TYPE: &[&str] = &["aggregatetype", "aggregate_type"];
const EVENT_TYPE: &[&str] = &["type", "event_type"];

impl Layout {
    pub fn detect(columns: &[Column]) -> Self {
        let has = |names| find_any(columns, names).is_some();
        if has(AGGREGATE_TYPE) && has(EVENT_TYPE) {
            Self::Debezium
        } else if has(&["topic"]) && has(&["status"]) {
            Self::Classic
        } else if has(&["topic"]) {
            Self::Native
        } else {
            Self::Custom
        }
    }

    /// The columns that make the default routing key, joined by dots.
    pub(crate) fn routing_columns(self, columns: &[Column]) -> Option<Vec<usize>> {
        let names: &[&[&str]] = match self {
            Self::Native | Self::Classic => &[&["topic"]],
            Self::Debezium => &[AGGREGATE_TYPE, EVENT_TYPE],
            Self::Custom => return None,
        };
        names.iter().map(|names| find_any(columns, names)).collect()
    }
}

impl Role {
    pub(crate) const ALL: [Self; 10] = [
        Self::Id,
        Self::Payload,
        Self::Key,
        Self::Type,
        Self::Headers,
        Self::Created,
        Self::NotBefore,
        Self::Status,
        Self::SentAt,
        Self::Retries,
    ];

    /// Those that a message depends on. The others serve statements on the table.
    pub(crate) const OF_MESSAGE: [Self; 6] = [
        Self::Id,
        Self::Payload,
        Self::Key,
        Self::Type,
        Self::Headers,
        Self::NotBefore,
    ];

    pub fn usual_names(self, layout: Layout) -> &'static [&'static str] {
        match (self, layout) {
            (Self::Id, _) => &["id"],
            (Self::Payload, _) => &["payload"],
            (Self::Key, Layout::Debezium) => &["aggregateid", "aggregate_id", "key"],
            (Self::Key, _) => &["key", "aggregateid", "aggregate_id"],
            (Self::Type, _) => &["type", "event_type", "topic"],
            (Self::Headers, _) => &["headers"],
            (Self::Created, _) => &["created_at"],
            (Self::Status, Layout::Classic) => &["status"],
            (Self::SentAt, _) => &["sent_at", "published_at", "processed_at", "dispatched_at"],
            (Self::Retries, _) => &["retry_count", "retries"],
            (Self::NotBefore | Self::Status, _) => &[],
        }
    }

    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Id => "--id-column",
            Self::Payload => "--payload-column",
            Self::Key => "--key-column",
            Self::Type => "--type-column",
            Self::Headers => "--headers-column",
            Self::Created => "--created-column",
            Self::NotBefore => "--not-before-column",
            Self::Status => "--status-column",
            Self::SentAt => "--sent-at-column",
            Self::Retries => "--retries-column",
        }
    }
}

impl ColumnChoices {
    pub(crate) fn get(&self, role: Role) -> Option<&str> {
        match role {
            Role::Id => self.id.as_deref(),
            Role::Payload => self.payload.as_deref(),
            Role::Key => self.key.as_deref(),
            Role::Type => self.kind.as_deref(),
            Role::Headers => self.headers.as_deref(),
            Role::Created => self.created.as_deref(),
            Role::NotBefore => self.not_before.as_deref(),
            Role::Status => self.status.as_deref(),
            Role::SentAt => self.sent_at.as_deref(),
            Role::Retries => self.retries.as_deref(),
        }
    }
}

/// The column with the earliest of `names`, in any case, since ORMs write `"Id"` and `"Payload"`.
pub(crate) fn find_any(columns: &[Column], names: &[&str]) -> Option<usize> {
    names.iter().find_map(|name| {
        let exact = columns.iter().position(|column| column.name == *name);
        exact.or_else(|| {
            columns
                .iter()
                .position(|column| column.name.eq_ignore_ascii_case(name))
        })
    })
}

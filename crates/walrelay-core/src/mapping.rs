//! The user's rules, bound to the columns of one table.

use jiff::tz::TimeZone;

use crate::debezium::Router;
use crate::layout::find_any;
use crate::template::Part;
use crate::{
    Column, ColumnKind, Condition, Layout, Property, Role, Rules, StreamRules, StreamShape,
    Template, nearest,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MappingError {
    #[error("the table has no column {name:?}, which {flag} needs; {hint}")]
    NoSuchColumn {
        name: String,
        flag: &'static str,
        hint: String,
    },
    #[error(
        "the table has neither `topic` nor `aggregatetype` and `type`, so there is no default \
         routing key; give --routing-key, such as '{{column}}'"
    )]
    NoRoutingKey,
    #[error("the content of the logical message is not a JSON object in UTF-8")]
    Garbled,
    #[error("column {name:?} {problem}; name another column, or change its type")]
    Unsuitable { name: String, problem: String },
    #[error("{{@topic}} and {{@key}} need --format debezium; give that, or name a column")]
    NoRouter,
}

/// Binding never fails as a whole. A table can change under a running relay, and a row that no
/// longer fits must still yield its id and key, to be parked in its key's order.
#[derive(Debug)]
pub struct Mapping {
    outbox: Option<i32>,
    columns: Vec<Column>,
    roles: [Bound<Option<usize>>; Role::ALL.len()],
    pub(crate) debezium: Option<Bound<Router>>,
    pub(crate) transient: bool,
    pub(crate) exchange: BoundTemplate,
    pub(crate) stream: Option<StreamRules<BoundTemplate>>,
    pub(crate) routing_key: BoundTemplate,
    pub(crate) content_type: String,
    pub(crate) not_before_zone: TimeZone,
    pub(crate) headers: Vec<(String, BoundTemplate)>,
    pub(crate) properties: Vec<(Property, BoundTemplate)>,
    pub(crate) filter: Vec<(Bound<usize>, Condition)>,
}

type Bound<T> = Result<T, MappingError>;
pub(crate) type BoundTemplate = Bound<Vec<Part<usize>>>;

impl Mapping {
    pub fn new(rules: &Rules, columns: Vec<Column>) -> Self {
        let layout = Layout::detect(&columns);
        let roles =
            Role::ALL.map(|role| bind_role(role, rules.columns.get(role), layout, &columns));
        let bind = |template: &Template, flag| template.bind(|name| find(&columns, name, flag));
        let payload = roles[Role::Payload as usize].clone().ok().flatten();
        let by_kind = match payload.map(|index| columns[index].kind) {
            _ if rules.debezium.is_some() => "",
            Some(ColumnKind::Json) => "application/json",
            Some(ColumnKind::Text) => "text/plain",
            Some(ColumnKind::Bytes | ColumnKind::Garbled) | None => "application/octet-stream",
        };
        let mut mapping = Self {
            outbox: rules.outbox,
            not_before_zone: rules.not_before_zone.clone().unwrap_or(TimeZone::UTC),
            debezium: None,
            transient: rules.transient,
            exchange: bind(
                &rules.exchange,
                if rules.stream.is_some() {
                    "--stream"
                } else {
                    "--exchange"
                },
            ),
            stream: rules.stream.as_ref().map(|stream| StreamRules {
                filter_value: stream
                    .filter_value
                    .as_ref()
                    .map(|text| bind(text, "--stream-filter-value")),
                filter_header: stream.filter_header.clone(),
                partition_by: stream
                    .partition_by
                    .as_ref()
                    .map(|text| bind(text, "--partition-by")),
                shape: stream.shape.clone(),
            }),
            routing_key: match &rules.routing_key {
                Some(template) => bind(template, "--routing-key"),
                None if rules.debezium.is_some() => Ok(Vec::new()),
                // A stream routes nothing by it.
                None if rules.stream.is_some() => {
                    default_routing_key(layout, &columns).or(Ok(Vec::new()))
                }
                None => default_routing_key(layout, &columns),
            },
            content_type: rules.content_type.as_deref().unwrap_or(by_kind).to_owned(),
            headers: rules
                .headers
                .iter()
                .map(|(name, text)| (name.clone(), bind(text, "--header")))
                .collect(),
            properties: rules
                .properties
                .iter()
                .map(|(name, text)| (*name, bind(text, "--property")))
                .collect(),
            filter: rules
                .filter
                .iter()
                .map(|test| (find(&columns, &test.column, "--filter"), test.clone()))
                .collect(),
            roles,
            columns,
        };
        mapping.debezium = rules.debezium.as_ref().map(|format| {
            let needed = |role: Role| {
                mapping.roles[role as usize]
                    .clone()
                    .map(Option::unwrap_or_default)
            };
            let key = mapping
                .index(Role::Key)
                .filter(|_| mapping.uses(&Part::Key));
            Router::new(
                format,
                &mapping.columns,
                [needed(Role::Id)?, needed(Role::Payload)?],
                key,
            )
        });
        mapping
    }

    /// Whether the rules fit the table.
    pub fn check(&self) -> Result<(), MappingError> {
        self.check_columns()?;
        if self.debezium.is_some() || self.uses(&Part::Topic) || self.uses(&Part::Key) {
            self.router()?;
        }
        self.roles.iter().try_for_each(is_bound)?;
        self.templates().try_for_each(is_bound)
    }

    /// Whether a row has what a message needs, but for its templates.
    pub(crate) fn check_columns(&self) -> Result<(), MappingError> {
        self.check_filterable()?;
        Role::OF_MESSAGE
            .iter()
            .try_for_each(|role| is_bound(&self.roles[*role as usize]))
    }

    pub(crate) fn check_filterable(&self) -> Result<(), MappingError> {
        if self
            .columns
            .first()
            .is_some_and(|column| column.kind == ColumnKind::Garbled)
        {
            return Err(MappingError::Garbled);
        }

        self.filter
            .iter()
            .try_for_each(|(index, _)| is_bound(index))
    }

    pub fn outbox(&self) -> Option<i32> {
        self.outbox
    }

    pub fn stream_shape(&self) -> Option<&StreamShape> {
        self.stream.as_ref().map(|stream| &stream.shape)
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn index(&self, role: Role) -> Option<usize> {
        *self.roles[role as usize].as_ref().ok()?
    }

    pub fn column(&self, role: Role) -> Option<&Column> {
        self.columns.get(self.index(role)?)
    }

    /// The filter, with each column's name as the table spells it.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.filter.iter().filter_map(|(index, condition)| {
            Some(Condition {
                column: self.columns[*index.as_ref().ok()?].name.clone(),
                ..condition.clone()
            })
        })
    }

    /// Whether an event depends on the column at `index`.
    pub fn reads(&self, index: usize) -> bool {
        Role::OF_MESSAGE
            .iter()
            .any(|role| self.index(*role) == Some(index))
            || self.uses(&Part::Column(index))
            || self.router().is_ok_and(|router| router.reads(index))
            || self.filter.iter().any(|(column, _)| *column == Ok(index))
    }

    pub(crate) fn router(&self) -> Result<&Router, MappingError> {
        let bound = self.debezium.as_ref().ok_or(MappingError::NoRouter)?;
        bound.as_ref().map_err(Clone::clone)
    }

    fn uses(&self, part: &Part<usize>) -> bool {
        self.templates().flatten().any(|parts| parts.contains(part))
    }

    fn templates(&self) -> impl Iterator<Item = &BoundTemplate> {
        let headers = self.headers.iter().map(|(_, template)| template);
        let properties = self.properties.iter().map(|(_, template)| template);
        [&self.exchange, &self.routing_key]
            .into_iter()
            .chain(self.stream.iter().flat_map(StreamRules::templates))
            .chain(headers)
            .chain(properties)
    }
}

fn is_bound<T>(bound: &Bound<T>) -> Result<(), MappingError> {
    bound.as_ref().map(drop).map_err(Clone::clone)
}

fn bind_role(
    role: Role,
    chosen: Option<&str>,
    layout: Layout,
    columns: &[Column],
) -> Result<Option<usize>, MappingError> {
    let usual = role.usual_names(layout);
    match (role, chosen) {
        (Role::Id | Role::Payload, name) => {
            find(columns, name.unwrap_or(usual[0]), role.flag()).map(Some)
        }
        (_, Some("")) => Ok(None),
        (_, Some(name)) => find(columns, name, role.flag()).map(Some),
        (_, None) => Ok(find_any(columns, usual)),
    }
}

fn default_routing_key(layout: Layout, columns: &[Column]) -> BoundTemplate {
    let indexes = layout
        .routing_columns(columns)
        .ok_or(MappingError::NoRoutingKey)?;
    let dotted = indexes
        .into_iter()
        .flat_map(|index| [Part::Text(".".into()), Part::Column(index)]);
    Ok(dotted.skip(1).collect())
}

pub(crate) fn find(
    columns: &[Column],
    name: &str,
    flag: &'static str,
) -> Result<usize, MappingError> {
    find_any(columns, &[name]).ok_or_else(|| {
        let names = || columns.iter().map(|column| column.name.as_str());
        let hint = match nearest(name, names()) {
            Some(near) => format!("did you mean {near:?}?"),
            None => format!("name one of {:?}", names().collect::<Vec<_>>()),
        };
        MappingError::NoSuchColumn {
            name: name.to_owned(),
            flag,
            hint,
        }
    })
}

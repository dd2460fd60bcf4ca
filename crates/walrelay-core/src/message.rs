//! The message that an event becomes.

use std::borrow::Cow;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::mapping::BoundTemplate;
use crate::unsendable::check_short;
use crate::{ColumnKind, Event, Property, Role, Route, Unsendable, headers, time};

/// Ten years, above which the broker closes the channel.
const MAX_EXPIRATION_MS: u64 = 315_360_000_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Message<'a> {
    pub route: Route<'a>,
    pub id: Cow<'a, str>,
    pub kind: Option<Cow<'a, str>>,
    /// Empty for none.
    pub content_type: Cow<'a, str>,
    pub timestamp: Option<SystemTime>,
    pub transient: bool,
    pub priority: Option<u8>,
    /// The other properties that templates have set.
    pub properties: Vec<(Property, Cow<'a, str>)>,
    /// Goes as the header `key`, in place of any other of that name.
    pub key: Option<&'a [u8]>,
    pub headers: Map<String, Value>,
    pub body: Cow<'a, [u8]>,
    /// What a stream's consumers can filter by.
    pub filter_value: Option<Cow<'a, str>>,
    /// Its hash chooses a super stream's partition.
    pub partition_key: Cow<'a, [u8]>,
}

impl Event {
    pub fn message<'a>(&'a self) -> Result<Message<'a>, Unsendable> {
        let mapping = &*self.mapping;
        mapping.check_columns()?;
        self.not_before()?;
        let id = mapping
            .index(Role::Id)
            .map_or(Ok(""), |index| self.required_text(index))?;
        let mut message = Message {
            route: self.route()?,
            id: id.into(),
            kind: None,
            content_type: mapping.content_type.as_str().into(),
            timestamp: None,
            transient: mapping.transient,
            priority: None,
            properties: Vec::new(),
            key: None,
            headers: Map::new(),
            body: Cow::default(),
            filter_value: None,
            partition_key: self.key().unwrap_or(id.as_bytes()).into(),
        };
        if mapping.debezium.is_some() {
            // Of the properties it has only the id, since a consumer may act on any other.
            let router = mapping.router()?;
            message.headers = router.headers(self)?;
            message.body = router.body(self)?.into();
        } else {
            let kind = mapping.index(Role::Type).map(|index| self.text(index));
            message.kind = kind.transpose()?.flatten().map(Cow::from);
            message.timestamp = Some(self.committed_at);
            message.key = self.key();
            message.headers = headers::parse(self.value(Role::Headers).unwrap_or_default())?;
            message.body = self.body()?;
        }
        for (name, template) in &mapping.headers {
            if let Some(text) = self.render_unless_null(template)? {
                message.headers.insert(name.clone(), text.into());
            }
        }
        for (property, template) in &mapping.properties {
            if let Some(text) = self.render_unless_null(template)? {
                message.set(*property, text)?;
            }
        }
        if let Some(stream) = &mapping.stream {
            let render = |template: &'a Option<_>| {
                template
                    .as_ref()
                    .map_or(Ok(None), |template| self.render_unless_null(template))
            };
            message.filter_value = match &stream.filter_header {
                Some(name) => message.header_text(name).map(Cow::from),
                None => render(&stream.filter_value)?,
            };
            check_short(
                "filter value",
                message.filter_value.as_deref().unwrap_or_default(),
            )?;
            if let Some(key) = render(&stream.partition_by)? {
                message.partition_key = key.into_owned().into_bytes().into();
            }
        }
        check_short("id", &message.id)?;
        check_short("type", message.kind.as_deref().unwrap_or_default())?;
        Ok(message)
    }

    fn body(&self) -> Result<Cow<'_, [u8]>, Unsendable> {
        let kind = self.mapping.column(Role::Payload).map(|column| column.kind);
        match (self.value(Role::Payload), kind) {
            (Some(text), Some(ColumnKind::Bytes)) => {
                let bytes = text
                    .strip_prefix(b"\\x")
                    .and_then(|digits| hex::decode(digits).ok());
                bytes.map(Cow::Owned).ok_or(Unsendable::NotHex)
            }
            (text, _) => Ok(text.unwrap_or_default().into()),
        }
    }

    fn render_unless_null<'a>(
        &'a self,
        template: &'a BoundTemplate,
    ) -> Result<Option<Cow<'a, str>>, Unsendable> {
        match self.render(template, None) {
            Err(Unsendable::Null(_)) => Ok(None),
            rendered => rendered.map(Some),
        }
    }
}

impl<'a> Message<'a> {
    /// As AMQP numbers it.
    pub fn delivery_mode(&self) -> u8 {
        if self.transient { 1 } else { 2 }
    }

    pub fn since_1970(&self) -> Option<Duration> {
        Some(
            self.timestamp?
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default(),
        )
    }

    /// None for a header that is absent or null.
    fn header_text(&self, name: &str) -> Option<String> {
        if let ("key", Some(key)) = (name, self.key) {
            return Some(String::from_utf8_lossy(key).into());
        }
        match self.headers.get(name)? {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    fn set(&mut self, property: Property, text: Cow<'a, str>) -> Result<(), Unsendable> {
        check_short(property.name(), &text)?;
        let invalid = |expected| Unsendable::BadValue {
            what: property.name(),
            text: text.to_string(),
            expected,
        };
        match property {
            Property::MessageId => self.id = text,
            Property::Type => self.kind = Some(text),
            Property::ContentType => self.content_type = text,
            Property::Timestamp => {
                self.timestamp =
                    Some(time::parse(&text, &TimeZone::UTC).ok_or_else(|| invalid("a time"))?)
            }
            Property::Priority => {
                self.priority = Some(
                    text.parse()
                        .map_err(|_| invalid("a number from 0 to 255"))?,
                )
            }
            Property::Expiration if !text.parse().is_ok_and(|ms: u64| ms <= MAX_EXPIRATION_MS) => {
                return Err(invalid("a number of milliseconds up to ten years"));
            }
            _ => self.properties.push((property, text)),
        }
        Ok(())
    }
}

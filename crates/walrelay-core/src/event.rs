//! An outbox row on its way.
//!
//! An event holds nothing but its row. The message is derived when it is published, so the window
//! stays small and a dead letter is retried through the mapping of the day.

use std::borrow::Cow;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::SystemTime;

use siphasher::sip::SipHasher13;

use crate::ledger::{KeyId, Label, Origin, RouteId};
use crate::mapping::BoundTemplate;
use crate::template::Part;
use crate::unsendable::check_short;
use crate::{Mapping, Role, Row, Unsendable, time};

#[derive(Clone, Debug)]
pub struct Event {
    pub mapping: Arc<Mapping>,
    pub row: Row,
    pub committed_at: SystemTime,
    pub reroute: Option<Arc<Reroute>>,
    /// For a dead letter, or a row that was read from the table for a stream.
    pub serial: Option<Serial>,
}

/// A number that was stored before the event was first published. Those of one run rise in the order
/// of publishing, and no other process ever starts the same run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Serial {
    pub run: i64,
    pub number: i64,
}

/// An operator's correction of a dead letter's route.
#[derive(Debug)]
pub struct Reroute {
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route<'a> {
    /// Or the stream.
    pub exchange: Cow<'a, str>,
    pub routing_key: Cow<'a, str>,
}

impl Event {
    pub fn new(mapping: Arc<Mapping>, row: Row, committed_at: SystemTime) -> Self {
        Self {
            mapping,
            row,
            committed_at,
            reroute: None,
            serial: None,
        }
    }

    /// For logs and dead letters, so it never fails.
    pub fn id(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.value(Role::Id).unwrap_or_default())
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.value(Role::Key)
    }

    pub fn label<P>(&self, origin: Origin<P>) -> Label<P> {
        let hash =
            |route: Route| stable_hash(&[route.exchange.as_bytes(), route.routing_key.as_bytes()]);
        Label {
            origin,
            key: self.key().map(|key| KeyId(stable_hash(&[key]))),
            // Events without a valid route share one id.
            route: RouteId(self.route().map_or(0, hash)),
            bytes: self.row.encoded().len(),
        }
    }

    pub fn route(&self) -> Result<Route<'_>, Unsendable> {
        let reroute = self.reroute.as_deref();
        let exchange = reroute.and_then(|reroute| reroute.exchange.as_deref());
        let routing_key = reroute.and_then(|reroute| reroute.routing_key.as_deref());
        let exchange = self.render(&self.mapping.exchange, exchange)?;
        let routing_key = self.render(&self.mapping.routing_key, routing_key)?;
        let what = if self.mapping.stream.is_some() {
            "stream"
        } else {
            "exchange"
        };
        check_short(what, &exchange)?;
        check_short("routing key", &routing_key)?;
        // The broker strips these when it declares an exchange, but not when it looks one up.
        if exchange.contains(['\r', '\n']) {
            return Err(Unsendable::ControlCharacter(what));
        }
        Ok(Route {
            exchange,
            routing_key,
        })
    }

    /// Whether the row passes the filter. One that the filter does not fit passes, to be parked.
    pub fn is_wanted(&self) -> bool {
        let passes = self.mapping.filter.iter().all(|(index, condition)| {
            index
                .as_ref()
                .is_ok_and(|index| condition.accepts(self.row.get(*index)))
        });
        passes || self.mapping.check_filterable().is_err()
    }

    /// The time before which it must not be sent.
    pub fn not_before(&self) -> Result<Option<SystemTime>, Unsendable> {
        let text = self
            .mapping
            .index(Role::NotBefore)
            .map_or(Ok(None), |index| self.text(index))?;
        let invalid = |text: &str| Unsendable::BadValue {
            what: "not-before column",
            text: text.to_owned(),
            expected: "a time",
        };
        text.map(|text| {
            time::parse(text, &self.mapping.not_before_zone).ok_or_else(|| invalid(text))
        })
        .transpose()
    }

    pub(crate) fn render<'a>(
        &'a self,
        template: &'a BoundTemplate,
        correction: Option<&'a str>,
    ) -> Result<Cow<'a, str>, Unsendable> {
        if let Some(correction) = correction {
            return Ok(correction.into());
        }
        let mut rendered = Cow::Borrowed("");
        for part in template.as_ref().map_err(Clone::clone)? {
            rendered += match part {
                Part::Text(text) => Cow::from(text),
                Part::Column(index) => self.required_text(*index)?.into(),
                Part::Topic => self.mapping.router()?.topic(self)?,
                Part::Key => self.mapping.router()?.key(self)?.into(),
            };
        }
        Ok(rendered)
    }

    pub(crate) fn value(&self, role: Role) -> Option<&[u8]> {
        self.row.get(self.mapping.index(role)?)
    }

    pub(crate) fn text(&self, index: usize) -> Result<Option<&str>, Unsendable> {
        let text = self.row.get(index).map(str::from_utf8).transpose();
        text.map_err(|_| Unsendable::NotText(self.column_name(index)))
    }

    pub(crate) fn required_text(&self, index: usize) -> Result<&str, Unsendable> {
        self.text(index)?
            .ok_or_else(|| Unsendable::Null(self.column_name(index)))
    }

    fn column_name(&self, index: usize) -> String {
        self.mapping.columns()[index].name.clone()
    }
}

/// Dead letters store these hashes, so the function must never change.
pub fn stable_hash(parts: &[&[u8]]) -> i64 {
    let mut hasher = SipHasher13::new();
    for part in parts {
        hasher.write(part);
        hasher.write(&[0]);
    }
    hasher.finish().cast_signed()
}

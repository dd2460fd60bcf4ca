//! What a row means and when it may be sent, free of sockets, clocks and WAL positions.
//!
//! A [`Mapping`] turns a [`Row`] into an [`Event`], and an event into a [`Message`].
//! The [`ledger`] decides which event goes next and how far the source may forget.

pub mod debezium;
mod event;
mod headers;
mod layout;
pub mod ledger;
mod logical;
mod mapping;
mod message;
mod property;
mod row;
mod rules;
mod shard;
mod suggest;
mod template;
mod time;
mod unsendable;

pub use event::{Event, Reroute, Route, Serial, stable_hash};
pub use headers::check_header_name;
pub use layout::{ColumnChoices, Layout, Role};
pub use logical::MessageReader;
pub use mapping::{Mapping, MappingError};
pub use message::Message;
pub use property::Property;
pub use row::{Column, ColumnKind, Declaration, Row};
pub use rules::{Condition, Rules, StreamRules, StreamShape};
pub use shard::Shard;
pub use suggest::nearest;
pub use template::{Template, TemplateError};
pub use unsendable::Unsendable;

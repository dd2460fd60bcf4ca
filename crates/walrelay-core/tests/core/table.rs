//! Builds mappings and events from a few words.

use std::sync::Arc;
use std::time::SystemTime;

use walrelay_core::{Column, ColumnKind, Event, Mapping, Row, Rules};

pub fn rules() -> Rules {
    Rules {
        exchange: "outbox".parse().unwrap(),
        ..Rules::default()
    }
}

pub fn routed_by(template: &str) -> Rules {
    Rules {
        routing_key: Some(template.parse().unwrap()),
        ..rules()
    }
}

/// `columns` is a list such as `id topic payload:json`.
pub fn mapping(rules: &Rules, columns: &str) -> Mapping {
    let column = |word: &str| {
        let (name, kind) = match word.split_once(':') {
            Some((name, "json")) => (name, ColumnKind::Json),
            Some((name, "bytea")) => (name, ColumnKind::Bytes),
            _ => (word, ColumnKind::Text),
        };
        Column::undeclared(name, kind)
    };
    Mapping::new(rules, columns.split(' ').map(column).collect())
}

pub fn event(mapping: Mapping, values: &[Option<&[u8]>]) -> Event {
    Event {
        mapping: Arc::new(mapping),
        row: Row::new(values.iter().copied()),
        committed_at: SystemTime::UNIX_EPOCH,
        reroute: None,
        serial: None,
    }
}

/// An event in which each column holds its own name, in angle brackets.
pub fn self_describing(rules: &Rules, columns: &str) -> Event {
    let texts: Vec<_> = columns.split(' ').map(|name| format!("<{name}>")).collect();
    let values: Vec<_> = texts.iter().map(|text| Some(text.as_bytes())).collect();
    event(mapping(rules, columns), &values)
}

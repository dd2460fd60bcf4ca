//! A message in AMQP 1.0's format, which is what a stream holds, laid out as RabbitMQ itself stores
//! an AMQP 0-9-1 message. The codec's own message owns every part, and so would copy each.

use bytes::BufMut;
use serde_json::Value;
use walrelay_core::{Message, Property};

const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const LIST: u8 = 0xD0;
const MAP: u8 = 0xD1;

#[derive(Clone, Copy)]
enum Field<'a> {
    Null,
    Bool(bool),
    Byte(u8),
    Long(i64),
    Double(f64),
    Milliseconds(u64),
    Binary(&'a [u8]),
    Text(&'a str),
    Symbol(&'a str),
}

/// Brokers before 3.13 look for the type and the app id in other places.
pub fn message(out: &mut Vec<u8>, message: &Message, is_recent: bool) {
    let property = |wanted| {
        let found = message
            .properties
            .iter()
            .rfind(|(property, _)| *property == wanted);
        found.map(|(_, text)| &**text)
    };
    let (kind, app_id) = (
        message.kind.as_deref().map(Field::Text),
        property(Property::AppId).map(Field::Text),
    );

    let mut annotations = Section::open(out, ANNOTATIONS, MAP);
    for (name, value) in [
        (
            "x-basic-delivery-mode",
            Some(Field::Byte(message.delivery_mode())),
        ),
        (
            "x-basic-expiration",
            property(Property::Expiration).map(Field::Text),
        ),
        ("x-basic-priority", message.priority.map(Field::Byte)),
        ("x-basic-type", kind.filter(|_| is_recent)),
        (
            "x-routing-key",
            unless_empty(&message.route.routing_key).map(Field::Text),
        ),
    ] {
        annotations.put_member(Field::Symbol(name), value);
    }
    annotations.close();

    let mut properties = Section::open(out, PROPERTIES, LIST);
    for field in [
        Some(Field::Text(&message.id)),
        property(Property::UserId).map(|user| Field::Binary(user.as_bytes())),
        None, // to
        None, // subject
        property(Property::ReplyTo).map(Field::Text),
        property(Property::CorrelationId).map(Field::Text),
        unless_empty(&message.content_type).map(Field::Symbol),
        property(Property::ContentEncoding).map(Field::Symbol),
        None, // expiry time
        message
            .since_1970()
            .map(|time| Field::Milliseconds(time.as_millis() as u64)),
        app_id.filter(|_| is_recent), // group id
    ] {
        properties.put(field.unwrap_or(Field::Null));
    }
    properties.close();

    let mut headers = Section::open(out, APPLICATION_PROPERTIES, MAP);
    for (name, value) in &message.headers {
        if name != "key" || message.key.is_none() {
            headers.put(Field::Text(name));
            headers.put_json(value);
        }
    }
    let key = message
        .key
        .map(|key| str::from_utf8(key).map_or(Field::Binary(key), Field::Text));
    headers.put_member(Field::Text("key"), key);
    if !is_recent {
        headers.put_member(Field::Text("x-basic-type"), kind);
        headers.put_member(Field::Text("x-basic-app-id"), app_id);
    }
    headers.close();

    out.put_slice(&[0, 0x53, DATA]);
    put(out, Field::Binary(&message.body));
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// A list or a map that is being written.
struct Section<'a> {
    out: &'a mut Vec<u8>,
    /// Where its size and its count go.
    start: usize,
    count: u32,
}

impl<'a> Section<'a> {
    fn open(out: &'a mut Vec<u8>, descriptor: u8, kind: u8) -> Self {
        out.put_slice(&[0, 0x53, descriptor, kind]);
        let start = out.len();
        out.put_u64(0);
        Self {
            out,
            start,
            count: 0,
        }
    }

    fn put(&mut self, field: Field) {
        put(self.out, field);
        self.count += 1;
    }

    fn put_member(&mut self, name: Field, value: Option<Field>) {
        if let Some(value) = value {
            self.put(name);
            self.put(value);
        }
    }

    /// A stream's headers cannot nest, so an array or an object goes as its JSON text.
    fn put_json(&mut self, json: &Value) {
        match (json, json.as_i64(), json.as_f64().filter(|_| json.is_f64())) {
            (_, Some(integer), _) => self.put(Field::Long(integer)),
            (_, _, Some(float)) => self.put(Field::Double(float)),
            (Value::Null, ..) => self.put(Field::Null),
            (Value::Bool(flag), ..) => self.put(Field::Bool(*flag)),
            (Value::String(text), ..) => self.put(Field::Text(text)),
            _ => self.put(Field::Text(&json.to_string())),
        }
    }

    fn close(self) {
        let size = self.out.len() - self.start - size_of::<u32>();
        let mut head = &mut self.out[self.start..];
        head.put_u32(size as u32);
        head.put_u32(self.count);
    }
}

fn put(out: &mut Vec<u8>, field: Field) {
    let mut fixed = |code: u8, bytes: [u8; 8]| {
        out.put_u8(code);
        out.put_slice(&bytes);
    };
    match field {
        Field::Long(integer) => fixed(0x81, integer.to_be_bytes()),
        Field::Double(float) => fixed(0x82, float.to_be_bytes()),
        Field::Milliseconds(time) => fixed(0x83, time.to_be_bytes()),
        Field::Null => out.put_u8(0x40),
        Field::Bool(flag) => out.put_u8(if flag { 0x41 } else { 0x42 }),
        Field::Byte(byte) => out.put_slice(&[0x50, byte]),
        Field::Binary(bytes) => put_sized(out, 0xA0, bytes),
        Field::Text(text) => put_sized(out, 0xA1, text.as_bytes()),
        Field::Symbol(text) => put_sized(out, 0xA3, text.as_bytes()),
    }
}

/// `code` is that of the form with a one-byte length.
fn put_sized(out: &mut Vec<u8>, code: u8, bytes: &[u8]) {
    if let Ok(length) = u8::try_from(bytes.len()) {
        out.put_slice(&[code, length]);
    } else {
        out.put_u8(code + 0x10);
        out.put_u32(bytes.len() as u32);
    }
    out.put_slice(bytes);
}

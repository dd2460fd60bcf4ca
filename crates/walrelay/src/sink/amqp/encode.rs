//! A message as AMQP frames. The mapping has checked every short string's length.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, FRAME_OVERHEAD};
use amq_protocol::protocol::{AMQPClass, basic};
use amq_protocol::types::{AMQPValue, FieldTable};
use serde_json::{Map, Number, Value};
use walrelay_core::{Message, Property, Unsendable};

use super::handshake::PUBLISHING;

pub fn frames<'a>(
    message: &'a Message,
    frame_max: usize,
) -> Result<impl Iterator<Item = AMQPFrame> + 'a, Unsendable> {
    let publish = basic::Publish {
        exchange: (*message.route.exchange).into(),
        routing_key: (*message.route.routing_key).into(),
        mandatory: true,
        immediate: false,
    };
    let header = AMQPContentHeader {
        class_id: basic::CLASS_ID,
        body_size: message.body.len() as u64,
        properties: properties(message),
    };
    let header = AMQPFrame::Header(PUBLISHING, header);
    // Headers cannot span frames, and the broker would close the whole connection.
    let size = header
        .serialized_len()
        .map_err(|error| Unsendable::BadHeaders(error.to_string()))? as usize;
    if size > frame_max {
        return Err(Unsendable::HeadersTooLarge {
            size,
            limit: frame_max,
        });
    }
    let body = message
        .body
        .chunks(frame_max - FRAME_OVERHEAD)
        .map(|chunk| AMQPFrame::Body(PUBLISHING, chunk.to_vec()));
    let method = AMQPFrame::Method(
        PUBLISHING,
        AMQPClass::Basic(basic::AMQPMethod::Publish(publish)),
    );
    Ok([method, header].into_iter().chain(body))
}

fn properties(message: &Message) -> basic::AMQPProperties {
    let mut properties = basic::AMQPProperties::default()
        .with_delivery_mode(message.delivery_mode())
        .with_message_id((*message.id).into());
    if !message.content_type.is_empty() {
        properties = properties.with_content_type((*message.content_type).into());
    }
    if let Some(time) = message.since_1970() {
        properties = properties.with_timestamp(time.as_secs());
    }
    if let Some(kind) = message.kind.as_deref() {
        properties = properties.with_type(kind.into());
    }
    if let Some(priority) = message.priority {
        properties = properties.with_priority(priority);
    }
    for (property, text) in &message.properties {
        let text = (**text).into();
        properties = match property {
            Property::ContentEncoding => properties.with_content_encoding(text),
            Property::CorrelationId => properties.with_correlation_id(text),
            Property::ReplyTo => properties.with_reply_to(text),
            Property::Expiration => properties.with_expiration(text),
            Property::UserId => properties.with_user_id(text),
            Property::AppId => properties.with_app_id(text),
            // These have fields of their own.
            Property::MessageId
            | Property::Type
            | Property::ContentType
            | Property::Timestamp
            | Property::Priority => properties,
        };
    }
    let mut headers = table(&message.headers);
    if let Some(key) = message.key {
        headers.insert("key".into(), AMQPValue::LongString(key.into()));
    }
    if headers.inner().is_empty() {
        properties
    } else {
        properties.with_headers(headers)
    }
}

fn table(members: &Map<String, Value>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, member) in members {
        table.insert(name.as_str().into(), value(member));
    }
    table
}

fn value(json: &Value) -> AMQPValue {
    match json {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(json) => number(json),
        Value::String(text) => AMQPValue::LongString(text.as_str().into()),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(value).collect::<Vec<_>>().into())
        }
        Value::Object(members) => AMQPValue::FieldTable(table(members)),
    }
}

/// A number that AMQP has no type for goes as its digits, rather than rounded.
fn number(json: &Number) -> AMQPValue {
    match (json.as_i64(), json.as_f64().filter(|_| json.is_f64())) {
        (Some(integer), _) => AMQPValue::LongLongInt(integer),
        (None, Some(float)) => AMQPValue::Double(float),
        (None, None) => AMQPValue::LongString(json.as_str().into()),
    }
}

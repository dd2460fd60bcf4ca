//! `preview`: the message that a row becomes, by the very mapping that `run` uses.

use std::io::{IsTerminal, Write, stdout};
use std::time::SystemTime;

use serde_json::{Map, Value, json};
use walrelay_core::{Event, Message, MessageReader};

use crate::config::{Options, PreviewArgs};
use crate::failure::{Failure, Result};
use crate::printable::{printable, printable_json};
use crate::store::Store;

pub async fn preview(options: &Options, args: &PreviewArgs) -> Result<()> {
    let event = match &args.row {
        Some(row) => given_row(options, args, row)?,
        None => stored_row(options, args).await?,
    };
    if !event.is_wanted() {
        return Err(Failure::NeedsOperator(
            "this row does not pass --filter, so it is no event".into(),
        ));
    }
    let parked = |problem| {
        Failure::NeedsOperator(format!("this row would be parked as unsendable: {problem}"))
    };
    let message = event.message().map_err(parked)?;
    if let Some(time) = event
        .not_before()
        .map_err(parked)?
        .filter(|time| *time > event.committed_at)
    {
        eprintln!(
            "It would be held until {}.",
            humantime::format_rfc3339_seconds(time)
        );
    }
    if args.json {
        print_json(&message, route(options, &message))
    } else {
        print_text(&message, route(options, &message))
    }
}

fn given_row(options: &Options, args: &PreviewArgs, row: &str) -> Result<Event> {
    let is_logical_message = args.of_table.is_none() && options.database.message_prefix.is_some();
    let outbox = if is_logical_message {
        &options.outbox
    } else {
        options.choose_outbox(args.of_table.as_deref())?
    };
    let (mapping, row) = MessageReader::new(outbox.rules(None)).read(row.as_bytes(), "preview");
    Ok(Event::new(mapping, row, SystemTime::now()))
}

async fn stored_row(options: &Options, args: &PreviewArgs) -> Result<Event> {
    let outbox = options.choose_outbox(args.of_table.as_deref())?;
    let store = Store::connect(&options.database, None).await?;
    let table = store.table(outbox, None).await?;
    table.check(options.database.source)?;
    store
        .read_row(&table, args.id.as_deref())
        .await?
        .ok_or_else(|| {
            Failure::NeedsOperator(format!(
                "{} has no such row; give the id of one, or make one up with --row",
                table.sql_name
            ))
        })
}

fn route(options: &Options, message: &Message) -> Map<String, Value> {
    let place = if options.goes_to_streams() {
        "stream"
    } else {
        "exchange"
    };
    without_nulls([
        (place, json!(message.route.exchange)),
        ("routing_key", json!(message.route.routing_key)),
        ("filter_value", json!(message.filter_value)),
    ])
}

fn without_nulls<'a>(members: impl IntoIterator<Item = (&'a str, Value)>) -> Map<String, Value> {
    let set = members.into_iter().filter(|(_, value)| !value.is_null());
    set.map(|(name, value)| (name.to_owned(), value)).collect()
}

fn properties(message: &Message) -> Map<String, Value> {
    let seconds = message.since_1970().map(|time| time.as_secs());
    let content_type = Some(&message.content_type).filter(|name| !name.is_empty());
    let usual = [
        ("message_id", json!(message.id)),
        ("type", json!(message.kind)),
        ("content_type", json!(content_type)),
        ("delivery_mode", json!(message.delivery_mode())),
        ("timestamp", json!(seconds)),
        ("priority", json!(message.priority)),
    ];
    let others = message
        .properties
        .iter()
        .map(|(property, text)| (property.name(), json!(text)));
    without_nulls(usual.into_iter().chain(others))
}

fn headers(message: &Message) -> Map<String, Value> {
    let key = message
        .key
        .map(|key| ("key".to_owned(), String::from_utf8_lossy(key).into()));
    message.headers.clone().into_iter().chain(key).collect()
}

fn print_json(message: &Message, route: Map<String, Value>) -> Result<()> {
    let mut whole = Value::from(route);
    whole["properties"] = properties(message).into();
    whole["headers"] = headers(message).into();
    match str::from_utf8(&message.body) {
        Ok(text) => whole["body"] = text.into(),
        Err(_) => whole["body_hex"] = hex::encode(&message.body).into(),
    }
    Ok(writeln!(stdout(), "{}", printable_json(&whole)?)?)
}

/// Into a pipe the body goes byte for byte, after an empty line.
fn print_text(message: &Message, route: Map<String, Value>) -> Result<()> {
    let mut out = stdout().lock();

    let headers = headers(message)
        .into_iter()
        .map(|(name, value)| (format!("header {name}"), value));
    for (name, value) in route.into_iter().chain(properties(message)).chain(headers) {
        writeln!(out, "{}", printable(&format!("{name}: {value}")))?;
    }
    writeln!(out)?;
    if out.is_terminal() {
        String::from_utf8_lossy(&message.body)
            .split('\n')
            .try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    } else {
        out.write_all(&message.body)?;
    }
    Ok(out.flush()?)
}

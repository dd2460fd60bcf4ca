//! Checks what a drain has left in the broker.

use anyhow::{Context, Result, ensure};
use lapin::options::BasicGetOptions;

use super::consumer::number_of;
use super::contestant::Contestant;
use super::destination::Destination;
use super::turn::Turn;
use super::workload::{ID_PREFIX, ROUTING_KEY, Workload};

pub async fn verify(turn: &Turn<'_>, destination: &mut Destination, events: u32) -> Result<()> {
    let found = if destination.sink.is_stream() {
        read_streams(turn.case.workload, destination, events)?
    } else {
        read_queue(turn, destination).await?
    };
    ensure!(found == events, "{found} messages came of {events} events");
    Ok(())
}

/// Counts the messages, and checks the first. Reading them all would take longer than the drain.
async fn read_queue(turn: &Turn<'_>, destination: &Destination) -> Result<u32> {
    let (case, channel) = (turn.case, &destination.amqp.channel);
    let first = channel.basic_get(case.sink.name().into(), BasicGetOptions { no_ack: true });
    let first = first.await?.context("the queue is empty")?;
    let (count, found) = (first.message_count + 1, &first.properties);
    if case.drop_in {
        // The differential test compares the messages of that format.
        return Ok(count);
    }
    let number = number_of(&first)?;
    ensure!(
        first.data == case.workload.payload().as_bytes()
            && first.routing_key.as_str() == ROUTING_KEY,
        "the first message has another body or routing key"
    );
    let headers = found.headers().clone().unwrap_or_default();
    for name in case.workload.header_names() {
        ensure!(
            headers.contains_key(&name),
            "the first message lacks {name}"
        );
    }
    // That keeps the publisher's message the same as walrelay's.
    if case.contestants.contains(&Contestant::Publisher) && !turn.contestant.is_debezium() {
        let committed_at = found.timestamp().unwrap_or_default();
        let expected = case.workload.properties(number, committed_at);
        ensure!(
            *found == expected,
            "the first message has {found:?}, and the benchmark expects {expected:?}"
        );
    }
    Ok(count)
}

/// Counts the messages. Each must be a whole event, and come after the last one of its key.
fn read_streams(workload: Workload, destination: &mut Destination, events: u32) -> Result<u32> {
    let (payload, id_length) = (workload.payload(), Workload::id(0).len());
    let mut last_of_key = vec![None; workload.keys.unwrap_or(1) as usize];
    let mut count = 0;
    let mut check = |message: &[u8]| {
        let id = message
            .windows(id_length)
            .find(|it| it.starts_with(ID_PREFIX.as_bytes()));
        let number = id.and_then(|id| Workload::number(str::from_utf8(id).ok()?));
        let number = number
            .filter(|it| *it < events)
            .context("a message has no event's id")?;
        ensure!(
            message.ends_with(payload.as_bytes()),
            "event {number} has another body"
        );
        let last = &mut last_of_key[workload.key_index(number).unwrap_or(0) as usize];
        ensure!(
            last.replace(number) < Some(number),
            "event {number} is repeated or late"
        );
        count += 1;
        Ok(())
    };
    for stream in destination.sink.queues() {
        if let Some(last) = destination.streams.last_chunk(stream)? {
            destination.streams.read(stream, [0, last], &mut check)?;
        }
    }
    Ok(count)
}

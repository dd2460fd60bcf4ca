//! The events that wait for a drain.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use anyhow::Result;
use tokio::sync::OnceCell;

use super::cases::Source;
use super::contestant::Contestant;
use super::decoder::Decoder;
use super::outbox::Outbox;
use super::publisher::Messages;
use super::running::Running;
use super::turn::Turn;
use super::workload::Workload;

pub struct Backlog {
    pub outbox: Outbox,
    /// What it consists of, if it can serve another turn.
    content: Option<(Workload, u32)>,
    messages: OnceCell<Arc<Messages>>,
    stream_bytes: OnceCell<u64>,
}

impl Backlog {
    /// `kept`, wound back, if it is the one asked for. Else a new one, which takes time to write.
    pub async fn provide(turn: &Turn<'_>, kept: Option<Self>) -> Result<Self> {
        let (case, events) = (turn.case, turn.events());
        // These drains leave nothing in the database but a position.
        let is_plain = case.source == Source::Inserts
            && case.flags.is_empty()
            && !(case.standby || case.workload.half_astray)
            && !matches!(turn.contestant, Contestant::Shards(_));
        let content = is_plain.then_some((case.workload, events));
        if let Some(kept) = kept.filter(|it| is_plain && it.content == content) {
            kept.outbox.rewind(turn.arena).await?;
            return Ok(kept);
        }
        let outbox = match case.source {
            Source::Inserts | Source::Messages => Outbox::set_up(turn).await?,
            Source::Backfill | Source::Replay => Outbox::create(turn).await?,
        };
        if is_plain {
            outbox.bookmark().await?;
        }
        outbox.write(0..events).await?;
        if !is_plain {
            outbox.client.batch_execute("analyze outbox").await?;
        }
        // walrelay's `init` is the first part of its backfill, and so is timed.
        let snapshot = case.source == Source::Backfill && turn.contestant.is_debezium();
        if snapshot || case.source == Source::Replay {
            turn.init().await;
        }
        Ok(Self {
            outbox,
            content,
            messages: OnceCell::new(),
            stream_bytes: OnceCell::new(),
        })
    }

    /// Does what a bare contestant needs beforehand, and returns what starts it.
    pub async fn prepare_bare(&self, turn: &Turn<'_>) -> Result<impl FnOnce() -> Running + use<>> {
        let (events, ports) = (turn.events(), turn.arena.ports(turn.case.link));
        let (mut messages, mut bytes) = (None, None);
        if turn.contestant != Contestant::Decoder {
            let encode = async || Messages::encode(turn.case.workload, events).map(Arc::new);
            messages = Some(self.messages.get_or_try_init(encode).await?.clone());
        }
        if turn.contestant != Contestant::Publisher {
            let measure = || self.outbox.stream_bytes();
            bytes = Some(*self.stream_bytes.get_or_try_init(measure).await?);
        }
        let discarded = Arc::new(AtomicU32::new(0));
        let counter = discarded.clone();
        let report = move |share| counter.store((share * f64::from(events)) as u32, Relaxed);
        let work = move || {
            let decoder = bytes
                .map(|it| Decoder::connect(ports.postgres, it))
                .transpose()?;
            match messages {
                Some(messages) => messages.publish(ports.amqp, decoder),
                None => decoder.map_or(Ok(()), |it| it.read_all(report)),
            }
        };
        Ok(|| Running::Bare(Some(thread::spawn(work)), discarded))
    }
}

//! The consumer's side: reads a queue or some streams, and tells the oracle what arrived.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::options::BasicAckOptions;
use lapin::types::{AMQPValue, FieldTable};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::wait::{POLL_INTERVAL, eventually};
use crate::{Amqp, Oracle, Task};

/// The oracle hears of every message; only this many are kept whole.
const MESSAGES_KEPT: usize = 20_000;
const PREFETCH: u16 = 1000;
const OFFSET: &str = "x-stream-offset";
const FENCE: &str = "fence";
const FENCE_TIMEOUT: Duration = Duration::from_secs(5);

/// A message as it first arrived.
#[derive(Clone, Debug)]
pub struct Message {
    /// 0 for the first event to arrive, 1 for the next.
    pub rank: usize,
    /// The queue or stream that held it.
    pub queue: String,
    pub exchange: String,
    pub routing_key: String,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&AMQPValue> {
        header(&self.properties, name)
    }
}

/// Consumes through broker restarts, until the last clone is dropped.
#[derive(Clone)]
pub struct Inbox {
    readers: Arc<[Reader]>,
    messages: Arc<Mutex<HashMap<String, Message>>>,
    task: Arc<Mutex<Option<Task>>>,
}

struct Reader {
    urls: Vec<String>,
    queue: String,
    /// Where a stream is to be read on. A queue has none.
    next_offset: Option<AtomicI64>,
    oracle: Oracle,
    messages: Arc<Mutex<HashMap<String, Message>>>,
    latest_fence: watch::Sender<u64>,
}

impl Inbox {
    /// An inbox that is paused. `urls` are the nodes of one cluster.
    pub fn new(urls: Vec<String>, queue: &str, oracle: &Oracle) -> Self {
        Self::of(&urls, &[queue.to_owned()], false, oracle)
    }

    /// The same for streams, each read from its start. They need not exist yet.
    pub fn of_streams(urls: Vec<String>, streams: &[String], oracle: &Oracle) -> Self {
        Self::of(&urls, streams, true, oracle)
    }

    fn of(urls: &[String], queues: &[String], are_streams: bool, oracle: &Oracle) -> Self {
        let messages = Arc::<Mutex<_>>::default();
        let readers = queues.iter().map(|queue| Reader {
            urls: urls.to_vec(),
            queue: queue.clone(),
            next_offset: are_streams.then(AtomicI64::default),
            oracle: oracle.clone(),
            messages: messages.clone(),
            latest_fence: watch::Sender::new(0),
        });
        Self {
            readers: readers.collect(),
            messages,
            task: Arc::default(),
        }
    }

    pub fn resume(&self) {
        let readers = self.readers.clone();
        self.task.lock().unwrap().get_or_insert_with(|| {
            Task::spawn(async move {
                join_all(readers.iter().map(Reader::keep_consuming)).await;
            })
        });
    }

    /// Lets messages pile up in the queue.
    pub fn pause(&self) {
        *self.task.lock().unwrap() = None;
    }

    /// Pauses, and goes back to the start of streams that are about to be deleted and made anew.
    pub fn rewind(&self) {
        self.pause();
        for offset in self.readers.iter().flat_map(|reader| &reader.next_offset) {
            offset.store(0, Ordering::SeqCst);
        }
    }

    /// Waits for the event with this id.
    pub async fn message(&self, id: &str) -> Message {
        let messages = &self.messages;
        let arrived = async || messages.lock().unwrap().contains_key(id);
        eventually(&format!("event {id} arrives"), arrived).await;
        messages.lock().unwrap()[id].clone()
    }

    /// What has arrived so far, in its order.
    pub fn messages(&self) -> Vec<Message> {
        let mut all: Vec<_> = self.messages.lock().unwrap().values().cloned().collect();
        all.sort_by_key(|message| message.rank);
        all
    }

    /// Reads everything that the queue holds now, by sending a fence through it. False if that did
    /// not work: the inbox is paused, or the broker is down, blocked or full.
    pub async fn catch_up(&self) -> bool {
        if self.task.lock().unwrap().is_none() {
            return false;
        }
        let passed = join_all(self.readers.iter().map(Reader::catch_up)).await;
        !passed.contains(&false)
    }
}

impl Reader {
    async fn catch_up(&self) -> bool {
        for url in &self.urls {
            if let Ok(Ok(true)) = timeout(FENCE_TIMEOUT, self.pass_fence(url)).await {
                return true;
            }
        }
        false
    }

    async fn keep_consuming(&self) {
        for url in self.urls.iter().cycle() {
            let _ = self.consume(url).await;
            sleep(5 * POLL_INTERVAL).await;
        }
    }

    async fn consume(&self, url: &str) -> lapin::Result<()> {
        let amqp = Amqp::try_connect(url).await?;
        amqp.channel.basic_qos(PREFETCH, Default::default()).await?;
        let queue = self.queue.as_str().into();
        let mut arguments = FieldTable::default();
        if let Some(offset) = &self.next_offset {
            let offset = AMQPValue::LongLongInt(offset.load(Ordering::SeqCst));
            arguments.insert(OFFSET.into(), offset);
        }
        let mut deliveries = amqp
            .channel
            .basic_consume(queue, "".into(), Default::default(), arguments)
            .await?;
        while let Some(delivery) = deliveries.next().await {
            let mut last_tag = self.record(delivery?);
            while let Some(Some(delivery)) = deliveries.next().now_or_never() {
                last_tag = self.record(delivery?);
            }
            // Acknowledged only once recorded, so that a broker crash loses nothing on this side.
            amqp.channel
                .basic_ack(last_tag, BasicAckOptions { multiple: true })
                .await?;
        }
        Ok(())
    }

    fn record(&self, delivery: Delivery) -> u64 {
        let Delivery {
            properties,
            data,
            delivery_tag,
            ..
        } = delivery;
        if let Some(next_offset) = &self.next_offset {
            let offset = header(&properties, OFFSET).and_then(AMQPValue::as_long_long_int);
            let offset = offset.expect("a stream's message has an offset");
            // After a leader change the broker may start the consumer again further back.
            if next_offset.fetch_max(offset + 1, Ordering::SeqCst) > offset {
                return delivery_tag;
            }
        }
        let id = properties
            .message_id()
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| debezium_id(&properties))
            .unwrap_or_default();
        if properties
            .app_id()
            .as_ref()
            .is_some_and(|app| app.as_str() == FENCE)
        {
            let number = id.parse().unwrap_or(0);
            self.latest_fence
                .send_modify(|latest| *latest = number.max(*latest));
            return delivery_tag;
        }
        match self.next_offset {
            Some(_) => self.oracle.appended(&self.queue, &id, &data),
            None => self.oracle.arrived(&id, &data, delivery.redelivered),
        }
        let mut messages = self.messages.lock().unwrap();
        let rank = messages.len();
        if rank < MESSAGES_KEPT {
            messages.entry(id).or_insert(Message {
                rank,
                queue: self.queue.clone(),
                exchange: delivery.exchange.to_string(),
                routing_key: delivery.routing_key.to_string(),
                properties,
                body: data,
            });
        }
        delivery_tag
    }

    /// Uses a connection of its own, since an alarm blocks any that publishes.
    async fn pass_fence(&self, url: &str) -> lapin::Result<bool> {
        // Counted for all inboxes, since a stream keeps the fences of earlier ones.
        static FENCES_SENT: AtomicU64 = AtomicU64::new(0);
        let number = FENCES_SENT.fetch_add(1, Ordering::SeqCst) + 1;
        let fence = BasicProperties::default()
            .with_app_id(FENCE.into())
            .with_message_id(number.to_string().into());
        let amqp = Amqp::try_connect(url).await?;
        amqp.channel.confirm_select(Default::default()).await?;
        let queue = self.queue.as_str().into();
        let sent = amqp
            .channel
            .basic_publish("".into(), queue, Default::default(), &[], fence);
        if !sent.await?.await?.is_ack() {
            return Ok(false);
        }
        Ok(self
            .latest_fence
            .subscribe()
            .wait_for(|latest| *latest >= number)
            .await
            .is_ok())
    }
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

/// Debezium sets no `message_id`, but a header with the id in quotes.
fn debezium_id(properties: &BasicProperties) -> Option<String> {
    let id = header(properties, "id")?.as_long_string()?;
    Some(id.to_string().replace('"', ""))
}

//! One round each of a shorter workload, with one thing changed from `usual`.

use super::headline::{LATENCY, ORDERS, QUORUM, STREAM};
use super::{Case, Kind, Link, Source};
use crate::bench::contestant::Contestant::{
    CommitOrder, Debezium, DebeziumAlone, Scraped, Walrelay,
};
use crate::bench::destination::Sink;
use crate::bench::metric::Metric::{Cpu, Memory, Rate, SlowestPage, Status};
use crate::bench::report::Basis::{Absolute, InCase, KeptBy, Of};
use crate::bench::report::Target;
use crate::bench::workload::Workload;

const USUAL: Case = Case {
    name: "usual",
    title: "The workload that the following cases vary",
    events: 120_000,
    contestants: &[Walrelay, Debezium],
    rounds: 1,
    targets: &[],
    ..QUORUM
};

const USUAL_STREAM: Case = Case {
    events: 300_000,
    contestants: &[Walrelay, DebeziumAlone],
    rounds: 1,
    targets: &[],
    ..STREAM
};

const BOTH_ORDERS: Case = Case {
    contestants: &[Walrelay, CommitOrder, Debezium],
    ..USUAL
};

const BACKFILL: Case = Case {
    name: "backfill",
    title: "Rows that are there before `init`; Debezium takes its snapshot",
    source: Source::Backfill,
    table: "alter table outbox add created_at timestamptz not null default clock_timestamp()",
    flags: &["--existing", "send"],
    properties: "debezium.source.snapshot.mode=initial",
    ..USUAL
};

const MARK: Case = Case {
    name: "mark",
    title: "Each delivered row is marked, and the time runs until the last mark",
    table: "alter table outbox add status text not null default 'pending',
            add created_at timestamptz not null default clock_timestamp();
        create index on outbox (id) where status = 'pending'",
    finished: Some(
        "select (select id from outbox where status = 'pending' order by id limit 1) is null",
    ),
    flags: &["--status-column", "status", "--after-confirm", "mark"],
    contestants: &[Walrelay],
    ..USUAL
};

const DROP_IN: Case = Case {
    drop_in: true,
    targets: &[
        Target::new(Rate, Of(Debezium), Some(1.5), None),
        Target::new(Memory, Of(Debezium), Some(1.0 / 40.0), None),
    ],
    ..USUAL
};

const fn payloads(name: &'static str, title: &'static str, bytes: usize, events: u32) -> Case {
    Case {
        name,
        title,
        events,
        workload: Workload {
            payload_bytes: bytes,
            per_transaction: Some(if bytes > 1_000_000 { 1 } else { 10 }),
            ..ORDERS
        },
        ..USUAL
    }
}

const fn keys(keys: Option<u32>) -> Workload {
    Workload { keys, ..ORDERS }
}

const fn transactions(per_transaction: Option<u32>) -> Workload {
    Workload {
        per_transaction,
        ..ORDERS
    }
}

#[rustfmt::skip]
pub static CASES: &[Case] = &[
    USUAL,
    Case { name: "tenfold", title: "Ten times the usual size", events: 10 * USUAL.events,
        targets: &[
            Target::new(Rate, InCase("usual"), Some(0.9), None),
            Target::new(Memory, InCase("usual"), Some(1.1), None),
        ],
        ..USUAL },
    payloads("payload-50b", "Payloads of 50 bytes", 50, USUAL.events),
    payloads("payload-4kb", "Payloads of 4 KB", 4_000, 50_000),
    payloads("payload-100kb", "Payloads of 100 KB", 100_000, 3_000),
    payloads("payload-10mb", "Payloads of 10 MB", 10_000_000, 30),
    Case { name: "singles", title: "One event a transaction", workload: transactions(Some(1)), ..USUAL },
    Case { name: "large", title: "One transaction of a million events",
        workload: transactions(None), events: 1_000_000,
        targets: &[
            Target::new(Memory, Absolute, Some(48.0), None),
            Target::new(Memory, InCase("usual"), None, Some(1.1)),
        ],
        ..USUAL },
    Case { name: "hot-key", title: "One key", workload: keys(Some(1)), events_by_key: Some(4_000), ..BOTH_ORDERS },
    Case { name: "ten-keys", title: "Ten keys", workload: keys(Some(10)), events_by_key: Some(25_000), ..BOTH_ORDERS },
    Case { name: "three-a-key", title: "Three events a key in each transaction",
        workload: Workload { per_key: 3, ..transactions(Some(9)) }, ..BOTH_ORDERS },
    Case { name: "no-key", title: "No key", workload: keys(None), ..USUAL },
    Case { name: "headers", title: "Twenty headers",
        workload: Workload { headers: 20, ..ORDERS }, events: 60_000, ..USUAL },
    Case { name: "tls", title: "TLS on both links", link: Link::Tls, ..USUAL },
    Case { name: "delay", title: "A round trip of 2 ms more on both links", link: Link::Delayed, ..USUAL },
    Case { name: "barrier", title: "A synchronous standby, which Debezium does not wait for", standby: true, ..USUAL },
    Case { name: "barrier-latency", title: "Latency with a synchronous standby, which Debezium does not wait for",
        standby: true, kind: Kind::Latency, ..USUAL },
    Case { name: "busy", title: "A busy database with a quiet outbox", kind: Kind::Busy,
        // Without these, Debezium holds all the WAL since its last event.
        properties: "debezium.source.lsn.flush.mode=connector_and_driver
            debezium.source.offset.flush.interval.ms=0
            debezium.source.status.update.interval.ms=1000",
        contestants: USUAL.contestants, rounds: 1, targets: &[], ..LATENCY },
    Case { name: "unroutable", title: "Half the events unroutable: walrelay parks them, Debezium loses them",
        workload: Workload { half_astray: true, ..ORDERS },
        properties: "debezium.sink.rabbitmq.routingKey.source=topic
            debezium.transforms.outbox.route.topic.replacement=$${routedByValue}.placed",
        ..USUAL },
    BACKFILL,
    Case { name: "replay", title: "Rows that `replay` asks for", source: Source::Replay,
        flags: &["--existing", "skip"], contestants: &[Walrelay], ..BACKFILL },
    MARK,
    Case { name: "poll", title: "Polling, and the time runs until the last mark",
        flags: &["--source", "poll", "--status-column", "status", "--after-confirm", "mark"], ..MARK },
    Case { name: "delete", title: "Each delivered row is deleted, and the time runs until the last is gone",
        finished: Some("select not exists (select from outbox)"),
        flags: &["--after-confirm", "delete"], contestants: &[Walrelay], ..USUAL },
    Case { name: "messages", title: "Logical messages in place of rows", source: Source::Messages,
        flags: &["--message-prefix", "outbox"],
        properties: "debezium.transforms=decode,outbox
            debezium.transforms.decode.type=io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent",
        ..USUAL },
    Case { name: "drop-in", title: "One properties file, with neither expansion nor schemas",
        properties: "debezium.format.schemas.enable=false", ..DROP_IN },
    Case { name: "drop-in-expanded", title: "One properties file, with expansion",
        properties: "debezium.format.schemas.enable=false
            debezium.transforms.outbox.table.expand.json.payload=true",
        ..DROP_IN },
    Case { name: "drop-in-schemas", title: "One properties file, with schemas",
        properties: "debezium.format.schemas.enable=true", ..DROP_IN },
    Case { name: "drop-in-both", title: "One properties file, with expansion and schemas",
        properties: "debezium.format.schemas.enable=true
            debezium.transforms.outbox.table.expand.json.payload=true",
        ..DROP_IN },
    Case { name: "stream-backfill", title: "Backfill into a stream",
        sink: Sink::Stream, events: 200_000, contestants: USUAL_STREAM.contestants, ..BACKFILL },
    Case { name: "stream-singles", title: "A stream, with one event a transaction",
        workload: transactions(Some(1)), ..USUAL_STREAM },
    Case { name: "stream-100kb", title: "A stream, with payloads of 100 KB",
        workload: Workload { payload_bytes: 100_000, ..ORDERS }, events: 3_000, ..USUAL_STREAM },
    Case { name: "stream-hot-key", title: "A stream, with one key", workload: keys(Some(1)), ..USUAL_STREAM },
    Case { name: "stream-tls", title: "A stream, with TLS on both links", link: Link::Tls, ..USUAL_STREAM },
    Case { name: "stream-delay", title: "A stream, with a round trip of 2 ms more on both links",
        link: Link::Delayed, ..USUAL_STREAM },
    Case { name: "scraping", title: "With and without a scrape a second",
        contestants: &[Walrelay, Scraped],
        targets: &[
            Target::new(Rate, KeptBy(Scraped), Some(0.98), None),
            Target::new(Cpu, KeptBy(Scraped), None, None),
        ],
        ..USUAL },
    Case { name: "letters", title: "Status and console over many dead letters", kind: Kind::Letters,
        sink: Sink::Classic, events: 1_000_000, contestants: &[Walrelay],
        targets: &[
            Target::new(Status, Absolute, Some(200.0), None),
            Target::new(SlowestPage, Absolute, Some(200.0), None),
        ],
        ..USUAL },
];

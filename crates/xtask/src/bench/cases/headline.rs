//! The standard workload at full length, three times over.

use super::{Case, Kind, Link, Source};
use crate::bench::contestant::Contestant::{
    Debezium, DebeziumAlone, Decoder, Publisher, PublisherAndDecoder, Shards, Walrelay,
};
use crate::bench::destination::Sink;
use crate::bench::metric::Metric::{Cpu, FirstEvent, Median, Memory, P99, Rate, WarmCpu, WarmRate};
use crate::bench::report::Basis::{Absolute, Of};
use crate::bench::report::Target;
use crate::bench::workload::Workload;

pub const ORDERS: Workload = Workload {
    payload_bytes: 256,
    keys: Some(10_000),
    per_key: 1,
    per_transaction: Some(10),
    headers: 0,
    half_astray: false,
};

pub const QUORUM: Case = Case {
    name: "quorum",
    title: "Drain into a quorum queue",
    kind: Kind::Drain,
    source: Source::Inserts,
    sink: Sink::Quorum,
    link: Link::Plain,
    workload: ORDERS,
    events: 500_000,
    events_by_key: None,
    standby: false,
    table: "",
    finished: None,
    flags: &[],
    properties: "",
    drop_in: false,
    contestants: &[Walrelay, Debezium, Publisher, PublisherAndDecoder],
    rounds: 3,
    targets: &[
        Target::new(Rate, Of(Debezium), Some(1.6), Some(2.0)),
        Target::new(WarmRate, Of(Debezium), None, None),
        Target::new(Rate, Of(Publisher), None, Some(0.95)),
        Target::new(Rate, Of(PublisherAndDecoder), None, None),
        Target::new(Cpu, Of(Debezium), Some(1.0 / 8.0), Some(1.0 / 15.0)),
        Target::new(WarmCpu, Of(Debezium), None, None),
        Target::new(Memory, Absolute, Some(32.0), Some(16.0)),
    ],
};

pub const STREAM: Case = Case {
    name: "stream",
    title: "Drain into a stream",
    sink: Sink::Stream,
    contestants: &[Walrelay, DebeziumAlone, Decoder],
    targets: &[
        Target::new(Rate, Of(DebeziumAlone), Some(3.0), None),
        Target::new(WarmRate, Of(DebeziumAlone), None, None),
        Target::new(Rate, Of(Decoder), None, Some(0.85)),
        Target::new(Memory, Absolute, None, Some(48.0)),
    ],
    ..QUORUM
};

pub const LATENCY: Case = Case {
    name: "latency",
    title: "Insert to consumer through a quorum queue",
    kind: Kind::Latency,
    contestants: &[Walrelay, Debezium, Publisher],
    targets: &[
        Target::new(Median, Of(Debezium), Some(1.0 / 3.0), Some(0.25)),
        Target::new(P99, Of(Debezium), Some(0.5), Some(0.25)),
    ],
    ..QUORUM
};

const START: Case = Case {
    name: "start",
    title: "Start to first event in a quorum queue, and idle CPU",
    kind: Kind::Start,
    contestants: &[Walrelay, Debezium],
    targets: &[Target::new(FirstEvent, Absolute, Some(100.0), None)],
    ..QUORUM
};

pub static CASES: &[Case] = &[
    QUORUM,
    Case {
        name: "classic",
        title: "Drain into a classic queue",
        sink: Sink::Classic,
        ..QUORUM
    },
    STREAM,
    Case {
        name: "super-stream",
        title: "Drain into a super stream of three partitions",
        sink: Sink::SuperStream,
        ..STREAM
    },
    Case {
        name: "shards",
        title: "Drain into one stream by one, two and four relays; each figure is their sum",
        contestants: &[Walrelay, Shards(2), Shards(4)],
        targets: &[],
        ..STREAM
    },
    LATENCY,
    Case {
        name: "stream-latency",
        title: "Insert to consumer through a stream; the consumer and Debezium speak AMQP to it",
        sink: Sink::Stream,
        contestants: &[Walrelay, Debezium],
        ..LATENCY
    },
    START,
    Case {
        name: "stream-start",
        title: "Start to first event in a stream, and idle CPU",
        sink: Sink::Stream,
        contestants: &[Walrelay],
        ..START
    },
];

//! Runs the real `walrelay` binary between real servers, and judges what it delivers.
//!
//! ```text
//! Writer ─► Postgres ─► Proxy ─► Relay ─► Proxy ─► RabbitMq ─► Inbox
//!    └───────────────────────► Oracle ◄──────────────────────────┘
//! ```
//!
//! A [`Scenario`] wires all of that up, so that a test is one set-up, its faults and one check:
//!
//! ```ignore
//! #[tokio::test]
//! async fn a_cut_link_loses_nothing() {
//!     let scenario = Scenario::start().await;
//!     let _relay = scenario.run(&[]).await;
//!     scenario.commit(&Event::many(1000, 10)).await;
//!     scenario.broker_link.cut();
//!     scenario.check().await;
//! }
//! ```
//!
//! | Part | Job |
//! |---|---|
//! | [`Scenario`], [`Setup`] | A database, an exchange and a queue or streams of its own, on shared servers or on those it is given |
//! | [`Postgres`], [`RabbitMq`] | Private servers, for tests that restart or reconfigure one |
//! | [`PgBouncer`] | A pooler in front of a server |
//! | [`install`] | Finds or installs their programs |
//! | [`interpreters`] | Finds or installs PHP and Python for the examples |
//! | [`Proxy`] | Cuts, refuses, freezes, holds, throttles and balances a link |
//! | [`Invocation`], [`Relay`] | The binary, as one command or as a running process |
//! | [`Event`], [`Writer`] | The application: commits rows and tells the oracle |
//! | [`Amqp`], [`Inbox`] | The consumer: declares queues and streams, reads them and tells the oracle |
//! | [`Http`], [`Browser`], [`tools`] | Clients of `--listen`, and the programs that those need |
//! | [`Oracle`] | The verdict |
//! | [`peer`] | The real Debezium |
//! | [`Authority`] | Certificates |
//! | [`eventually`] | Waits on a condition |
//!
//! Whatever must work panics if it does not; only what a fault may break returns a `Result`.
//! Every [`Process`] and [`Scratch`] folder ends with its owner, also when this process is killed.
//!
//! | Variable | Chooses | Default |
//! |---|---|---|
//! | `TEST_POSTGRES` | a major version, such as `14` | the newest one installed |
//! | `TEST_RABBITMQ` | a release series, such as `3.10` | the newest one installed |
//! | `TEST_SCREENSHOTS` | a folder for pictures of the console | none |
//! | `TEST_BINARY` | the `walrelay` to test | `target/debug/walrelay` |

mod amqp;
mod browser;
mod certificates;
mod event;
mod http;
mod inbox;
pub mod interpreters;
mod oracle;
pub mod peer;
mod port;
mod process;
mod proxy;
mod relay;
mod scenario;
mod scratch;
mod servers;
mod slot_watch;
pub mod tools;
mod wait;
mod writer;

pub use amqp::{Amqp, Queue};
pub use browser::Browser;
pub use certificates::{Authority, Identity};
pub use event::Event;
pub use http::{Http, Reply};
pub use inbox::{Inbox, Message};
pub use nix::sys::signal::Signal;
pub use oracle::{Oracle, Report, Violation};
pub use port::Port;
pub use process::Process;
pub use proxy::{Direction, Proxy};
pub use relay::{BINARY_VARIABLE, Invocation, Output, Relay, binary};
pub use scenario::{Scenario, Setup};
pub use scratch::Scratch;
pub use servers::install;
pub use servers::pgbouncer::PgBouncer;
pub use servers::postgres::{Postgres, PostgresOptions, Shutdown, connect};
pub use servers::rabbitmq::{RabbitMq, RabbitMqOptions};
pub use wait::{PATIENCE, Task, eventually, within};
pub use writer::Writer;

//! What can go wrong. Each fault is over, and mended, when its injection returns.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use tokio::time::{sleep, timeout};
use walrelay_tests::{Direction, PATIENCE, Proxy, RabbitMq, Scenario, Shutdown, Signal};

use super::load::FLAKY_TOPIC;
use super::rig::{Host, Rig, ensure_runs};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Terminate,
    Suspend,
    Cut(Side),
    Freeze(Side),
    PostgresCrash,
    FollowerCrash,
    LeaderCrash,
    LeaderChange,
    Alarm,
    DiskAlarm,
    Unroutable,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    Database,
    Broker,
}

/// Deals every fault once before any comes again, so that a short run has all kinds.
pub struct Deck {
    kinds: Vec<Fault>,
    left: Vec<Fault>,
}

#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<Fault, usize>>);

impl Deck {
    /// A stream gets more kills, since those are what could repeat an event there.
    pub fn cheap(streams: bool) -> Self {
        let more: &[_] = if streams { &[Fault::Kill; 4] } else { &[] };
        Self::of(
            more,
            &[
                Fault::Kill,
                Fault::Terminate,
                Fault::Suspend,
                Fault::Cut(Side::Database),
                Fault::Cut(Side::Broker),
                Fault::Freeze(Side::Database),
                Fault::Freeze(Side::Broker),
            ],
        )
    }

    pub fn of_servers(streams: bool) -> Self {
        let more: &[_] = if streams {
            &[Fault::PostgresCrash, Fault::LeaderChange, Fault::DiskAlarm]
        } else {
            &[Fault::Alarm, Fault::Unroutable]
        };
        Self::of(
            more,
            &[
                Fault::PostgresCrash,
                Fault::FollowerCrash,
                Fault::LeaderCrash,
            ],
        )
    }

    fn of(more: &[Fault], usual: &[Fault]) -> Self {
        let (kinds, left) = ([usual, more].concat(), Vec::new());
        Self { kinds, left }
    }

    pub fn draw(&mut self, rng: &mut Rng) -> Fault {
        if self.left.is_empty() {
            self.left.extend(&self.kinds);
        }
        self.left.swap_remove(rng.usize(..self.left.len()))
    }
}

impl Tally {
    pub fn total(&self) -> usize {
        self.0.borrow().values().sum()
    }

    pub fn kills(&self) -> usize {
        let kills = [
            Fault::Kill,
            Fault::PostgresCrash,
            Fault::FollowerCrash,
            Fault::LeaderCrash,
        ];
        let counts = self.0.borrow();
        kills.iter().filter_map(|kind| counts.get(kind)).sum()
    }

    pub fn by_kind(&self) -> BTreeMap<Fault, usize> {
        self.0.borrow().clone()
    }
}

impl Fault {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kill => "relay killed",
            Self::Terminate => "relay stopped with SIGTERM",
            Self::Suspend => "relay suspended with SIGSTOP",
            Self::Cut(Side::Database) => "database link cut",
            Self::Cut(Side::Broker) => "broker link cut",
            Self::Freeze(Side::Database) => "database link frozen",
            Self::Freeze(Side::Broker) => "broker link frozen",
            Self::PostgresCrash => "Postgres crashed",
            Self::FollowerCrash => "broker crashed, with a follower",
            Self::LeaderCrash => "broker crashed, with the leader",
            Self::LeaderChange => "stream restarted on another node",
            Self::Alarm => "memory alarm",
            Self::DiskAlarm => "disk alarm",
            Self::Unroutable => "route unbound",
        }
    }

    pub async fn inject(self, rig: &Rig, tally: &Tally, mut rng: Rng) -> Result<()> {
        *tally.0.borrow_mut().entry(self).or_default() += 1;
        let scenario = &rig.scenario;
        // Staggers the faults of one round, each of which picks its victim when its time comes.
        sleep(Duration::from_millis(rng.u64(..150))).await;
        let host = rig.hosts_by_role()[usize::from(rng.u32(..8) == 0)];
        match self {
            Self::Kill => replace_relay(host, scenario, Signal::SIGKILL).await?,
            Self::Terminate => replace_relay(host, scenario, Signal::SIGTERM).await?,
            Self::Suspend => {
                let relay = host.relay.lock().await;
                relay.signal(Signal::SIGSTOP);
                sleep(spell(&mut rng)).await;
                relay.signal(Signal::SIGCONT);
            }
            Self::Cut(side) => side.links(host).iter().for_each(Proxy::cut),
            Self::Freeze(side) => freeze(side.links(host), &mut rng).await,
            Self::PostgresCrash => scenario.postgres.restart(Shutdown::Immediate).await,
            Self::FollowerCrash | Self::LeaderCrash => {
                let node = queue_member(scenario, self == Self::LeaderCrash, &mut rng).await?;
                node.kill().await;
                sleep(spell(&mut rng)).await;
                node.start().await;
            }
            Self::LeaderChange => {
                let node = queue_member(scenario, false, &mut rng).await?;
                let restart = [
                    "restart_stream",
                    &scenario.queue,
                    "--preferred-leader-node",
                    &node.node_name(),
                ];
                node.tool("rabbitmq-streams", &restart).await;
            }
            Self::Alarm | Self::DiskAlarm => {
                let (command, raising, usual) = match self {
                    Self::Alarm => ("set_vm_memory_high_watermark", "0", "0.6"),
                    _ => ("set_disk_free_limit", "1000000GB", "50MB"),
                };
                let node = &scenario.brokers[rng.usize(..scenario.brokers.len())];
                node.ctl(&[command, raising]).await;
                sleep(spell(&mut rng)).await;
                node.ctl(&[command, usual]).await;
            }
            Self::Unroutable => {
                let unbound = unbind_for(scenario, Duration::from_millis(rng.u64(300..5000)));
                (timeout(PATIENCE, unbound).await).context("the broker does not answer")?;
            }
        }
        Ok(())
    }
}

impl Side {
    fn links(self, host: &Host) -> &[Proxy] {
        match self {
            Self::Database => slice::from_ref(&host.links.database),
            Self::Broker => &host.links.brokers,
        }
    }
}

/// Most are over before anyone gives up on the link. Some outlast the relay's timeout.
fn spell(rng: &mut Rng) -> Duration {
    Duration::from_millis(match rng.u32(..6) {
        0 => rng.u64(1800..3200),
        _ => rng.u64(20..400),
    })
}

async fn replace_relay(host: &Host, scenario: &Scenario, signal: Signal) -> Result<()> {
    let mut relay = host.relay.lock().await;
    ensure_runs(&relay)?;
    relay.signal(signal);
    let code = relay.exit().await.code;
    let expected = match signal {
        Signal::SIGKILL => 128 + signal as i32,
        _ => 0,
    };
    ensure!(
        code == expected,
        "relay {} ended with status {code} after {signal}",
        relay.id()
    );
    *relay = host.launch(scenario).await;
    Ok(())
}

/// Holds one direction or both. In the end what was held arrives late, or is lost.
async fn freeze(links: &[Proxy], rng: &mut Rng) {
    let hold: fn(&Proxy) = match rng.u32(..3) {
        0 => |link| link.hold(Direction::ToServer),
        1 => |link| link.hold(Direction::ToClient),
        _ => Proxy::freeze,
    };
    links.iter().for_each(hold);
    sleep(spell(rng)).await;
    if rng.bool() {
        links.iter().for_each(Proxy::cut);
    }
    links.iter().for_each(Proxy::heal);
}

async fn queue_member<'a>(
    scenario: &'a Scenario,
    is_leader: bool,
    rng: &mut Rng,
) -> Result<&'a RabbitMq> {
    let listing = scenario.brokers[0].ctl(&["list_queues", "leader"]).await;
    let mut nodes: Vec<_> = scenario.brokers.iter().collect();
    rng.shuffle(&mut nodes);
    let mut nodes = nodes.into_iter();
    let found = nodes.find(|node| listing.contains(&node.node_name()) == is_leader);
    Ok(found.with_context(|| format!("the queue has no leader: {listing}"))?)
}

async fn unbind_for(scenario: &Scenario, duration: Duration) {
    let amqp = scenario.amqp().await;
    amqp.unbind(&scenario.queue, &scenario.exchange, FLAKY_TOPIC)
        .await;
    sleep(duration).await;
    scenario.bind(FLAKY_TOPIC).await;
}

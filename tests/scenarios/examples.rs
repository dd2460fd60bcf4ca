//! The programs in examples/, from an order to its charge.

mod inbox;

use std::path::{Path, PathBuf};
use std::process::Command;

use tokio_postgres::Client;
use walrelay_tests::*;

use self::inbox::INBOX;

pub fn example(name: &str) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.join("../examples").join(name)
}

struct Language {
    interpreter: PathBuf,
    orders: &'static str,
    billing: &'static str,
}

fn php() -> Language {
    Language {
        interpreter: interpreters::php().unwrap(),
        orders: "php/orders.php",
        billing: "php/billing.php",
    }
}

fn python() -> Language {
    Language {
        interpreter: interpreters::python(&example("python/requirements.txt")).unwrap(),
        orders: "python/orders.py",
        billing: "python/billing.py",
    }
}

/// The order service in the scenario's database, and the consumer in one of its own.
struct Shop {
    scenario: Scenario,
    language: Language,
    /// The name of the consumer's database and of its queue.
    billing: String,
    charges: Client,
    scratch: Scratch,
}

impl Shop {
    async fn open(language: Language) -> Self {
        let setup = Setup {
            schema: include_str!("../../examples/orders.sql"),
            bindings: &[],
            consume: false,
            ..Setup::default()
        };
        let scenario = setup.start().await;
        let billing = format!("{}_billing", scenario.database);
        scenario.sql(&format!("create database {billing}")).await;
        let charges = scenario.postgres.connect(&billing).await;
        for script in [INBOX, include_str!("../../examples/billing.sql")] {
            charges.batch_execute(script).await.unwrap();
        }
        Self {
            scenario,
            language,
            billing,
            charges,
            scratch: Scratch::new("example"),
        }
    }

    fn spawn(&self, script: &str, database: &str, arguments: &[String]) -> Process {
        let mut command = Command::new(&self.language.interpreter);
        command
            .arg(example(script))
            .args(arguments)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.scenario.postgres.port().to_string())
            .env("PGUSER", "postgres")
            .env("PGDATABASE", database)
            .env("BROKER_URL", self.scenario.brokers[0].url())
            .env("EXCHANGE", &self.scenario.exchange)
            .env("QUEUE", &self.billing);
        Process::spawn(&mut command, &self.scratch, Signal::SIGKILL)
    }

    fn start_adding(&self, items: &[String]) -> Process {
        self.spawn(self.language.orders, &self.scenario.database, items)
    }

    async fn add(&self, items: &[&str]) {
        let items: Vec<_> = items.iter().map(ToString::to_string).collect();
        succeeds(&self.start_adding(&items)).await;
    }

    async fn start_consumer(&self) -> Process {
        let consumer = self.spawn(self.language.billing, &self.billing, &[]);
        prints(&consumer, "waiting for orders").await;
        consumer
    }

    async fn until_charged(&self, consumer: &Process, count: i64) {
        eventually(&format!("{count} items are charged"), async || {
            assert!(consumer.status().is_none(), "{}", consumer.output());
            let sql = "select count(*) from charges";
            let charged: i64 = self.charges.query_one(sql, &[]).await.unwrap().get(0);
            charged >= count
        })
        .await;
    }

    async fn billed(&self, sql: &str) -> Vec<String> {
        let rows = self.charges.query(sql, &[]).await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }

    /// Asserts that each order is charged its total, and returns the totals.
    async fn agreed_totals(&self) -> Vec<String> {
        let ordered = "select id || ':' || total_cents from orders order by id";
        let charged = "select order_id || ':' || sum(cents) from charges
            group by order_id order by order_id";
        let totals = self.scenario.sql(ordered).await;
        assert_eq!(self.billed(charged).await, totals);
        totals
    }
}

async fn succeeds(process: &Process) {
    assert!(process.wait().await.success(), "{}", process.output());
}

async fn prints(process: &Process, phrase: &str) {
    eventually(&format!("the example prints {phrase:?}"), async || {
        assert!(process.status().is_none(), "{}", process.output());
        process.stdout().contains(phrase)
    })
    .await;
}

/// Two writers contend for a few orders, and each round kills the relay and the consumer.
async fn each_item_is_charged_once_and_in_order(language: Language, seed: u64) {
    const ROUNDS: i64 = 4;
    const ITEMS_A_ROUND: i64 = 120;
    let mut random = fastrand::Rng::with_seed(seed);
    let shop = Shop::open(language).await;
    let scenario = &shop.scenario;
    let mut consumer = shop.start_consumer().await;
    let mut relay = scenario.run(&[]).await;
    // Keeps the relay behind the writers, so that a kill finds it at work.
    scenario.broker_link.throttle(40_000);

    for round in 0..ROUNDS {
        let writers = [(); 2].map(|()| {
            let item = |_| format!("{}:{}", random.u8(1..=5), random.u16(1..));
            shop.start_adding(&(0..ITEMS_A_ROUND / 2).map(item).collect::<Vec<_>>())
        });
        let mut kills = [true, false].map(|is_relay| (random.i64(1..ITEMS_A_ROUND), is_relay));
        kills.sort_unstable();
        for (moment, is_relay) in kills {
            let charged = round * ITEMS_A_ROUND + moment;
            shop.until_charged(&consumer, charged).await;
            if is_relay {
                relay.kill().await;
                relay = scenario.run(&[]).await;
            } else {
                consumer.signal(Signal::SIGKILL);
                consumer = shop.start_consumer().await;
            }
        }
        for writer in &writers {
            succeeds(writer).await;
        }
    }

    // The kills above very likely make duplicates. One between delivery and confirm is sure to.
    let items = ROUNDS * ITEMS_A_ROUND;
    shop.until_charged(&consumer, items).await;
    scenario.broker_link.hold(Direction::ToClient);
    shop.add(&["6:100"]).await;
    shop.until_charged(&consumer, items + 1).await;
    relay.kill().await;
    scenario.broker_link.cut();
    scenario.broker_link.heal();
    let _relay = scenario.run(&[]).await;
    let unconfirmed = "select id from outbox where key = '6'";
    let unconfirmed = scenario.value(unconfirmed).await;
    prints(&consumer, &format!("skipped {unconfirmed}")).await;

    let written =
        "select id || ' v' || n from orders, generate_series(1, version) n order by id, n";
    let applied = "select order_id || ' v' || version from charges order by order_id, id";
    let applied = shop.billed(applied).await;
    assert_eq!(applied, scenario.sql(written).await);
    assert_eq!(i64::try_from(applied.len()), Ok(items + 1));
    shop.agreed_totals().await;
}

#[tokio::test]
async fn in_php_each_item_is_charged_once_and_in_order_through_kills() {
    each_item_is_charged_once_and_in_order(php(), 1).await;
}

#[tokio::test]
async fn in_python_each_item_is_charged_once_and_in_order_through_kills() {
    each_item_is_charged_once_and_in_order(python(), 2).await;
}

#[tokio::test]
async fn the_compensation_takes_a_discarded_item_off_its_order() {
    let shop = Shop::open(php()).await;
    let scenario = &shop.scenario;
    let compensation = include_str!("../../examples/compensation.sql");
    scenario.sql(compensation).await;
    // The consumer has never run, so no queue is bound.
    let relay = scenario.run(&["--unroutable-grace", "0s"]).await;
    shop.add(&["7:1200", "7:350", "7:40", "8:900"]).await;
    let parked = async || scenario.dead_letters().await.len() == 4;
    eventually("all four are parked", parked).await;
    relay.stop().await;

    let item = "select id from outbox where payload ->> 'cents' = '350'";
    let item = scenario.value(item).await;
    let discard = async || {
        let command = scenario.walrelay(&["dead-letters", "discard", &item]);
        let command = command.args(&["--compensate", "take_back_item"]);
        command.output().await
    };
    scenario.sql("update orders set id = -id").await;
    discard().await.failure(1, &["belongs to no order"]);
    scenario.sql("update orders set id = -id").await;
    discard().await.success();

    let consumer = shop.start_consumer().await;
    let _relay = scenario.run(&[]).await;
    shop.until_charged(&consumer, 3).await;
    assert_eq!(shop.agreed_totals().await, ["7:1240", "8:900"]);
}

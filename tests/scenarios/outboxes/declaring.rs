//! Queues and bindings in the settings, and the switch that declares nothing.

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};

use super::*;

/// The broker refuses to declare a queue again as another type.
async fn is_of_type(scenario: &Scenario, queue: &str, kind: &str) -> bool {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
    let options = QueueDeclareOptions {
        durable: true,
        ..Default::default()
    };
    let amqp = scenario.amqp().await;
    let declared = amqp.channel.queue_declare(queue.into(), options, arguments);
    declared.await.is_ok()
}

#[tokio::test]
async fn bind_declares_a_queue_of_the_chosen_type_that_gets_what_its_pattern_matches() {
    let scenario = after_init(PLAIN, &[]).await;
    let amqp = scenario.amqp().await;
    let types: [(_, &[&str]); 3] = [
        ("quorum", &[]),
        ("classic", &["--queue-type", "classic"]),
        ("stream", &["--queue-type", "stream"]),
    ];
    for (id, (kind, flags)) in (1..).zip(types) {
        let queue = format!("{}_{kind}", scenario.queue);
        let binding = format!("{queue}={kind}.*");
        let relay = scenario.run(&[&["--bind", &binding], flags].concat()).await;
        let matching = Event {
            topic: format!("{kind}.placed"),
            ..event(id + 10)
        };
        commit(&scenario, &[event(id), matching], &[]).await;
        scenario.check().await;
        relay.stop().await;
        eventually("one event is queued", async || {
            amqp.depth(&queue).await == 1
        })
        .await;
        assert!(is_of_type(&scenario, &queue, kind).await);
    }
}

#[tokio::test]
async fn bind_leaves_a_queue_that_exists_as_it_is() {
    let scenario = with_bindings(&[]).await;
    let binding = format!("{}=order.*", scenario.queue);
    let _relay = scenario.run(&["--bind", &binding]).await;
    scenario.commit(&Event::many(5, 1)).await;
    assert_once_each(&scenario, 5).await;
    assert!(!is_of_type(&scenario, &scenario.queue, "quorum").await);
}

#[tokio::test]
async fn no_declare_waits_for_someone_else_to_make_the_exchange() {
    let scenario = after_init(PLAIN, &[]).await;
    let absent = format!("{}_absent", scenario.exchange);
    let run = ["run", "--no-declare", "--exchange", &absent];
    let contradiction = scenario.walrelay(&run).args(&["--bind", "q=#"]);
    contradiction.output().await.failure(2, &["--no-declare"]);

    let relay = scenario.walrelay(&run).spawn();
    commit(&scenario, &events(1..=3), &[]).await;
    relay.wait_for(&absent).await;
    relay.wait_for("WARN").await;
    // This would be refused if the relay had made its topic exchange.
    let (amqp, fanout) = (scenario.amqp().await, lapin::ExchangeKind::Fanout);
    let (options, arguments) = (ExchangeDeclareOptions::default(), FieldTable::default());
    let declare = amqp
        .channel
        .exchange_declare(absent.as_str().into(), fanout, options, arguments);
    declare.await.unwrap();
    amqp.bind(&scenario.queue, &absent, "").await;
    assert_once_each(&scenario, 3).await;
}

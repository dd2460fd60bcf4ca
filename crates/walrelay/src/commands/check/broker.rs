//! Each broker's login, and on the first that answers, the exchanges, queues and permissions.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::report::{Level, Report, Topic, counted};
use crate::config::Options;
use crate::sink::amqp::{Answer, Probe, fixed_exchanges};
use crate::sink::{Broker, Brokers, LinkError, WRONG_LOGIN};

const ACCESS_REFUSED: u16 = 403;
const NOT_ALLOWED: u16 = 530;
/// A refusal of the made-up routing key alone, which comes after the other permissions have passed.
const BY_TOPIC: &str = "access to topic";

pub async fn check(brokers: &Brokers<'_>, options: &Options, queues: &[String]) -> Report {
    let mut report = Report::default();
    let brokers = brokers.all();
    let logins = join_all(brokers.iter().map(|broker| Probe::connect(broker, options))).await;
    let mut visits: Vec<_> = logged_in(&mut report, &brokers, logins)
        .into_iter()
        .map(|(broker, probe)| Visit {
            probe,
            broker,
            options,
        })
        .collect();
    if let Some(visit) = visits.first_mut()
        && let Err(error) = visit.inspect(&mut report, queues).await
    {
        unavailable(report.on("broker"), Level::Error, visit.broker, &error);
    }
    join_all(visits.into_iter().map(|visit| visit.probe.close())).await;
    report
}

/// Reports each login, and returns those that worked.
pub fn logged_in<'a, T>(
    report: &mut Report,
    brokers: &'a [Broker<'a>],
    logins: Vec<Result<T, LinkError>>,
) -> Vec<(&'a Broker<'a>, T)> {
    // The relay goes on to the next URL.
    let level = Level::error_if(logins.iter().all(Result::is_err));
    let mut links = Vec::new();
    for (broker, login) in brokers.iter().zip(logins) {
        let (user, vhost) = (&broker.uri.authority.userinfo.username, &broker.uri.vhost);
        match login {
            Ok(link) => {
                report
                    .on("broker")
                    .ok(format!("logged in to {vhost:?} at {broker} as {user}"));
                links.push((broker, link));
            }
            Err(error) => unavailable(report.on("broker"), level, broker, &error),
        }
    }
    links
}

pub fn unavailable(mut topic: Topic, level: Level, broker: &Broker, error: &LinkError) {
    let remedy = match error {
        LinkError::Refused { problem, remedy } => return topic.fault(level, format!("{broker}: {problem}"), remedy),
        LinkError::ConnectionClosed { code, .. } if *code == ACCESS_REFUSED => {
            WRONG_LOGIN
                .to_owned()
        }
        LinkError::ConnectionClosed { code, .. } if *code == NOT_ALLOWED => format!(
            "correct the virtual host in --broker-url, or {}",
            broker.permitting()
        ),
        _ => "give --broker-url the scheme, host and port of a running broker; for TLS, its authority is --broker-ca-file"
            .to_owned(),
    };
    topic.fault(level, format!("{broker}: {error}"), remedy);
}

struct Visit<'a> {
    probe: Probe,
    broker: &'a Broker<'a>,
    options: &'a Options,
}

type Done = Result<(), LinkError>;

impl Visit<'_> {
    async fn inspect(&mut self, report: &mut Report, named: &[String]) -> Done {
        let options = self.options;
        let exchanges: BTreeSet<_> = fixed_exchanges(options).collect();
        for name in exchanges.iter().filter(|name| !name.is_empty()) {
            self.exchange(report.on("exchange"), name).await?;
        }
        if fixed_exchanges(options).count() < options.event_sources().count() {
            report
                .on("exchange")
                .skip("--exchange has placeholders, so only a row can tell its name");
        }

        let mut bindings = BTreeSet::new();
        for outbox in options.event_sources() {
            let exchange = outbox.exchange.constant().unwrap_or_default();
            bindings.extend(outbox.bind.iter().map(|(queue, _)| (queue, exchange)));
        }
        let declared: BTreeSet<_> = bindings.iter().map(|(queue, _)| *queue).collect();
        for name in &declared | &named.iter().collect() {
            let is_declared = declared.contains(name);
            self.queue(report.on("queue"), name, is_declared).await?;
        }
        for (queue, exchange) in bindings.iter().filter(|(_, to)| !to.is_empty()) {
            if let Answer::Refused(reason) = self.probe.may_bind(queue, exchange).await?
                && !reason.contains(BY_TOPIC)
            {
                let problem = format!("cannot bind {queue:?} to {exchange:?}: {reason}");
                self.refuse(report.on("permissions"), problem);
            }
        }

        // Last, since a broker in alarm stops reading from a connection that publishes.
        for name in exchanges {
            let answer = self.probe.may_publish(name).await?;
            if self.probe.is_blocked() {
                report.on("alarm").error(
                    "the broker blocks publishers, for lack of memory or disk",
                    "free what `rabbitmq-diagnostics alarms` names, or raise its limit",
                );
                break;
            }
            self.publishing(report.on("permissions"), name, answer);
        }
        Ok(())
    }

    async fn exchange(&mut self, mut topic: Topic<'_>, name: &str) -> Done {
        match self.probe.find_exchange(name).await? {
            Answer::Yes(_) => topic.ok(format!("{name:?} exists")),
            Answer::NotFound if self.options.broker.no_declare => topic.error(
                format!("{name:?} is missing, and --no-declare forbids declaring it"),
                "declare it on the broker, correct --exchange, or leave out --no-declare",
            ),
            Answer::NotFound => topic.warn(
                format!("{name:?} is missing, so no queue is bound to it"),
                "`walrelay run` declares it, given the configure permission; bind a queue with --bind QUEUE=PATTERN",
            ),
            Answer::Refused(reason) => self.refuse(topic, reason),
        }
        Ok(())
    }

    async fn queue(&mut self, mut topic: Topic<'_>, name: &str, is_declared: bool) -> Done {
        match self.probe.find_queue(name).await? {
            Answer::Yes(queue) => {
                let state = format!(
                    "{name:?} has {} ready and {}",
                    counted(queue.messages as usize, "message"),
                    counted(queue.consumers as usize, "consumer")
                );
                match queue.consumers {
                    0 => topic.warn(state, "start its consumer, or the queue only grows"),
                    _ => topic.ok(state),
                }
            }
            Answer::NotFound if is_declared => topic.warn(
                format!("{name:?} is missing"),
                "`walrelay run` declares it, given the configure permission",
            ),
            Answer::NotFound => topic.error(
                format!("{name:?} is missing"),
                format!("declare it on the broker, or give `run` --bind '{name}=#'"),
            ),
            Answer::Refused(reason) if reason.starts_with("RESOURCE_LOCKED") => topic.warn(
                format!("{name:?} is exclusive, so it ends with its consumer's connection"),
                "have the consumer declare a durable queue that is not exclusive",
            ),
            Answer::Refused(reason) => self.refuse(topic, reason),
        }
        Ok(())
    }

    fn publishing(&self, mut topic: Topic, exchange: &str, answer: Answer<()>) {
        match answer {
            // The permission is tested before the exchange is looked up.
            Answer::Yes(()) | Answer::NotFound => topic.ok(format!("may publish to {exchange:?}")),
            Answer::Refused(reason) if reason.contains(BY_TOPIC) => topic.warn(
                format!("topic permissions allow only some routing keys on {exchange:?}, and any other would stall the relay"),
                "make sure that the write pattern in `rabbitmqctl list_topic_permissions` matches every event",
            ),
            Answer::Refused(reason) if reason.contains("internal exchange") => topic.error(
                format!("{exchange:?} is an internal exchange, which takes no publish"),
                "name another with --exchange",
            ),
            Answer::Refused(reason) => {
                self.refuse(topic, format!("cannot publish to {exchange:?}: {reason}"));
            }
        }
    }

    fn refuse(&self, mut topic: Topic, problem: String) {
        let remedy = self.broker.permitting() + ", or narrower patterns that match it";
        topic.error(problem, remedy);
    }
}

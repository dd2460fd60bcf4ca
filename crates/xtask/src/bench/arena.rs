//! The servers, and the ways to reach them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use walrelay_tests::{
    Authority, Invocation, Postgres, PostgresOptions, RabbitMq, RabbitMqOptions, Scratch,
};

use super::cases::Link;
use super::{delay, machine, outbox};

const STANDBYS: &str = "synchronous_standby_names";

#[derive(Clone, Copy)]
pub struct Ports {
    pub postgres: u16,
    pub amqp: u16,
    pub stream: u16,
}

pub struct Arena {
    pub postgres: Arc<Postgres>,
    pub rabbitmq: Arc<RabbitMq>,
    pub scratch: Scratch,
    /// The file of the authority that signed the servers' certificate.
    pub authority: String,
    pub binary: PathBuf,
    delayed: Ports,
}

impl Arena {
    pub async fn start(binary: PathBuf) -> Result<Self> {
        let identity = Authority::new("bench").server(&["127.0.0.1"]);
        let scratch = Scratch::new("bench");
        let authority = scratch.write("authority.crt", &identity.authority);
        let (postgres, rabbitmq) = tokio::join!(
            Postgres::with(PostgresOptions {
                durable: true,
                tls: Some(identity.clone()),
                ..Default::default()
            }),
            RabbitMq::with(RabbitMqOptions {
                settings: &["ssl_options.fail_if_no_peer_cert = false"],
                tls: Some(identity.clone()),
            })
        );
        let delayed = Ports {
            postgres: delay::in_front_of(postgres.port())?,
            amqp: delay::in_front_of(rabbitmq.port())?,
            stream: delay::in_front_of(rabbitmq.stream_port())?,
        };
        Ok(Self {
            postgres,
            rabbitmq,
            scratch,
            authority,
            binary,
            delayed,
        })
    }

    pub fn ports(&self, link: Link) -> Ports {
        let (postgres, rabbitmq) = (self.postgres.port(), &self.rabbitmq);
        match link {
            Link::Plain => Ports {
                postgres,
                amqp: rabbitmq.port(),
                stream: rabbitmq.stream_port(),
            },
            Link::Tls => Ports {
                postgres,
                amqp: rabbitmq.tls_port(),
                stream: rabbitmq.stream_tls_port(),
            },
            Link::Delayed => self.delayed,
        }
    }

    pub async fn relay_version(&self) -> String {
        let output = Invocation::of(&self.binary, &["--version"]).output().await;
        format!("{} ({})", output.success().trim(), self.binary.display())
    }

    /// Starts a synchronous standby, which lasts until it is dismissed.
    pub async fn add_standby(&self) -> Result<Arc<Postgres>> {
        // That leaves little to copy.
        outbox::drop_database(self).await?;
        let standby = self.postgres.standby("replica", &[]).await;
        self.postgres.set(STANDBYS, "replica").await;
        Ok(standby)
    }

    pub async fn dismiss(&self, standby: Arc<Postgres>) {
        self.postgres.set(STANDBYS, "").await;
        drop(standby);
        outbox::drop_slots(self, "slot_type = 'physical'").await;
    }

    /// Waits until nothing of earlier work is left for a turn to pay for.
    pub async fn settle(&self) -> Result<()> {
        let database = self.postgres.connect("postgres").await;
        database.batch_execute("checkpoint").await?;
        machine::wait_until_idle(self.rabbitmq.id()).await?;
        nix::unistd::sync();
        Ok(())
    }
}

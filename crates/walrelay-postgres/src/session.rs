//! A connection for SQL.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::sync::watch;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::Severity;
use tokio_postgres::{AsyncMessage, Client, Config, Connection};
use tokio_util::task::AbortOnDropHandle;

use crate::dial::{Encryption, Endpoint, Link};
use crate::dialled::Dialled;
use crate::error::within;
use crate::{Error, ReplicationConnection, Settings};

/// Makes a value's text the same on every connection, whatever the role or `options` set, and
/// lifts the timeouts that would end a long read. `transaction_timeout` exists from 17 on.
pub(crate) const PIN_SETTINGS: &str = "\
    SET statement_timeout = 0; \
    SET idle_in_transaction_session_timeout = 0; \
    SET idle_session_timeout = 0; \
    SELECT pg_catalog.set_config('transaction_timeout', '0', false) \
        WHERE pg_catalog.current_setting('transaction_timeout', true) IS NOT NULL; \
    SET DateStyle = 'ISO, MDY'; \
    SET IntervalStyle = postgres; \
    SET extra_float_digits = 3; \
    SET TimeZone = 'UTC'; \
    SET bytea_output = hex; \
    SET client_min_messages = warning; \
    SET standard_conforming_strings = on";

/// Set at login. A pooler either refuses it or does not pass it on.
const DIRECT: &str = "walrelay.direct";

/// A [`Client`] that owns its connection: dropping it closes the socket, even under a hung query.
pub struct Session {
    client: Client,
    address: String,
    settings: Settings,
    endpoint: Endpoint,
    encryption: Encryption,
    /// The connection's task holds the sender, so the channel closes when the connection ends.
    warnings: watch::Receiver<u64>,
    _connection: AbortOnDropHandle<()>,
}

impl Session {
    pub(crate) async fn log_in(
        settings: &Settings,
        endpoint: &Endpoint,
        link: Link,
    ) -> Result<Self, Error> {
        let mut config = Config::new();
        config.user(&settings.user).dbname(&settings.dbname);
        config.channel_binding(settings.channel_binding);
        // With these two the client negotiates nothing, and takes the link from `Dialled`.
        config
            .ssl_mode(SslMode::Require)
            .ssl_negotiation(SslNegotiation::Direct);
        if let Some(name) = &settings.application_name {
            config.application_name(name);
        }
        let options = settings.options.as_deref().unwrap_or_default();
        config.options(format!("{options} -c {DIRECT}=on"));
        let password = settings.password(&endpoint.host);
        if let Ok(password) = &password {
            config.password(password.expose_secret());
        }
        let encryption = if link.encrypted {
            Encryption::Required
        } else {
            Encryption::Off
        };
        let (client, connection) =
            config.connect_raw(link, Dialled).await.map_err(|error| {
                match (Error::from(error), password) {
                    (error @ Error::Client(_), Err(missing))
                        if error.to_string().ends_with("password missing") =>
                    {
                        missing
                    }
                    (error, _) => error,
                }
            })?;
        let (counter, warnings) = watch::channel(0);
        Ok(Self {
            client,
            address: endpoint.to_string(),
            settings: settings.clone(),
            endpoint: endpoint.clone(),
            encryption,
            warnings,
            _connection: AbortOnDropHandle::new(tokio::spawn(drive(connection, counter))),
        })
    }

    /// Behind a pooler the settings would stay on a backend that the application uses next.
    pub(crate) async fn pin_settings(&self) -> Result<(), Error> {
        let sql = format!("SELECT WHERE pg_catalog.current_setting('{DIRECT}', true) = 'on'");
        if self.query_typed(&sql, &[]).await?.is_empty() {
            return Err(Error::Pooler);
        }
        Ok(self.batch_execute(PIN_SETTINGS).await?)
    }

    /// The server's address, for logs.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// How many warnings the server has sent, including all those of statements that returned.
    pub fn warnings(&self) -> u64 {
        *self.warnings.borrow()
    }

    /// Resolves when the connection has ended.
    pub async fn closed(&self) {
        let mut warnings = self.warnings.clone();
        while warnings.changed().await.is_ok() {}
    }

    /// Opens a replication connection to this session's socket address, with or without TLS as
    /// this session is. `timeout` bounds this and each later wait, on both sides.
    pub async fn replication(&self, timeout: Duration) -> Result<ReplicationConnection, Error> {
        let mut settings = self.settings.clone();
        // Without it, status updates into a dead link would succeed for a quarter of an hour.
        settings.tcp_user_timeout.get_or_insert(timeout);
        within(timeout, async {
            let link = self.endpoint.dial(&settings, self.encryption).await?;
            ReplicationConnection::open(link, &settings, &self.endpoint.host, timeout).await
        })
        .await
    }
}

/// The connection reads nothing past a notice until it is polled again, so a warning is counted
/// before its statement's completion is handed on.
async fn drive(mut connection: Connection<Link, Link>, warnings: watch::Sender<u64>) {
    while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
        if let AsyncMessage::Notice(notice) = message
            && notice.parsed_severity() == Some(Severity::Warning)
        {
            warnings.send_modify(|count| *count += 1);
        }
    }
}

impl Deref for Session {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.address).finish()
    }
}

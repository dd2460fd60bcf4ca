//! The brokers' addresses, and a socket to one of them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use amq_protocol::auth::Credentials;
use amq_protocol::types::LongString;
use amq_protocol::uri::{AMQPScheme, AMQPUri};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use walrelay_postgres::tls::{self, Roots, TlsError, Verify};

use super::LinkError;
use super::url::{has_tls_files, read_uris, scheme, usage};
use crate::config::{BrokerOptions, Options};
use crate::failure::Result;

pub trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Brokers<'a> {
    uris: Vec<AMQPUri>,
    options: &'a Options,
}

#[derive(Clone)]
pub struct Broker<'a> {
    /// A stream URL has the same parts.
    pub uri: AMQPUri,
    options: &'a Options,
    /// Why the files gave no usable URL for this attempt, which therefore fails.
    unreadable: Option<String>,
}

impl<'a> Brokers<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let (uris, files) = (read_uris(options)?, &options.broker);
        if files.broker_cert_file.is_some() != files.broker_key_file.is_some() {
            return Err(usage(
                "--broker-cert-file and --broker-key-file go together; give both",
            ));
        }
        if has_tls_files(files) {
            tls_config(files).map_err(|error| usage(&error.to_string()))?;
        }
        Ok(Self { uris, options })
    }

    /// Each once, as it was at the start.
    pub fn all(&self) -> Vec<Broker<'a>> {
        self.at(&self.uris, None)
    }

    /// All of them for each attempt, with another one first and the files read anew. Without end.
    pub fn in_rotation(&self) -> impl Iterator<Item = Vec<Broker<'a>>> {
        let mut uris = self.uris.clone();
        (0..).map(move |turn: usize| {
            let read = read_uris(self.options).map(|fresh| uris = fresh);
            let mut brokers = self.at(&uris, read.err().map(|failure| failure.to_string()));
            brokers.rotate_left(turn % uris.len());
            brokers
        })
    }

    fn at(&self, uris: &[AMQPUri], unreadable: Option<String>) -> Vec<Broker<'a>> {
        let broker = |uri: &AMQPUri| Broker {
            uri: uri.clone(),
            options: self.options,
            unreadable: unreadable.clone(),
        };
        uris.iter().map(broker).collect()
    }
}

impl Broker<'_> {
    /// The SASL mechanism, and the answer to it.
    pub fn credentials(&self) -> (&'static str, LongString) {
        let (user, mechanism) = (
            &self.uri.authority.userinfo,
            self.uri.query.auth_mechanism.unwrap_or_default(),
        );
        let credentials =
            Credentials::new(user.username.as_str().into(), user.password.as_str().into());
        (mechanism.name(), credentials.sasl_auth_string(mechanism))
    }

    /// In seconds.
    pub fn heartbeat(&self) -> u16 {
        let by_timeout =
            u16::try_from(self.options.delivery.link_timeout.as_secs() / 2).unwrap_or(u16::MAX);
        self.uri
            .query
            .heartbeat
            .filter(|seconds| *seconds > 0)
            .unwrap_or(by_timeout)
    }

    /// The largest frame, of the broker's offer, the URL's and `most`. 0 is no limit.
    pub fn frame_max(&self, offered: u32, most: u32) -> u32 {
        let limits = [offered, self.uri.query.frame_max.unwrap_or(0)];
        limits
            .into_iter()
            .filter(|limit| *limit > 0)
            .fold(most, u32::min)
    }

    /// How long connecting may take.
    pub fn patience(&self) -> Duration {
        self.uri
            .query
            .connection_timeout()
            .unwrap_or(self.options.delivery.link_timeout)
    }

    /// The command replaces all three patterns, so it cannot be narrowed to what is missing.
    pub fn permitting(&self) -> String {
        let (user, vhost) = (&self.uri.authority.userinfo.username, &self.uri.vhost);
        format!("rabbitmqctl set_permissions -p {vhost:?} {user:?} '.*' '.*' '.*'")
    }

    pub async fn dial(&self) -> Result<Box<dyn Socket>, LinkError> {
        if let Some(problem) = &self.unreadable {
            return Err(io::Error::other(problem.clone()).into());
        }
        let address = &self.uri.authority;
        let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
        socket.set_nodelay(true)?;
        if self.uri.scheme == AMQPScheme::AMQP {
            return Ok(Box::new(socket));
        }
        // Read each time, since certificates are renewed under a running relay.
        let connector = TlsConnector::from(Arc::new(tls_config(&self.options.broker)?));
        let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
        Ok(Box::new(connector.connect(name, socket).await?))
    }
}

impl fmt::Display for Broker<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = scheme(
            self.options.goes_to_streams(),
            self.uri.scheme == AMQPScheme::AMQPS,
        );
        write!(
            f,
            "{scheme}://{}:{}",
            self.uri.authority.host, self.uri.authority.port
        )
    }
}

fn tls_config(options: &BrokerOptions) -> Result<ClientConfig, TlsError> {
    let roots = options
        .broker_ca_file
        .clone()
        .map_or(Roots::System, Roots::File);
    let identity = options
        .broker_cert_file
        .as_deref()
        .zip(options.broker_key_file.as_deref());
    tls::client_config(Verify::ChainAndName(roots), identity)
}

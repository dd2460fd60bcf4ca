//! The brokers' addresses, and a socket to one of them.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use amq_protocol::auth::Credentials;
use amq_protocol::types::LongString;
use amq_protocol::uri::{AMQPScheme, AMQPUri};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use walrelay_postgres::tls::{self, Roots, TlsError, Verify};

use super::LinkError;
use crate::config::{BrokerOptions, Options, STREAM_SCHEME};
use crate::failure::{Failure, Result};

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

/// At least one.
fn read_uris(options: &Options) -> Result<Vec<AMQPUri>> {
    let (is_stream, options) = (options.goes_to_streams(), &options.broker);
    let flag = match options.broker_url_file {
        Some(_) => "--broker-url-file",
        None => "--broker-url",
    };
    let urls = options.urls()?;
    let urls = urls
        .iter()
        .flat_map(|urls| urls.expose_secret().split_whitespace());
    let mut uris: Vec<AMQPUri> = urls
        .map(|url| parse(flag, url, is_stream))
        .collect::<Result<_>>()?;
    if uris.is_empty() {
        return Err(usage(
            "--broker-url is empty; give one such as amqp://user:password@host",
        ));
    }
    if has_tls_files(options) && uris.iter().any(|uri| uri.scheme == AMQPScheme::AMQP) {
        return Err(Failure::Usage(format!(
            "certificate files are given, but a --broker-url is not encrypted; write {}://",
            scheme(is_stream, true)
        )));
    }
    if let Some(password) = options.password()? {
        for uri in &mut uris {
            uri.authority.userinfo.password = password.expose_secret().to_owned();
        }
    }
    Ok(uris)
}

fn usage(problem: &str) -> Failure {
    Failure::Usage(problem.to_owned())
}

fn has_tls_files(options: &BrokerOptions) -> bool {
    options.broker_ca_file.is_some() || options.broker_cert_file.is_some()
}

fn scheme(is_stream: bool, has_tls: bool) -> String {
    match (is_stream, has_tls) {
        (false, false) => "amqp".into(),
        (false, true) => "amqps".into(),
        (true, false) => STREAM_SCHEME.into(),
        (true, true) => format!("{STREAM_SCHEME}+tls"),
    }
}

fn parse(flag: &str, url: &str, is_stream: bool) -> Result<AMQPUri> {
    let invalid = |problem: &str| {
        Failure::Usage(format!(
            "{flag}: {problem}; write amqp[s]://user:password@host:port/vhost, or the same with \
             rabbitmq-stream[+tls], with any of @ : / ? # and spaces in the user or password percent-encoded"
        ))
    };
    let (given, rest) = url
        .split_once("://")
        .ok_or_else(|| invalid("it has no scheme"))?;
    let (authority, path) = rest.split_once(['/', '?']).unwrap_or((rest, ""));
    // A raw '/' or '?' in a password would make its start the port, which is logged.
    if path.contains('@') {
        return Err(invalid("there is an '@' after the host"));
    }
    let find_tls = |is_stream| {
        [false, true]
            .into_iter()
            .find(|tls| given.eq_ignore_ascii_case(&scheme(is_stream, *tls)))
    };
    let has_tls = find_tls(is_stream).ok_or_else(|| match find_tls(!is_stream) {
        Some(_) => Failure::Usage(format!(
            "{flag}: it mixes AMQP and stream URLs; keep one kind"
        )),
        None => invalid("its scheme is unknown"),
    })?;
    let as_amqp = format!("{}://{rest}", scheme(false, has_tls));
    let mut uri: AMQPUri = as_amqp
        .parse()
        .map_err(|problem: String| invalid(&problem))?;
    if is_stream && !authority.ends_with(&format!(":{}", uri.authority.port)) {
        uri.authority.port = if has_tls { 5551 } else { 5552 };
    }
    // RabbitMQ has no unnamed virtual host, so a trailing slash can only mean the default one.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    Ok(uri)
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

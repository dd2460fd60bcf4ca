//! The one dialer behind both kinds of connection: a socket, and TLS on it if chosen.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_rustls::TlsConnector;

use crate::settings::{Host, SOCKET_FOLDERS};
use crate::tls::{self, TlsError};
use crate::{Error, Settings};

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub(crate) type Socket = Box<dyn Io>;

/// A connection that is ready for the startup message.
pub(crate) struct Link {
    pub socket: Socket,
    pub encrypted: bool,
    /// What ties a SCRAM exchange to the server's certificate.
    pub channel_binding: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encryption {
    Off,
    IfOffered,
    Required,
}

/// One address of one host.
#[derive(Clone, Debug)]
pub(crate) struct Endpoint {
    pub host: Host,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Endpoint {
    pub async fn resolve(host: &Host) -> Result<Vec<Self>, Error> {
        let socket_in = |folder| Path::new(folder).join(format!(".s.PGSQL.{}", host.port));
        let addresses = match (host.address, host.name.as_str()) {
            (Some(ip), _) => vec![Address::Tcp((ip, host.port).into())],
            (None, "") => {
                let [usual, other] = SOCKET_FOLDERS.map(socket_in);
                vec![Address::Unix(if !usual.exists() && other.exists() {
                    other
                } else {
                    usual
                })]
            }
            (None, folder) if folder.starts_with('/') => vec![Address::Unix(socket_in(folder))],
            (None, name) => lookup_host((name, host.port))
                .await?
                .map(Address::Tcp)
                .collect(),
        };
        let endpoint = |address| Self {
            host: host.clone(),
            address,
        };
        Ok(addresses.into_iter().map(endpoint).collect())
    }

    pub async fn dial(&self, settings: &Settings, encryption: Encryption) -> Result<Link, Error> {
        let address = match &self.address {
            Address::Unix(path) => return Ok(Link::plain(UnixStream::connect(path).await?)),
            Address::Tcp(address) => address,
        };
        let mut socket = TcpStream::connect(address).await?;
        tune(&socket, settings)?;
        if encryption == Encryption::Off {
            return Ok(Link::plain(socket));
        }
        if !settings.ssl.direct && !offers_tls(&mut socket).await? {
            return match encryption {
                Encryption::Required => Err(TlsError::NotOffered.into()),
                _ => Ok(Link::plain(socket)),
            };
        }
        // No certificate can hold a name that is not valid, so the address stands in for one.
        let name = ServerName::try_from(self.host.name.clone()).unwrap_or(address.ip().into());
        let connector = TlsConnector::from(Arc::new(settings.ssl.client_config()?));
        let socket = connector
            .connect(name, socket)
            .await
            .map_err(TlsError::Handshake)?;
        let certificate = socket
            .get_ref()
            .1
            .peer_certificates()
            .and_then(<[_]>::first);
        Ok(Link {
            channel_binding: certificate.and_then(tls::channel_binding),
            encrypted: true,
            socket: Box::new(socket),
        })
    }
}

impl Link {
    fn plain(socket: impl Io + 'static) -> Self {
        Self {
            socket: Box::new(socket),
            encrypted: false,
            channel_binding: None,
        }
    }
}

fn tune(socket: &TcpStream, settings: &Settings) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let is_local = socket.peer_addr()?.ip().is_loopback();
    let socket = SockRef::from(socket);
    if is_local {
        // Enough without a network between. Once it is full, the kernel gathers the server's small
        // writes, which halves their cost.
        socket.set_recv_buffer_size(96 * 1024)?;
    }
    #[cfg(target_os = "linux")]
    if settings.tcp_user_timeout.is_some() {
        socket.set_tcp_user_timeout(settings.tcp_user_timeout)?;
    }
    settings
        .keepalive
        .as_ref()
        .map_or(Ok(()), |keepalive| socket.set_tcp_keepalive(keepalive))
}

async fn offers_tls(socket: &mut TcpStream) -> Result<bool, Error> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    // Exactly one byte: whatever follows it must not pass for encrypted data.
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        _ => Err(Error::Protocol(
            "it answered a request for TLS with neither yes nor no; check the port".into(),
        )),
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Unix(path) => path.display().fmt(f),
            Address::Tcp(address) if self.host.name.parse() == Ok(address.ip()) => address.fmt(f),
            Address::Tcp(address) => {
                write!(
                    f,
                    "{}:{} ({})",
                    self.host.name,
                    address.port(),
                    address.ip()
                )
            }
        }
    }
}

//! Just enough of an HTTP client for servers on loopback.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::wait::POLL_INTERVAL;
use crate::{PATIENCE, Port, within};

/// A port for a server to listen on, and a client of that server.
pub struct Http(Port);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Http {
    pub fn claim() -> Self {
        Self(Port::claim())
    }

    pub fn port(&self) -> u16 {
        self.0.number()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.0)
    }

    pub async fn until_listening(&self) {
        within(PATIENCE, "the server listens", async {
            while TcpStream::connect(self.address()).await.is_err() {
                sleep(POLL_INTERVAL).await;
            }
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "").await
    }

    /// For a server that may be gone.
    pub async fn try_get(&self, path: &str) -> anyhow::Result<Reply> {
        let request = format!("GET {path} HTTP/1.1\r\nHost: {}\r\n\r\n", self.address());
        within(PATIENCE, "the server answers", self.exchange(&request)).await
    }

    /// Each of `headers` is a whole line.
    pub async fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        let (host, length) = (self.address(), body.len());
        let headers: String = headers.iter().flat_map(|line| [line, "\r\n"]).collect();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
        );
        let reply = within(PATIENCE, "the server answers", self.exchange(&request)).await;
        reply.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    async fn exchange(&self, request: &str) -> anyhow::Result<Reply> {
        let mut socket = BufReader::new(TcpStream::connect(self.address()).await?);
        socket.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while socket.read_line(&mut head).await? > "\r\n".len() {}
        let status = head.split(' ').nth(1).unwrap_or_default().parse()?;
        let mut reply = Reply {
            status,
            head,
            body: String::new(),
        };
        let length = reply.header("content-length").map_or(Ok(0), str::parse)?;
        socket.take(length).read_to_string(&mut reply.body).await?;
        Ok(reply)
    }

    /// Logs in to the console, and returns the header that carries the session.
    pub async fn log_in(&self, token: &str) -> String {
        let form = "Content-Type: application/x-www-form-urlencoded";
        let reply = self
            .send("POST", "/login", &[form], &format!("token={token}"))
            .await;
        let cookie = reply
            .header("set-cookie")
            .and_then(|cookie| cookie.split(';').next());
        format!("Cookie: {}", cookie.expect("the console refuses the token"))
    }

    /// The value of the first series whose line starts with `name` and holds `label`.
    pub async fn metric(&self, name: &str, label: &str) -> Option<f64> {
        let (page, start) = (self.get("/metrics").await.body, format!("{name}{{"));
        let line = page
            .lines()
            .find(|line| line.starts_with(&start) && line.contains(label))?;
        line.rsplit(' ').next()?.parse().ok()
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(found, _)| found.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }
}

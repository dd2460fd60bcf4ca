//! A TCP proxy that breaks links on command.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::Task;

#[derive(Clone, Copy)]
pub enum Direction {
    ToServer,
    /// On a broker link, this is the way confirms travel.
    ToClient,
}

/// Forwards a loopback port to another. A fault lasts until [`Proxy::heal`].
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _listener: Task,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    accepted: AtomicUsize,
    open: AtomicUsize,
}

/// Connections are numbered as they are accepted, so a fault can apply to the older ones only.
#[derive(Default)]
struct Faults {
    targets: Vec<u16>,
    refusing: bool,
    held: [bool; 2],
    bytes_per_second: Option<usize>,
    cut_below: usize,
    stranded: Range<usize>,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .expect("cannot listen");
        let port = listener
            .local_addr()
            .expect("the listener has no address")
            .port();
        let shared = Arc::new(Shared::default());
        let proxy = Self {
            port,
            shared: shared.clone(),
            _listener: Task::spawn(accept(listener, shared)),
        };
        proxy.retarget(target);
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes the open connections, losing what they hold. New ones work.
    pub fn cut(&self) {
        self.change(|faults| faults.cut_below = self.connections());
    }

    /// Closes the open connections, and each new one as soon as it is made.
    pub fn refuse(&self) {
        self.change(|faults| faults.refusing = true);
        self.cut();
    }

    /// Passes nothing in one direction, not even a close. Healing delivers what was held.
    pub fn hold(&self, direction: Direction) {
        self.change(|faults| faults.held[direction as usize] = true);
    }

    /// Holds both directions, on new connections too.
    pub fn freeze(&self) {
        self.hold(Direction::ToServer);
        self.hold(Direction::ToClient);
    }

    /// Leaves the open connections half-open until they are cut: neither end hears from the other
    /// again, healed or not. New ones work.
    pub fn strand(&self) {
        self.change(|faults| faults.stranded = 0..self.connections());
    }

    /// Strands one connection instead. The first that was made has the number 0.
    pub fn strand_only(&self, number: usize) {
        self.change(|faults| faults.stranded = number..number + 1);
    }

    /// Limits each direction of each connection.
    pub fn throttle(&self, bytes_per_second: usize) {
        self.change(|faults| faults.bytes_per_second = Some(bytes_per_second));
    }

    /// Ends refusing, holding, freezing and throttling.
    pub fn heal(&self) {
        self.change(|faults| {
            faults.refusing = false;
            faults.held = [false; 2];
            faults.bytes_per_second = None;
        });
    }

    /// Sends new connections to another port, as a load balancer does after a failover.
    pub fn retarget(&self, target: u16) {
        self.balance(&[target]);
    }

    /// Deals new connections to these ports in turn.
    pub fn balance(&self, targets: &[u16]) {
        self.change(|faults| faults.targets = targets.to_vec());
    }

    /// How many connections were ever made, refused ones included.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    pub fn open_connections(&self) -> usize {
        self.shared.open.load(SeqCst)
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.faults.send_modify(change);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.refuse();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let (client, _) = listener.accept().await.expect("the proxy cannot accept");
        let link = Link {
            number: shared.accepted.fetch_add(1, SeqCst),
            shared: shared.clone(),
        };
        tokio::spawn(link.serve(client));
    }
}

struct Link {
    number: usize,
    shared: Arc<Shared>,
}

impl Link {
    async fn serve(self, client: TcpStream) {
        self.shared.open.fetch_add(1, SeqCst);
        tokio::select! {
            biased;
            () = self.until(|faults| faults.refusing || self.number < faults.cut_below) => {}
            _ = self.forward(client) => {}
        }
        self.shared.open.fetch_sub(1, SeqCst);
    }

    async fn forward(&self, mut client: TcpStream) -> std::io::Result<()> {
        let targets = self.shared.faults.borrow().targets.clone();
        let target = targets[self.number % targets.len()];
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::join!(
            self.pump(from_client, to_server, Direction::ToServer),
            self.pump(from_server, to_client, Direction::ToClient),
        );
        Ok(())
    }

    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, direction: Direction) {
        let mut buffer = vec![0; 64 * 1024];
        loop {
            let rate = self.shared.faults.borrow().bytes_per_second;
            // Small portions keep a slow link from looking like a silent one.
            let portion = rate.map_or(buffer.len(), |rate| (rate / 20).clamp(1, buffer.len()));
            let length = from.read(&mut buffer[..portion]).await.unwrap_or(0);
            self.until(|faults| {
                !faults.held[direction as usize] && !faults.stranded.contains(&self.number)
            })
            .await;
            if length == 0 || to.write_all(&buffer[..length]).await.is_err() {
                let _ = to.shutdown().await;
                return;
            }
            if let Some(rate) = rate {
                sleep(Duration::from_secs_f64(length as f64 / rate as f64)).await;
            }
        }
    }

    async fn until(&self, condition: impl FnMut(&Faults) -> bool) {
        let _ = self.shared.faults.subscribe().wait_for(condition).await;
    }
}

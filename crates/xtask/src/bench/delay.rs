//! A link that passes everything a millisecond late, in each direction, at any rate.
//!
//! It has threads of its own, since tokio's timers count in whole milliseconds.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const ONE_WAY: Duration = Duration::from_millis(1);
/// Between two reads, so that a sender of small messages does not wake this for each of them.
const PAUSE: Duration = Duration::from_micros(200);
const CHUNK_BYTES: usize = 256 * 1024;
const CHUNKS_UNDER_WAY: usize = 32;

/// Returns a loopback port that leads to `target` for as long as this process lives.
pub fn in_front_of(target: u16) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    let connect = move |client: TcpStream| {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, target))?;
        carry(client.try_clone()?, server.try_clone()?)?;
        carry(server, client)
    };
    // A client notices by itself that its connection failed.
    thread::spawn(move || listener.incoming().flatten().map(connect).for_each(drop));
    Ok(port)
}

fn carry(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_UNDER_WAY);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender
                .send((Instant::now() + ONE_WAY, buffer[..length].to_vec()))
                .is_ok()
        {
            if length < CHUNK_BYTES {
                thread::sleep(PAUSE);
            }
        }
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due - Instant::now());
            to.write_all(&chunk)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}

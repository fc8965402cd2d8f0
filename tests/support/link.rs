//! A TCP link to Postgres that a test can cut.

use super::postgres::Postgres;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Link {
    pub url: String,
    /// Odd while cut. A connection carries bytes only in the era in which it was made.
    era: Arc<AtomicU64>,
    connections: Arc<Mutex<Vec<(TcpStream, UnixStream)>>>,
}

impl Link {
    pub fn to(postgres: &Postgres) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("postgres://entitled@{}/postgres?sslmode=disable", listener.local_addr().unwrap());
        let link = Self { url, era: Arc::default(), connections: Arc::default() };
        let (socket, era, connections) = (postgres.socket(), link.era.clone(), link.connections.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&socket) else { continue };
                client.set_nodelay(true).unwrap();
                let born = era.load(SeqCst);
                let alive = {
                    let era = era.clone();
                    move || born % 2 == 0 && era.load(SeqCst) == born
                };
                let ends = || (client.try_clone().unwrap(), server.try_clone().unwrap());
                connections.lock().unwrap().push(ends());
                let ((from, to), up) = (ends(), alive.clone());
                thread::spawn(move || carry(from, &to, up).then(|| to.shutdown(Shutdown::Both)));
                thread::spawn(move || carry(server, &client, alive).then(|| client.shutdown(Shutdown::Both)));
            }
        });
        link
    }

    /// From now on bytes vanish without an error, also after `mend` for the connections that exist.
    pub fn go_silent(&self) {
        self.era.fetch_or(1, SeqCst);
    }

    pub fn mend(&self) {
        self.go_silent();
        self.era.fetch_add(1, SeqCst);
    }

    /// Closes every connection, so that both sides notice.
    pub fn reset(&self) {
        for (client, server) in self.connections.lock().unwrap().drain(..) {
            client.shutdown(Shutdown::Both).ok();
            server.shutdown(Shutdown::Both).ok();
        }
    }
}

/// Returns whether the other side is to hear of the end.
fn carry(mut from: impl Read, mut to: impl Write, alive: impl Fn() -> bool) -> bool {
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if alive() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    alive()
}

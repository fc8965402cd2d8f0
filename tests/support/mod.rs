//! Real parts for tests: the built binary, a Postgres of its own with fsync on, and a store behind TLS.

pub mod history;
pub mod instance;
pub mod link;
pub mod manual;
pub mod postgres;
pub mod process;
pub mod replies;
#[path = "../../src/sandbox/simulator.rs"]
pub mod simulator;
pub mod store;
pub mod visitor;
pub mod world;

use std::fmt::Debug;
use std::time::{Duration, Instant};

/// Only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    await_none(|| (!holds()).then(|| format!("never happened: {what}")));
}

#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(mut actual: impl FnMut() -> T, expected: U) {
    await_none(|| {
        let actual = actual();
        (actual != expected).then(|| format!("stayed {actual:?}, and never became {expected:?}"))
    });
}

/// Fails only when what is left stops shrinking, since the time to work off a backlog depends on the machine.
#[track_caller]
pub fn await_none<L: IntoIterator<Item = String>>(mut left: impl FnMut() -> L) {
    let (mut fewest, mut shrunk_at) = (usize::MAX, Instant::now());
    loop {
        let left = Vec::from_iter(left());
        if left.is_empty() {
            return;
        } else if left.len() < fewest {
            (fewest, shrunk_at) = (left.len(), Instant::now());
        }
        assert!(shrunk_at.elapsed() < PATIENCE, "{}", left.join("\n"));
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[expect(deprecated, reason = "the provider that the daemon uses")]
pub fn install_tls_provider() {
    rustls::crypto::ring::default_provider().install_default().ok();
}

/// For loopback only, so it takes no proxy from the environment.
pub fn http_client() -> reqwest::blocking::ClientBuilder {
    install_tls_provider();
    let builder = reqwest::blocking::Client::builder().tls_certs_only([]).no_proxy();
    builder.redirect(reqwest::redirect::Policy::none()).pool_idle_timeout(Duration::from_secs(2)).timeout(PATIENCE)
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn signal(process: &std::process::Child, signal: nix::sys::signal::Signal) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(process.id() as i32), signal).unwrap();
}

//! Real parts for tests: the built binary, a Postgres of its own with fsync on, and a store behind TLS.

pub mod instance;
pub mod link;
pub mod manual;
pub mod postgres;
pub mod process;
pub mod replies;
#[path = "../../src/simulator.rs"]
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
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn eventually_eq<T: Debug + PartialEq<U>, U: Debug>(mut actual: impl FnMut() -> T, expected: U) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let actual = actual();
        if actual == expected {
            return;
        }
        assert!(Instant::now() < deadline, "stayed {actual:?}, and never became {expected:?}");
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

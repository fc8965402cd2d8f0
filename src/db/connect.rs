//! Logging in. The driver's own timeout covers only TCP, so a host that accepts and says nothing would hide the next.

use deadpool_postgres::Connect;
use futures_util::future::{BoxFuture, FutureExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio_postgres::config::Host;
use tokio_postgres::{Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Hosts {
    each: Arc<[Config]>,
    tls: MakeRustlsConnect,
    timeout: Duration,
    /// The one that worked last, which is tried first.
    preferred: Arc<AtomicUsize>,
}

impl Hosts {
    pub fn new(all: &Config, tls: rustls::ClientConfig) -> Self {
        let count = all.get_hosts().len().max(all.get_hostaddrs().len());
        Self {
            each: (0..count).map(|place| only(all, place)).collect(),
            tls: MakeRustlsConnect::new(tls),
            timeout: all.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT),
            preferred: Arc::default(),
        }
    }

    /// The last host has no timeout of its own, and runs into this.
    pub fn timeout_for_all(&self) -> Duration {
        self.timeout.saturating_mul(self.each.len() as u32)
    }

    async fn log_in(&self) -> Result<(Client, JoinHandle<()>), Error> {
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.each.len());
        let try_host = async |place: usize| {
            let (client, connection) = self.each[place % count].connect(self.tls.clone()).await?;
            self.preferred.store(place % count, Ordering::Relaxed);
            Ok::<_, Error>((client, tokio::spawn(connection.map(drop))))
        };
        for place in first..first + count - 1 {
            if let Ok(Ok(connected)) = tokio::time::timeout(self.timeout, try_host(place)).await {
                return Ok(connected);
            }
        }
        try_host(first + count - 1).await
    }
}

impl Connect for Hosts {
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), Error>> {
        self.log_in().boxed()
    }
}

/// The driver has no way to take a host out of its settings.
fn only(all: &Config, place: usize) -> Config {
    let mut one = Config::new();
    match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => _ = one.host(name),
        Some(Host::Unix(path)) => _ = one.host_path(path),
        None => {}
    }
    all.get_hostaddrs().get(place).map(|&address| one.hostaddr(address));
    all.get_ports().get(place).or(all.get_ports().first()).map(|&port| one.port(port));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_tcp_user_timeout().map(|&timeout| one.tcp_user_timeout(timeout));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.application_name(all.get_application_name().unwrap_or("entitled"))
        .keepalives(all.get_keepalives())
        .keepalives_idle(Duration::from_secs(30))
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs());
    one
}

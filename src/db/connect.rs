//! Logging in. Each address has a timeout of its own, which covers the whole login, so a silent one cannot hide the next.

use super::{DbError, Result};
use crate::config::Server;
use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::{net::lookup_host, task::JoinHandle, time::timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// So that a name that has moved, or a password that has changed, is noticed while there is no other trouble.
const GREATEST_AGE: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Hosts {
    all: Arc<Config>,
    tls: MakeRustlsConnect,
    /// The one that worked last, which is tried first.
    preferred: Arc<AtomicUsize>,
    pub refused_login: Arc<OnceLock<DbError>>,
}

/// Dropping it closes it.
pub struct Connection {
    pub client: Client,
    tls: MakeRustlsConnect,
    driver: JoinHandle<()>,
}

impl Hosts {
    pub fn new(server: Server) -> Self {
        let (all, tls) = (server.connection.into(), MakeRustlsConnect::new(server.tls));
        Self { all, tls, preferred: Arc::default(), refused_login: Arc::default() }
    }

    /// As with `psql`, a login that is refused ends the search.
    async fn log_in(&self) -> Result<Connection> {
        let patience = self.all.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT);
        let count = self.all.get_hosts().len().max(self.all.get_hostaddrs().len());
        let (first, mut causes) = (self.preferred.load(Ordering::Relaxed), Vec::new());
        for place in (first..first + count).map(|place| place % count) {
            let addresses = timeout(patience, self.addresses(place)).await.unwrap_or_else(|late| Err(late.into()));
            for address in addresses.inspect_err(|error| causes.push(error.to_string())).unwrap_or_default() {
                match timeout(patience, self.log_in_at(only(&self.all, place, address))).await {
                    Ok(Ok(connection)) => {
                        self.preferred.store(place, Ordering::Relaxed);
                        return Ok(connection);
                    }
                    Ok(Err(DbError::Unavailable(cause))) => causes.push(cause),
                    Ok(Err(refusal)) => return Err(refusal),
                    Err(_) => causes.push(format!("no login within {patience:?}, which is the URL's connect_timeout")),
                }
            }
        }
        causes.dedup();
        Err(DbError::Unavailable(causes.join("; ")))
    }

    /// A socket has none.
    async fn addresses(&self, place: usize) -> std::io::Result<Vec<Option<IpAddr>>> {
        Ok(match (self.all.get_hostaddrs().get(place), self.all.get_hosts().get(place)) {
            (None, Some(Host::Tcp(name))) => lookup_host((&**name, 0)).await?.map(|found| Some(found.ip())).collect(),
            (given, _) => vec![given.copied()],
        })
    }

    /// With `sslmode=prefer`, `psql` goes on without TLS if the handshake fails or `pg_hba.conf` forbids it.
    async fn log_in_at(&self, mut one: Config) -> Result<Connection> {
        let error = match self.connect(&one).await {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        if one.get_ssl_mode() == SslMode::Prefer
            && error.code().is_none_or(|code| *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        {
            match self.connect(one.ssl_mode(SslMode::Disable)).await {
                Ok(connection) => return Ok(connection),
                Err(plain) if plain.code() == Some(&SqlState::INVALID_PASSWORD) => {
                    return Err(DbError::at_login(plain));
                }
                Err(_) => {}
            }
        }
        Err(DbError::at_login(error))
    }

    async fn connect(&self, one: &Config) -> std::result::Result<Connection, tokio_postgres::Error> {
        let (client, mut socket) = one.connect(self.tls.clone()).await?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| socket.poll_message(context)).await {
                // A commit whose wait for a standby is cancelled succeeds, with only this warning. Closing makes it fail.
                if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN")) {
                    break;
                }
            }
        });
        Ok(Connection { client, tls: self.tls.clone(), driver })
    }
}

impl Manager for Hosts {
    type Type = Connection;
    type Error = DbError;

    async fn create(&self) -> Result<Connection> {
        // Boxed, since every statement's future would otherwise be as large as a login's.
        Box::pin(self.log_in()).await.inspect_err(|error| {
            if matches!(error, DbError::Login(_)) {
                self.refused_login.get_or_init(|| error.clone());
            }
        })
    }

    async fn recycle(&self, connection: &mut Connection, metrics: &Metrics) -> RecycleResult<DbError> {
        let is_fit = !connection.client.is_closed() && metrics.age() < GREATEST_AGE;
        if is_fit { Ok(()) } else { Err(RecycleError::message("it is closed or old")) }
    }
}

impl Connection {
    pub async fn cancel_statement(&self) {
        self.client.cancel_token().cancel_query(self.tls.clone()).await.ok();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// The driver has no way to take a host out of its settings.
fn only(all: &Config, place: usize, address: Option<IpAddr>) -> Config {
    let mut one = Config::new();
    match all.get_hosts().get(place) {
        Some(Host::Tcp(name)) => _ = one.host(name),
        Some(Host::Unix(path)) => _ = one.host_path(path),
        None => {}
    }
    address.map(|address| one.hostaddr(address));
    all.get_ports().get(place).or(all.get_ports().first()).map(|&port| one.port(port));
    all.get_user().map(|user| one.user(user));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_tcp_user_timeout().map(|&timeout| one.tcp_user_timeout(timeout));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.application_name(all.get_application_name().unwrap_or("entitled"))
        // The server refuses an empty one with a code, which the driver's own error for a missing one lacks.
        .password(all.get_password().unwrap_or_default())
        .keepalives(all.get_keepalives())
        .keepalives_idle(Duration::from_secs(30))
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs());
    one
}

//! The parts of a login that `psql` has and the driver lacks.

use super::DbError;
use deadpool_postgres::Connect;
use futures_util::future::BoxFuture;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;
use tokio::{net::lookup_host, task::JoinHandle, time::timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Error};
use tokio_postgres_rustls::MakeRustlsConnect;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3);
/// The driver's default is two hours, for which a dead link would go unnoticed.
const KEEPALIVES_IDLE: Duration = Duration::from_secs(30);

/// A client, and the task that reads its socket. The pool aborts the task when it drops the client.
type OpenConnection = (Client, JoinHandle<()>);

#[derive(Clone)]
pub struct Connector {
    pub tls: MakeRustlsConnect,
    /// The index of the host that worked last. The driver always starts at the first host, so after a failover every
    /// login would wait for the dead primary.
    preferred_host: Arc<AtomicUsize>,
    /// Where each connection leads. The task that reads its socket keeps the entry alive.
    sessions: Arc<Mutex<Vec<Weak<Config>>>>,
}

impl Connect for Connector {
    fn connect(&self, config: &Config) -> BoxFuture<'_, Result<OpenConnection, Error>> {
        Box::pin(self.try_each_address(config.clone()))
    }
}

impl Connector {
    pub fn new(tls: rustls::ClientConfig) -> Self {
        Self { tls: MakeRustlsConnect::new(tls), preferred_host: Arc::default(), sessions: Arc::default() }
    }

    /// Each address at which a connection is open, once.
    pub fn addresses_in_use(&self) -> Vec<Arc<Config>> {
        let mut addresses = Vec::<Arc<Config>>::new();
        for session in self.sessions.lock().unwrap_or_else(PoisonError::into_inner).iter().filter_map(Weak::upgrade) {
            let is_same = |other: &Arc<Config>| {
                (other.get_hosts(), other.get_hostaddrs(), other.get_ports())
                    == (session.get_hosts(), session.get_hostaddrs(), session.get_ports())
            };
            if !addresses.iter().any(is_same) {
                addresses.push(session);
            }
        }
        addresses
    }

    fn record_session(&self, config: &Config) -> Arc<Config> {
        let session = Arc::new(config.clone());
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&session));
        session
    }

    /// The driver's own loop over hosts does not serve, for two reasons. Its `connect_timeout` covers only the opening
    /// of the socket, so a server that accepts and then stays silent hides the next one. And it goes on after a refused
    /// login, so a wrong password would be reported as the next host's outage.
    ///
    /// `Connect` can return only one error. It is that of the first address, which is the likeliest to be the primary.
    async fn try_each_address(&self, config: Config) -> Result<OpenConnection, Error> {
        let limit = config.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT);
        let count = config.get_hosts().len().max(config.get_hostaddrs().len());
        let preferred = self.preferred_host.load(Ordering::Relaxed);
        let mut first_error = None;
        for host in (preferred..preferred + count).map(|host| host % count) {
            // The driver would only wait for a silent resolver a second time, so such a host is passed over.
            let Ok(addresses) = timeout(limit, addresses(&config, host)).await else { continue };
            for address in addresses {
                let login = timeout(limit, self.log_in(for_one_address(&config, host, address)));
                match login.await.unwrap_or_else(|_| Err(timed_out())) {
                    Ok(session) => {
                        self.preferred_host.store(host, Ordering::Relaxed);
                        return Ok(session);
                    }
                    Err(error) => match DbError::at_login(&error) {
                        DbError::Login(_) => return Err(error),
                        cause => {
                            tracing::debug!(host, ?address, "logging in: {cause}");
                            first_error.get_or_insert(error);
                        }
                    },
                }
            }
        }
        Err(first_error.unwrap_or_else(timed_out))
    }

    /// With `sslmode=prefer`, `psql` goes on without TLS if the handshake fails or `pg_hba.conf` forbids TLS. The driver
    /// does so only if the server offers no TLS at all.
    async fn log_in(&self, mut config: Config) -> Result<OpenConnection, Error> {
        let error = match self.open(&config).await {
            Ok(session) => return Ok(session),
            Err(error) => error,
        };
        if config.get_ssl_mode() == SslMode::Prefer
            && error.code().is_none_or(|code| *code == SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        {
            match self.open(config.ssl_mode(SslMode::Disable)).await {
                Ok(session) => return Ok(session),
                Err(plain) if plain.code() == Some(&SqlState::INVALID_PASSWORD) => return Err(plain),
                Err(_) => {}
            }
        }
        Err(error)
    }

    /// A commit whose wait for a standby is cancelled succeeds with only a warning, which the pool's own task would
    /// pass over. This task closes the connection at that warning, so that the commit is not taken to be durable.
    async fn open(&self, config: &Config) -> Result<OpenConnection, Error> {
        let (client, mut socket) = config.connect(self.tls.clone()).await?;
        let session = self.record_session(config);
        let task = tokio::spawn(async move {
            let _session = session;
            while let Some(Ok(message)) = std::future::poll_fn(|context| socket.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN")) {
                    break;
                }
            }
        });
        Ok((client, task))
    }
}

/// `Connect` must fail with the driver's error, and this undocumented constructor is the only one that is public.
pub(super) fn timed_out() -> Error {
    Error::__private_api_timeout()
}

/// Names are resolved here so that each of their addresses gets a timeout of its own. `None` leaves the host to the
/// driver, which opens a socket's path, or reports why a name does not resolve.
async fn addresses(config: &Config, host: usize) -> Vec<Option<IpAddr>> {
    match (config.get_hostaddrs().get(host), config.get_hosts().get(host)) {
        (None, Some(Host::Tcp(name))) => match lookup_host((&**name, 0)).await {
            Ok(found) => found.map(|address| Some(address.ip())).collect(),
            Err(_) => vec![None],
        },
        (given, _) => vec![given.copied()],
    }
}

/// The driver has no way to take a host out of a `Config`, so every other setting is copied to a new one.
fn for_one_address(all: &Config, host: usize, address: Option<IpAddr>) -> Config {
    let mut one = Config::new();
    match all.get_hosts().get(host) {
        Some(Host::Tcp(name)) => _ = one.host(name),
        Some(Host::Unix(path)) => _ = one.host_path(path),
        None => {}
    }
    address.map(|address| one.hostaddr(address));
    all.get_ports().get(host).or(all.get_ports().first()).map(|&port| one.port(port));
    all.get_user().map(|user| one.user(user));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_tcp_user_timeout().map(|&timeout| one.tcp_user_timeout(timeout));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.application_name(all.get_application_name().unwrap_or("entitled"))
        // The server refuses an empty password with a code, which the driver's own error for a missing one lacks.
        .password(all.get_password().unwrap_or_default())
        .keepalives(all.get_keepalives())
        .keepalives_idle(KEEPALIVES_IDLE)
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs());
    one
}

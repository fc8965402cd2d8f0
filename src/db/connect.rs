//! Opens connections to Postgres. The driver, `tokio_postgres`, lacks some of the behaviour of `psql` at login. This
//! file adds the parts that entitled needs, such as a timeout for the whole login at each address.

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
/// How long a connection may be silent before TCP keepalives begin. With the driver's default, a dead link would go
/// unnoticed for two hours.
const KEEPALIVES_IDLE: Duration = Duration::from_secs(30);

/// The driver's client for one Postgres connection, and the task that reads the connection's socket. The pool aborts
/// the task when it drops the client.
type OpenConnection = (Client, JoinHandle<()>);

#[derive(Clone)]
pub struct Connector {
    pub tls: MakeRustlsConnect,
    /// The index, among the database URL's hosts, of the host at which the last login to Postgres succeeded. The next
    /// login tries that host first. If every login began with the URL's first host, as the driver's logins do by
    /// default, then after a failover each login would first wait for the dead primary.
    preferred_host: Arc<AtomicUsize>,
    /// The address of each open connection. The task that reads a connection's socket holds the strong reference to
    /// that connection's entry, so the entry expires when the connection closes.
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

    /// Returns the addresses at which a connection is open, without duplicates.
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

    /// Tries to log in at each address of each host, until a login succeeds or fails with `DbError::Login`, as it does
    /// for a wrong password. The driver's own loop over hosts is not used, for two reasons. First, the driver's
    /// `connect_timeout` covers only the opening of the socket, so a server that accepts the connection and then stays
    /// silent would keep the next host from being tried. Second, the driver goes on to the next host after a refused
    /// login, and reports only the last error. If that next host were down, its error would hide a wrong password.
    ///
    /// If no address works, only one error can be returned. This function returns the error from the first address that
    /// it tried, because that address is the likeliest to be the primary.
    async fn try_each_address(&self, config: Config) -> Result<OpenConnection, Error> {
        let limit = config.get_connect_timeout().copied().unwrap_or(DEFAULT_TIMEOUT);
        let count = config.get_hosts().len().max(config.get_hostaddrs().len());
        let preferred = self.preferred_host.load(Ordering::Relaxed);
        let mut first_error = None;
        for host in (preferred..preferred + count).map(|host| host % count) {
            // Skip a host whose DNS lookup times out. If the host's name were passed to the driver instead, the driver
            // would repeat the same lookup and wait again.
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

    /// Connects and logs in to Postgres at one address. With `sslmode=prefer`, the login is tried again without TLS
    /// after two kinds of error. One is any error without an SQLSTATE, such as a failed handshake. The other is
    /// SQLSTATE 28000, which Postgres sends when, for example, `pg_hba.conf` forbids TLS. `psql` falls back in much the
    /// same way. The driver by itself goes without TLS only if the server offers no TLS at all.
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

    /// Opens a connection, and spawns the task that reads its socket.
    ///
    /// The task also watches for one warning, which the pool's default task would ignore. If a commit is cancelled
    /// while it waits for a synchronous standby, Postgres sends that warning and then reports success, although the
    /// standby may lack the commit. The task closes the connection when the warning arrives, so that the caller gets an
    /// error and does not assume that the commit is durable.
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

/// Returns the driver's error for a timeout. `Connect` must fail with the driver's error type, and this undocumented
/// function is that type's only public constructor.
pub(super) fn timed_out() -> Error {
    Error::__private_api_timeout()
}

/// Returns the IP addresses of the host that has the index `host`. The name is resolved here and not by the driver, so
/// that the login at each address can have its own timeout. If the host is a Unix socket, or its name does not resolve,
/// the result is a single `None`. The driver is then given the host without an address, and either opens the socket or
/// reports why the name does not resolve.
async fn addresses(config: &Config, host: usize) -> Vec<Option<IpAddr>> {
    match (config.get_hostaddrs().get(host), config.get_hosts().get(host)) {
        (None, Some(Host::Tcp(name))) => match lookup_host((&**name, 0)).await {
            Ok(found) => found.map(|address| Some(address.ip())).collect(),
            Err(_) => vec![None],
        },
        (given, _) => vec![given.copied()],
    }
}

/// Returns a `Config` that names only one host and address. The driver has no way to remove a host from a `Config`, so
/// the settings that a connection needs are copied to a new `Config`. `keepalives_idle` is not copied, and is always
/// `KEEPALIVES_IDLE`.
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
        // If no password is configured, an empty password is sent. A server that requires a password then refuses the
        // login with an SQLSTATE, from which `DbError::at_login` can tell that the credentials are wrong. Without any
        // password, the driver would fail with an error of its own, which has no SQLSTATE.
        .password(all.get_password().unwrap_or_default())
        .keepalives(all.get_keepalives())
        .keepalives_idle(KEEPALIVES_IDLE)
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs());
    one
}

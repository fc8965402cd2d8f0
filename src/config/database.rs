//! Turns the `[database]` settings into the choice of a Postgres, the options for connecting to it, and the sizes of
//! the connection pools.

use super::{Files, Wrong, file, wrong};
use crate::tls::{self, Trust, Verification};
use anyhow::{Context, anyhow, bail};
use std::path::{Path, PathBuf};
use std::{env, error::Error};
use tokio_postgres::config::{ChannelBinding, Host, SslMode, TargetSessionAttrs};

const DEFAULT_SOCKET_DIRECTORY: &str = "/run/postgresql";
/// The pool for chores (the daemon's periodic database jobs) has at least this many connections. A chore that waits for
/// a lock keeps its connection. With only one connection, that wait would also hold up the chore that publishes changes
/// to the feed.
const MIN_CHORE_CONNECTIONS: usize = 2;

#[derive(PartialEq)]
pub enum Database {
    Embedded(PathBuf),
    Server(Box<Server>),
}

#[derive(Clone)]
pub struct Server {
    pub connection: tokio_postgres::Config,
    pub tls: rustls::ClientConfig,
    /// The SSL mode and the root certificates that `tls` was built from. They are kept because `tls` itself cannot be
    /// compared.
    tls_settings: (Option<String>, Option<Trust>),
}

/// The sizes of an instance's Postgres connection pools. An instance has two more connections outside these pools: one
/// stores webhooks, and one polls the database to see whether it works.
#[derive(Clone, Copy, PartialEq)]
pub struct Connections {
    pub gate: usize,
    pub requests: usize,
    /// The size of the pool for checks. This is `None` if `database.connections` is too low to give checks their own
    /// pool. Checks then share the pool `chores` with the periodic database jobs.
    pub checks: Option<usize>,
    pub chores: usize,
}

impl Connections {
    pub(super) fn share(all: usize) -> Self {
        let spare = all - 6;
        let (gate, requests) = (1 + spare / 5, 1 + spare * 3 / 10);
        let chores = (1 + spare / 5).max(MIN_CHORE_CONNECTIONS);
        let checks = all - 2 - gate - requests - chores;
        Self { gate, requests, chores, checks: (checks > 0).then_some(checks) }
    }
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.connection == other.connection && self.tls_settings == other.tls_settings
    }
}

impl Database {
    pub(super) fn new(file: file::DatabaseSettings, files: &Files) -> Result<Self, Wrong> {
        let (key, url) = match (file.url, file.url_file, file.embedded_dir) {
            (None, None, Some(directory)) if directory.as_os_str().is_empty() => {
                return Err(wrong("database.embedded_dir", "is empty; name a directory, such as \"data\""));
            }
            (None, None, Some(directory)) => return Ok(Self::Embedded(files.directory.join(directory))),
            (Some(url), None, None) => ("database.url", url),
            (None, Some(path), None) => ("database.url_file", files.only_line("database.url_file", &path)?),
            (None, None, None) => match env::var("DATABASE_URL") {
                Ok(url) if !url.is_empty() => ("DATABASE_URL", url),
                _ => {
                    return Err(wrong(
                        "database",
                        "no database is named; set url, url_file, embedded_dir or DATABASE_URL",
                    ));
                }
            },
            _ => return Err(wrong("database", "names more than one; keep only one of url, url_file and embedded_dir")),
        };
        let server = Server::parse(&url, &|path| files.resolve(path)).map_err(|error| wrong(key, error))?;
        Ok(Self::Server(Box::new(server)))
    }
}

impl Server {
    pub fn on_socket(directory: &Path, user: &str, database: &str) -> Self {
        let mut connection = tokio_postgres::Config::new();
        connection.host_path(directory).user(user).dbname(database);
        Self { connection, tls: tls::lax_client_config(Verification::Nothing), tls_settings: (None, None) }
    }

    /// Parses a Postgres URL. The driver knows neither `sslrootcert` nor the SSL modes that verify a certificate, so
    /// this function handles both. docs/configuration.md says how the modes differ from those of `psql`.
    fn parse(url: &str, resolve: &dyn Fn(&Path) -> PathBuf) -> anyhow::Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            bail!("is not a Postgres URL; write it like \"postgres://user:password@host/database\"");
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        refuse_if_psql_differs(base, query)?;
        let (mut mode, mut root_file, mut others) = (variable("PGSSLMODE"), variable("PGSSLROOTCERT"), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match url::form_urlencoded::parse(pair.replace('+', "%2B").as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value.into_owned()),
                Some((name, value)) if name == "sslrootcert" => root_file = Some(value.into_owned()),
                _ => others.push(pair),
            }
        }
        let mut connection: tokio_postgres::Config =
            // Escape each `@` in the query, or the driver would read everything before the `@` as the user's name.
            format!("{base}?{}", others.join("&").replace('@', "%40")).parse().map_err(|error: tokio_postgres::Error| {
                let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                anyhow!("{cause}; correct or remove it, and percent-encode any special character in the password")
            })?;

        if let Some(password) =
            variable("PGPASSWORD").filter(|_| connection.get_password().is_none_or(<[u8]>::is_empty))
        {
            connection.password(password);
        }

        let trust = root_file.as_deref().map(|file| match file {
            "system" => Ok(Trust::System),
            path => Trust::from_pem_file(&resolve(Path::new(path))).context("sslrootcert"),
        });
        let trust = trust.transpose()?;
        let tls_settings = (mode.clone(), trust.clone());
        let weak = match &trust {
            Some(trust) => Verification::Chain(trust.clone()),
            None if connection.get_channel_binding() == ChannelBinding::Require => Verification::Signature,
            None => Verification::Nothing,
        };
        let (ssl_mode, mut tls) = match (mode.as_deref().unwrap_or("prefer"), trust) {
            ("disable", _) => (SslMode::Disable, tls::lax_client_config(Verification::Nothing)),
            // With `sslrootcert=system`, verify the host name too, even if the mode does not ask for that. Anyone can
            // get a certificate for their own host from a public authority, so a valid chain alone would prove nothing.
            ("allow" | "prefer" | "require" | "verify-ca", trust @ Some(Trust::System)) | ("verify-full", trust) => {
                (SslMode::Require, trust.unwrap_or(Trust::System).client_config())
            }
            ("allow" | "prefer", _) => (SslMode::Prefer, tls::lax_client_config(weak)),
            ("verify-ca", None) => bail!("sslmode=verify-ca needs sslrootcert; add it"),
            ("require" | "verify-ca", _) => (SslMode::Require, tls::lax_client_config(weak)),
            _ => bail!("sslmode is unknown; use disable, prefer, require, verify-ca or verify-full"),
        };
        // Postgres refuses `sslnegotiation=direct` unless the client names this ALPN protocol.
        tls.alpn_protocols = vec![b"postgresql".to_vec()];
        if connection.get_hosts().is_empty() && connection.get_hostaddrs().is_empty() {
            connection.host_path(DEFAULT_SOCKET_DIRECTORY);
        }
        let hosts = connection.get_hosts().len().max(connection.get_hostaddrs().len());
        let lists = [connection.get_hosts().len(), connection.get_hostaddrs().len()];
        if lists.iter().any(|count| ![0, hosts].contains(count))
            || ![0, 1, hosts].contains(&connection.get_ports().len())
        {
            bail!(
                "has unlike numbers of hosts, addresses and ports; write it like \"postgres://a:5432,b:5433/database\""
            );
        }
        let sockets_only = connection.get_hostaddrs().is_empty()
            && connection.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        connection.ssl_mode(if sockets_only { SslMode::Disable } else { ssl_mode });
        if connection.get_hosts().len() > 1 {
            connection.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { connection, tls, tls_settings })
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Refuses a URL that would lead `psql` and our driver to different servers or databases. If a URL gives a host or port
/// twice, `psql` uses only the later value, while the driver keeps both. `psql` also takes what the URL leaves out from
/// variables such as `PGHOST`, which the driver ignores.
fn refuse_if_psql_differs(base: &str, query: &str) -> anyhow::Result<()> {
    let after_scheme = base.split_once("://").unwrap_or_default().1;
    let (authority, database) = after_scheme.split_once('/').unwrap_or((after_scheme, ""));
    let hosts = authority.rsplit('@').next().unwrap_or_default();
    let given = |name| {
        Vec::from_iter(url::form_urlencoded::parse(query.as_bytes()).filter(|pair| pair.0 == name).map(|pair| pair.1))
    };
    let [host, address, port] = ["host", "hostaddr", "port"].map(given);
    if !hosts.is_empty() && host.len() + port.len() > 0
        || [&host, &address, &port].iter().any(|values| values.len() > 1)
        || host.iter().any(|name| name.is_empty() || name.contains(','))
        || !hosts.is_empty() && hosts.split(',').any(|host| host.is_empty() || host.starts_with(':'))
    {
        bail!(
            "names its host or port in a way that psql reads otherwise; write either \"postgres://a:5432,b:5433/database\" \
             or \"postgres:///database?host=/run/postgresql&port=5432\""
        );
    }
    let has_host = !hosts.is_empty() || host.len() + address.len() > 0;
    let has_port = !port.is_empty() || hosts.split(',').any(|host| host.contains(':') && !host.ends_with(']'));
    let has_database = !database.is_empty() || !given("dbname").is_empty();
    let overridden = [
        ("PGHOST", has_host),
        ("PGHOSTADDR", !address.is_empty()),
        ("PGPORT", has_port),
        ("PGDATABASE", has_database),
        ("PGSERVICE", has_host && has_port && has_database),
    ];
    match overridden.into_iter().find(|(name, in_url)| !in_url && variable(name).is_some()) {
        Some((name, _)) => {
            bail!("leaves out what {name} sets, which psql reads and entitled does not; put it in the URL, or unset it")
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_allowed_number_of_connections_is_shared_exactly_and_gives_chores_two() {
        for all in 6..=200 {
            let Connections { gate, requests, checks, chores } = Connections::share(all);
            assert_eq!(2 + gate + requests + checks.unwrap_or(0) + chores, all);
            assert!(gate >= 1 && requests >= 1 && chores >= 2, "{all} connections");
            assert_eq!(checks.is_some(), all > 6, "{all} connections");
        }
    }
}

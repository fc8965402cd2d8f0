//! Which Postgres to use, and how to reach it.

use super::{Files, Wrong, file, wrong};
use crate::tls::{self, Trust};
use anyhow::{Context, anyhow, bail};
use std::path::{Path, PathBuf};
use std::{env, error::Error};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

const DEFAULT_SOCKET_DIRECTORY: &str = "/run/postgresql";

#[derive(PartialEq)]
pub enum Database {
    Embedded(PathBuf),
    Server(Box<Server>),
}

#[derive(Clone)]
pub struct Server {
    pub connection: tokio_postgres::Config,
    pub tls: rustls::ClientConfig,
}

impl PartialEq for Server {
    fn eq(&self, other: &Self) -> bool {
        self.connection == other.connection
    }
}

impl Database {
    pub(super) fn new(file: file::Database, files: &Files) -> Result<Self, Wrong> {
        let (key, url) = match (file.url, file.url_file, file.embedded_dir) {
            (None, None, Some(directory)) if directory.as_os_str().is_empty() => {
                return Err(wrong("database.embedded_dir", "is empty; name a directory, such as \"data\""));
            }
            (None, None, Some(directory)) => return Ok(Self::Embedded(files.directory.join(directory))),
            (Some(url), None, None) => ("database.url", url),
            (None, Some(path), None) => ("database.url_file", files.secret("database.url_file", &path)?),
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
        Self { connection, tls: tls::lax_client_config(None) }
    }

    /// The driver knows neither `sslrootcert` nor the verifying modes, so those are handled here, as libpq does.
    fn parse(url: &str, resolve: &dyn Fn(&Path) -> PathBuf) -> anyhow::Result<Self> {
        if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
            bail!("is not a Postgres URL; write it like \"postgres://user:password@host/database\"");
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut root_file, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match url::form_urlencoded::parse(pair.replace('+', "%2B").as_bytes()).next() {
                Some((name, value)) if name == "sslmode" => mode = Some(value.into_owned()),
                Some((name, value)) if name == "sslrootcert" => root_file = Some(value.into_owned()),
                _ => others.push(pair),
            }
        }
        let mut connection: tokio_postgres::Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error: tokio_postgres::Error| {
                let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
                anyhow!("{cause}; correct or remove it, and percent-encode any special character in the password")
            })?;

        let trust = root_file.as_deref().map(|file| match file {
            "system" => Ok(Trust::System),
            path => Trust::from_pem_file(&resolve(Path::new(path))).context("sslrootcert"),
        });
        let trust = trust.transpose()?;
        let default_mode = if matches!(trust, Some(Trust::System)) { "verify-full" } else { "prefer" };
        let (ssl_mode, tls) = match mode.as_deref().unwrap_or(default_mode) {
            "disable" => (SslMode::Disable, tls::lax_client_config(None)),
            "allow" | "prefer" => (SslMode::Prefer, tls::lax_client_config(trust.as_ref())),
            "require" => (SslMode::Require, tls::lax_client_config(trust.as_ref())),
            "verify-ca" => (
                SslMode::Require,
                tls::lax_client_config(Some(&trust.context("sslmode=verify-ca needs sslrootcert; add it")?)),
            ),
            "verify-full" => (SslMode::Require, trust.unwrap_or(Trust::System).client_config()),
            _ => bail!("sslmode is unknown; use disable, prefer, require, verify-ca or verify-full"),
        };
        if connection.get_hosts().is_empty() && connection.get_hostaddrs().is_empty() {
            connection.host_path(DEFAULT_SOCKET_DIRECTORY);
        }
        let sockets_only = connection.get_hostaddrs().is_empty()
            && connection.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        connection.ssl_mode(if sockets_only { SslMode::Disable } else { ssl_mode });
        if connection.get_hosts().len() > 1 {
            connection.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        Ok(Self { connection, tls })
    }
}

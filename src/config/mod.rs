//! The configuration, after its values have been validated and its secrets read. The module `file` holds the settings
//! as they are written in the TOML file.

mod api;
mod database;
mod file;
mod parsing;
mod secrets;
mod store;

pub use api::{Api, Token};
pub use database::{Connections, Database, Server};
pub use file::{Checks, Log, LogFormat};
pub use store::Store;

use crate::model::Certificate;
use rustls::sign::CertifiedKey;
use secrets::{Files, SecretFile};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

pub const LOCAL_FILE: &str = "entitled.toml";
const SYSTEM_FILE: &str = "/etc/entitled/entitled.toml";

const SYSTEM_SECRETS: &str = "/etc/entitled/secrets";

pub type StoreId = Arc<str>;

/// A receiver that holds the configuration in force. A reload that fails or is refused leaves it unchanged.
pub type Live = tokio::sync::watch::Receiver<Arc<Config>>;

pub struct Config {
    pub path: PathBuf,
    pub database: Database,
    pub connections: Connections,
    pub durable_without_fsync: bool,
    pub webhooks: Webhooks,
    pub api: Api,
    pub checks: Checks,
    pub log: Log,
    pub stores: BTreeMap<StoreId, Arc<Store>>,
    pub secret_files: Vec<SecretFile>,
    /// The token files that the configuration names but that do not exist. A missing file is not an error and gives no
    /// tokens. The daemon and `doctor` warn about each missing file.
    pub missing_token_files: Vec<PathBuf>,
    /// The path of each file that was looked up while the configuration was loaded, for `check_credentials`.
    named_files: Vec<PathBuf>,
}

pub struct Webhooks {
    pub listen: SocketAddr,
    pub tls: Option<Arc<CertifiedKey>>,
    pub public_url: Option<url::Url>,
    pub max_backlog: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", file.display())]
pub struct ConfigError {
    pub file: PathBuf,
    pub problem: String,
}

/// The error message for a wrong setting, which gives the setting's key, then the cause and the fix.
struct Wrong(String);

fn wrong(key: impl fmt::Display, problem: impl fmt::Display) -> Wrong {
    Wrong(format!("{key}: {problem:#}"))
}

pub fn default_path() -> PathBuf {
    let packaged_only = !Path::new(LOCAL_FILE).exists() && Path::new(SYSTEM_FILE).exists();
    PathBuf::from(if packaged_only { SYSTEM_FILE } else { LOCAL_FILE })
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::read(path, Files::beside(path)).map_err(|Wrong(problem)| ConfigError { file: path.to_owned(), problem })
    }

    /// Loads the configuration without reading any secret except the database's. This is for `status --nagios` and
    /// `status --alerts`, which only query the database. The result has no API tokens, and cannot be used to call the
    /// stores.
    pub fn load_without_secrets(path: &Path) -> Result<Self, ConfigError> {
        let files = Files { unread: true, ..Files::beside(path) };
        Self::read(path, files).map_err(|Wrong(problem)| ConfigError { file: path.to_owned(), problem })
    }

    /// Fails if the configuration names a file that is reached through a symbolic link inside `SYSTEM_SECRETS`. systemd
    /// copies that directory's files for the service, but skips links. The service would therefore lack the file, even
    /// though a command that root runs can read it. On a machine without systemd, this function never fails.
    pub fn check_credentials(&self) -> Result<(), ConfigError> {
        let is_passed_over = |path: &&PathBuf| {
            let below = path.ancestors().take_while(|part| part.starts_with(SYSTEM_SECRETS) && *part != SYSTEM_SECRETS);
            Path::new("/run/systemd/system").exists() && below.into_iter().any(Path::is_symlink)
        };
        self.named_files.iter().find(is_passed_over).map_or(Ok(()), |link| {
            let problem = format!(
                "{} is a symbolic link, which systemd does not hand to the service; put a copy there",
                link.display()
            );
            Err(ConfigError { file: self.path.clone(), problem })
        })
    }

    fn read(path: &Path, files: Files) -> Result<Self, Wrong> {
        let text = fs::read_to_string(path).map_err(|error| {
            wrong(
                "cannot read it",
                format!("{error}; name a UTF-8 file with --config, or write one with `entitled init`"),
            )
        })?;
        let file = parsing::parse(&text)?;
        file.checks.check()?;
        let stores = file.stores.into_iter().map(|(id, settings)| {
            let store = Store::new(&id, settings, &file.checks, &files)?;
            Ok((store.id.clone(), Arc::new(store)))
        });
        let config = Self {
            path: path.to_owned(),
            connections: Connections::share(file::within(
                "database.connections",
                file.database.connections.unwrap_or(16),
                6..=200,
            )?),
            durable_without_fsync: file.database.durable_without_fsync,
            database: Database::new(file.database, &files)?,
            webhooks: Webhooks::new(file.webhooks, &files)?,
            api: Api::new(file.api, &files)?,
            stores: stores.collect::<Result<_, Wrong>>()?,
            checks: file.checks,
            log: file.log,
            secret_files: files.read.take(),
            missing_token_files: files.missing.take(),
            named_files: files.named.take(),
        };
        if config.api.listen == config.webhooks.listen && config.api.listen.port() != 0 {
            return Err(wrong("api.listen", "is the same as webhooks.listen; the private listener needs its own port"));
        }
        Ok(config)
    }

    pub fn store_ids(&self) -> Vec<&str> {
        self.stores.keys().map(AsRef::as_ref).collect()
    }

    pub fn first_certificate_to_end(&self) -> Option<Certificate> {
        let ends =
            [("webhooks", &self.webhooks.tls), ("api", &self.api.tls)].into_iter().filter_map(|(table, identity)| {
                Some(Certificate {
                    setting: format!("{table}.tls_cert_file"),
                    ends_at: crate::tls::end_of_validity(identity.as_ref()?)?,
                })
            });
        ends.min_by_key(|certificate| certificate.ends_at)
    }

    pub fn only_store(&self) -> Option<&str> {
        self.stores.keys().next().filter(|_| self.stores.len() == 1).map(AsRef::as_ref)
    }

    /// Returns the webhook URL to set in this store's WordPress.
    pub fn webhook_url(&self, store: &str) -> String {
        let Webhooks { listen, tls, public_url, .. } = &self.webhooks;
        let own = format!("{}://{listen}", if tls.is_some() { "https" } else { "http" });
        let base = public_url.as_ref().map_or(own.as_str(), url::Url::as_str);
        format!("{}/webhooks/{store}", base.trim_end_matches('/'))
    }
}

impl Webhooks {
    /// Returns whether the webhook URL that is shown to the operator can be reached only from this machine.
    pub fn url_is_local(&self) -> bool {
        let address = match self.public_url.as_ref().and_then(url::Url::host) {
            Some(url::Host::Domain(name)) => return name == "localhost",
            Some(url::Host::Ipv4(address)) => address.into(),
            Some(url::Host::Ipv6(address)) => address.into(),
            None => self.listen.ip(),
        };
        address.is_loopback() || address.is_unspecified()
    }

    fn new(file: file::WebhooksSettings, files: &Files) -> Result<Self, Wrong> {
        let tls = files.certificate("webhooks", file.tls_cert_file, file.tls_key_file)?;
        let public_url = file.public_url.map(|text| {
            let url = url::Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "https" | "http"));
            url.ok_or_else(|| wrong("webhooks.public_url", "is not a URL; write it like \"https://hooks.example.com\""))
        });
        Ok(Self {
            listen: file.listen,
            tls,
            public_url: public_url.transpose()?,
            max_backlog: file::within("webhooks.max_backlog", file.max_backlog, 1..=100_000)?,
        })
    }
}

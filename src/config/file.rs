//! The structs that the TOML configuration file is parsed into, and the settings' defaults. An unknown key in the file
//! is an error.

use super::{Wrong, wrong};
use crate::time::duration;
use crate::woonoow::answer::{Products, Shape};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::{fmt, time::Duration};

const HOUR: u64 = 3600;
/// The shortest allowed `retention`. Events must be kept for as long as the store may send them again, or a webhook
/// that is sent again after its event was deleted would count as new. The store retries a webhook for 2 h 36 min. On a
/// quiet site that takes much longer, because by default WordPress runs scheduled jobs only when a visitor comes.
const MIN_RETENTION: Duration = Duration::from_secs(24 * HOUR);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub database: DatabaseSettings,
    pub webhooks: WebhooksSettings,
    pub api: ApiSettings,
    pub checks: Checks,
    pub log: Log,
    pub stores: BTreeMap<String, StoreSettings>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatabaseSettings {
    pub url: Option<String>,
    pub url_file: Option<PathBuf>,
    pub embedded_dir: Option<PathBuf>,
    pub connections: Option<usize>,
    #[serde(default)]
    pub durable_without_fsync: bool,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhooksSettings {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    pub public_url: Option<String>,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    pub max_backlog: usize,
}

impl Default for WebhooksSettings {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 8080).into();
        Self { listen, public_url: None, tls_cert_file: None, tls_key_file: None, max_backlog: 2048 }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApiSettings {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    pub admin_token_file: Option<PathBuf>,
    pub read_token_file: Option<PathBuf>,
    pub tokens: BTreeMap<String, TokenSettings>,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TokenSettings {
    pub file: PathBuf,
    pub role: crate::model::Role,
}

impl Default for ApiSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8081).into(),
            admin_token_file: None,
            read_token_file: None,
            tokens: BTreeMap::new(),
            tls_cert_file: None,
            tls_key_file: None,
        }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Checks {
    pub max_attempts: i32,
    #[serde(with = "duration")]
    pub backoff_base: Duration,
    #[serde(with = "duration")]
    pub timeout: Duration,
    #[serde(with = "duration")]
    pub lease: Duration,
    #[serde(with = "duration")]
    pub settle: Duration,
    #[serde(with = "duration")]
    pub sweep_interval: Duration,
    /// How long a valid license keeps access while it is due and gets no new verdict. `None` means forever.
    #[serde(deserialize_with = "duration::or_forever")]
    pub grace: Option<Duration>,
    #[serde(with = "duration")]
    pub retention: Duration,
    #[serde(with = "duration")]
    pub drain: Duration,
    #[serde(with = "duration")]
    pub down_alert: Duration,
    /// The loss alarm warns the operator when more than this fraction of a store's customers, and at least five, lose
    /// access within a day. Two lost customers are enough if they are at least half of all. `None` turns the alarm off.
    #[serde(deserialize_with = "share_or_off")]
    pub loss_alarm: Option<f64>,
}

fn share_or_off<'de, D: serde::Deserializer<'de>>(setting: D) -> Result<Option<f64>, D::Error> {
    let setting = toml::Value::deserialize(setting)?;
    let text = setting.as_str().unwrap_or_default().trim();
    match text.strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok()) {
        Some(percent @ 0.01..100.0) => Ok(Some(percent / 100.0)),
        None if text == "off" => Ok(None),
        _ => Err(serde::de::Error::custom("is not a share from 0.01% to under 100%; write it like \"5%\", or \"off\"")),
    }
}

impl Default for Checks {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            backoff_base: Duration::from_secs(30),
            timeout: Duration::from_secs(10),
            lease: Duration::from_secs(30),
            settle: Duration::from_secs(30),
            sweep_interval: Duration::from_secs(24 * HOUR),
            grace: Some(Duration::from_secs(72 * HOUR)),
            retention: Duration::from_secs(90 * 24 * HOUR),
            drain: Duration::from_secs(3),
            down_alert: Duration::from_secs(15 * 60),
            loss_alarm: Some(0.02),
        }
    }
}

impl Checks {
    pub(super) fn check(&self) -> Result<(), Wrong> {
        within("checks.max_attempts", self.max_attempts, 1..=100)?;
        if self.retention < MIN_RETENTION {
            let problem = "is too short to recognise the store's retries, which take 2 h 36 min and longer on a quiet site; use \"24h\" or more";
            return Err(wrong("checks.retention", problem));
        }
        Ok(())
    }

    /// Returns how long a store is distrusted once it has contradicted itself: 10 minutes by default. A store
    /// contradicts itself if it calls a license unknown, and soon afterwards valid. While the store is distrusted, a
    /// bare denial does not end a valid license's access, unless `denial_is_expected` is true.
    pub fn distrust(&self) -> Duration {
        20 * self.settle
    }

    /// Returns the longest pause between two probes of a store that is down: 5 minutes by default. A store can ask for
    /// a longer pause with `Retry-After`.
    pub fn longest_probe_pause(&self) -> Duration {
        (10 * self.settle).min(Duration::from_secs(300))
    }

    /// When a store asks for fewer calls, the rate of calls is halved and then recovers. Returns how long the rate
    /// takes to double for the first time: 4 minutes by default. Each further doubling is faster.
    pub fn rate_doubles_in(&self) -> Duration {
        self.backoff_base.saturating_mul(8).min(Duration::from_secs(240))
    }

    /// Returns the time between two polls of the database. That is a third of the shortest of `backoff_base`, `lease`,
    /// `settle`, `sweep_interval` and `grace`, but at most one second.
    pub fn poll_interval(&self) -> Duration {
        let shortest = self.backoff_base.min(self.lease).min(self.settle).min(self.sweep_interval);
        (shortest.min(self.grace.unwrap_or(shortest)) / 3).min(Duration::from_secs(1))
    }
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// Logs go to the journal under systemd, and are written as text elsewhere.
    #[default]
    Auto,
    Text,
    Json,
}

impl Log {
    pub fn level(&self) -> tracing::Level {
        match self.level {
            LogLevel::Error => tracing::Level::ERROR,
            LogLevel::Warn => tracing::Level::WARN,
            LogLevel::Info => tracing::Level::INFO,
            LogLevel::Debug => tracing::Level::DEBUG,
            LogLevel::Trace => tracing::Level::TRACE,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreSettings {
    pub validate_url: String,
    pub secret_files: Vec<PathBuf>,
    pub client_domain: String,
    pub installation_id: String,
    pub calls_per_second: Option<f64>,
    pub burst: Option<u32>,
    pub concurrency: Option<usize>,
    pub ca_file: Option<PathBuf>,
    pub timezone: Option<String>,
    pub proxy: Option<String>,
    #[serde(default)]
    pub header_files: BTreeMap<String, PathBuf>,
    #[serde(default)]
    pub products: Products,
    #[serde(default)]
    pub answer: Shape,
}

fn address<'de, D: serde::Deserializer<'de>>(given: D) -> Result<SocketAddr, D::Error> {
    let unreadable = |_| serde::de::Error::custom("is no address and port; write it like \"127.0.0.1:8080\"");
    SocketAddr::deserialize(given).map_err(unreadable)
}

pub fn within<T: PartialOrd + fmt::Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<T, Wrong> {
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(wrong(key, format!("{value} is out of range; use {} to {}", range.start(), range.end())))
    }
}

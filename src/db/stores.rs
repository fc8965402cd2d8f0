//! Stores, as an operator sees them.

use super::chores::StoreCount;
use super::statement::{FromRow, Interval, Only};
use super::{Db, DbError, Result};
use crate::config::Config;
use crate::policy::between;
use jiff::Timestamp;
use serde::Serialize;
use std::time::Duration;
use utoipa::ToSchema;

/// Bounds the cost of a status during an outage.
const STALE_COUNT_LIMIT: i64 = 10_000;
/// As in the `license_states` view.
const STALE_AFTER: Duration = Duration::from_secs(300);
/// Instances report every minute.
const UNSERVED_AFTER: Duration = Duration::from_secs(180);
const OVERDUE_TOO_LONG_SECONDS: i64 = 15 * 60;

#[derive(Clone, Serialize, ToSchema)]
pub struct StoreStatus {
    pub store: String,
    /// Whether this configuration has it.
    pub configured: bool,
    /// When an instance last had it in its configuration; they report every minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub served_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_at: Option<Timestamp>,
    /// Set while the breaker is open.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub down_since: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub probe_at: Option<Timestamp>,
    /// Why the latest call gave no verdict, if it gave none.
    pub last_error: Option<String>,
    pub denials_unconfirmed: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_webhook_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_verdict_at: Option<Timestamp>,
    pub has_licenses: bool,
    /// Open inbox rows, background ones included.
    pub backlog: i64,
    pub background_backlog: i64,
    /// The age of the oldest open row that is not a background one.
    pub backlog_age_seconds: i64,
    #[serde(skip)]
    pub overdue_seconds: i64,
    pub failed: i64,
    /// Failed rows whose licenses have had no verdict since.
    pub failed_unresolved: i64,
    /// Exact up to 10,000, as are the two counts below.
    pub stale: i64,
    /// Licenses that lose access within a day unless the store answers.
    pub grace_ending: i64,
    pub grace_expired: i64,
}

#[derive(Serialize, ToSchema)]
pub struct StoreData {
    pub licenses: i64,
    pub events: i64,
    pub audit_rows: i64,
}

pub struct ServerSettings {
    pub version: String,
    pub fsync: bool,
    pub full_page_writes: bool,
    pub autovacuum: bool,
    pub synchronous_commit: String,
    pub encoding: String,
    pub read_only: bool,
}

from_row!(StoreStatus {
    store,
    configured,
    served_at,
    paused_at,
    down_since,
    probe_at,
    last_error,
    denials_unconfirmed,
    last_webhook_at,
    last_verdict_at,
    has_licenses,
    backlog,
    background_backlog,
    backlog_age_seconds,
    overdue_seconds,
    failed,
    failed_unresolved,
    stale,
    grace_ending,
    grace_expired,
});
from_row!(StoreData { licenses, events, audit_rows });
from_row!(ServerSettings { version, fsync, full_page_writes, autovacuum, synchronous_commit, encoding, read_only });

impl StoreStatus {
    /// Whether its checks are being made, in a word or two.
    pub fn checks(&self) -> &'static str {
        match self {
            Self { paused_at: Some(_), .. } => "paused",
            Self { down_since: Some(_), .. } => "breaker open",
            _ if !self.is_served() => "unserved",
            _ => "running",
        }
    }

    pub fn is_served(&self) -> bool {
        self.served_at.is_some_and(|at| between(at, Timestamp::now()) < UNSERVED_AFTER)
    }

    /// Work is waiting that neither a pause, the breaker nor a backoff explains.
    pub fn backlog_too_old(&self) -> bool {
        self.overdue_seconds > OVERDUE_TOO_LONG_SECONDS && self.paused_at.is_none() && self.down_since.is_none()
    }
}

impl Db {
    /// Every store that is configured or has data.
    pub async fn store_statuses(&self, config: &Config) -> Result<Vec<StoreStatus>> {
        self.all(sql!(Repeatable, "store_statuses"), &[&config.store_ids(), &STALE_COUNT_LIMIT, &Interval(STALE_AFTER)])
            .await
    }

    pub async fn store_exists(&self, store: &str) -> Result<bool> {
        self.one(sql!(Bare, "store_exists"), &[&store]).await.map(|Only(exists)| exists)
    }

    pub async fn set_paused(&self, store: &str, paused: bool) -> Result<()> {
        self.run(sql!(Request, "set_paused"), &[&store, &paused]).await
    }

    pub async fn count_store_data(&self, store: &str) -> Result<StoreData> {
        self.one(sql!(Request, "count_store_data"), &[&store]).await
    }

    pub async fn count_licenses_by_store(&self) -> Result<Vec<StoreCount>> {
        self.all(sql!(Request, "count_licenses_by_store"), &[]).await
    }

    pub async fn remove_store(&self, store: &str) -> Result<()> {
        self.run(sql!(Request, "remove_store"), &[&store]).await
    }

    /// Needs no schema.
    pub async fn server_settings(&self) -> Result<ServerSettings> {
        let rows = self.attempt(sql!(Bare, "server_settings"), &[]).await?;
        rows.first().map_or_else(|| Err(DbError::Refused("it returned no row".into())), ServerSettings::from_row)
    }
}

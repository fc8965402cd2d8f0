//! Stores and the server, for an operator.

use super::statement::FromRow;
use super::{Db, DbError, Result};
use crate::model::{StoreData, StoreStatus};

pub struct StoreCount {
    pub store: String,
    pub count: i64,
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
    served,
    paused_at,
    down_since,
    probe_at,
    last_error,
    denials_unconfirmed,
    distrusted_until,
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
    undercounted,
});
from_row!(StoreCount { store, count });
from_row!(StoreData { licenses, events, audit_rows });
from_row!(ServerSettings { version, fsync, full_page_writes, autovacuum, synchronous_commit, encoding, read_only });

impl Db {
    /// Every store that is configured or has data.
    pub async fn store_statuses(&self, configured: Vec<&str>) -> Result<Vec<StoreStatus>> {
        self.all(sql!(Request, "reports/store_statuses", configured)).await
    }

    pub async fn store_exists(&self, store: &str) -> Result<bool> {
        self.value(sql!(Alone, "stores/exists", store)).await
    }

    pub async fn set_paused(&self, store: &str, paused: bool) -> Result<()> {
        self.run(sql!(Request, "stores/set_paused", store, paused)).await
    }

    pub async fn count_store_data(&self, store: &str) -> Result<StoreData> {
        self.one(sql!(Request, "stores/count_data", store)).await
    }

    pub async fn count_licenses_by_store(&self) -> Result<Vec<StoreCount>> {
        self.all(sql!(Request, "reports/count_licenses_by_store")).await
    }

    pub async fn remove_store(&self, store: &str) -> Result<()> {
        self.run(sql!(Request, "stores/remove", store)).await
    }

    /// Needs no schema.
    pub async fn server_settings(&self) -> Result<ServerSettings> {
        let rows = self.attempt(sql!(Alone, "schema/server_settings")).await?;
        rows.first().map_or_else(|| Err(DbError::Refused("it returned no row".into())), ServerSettings::from_row)
    }
}

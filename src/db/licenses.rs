//! Licenses, as a backend and an operator see them.

use super::events::AuditEntry;
use super::registration::key_hash;
use super::statement::{FromRow, Interval, Only, field};
use super::{Db, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use utoipa::{IntoParams, ToSchema};

pub const REASONS: [&str; 6] = ["unverified", "valid", "grace", "grace_expired", "denied", "override"];

/// A row of `entitled.entitlements`, and four fields about it.
#[derive(Clone, Serialize, ToSchema)]
pub struct License {
    /// Ours. The store's is `license_id`.
    pub id: i64,
    pub store: String,
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
    pub account: Option<String>,
    /// The field to gate on.
    pub entitled: bool,
    /// `unverified`, `valid`, `grace`, `grace_expired`, `denied` or `override`.
    pub reason: String,
    /// When access would end if the store never answered again.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub entitled_until: Option<Timestamp>,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: serde_json::Value,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub verified_at: Option<Timestamp>,
    pub stale: bool,
    /// False until one of the store's ids is known; until then only sweeps keep it fresh.
    pub reachable_by_webhook: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub override_until: Option<Timestamp>,
    pub override_note: Option<String>,
    /// An override allows it while the store denies it.
    pub store_disagrees: bool,
}

/// What explains a license's state.
#[derive(Serialize)]
pub struct Particulars {
    pub client_domain: Option<String>,
    pub installation_id: Option<String>,
    pub created_at: Timestamp,
    pub due_at: Timestamp,
    pub last_error: Option<String>,
    pub last_answer: Option<String>,
}

#[derive(Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LicenseFilter {
    /// Only this store's
    #[arg(long)]
    pub store: Option<String>,
    /// The store's id of the license
    #[arg(long)]
    pub license_id: Option<i64>,
    /// The store's id of the subscription
    #[arg(long)]
    pub subscription_id: Option<i64>,
    /// Your own name for the customer
    #[arg(long)]
    pub account: Option<String>,
    /// Only those with, or without, access
    #[arg(long)]
    pub entitled: Option<bool>,
    /// unverified, valid, grace, grace_expired, denied or override
    #[arg(long)]
    pub reason: Option<String>,
    /// Only those that are, or are not, stale
    #[arg(long)]
    pub stale: Option<bool>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>)]
    pub after: Option<i64>,
    /// How many at most, up to 1000 [default: 100]
    #[arg(long)]
    pub limit: Option<i64>,
}

/// Which licenses an override is for. Each field that is set narrows it.
#[derive(Default)]
pub struct Selection<'a> {
    pub id: Option<i64>,
    pub store: Option<&'a str>,
    pub reason: Option<&'a str>,
}

pub struct Requested {
    pub count: i64,
    pub at: Timestamp,
}

from_row!(License {
    id,
    store,
    license_id,
    subscription_id,
    account,
    entitled,
    reason,
    entitled_until,
    store_status,
    expires_at,
    entitlements,
    verified_at,
    stale,
    reachable_by_webhook,
    override_until,
    override_note,
    store_disagrees,
});
from_row!(Particulars { client_domain, installation_id, created_at, due_at, last_error, last_answer });
from_row!(Requested { count, at });

impl<A: FromRow, B: FromRow> FromRow for (A, B) {
    fn from_row(row: &tokio_postgres::Row) -> Result<Self> {
        Ok((A::from_row(row)?, B::from_row(row)?))
    }
}

impl Db {
    pub async fn licenses_by_id(&self, ids: Vec<i64>) -> Result<Vec<License>> {
        self.all(sql!(Bare, "licenses_by_id"), &[&ids]).await
    }

    pub async fn license_in_full(&self, id: i64) -> Result<Option<(License, Particulars)>> {
        self.first(sql!(Bare, "licenses_by_id"), &[&vec![id]]).await
    }

    pub async fn license_ids_by_key(&self, store: Option<&str>, key: &str) -> Result<Vec<i64>> {
        let ids = self.all(sql!(Bare, "find_license_by_key"), &[&store, &key_hash(key).as_slice()]).await?;
        Ok(ids.into_iter().map(|Only(id)| id).collect())
    }

    pub async fn list_licenses(&self, filter: &LicenseFilter, limit: i64) -> Result<Vec<License>> {
        let LicenseFilter { store, license_id, subscription_id, account, entitled, reason, stale, after, .. } = filter;
        let after = after.unwrap_or(0);
        self.all(
            sql!(Request, "list_licenses"),
            &[&after, &limit, store, license_id, subscription_id, account, entitled, reason, stale],
        )
        .await
    }

    /// The only way that keys leave the database, other than to their store.
    pub async fn export_licenses(
        &self,
        store: Option<&str>,
        after: i64,
        limit: i64,
        with_keys: bool,
    ) -> Result<Vec<(License, Particulars, Option<String>)>> {
        let rows = self.rows(sql!(Request, "export_licenses"), &[&after, &limit, &store, &with_keys]).await?;
        rows.iter()
            .map(|row| Ok((License::from_row(row)?, Particulars::from_row(row)?, field(row, "license_key")?)))
            .collect()
    }

    pub async fn request_checks(
        &self,
        id: Option<i64>,
        stale_of_store: Option<&str>,
        force: bool,
    ) -> Result<Requested> {
        self.one(sql!(Request, "request_checks"), &[&id, &stale_of_store, &force]).await
    }

    /// Sets an override of this length and note, or clears it. Returns how many licenses that was.
    pub async fn set_overrides(&self, selection: &Selection<'_>, grant: Option<(Duration, &str)>) -> Result<i64> {
        let Selection { id, store, reason } = selection;
        let (length, note) = grant.map(|(length, note)| (Interval(length), note)).unzip();
        self.one(sql!(Request, "set_overrides"), &[id, store, reason, &length, &note]).await.map(|Only(count)| count)
    }

    pub async fn remove_license(&self, id: i64) -> Result<bool> {
        Ok(!self.rows(sql!(Request, "remove_license"), &[&id]).await?.is_empty())
    }

    pub async fn license_timeline(&self, id: i64, limit: i64) -> Result<Vec<AuditEntry>> {
        self.all(sql!(Request, "license_timeline"), &[&id, &limit]).await
    }
}

//! Inbox rows, as an operator sees them.

use super::licenses::License;
use super::statement::Only;
use super::{Db, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

pub const STATUSES: [&str; 4] = ["pending", "processing", "done", "failed"];
pub const SOURCES: [&str; 7] = ["webhook", "settle", "registration", "manual", "sweep", "expiry", "import"];

#[derive(Serialize, ToSchema)]
pub struct Event {
    /// Ours. The store's is `event_id`.
    pub id: i64,
    pub store: String,
    #[schema(value_type = String, format = "uuid")]
    pub event_id: Uuid,
    /// The id as sent, when a different event held it already.
    #[schema(value_type = Option<String>, format = "uuid")]
    pub reused_event_id: Option<Uuid>,
    pub event_type: String,
    pub source: String,
    /// `pending`, `processing`, `done` or `failed`.
    pub status: String,
    /// Once done: `checked`, `coalesced`, `unmapped`, or `removed` when its license was.
    pub outcome: Option<String>,
    pub attempts: i32,
    /// Our id of the license, for a check that the daemon asked for itself.
    pub license: Option<i64>,
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub processed_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub payload: serde_json::Value,
}

impl Event {
    /// What it is about, in words.
    pub fn target(&self) -> Option<String> {
        let names =
            [("license", self.license), ("license_id", self.license_id), ("subscription_id", self.subscription_id)];
        names.into_iter().find_map(|(name, id)| Some(format!("{name} {}", id?)))
    }
}

#[derive(Serialize, ToSchema)]
pub struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub action: String,
    pub detail: Option<String>,
    /// Our id of the license.
    pub license: Option<i64>,
    /// Our id of the event.
    pub event: Option<i64>,
    #[schema(value_type = Option<String>, format = "uuid")]
    pub event_id: Option<Uuid>,
    pub event_type: Option<String>,
}

#[derive(Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    /// Only this store's
    #[arg(long)]
    pub store: Option<String>,
    /// pending, processing, done or failed
    #[arg(long)]
    pub status: Option<String>,
    /// webhook, settle, registration, manual, sweep, expiry or import
    #[arg(long)]
    pub source: Option<String>,
    /// Webhooks that name this license of the store's
    #[arg(long)]
    pub license_id: Option<i64>,
    /// Webhooks that name this subscription
    #[arg(long)]
    pub subscription_id: Option<i64>,
    /// Webhooks that name this order
    #[arg(long)]
    pub order_id: Option<i64>,
    /// From this time on: an age like 2h, a date, or an RFC 3339 time
    #[arg(long)]
    pub since: Option<String>,
    /// Before this time
    #[arg(long)]
    pub until: Option<String>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>)]
    pub after: Option<i64>,
    /// How many at most, up to 1000 [default: 100]
    #[arg(long)]
    pub limit: Option<i64>,
}

/// The part of a filter that is worked out from what the operator typed.
#[derive(Default)]
pub struct Scope {
    pub id: Option<i64>,
    pub event_id: Option<Uuid>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

from_row!(Event {
    id,
    store,
    event_id,
    reused_event_id,
    event_type,
    source,
    status,
    outcome,
    attempts,
    license,
    license_id,
    subscription_id,
    created_at,
    next_attempt_at,
    processed_at,
    last_error,
    payload,
});
from_row!(AuditEntry { at, action, detail, license, event, event_id, event_type });

impl Db {
    pub async fn list_events(&self, filter: &EventFilter, scope: &Scope, limit: i64) -> Result<Vec<Event>> {
        let EventFilter { store, status, source, license_id, subscription_id, order_id, after, .. } = filter;
        let Scope { id, event_id, since, until } = scope;
        self.all(
            sql!(Request, "list_events"),
            &[after, &limit, id, event_id, store, status, source, license_id, subscription_id, order_id, since, until],
        )
        .await
    }

    pub async fn event_timeline(&self, id: i64, limit: i64) -> Result<Vec<AuditEntry>> {
        self.all(sql!(Request, "event_timeline"), &[&id, &limit]).await
    }

    pub async fn event_licenses(&self, id: i64, limit: i64) -> Result<Vec<License>> {
        self.all(sql!(Request, "event_licenses"), &[&id, &limit]).await
    }

    pub async fn retry_events(
        &self,
        store: Option<&str>,
        status: Option<&str>,
        scope: &Scope,
        dry_run: bool,
    ) -> Result<i64> {
        let Scope { id, since, until, .. } = scope;
        self.one(sql!(Request, "retry_events"), &[id, &store, &status, since, until, &dry_run])
            .await
            .map(|Only(count)| count)
    }
}

//! Finding and retrying inbox rows.

use super::{Db, Result, Rows};
use crate::model::{AuditEntry, Event, EventFilter, EventNumber, EventStatus, License};
use jiff::Timestamp;
use uuid::Uuid;

/// The part of a filter that is worked out from what the operator typed.
#[derive(Default)]
pub struct Scope {
    pub id: Option<EventNumber>,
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
    pub async fn list_events(&self, filter: &EventFilter, scope: &Scope, limit: i64) -> Result<Rows<Event>> {
        let EventFilter { store, status, source, license_id, subscription_id, order_id, after, .. } = filter;
        let Scope { id, event_id, since, until } = scope;
        self.page(sql!(
            Request,
            "inbox/list",
            after,
            limit,
            id,
            event_id,
            store,
            status,
            source,
            license_id,
            subscription_id,
            order_id,
            since,
            until
        ))
        .await
    }

    pub async fn event_timeline(&self, event: EventNumber, limit: i64) -> Result<Vec<AuditEntry>> {
        self.all(sql!(Request, "reports/event_timeline", event, limit)).await
    }

    pub async fn event_licenses(&self, event: EventNumber, limit: i64) -> Result<Vec<License>> {
        Ok(self.page(sql!(Request, "inbox/licenses_of_event", event, limit)).await?.rows)
    }

    pub async fn retry_events(
        &self,
        store: Option<&str>,
        status: Option<EventStatus>,
        scope: &Scope,
        dry_run: bool,
    ) -> Result<i64> {
        let Scope { id, since, until, .. } = scope;
        self.value(sql!(Request, "inbox/retry", id, store, status, since, until, dry_run)).await
    }
}

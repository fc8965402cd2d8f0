//! Runs the statements that find and retry events, which are the rows of the inbox.

use super::pages::Place;
use super::{Db, Result, Rows};
use crate::model::{AuditEntry, Event, EventFilter, EventStatus, License, OurEventId};
use jiff::Timestamp;
use uuid::Uuid;

/// The parsed form of some of the conditions by which an operator selects events. For example, the operator types
/// `since` as text, and the `since` here is the time that was parsed from that text.
#[derive(Default)]
pub struct Scope {
    pub ids: Option<Vec<OurEventId>>,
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
macro_rules! matching {
    ($filter:ident, $scope:ident, $file:literal, $($parameter:tt)+) => {
        sql!(
            Request,
            "inbox/matching" + $file,
            store = $filter.store, status = $filter.status, source = $filter.source, license = $filter.license,
            license_id = $filter.license_id, subscription_id = $filter.subscription_id, order_id = $filter.order_id,
            ids = $scope.ids, event_id = $scope.event_id, since = $scope.since, until = $scope.until,
            $($parameter)+
        )
    };
}

impl Db {
    pub async fn list_events(&self, filter: &EventFilter, scope: &Scope, limit: i64) -> Result<Rows<Event>> {
        self.page(matching!(filter, scope, "inbox/list", after = filter.after, limit)).await
    }

    pub async fn place_of_events(&self, filter: &EventFilter, scope: &Scope, limit: i64, most: i64) -> Result<Place> {
        self.one(matching!(filter, scope, "inbox/place_of_page", cursor = filter.after, limit, most)).await
    }

    pub async fn event_timeline(&self, event: OurEventId, limit: i64) -> Result<Vec<AuditEntry>> {
        self.all(sql!(Request, "reports/event_timeline", event, limit)).await
    }

    pub async fn event_licenses(&self, event: OurEventId, limit: i64) -> Result<Vec<License>> {
        Ok(self.page(sql!(Request, "inbox/licenses_of_event", event, limit)).await?.rows)
    }

    pub async fn retry_events(
        &self,
        store: Option<&str>,
        status: Option<EventStatus>,
        scope: &Scope,
        dry_run: bool,
    ) -> Result<i64> {
        let Scope { ids, since, until, .. } = scope;
        self.value(sql!(Request, "inbox/retry", ids, store, status, since, until, dry_run)).await
    }
}

//! Defines an event (a row of the inbox) as the API, the commands and the dashboard show it, and the filter for listing
//! events.

use super::{EventStatus, OurEventId, OurLicenseId, Outcome, Source, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

#[derive(Serialize, ToSchema)]
pub struct Event {
    pub id: OurEventId,
    pub store: String,
    /// For a webhook, the store's id of the event. Any other event gets a random id.
    #[schema(value_type = String, format = "uuid")]
    pub event_id: Uuid,
    /// Set only if the store sent this event under an id that a different event already had. This field then holds the
    /// id that the store sent, and `event_id` holds a substitute.
    #[schema(value_type = Option<String>, format = "uuid")]
    pub reused_event_id: Option<Uuid>,
    pub event_type: String,
    pub source: Source,
    pub status: EventStatus,
    pub outcome: Option<Outcome>,
    pub attempts: i32,
    /// Our id of the license to check, if the event is a request to check one particular license. Null for a webhook,
    /// which names its target by `license_id` or `subscription_id`.
    pub license: Option<OurLicenseId>,
    pub license_id: Option<StoreLicenseId>,
    pub subscription_id: Option<SubscriptionId>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub next_attempt_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub processed_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub payload: super::StoredJson,
}

impl Event {
    /// Names the license or subscription that the event is about.
    pub fn target(&self) -> Option<String> {
        let own = self.license.map(|id| format!("license {id}"));
        own.or(self.license_id.map(|id| format!("license_id {id}")))
            .or(self.subscription_id.map(|id| format!("subscription_id {id}")))
    }

    /// Returns why the event's last attempt failed, or else the event's outcome.
    pub fn result(&self) -> Option<String> {
        self.last_error.clone().or(self.outcome.map(|outcome| outcome.to_string()))
    }
}

#[derive(Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    /// Only this store's events
    #[arg(long)]
    pub store: Option<String>,
    /// Only events that have this status
    #[arg(long)]
    pub status: Option<EventStatus>,
    /// Only events from this source
    #[arg(long)]
    pub source: Option<Source>,
    /// Only events about this license, by entitled's own id: its webhooks, its subscriptions' webhooks and its checks,
    /// except finished background checks
    #[arg(long, value_name = "ID")]
    pub license: Option<OurLicenseId>,
    /// Only webhooks that name this license, by the store's id
    #[arg(long)]
    pub license_id: Option<StoreLicenseId>,
    /// Only webhooks that name this subscription
    #[arg(long)]
    pub subscription_id: Option<SubscriptionId>,
    /// Only webhooks that name this order
    #[arg(long)]
    pub order_id: Option<i64>,
    /// Only events created at or after this time: an age like 2h, a date, or an RFC 3339 time
    #[arg(long)]
    pub since: Option<String>,
    /// Only events created before this time
    #[arg(long)]
    pub until: Option<String>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    pub after: Option<OurEventId>,
    /// How many events to return, from 1 to 1000 [default: 100]
    #[arg(long)]
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
}

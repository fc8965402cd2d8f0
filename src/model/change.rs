//! The feed of changes.

use super::{Cause, OurLicenseId, Reason, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a backend acts on, before or after a change.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(as = State)]
pub struct AnnouncedState {
    pub entitled: bool,
    /// As on a license, but `grace` reads `valid`: going stale is no change.
    pub reason: Reason,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: super::StoredJson,
    pub account: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    pub cursor: String,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub id: OurLicenseId,
    pub store: String,
    pub license_id: Option<StoreLicenseId>,
    pub subscription_id: Option<SubscriptionId>,
    pub account: Option<String>,
    /// Whether that account had access, by any license, when this change got its cursor.
    pub account_entitled: Option<bool>,
    pub cause: Cause,
    pub before: AnnouncedState,
    /// Null when the license was removed.
    pub after: Option<AnnouncedState>,
}

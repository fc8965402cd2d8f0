//! The feed of changes.

use super::{AccountEvent, Cause, OurLicenseId, Reason, StoreLicenseId, SubscriptionId};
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
    /// Null also in a change that is older than the history.
    pub product: Option<String>,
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
    /// Whether that account has access, by any license, after this change and those that came with it.
    pub account_entitled: Option<bool>,
    /// The field to act on. Null if the account is as it was, or the change is older than the history.
    pub account_event: Option<AccountEvent>,
    pub cause: Cause,
    pub before: AnnouncedState,
    /// Null when the license was removed.
    pub after: Option<AnnouncedState>,
}

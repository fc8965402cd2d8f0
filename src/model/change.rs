//! The feed of changes.

use super::{AccountEvent, Cause, OurLicenseId, Reason, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The state of a license before or after a change, limited to the fields that a backend acts on.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(as = State)]
pub struct AnnouncedState {
    pub entitled: bool,
    /// The license's `reason`, except that `grace` is given as `valid`, because going stale does not count as a change.
    pub reason: Reason,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: super::StoredJson,
    /// The license's product. Null if no product is known, or if the change was made before account history was
    /// recorded.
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
    /// Whether `account` has access through any of its licenses, after this change and the changes that were published
    /// together with it.
    pub account_entitled: Option<bool>,
    /// What the change means for the account. This is the field to act on. Null if the account's access is unchanged,
    /// or if the change was made before account history was recorded.
    pub account_event: Option<AccountEvent>,
    pub cause: Cause,
    pub before: AnnouncedState,
    /// Null when the license was removed.
    pub after: Option<AnnouncedState>,
}

//! Defines the entries of the feed, which a backend follows to hear when access changes.

use super::{AccountEvent, Cause, OurLicenseId, Reason, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The state of a license before or after a change, limited to the fields that a backend acts on.
#[derive(Deserialize, Serialize, ToSchema)]
#[schema(as = State)]
pub struct AnnouncedState {
    pub entitled: bool,
    /// The license's `reason`, except that `grace` is given as `valid`. A license that enters or leaves grace with its
    /// access intact has not changed, as far as the feed is concerned.
    pub reason: Reason,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: super::StoredJson,
    /// The license's product. Null if no product is known. Also null in changes made by an older release, which did not
    /// record the product.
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
    /// Whether `account` has access through any of its licenses. Changes are published in batches, and this is the
    /// account's state after the whole batch that includes this change.
    pub account_entitled: Option<bool>,
    /// What the change means for the account. This is the field that a backend should act on. Null if the account's
    /// access is unchanged. If a batch has several changes for one account, at most one of them has this field set. The
    /// field is also null in changes made by an older release, which did not record this field.
    pub account_event: Option<AccountEvent>,
    pub cause: Cause,
    pub before: AnnouncedState,
    /// Null when the license was removed.
    pub after: Option<AnnouncedState>,
}

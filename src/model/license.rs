//! Defines a license as the API, the commands and the dashboard show it, and the filters that select licenses.

use super::{Activation, NewKey, OurLicenseId, Reason, StoreLicenseId, SubscriptionId, WebhookType};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// A license. It has the columns of the view `entitled.entitlements`, and some further fields.
#[derive(Clone, Serialize, ToSchema)]
pub struct License {
    pub id: OurLicenseId,
    pub store: String,
    pub license_id: Option<StoreLicenseId>,
    pub subscription_id: Option<SubscriptionId>,
    pub account: Option<String>,
    /// Whether the license gives access. Use this field to decide whether to let the customer in.
    pub entitled: bool,
    pub reason: Reason,
    /// When access would end if the store never answered again. If grace has run out, this is in the past. Null if a
    /// denied or unverified license has no override, or if a valid license's `grace` is `forever`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub entitled_until: Option<Timestamp>,
    pub store_status: Option<String>,
    /// The message for the customer that came with the store's last verdict. Escape this text before you show it.
    pub store_message: Option<String>,
    /// The product that the store's last verdict named. A denial that names no product leaves this field as it was.
    pub product: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: super::StoredJson,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub verified_at: Option<Timestamp>,
    pub stale: bool,
    /// While the store denies the license, the time of the first denial since the license was last valid.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub denied_since: Option<Timestamp>,
    /// While the store denies the license, the entitlements of its last valid verdict, if it ever had one.
    #[schema(value_type = Value)]
    pub last_valid_entitlements: Option<super::StoredJson>,
    /// Whether any webhook can be matched to this license, that is, whether `reached_by` is not empty.
    pub reachable_by_webhook: bool,
    /// The types of webhook that can be matched to this license. A webhook about a license can be matched only if
    /// `license_id` is known, and a webhook about a subscription only if `subscription_id` is known. If the store
    /// reports a change in a webhook whose type is not listed here, entitled finds the change only at a later check.
    pub reached_by: Vec<WebhookType>,
    /// False when the license was registered as having no subscription.
    pub has_subscription: Option<bool>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub override_until: Option<Timestamp>,
    pub override_note: Option<String>,
    /// Whether an override gives the license access while the store denies the license.
    pub store_disagrees: bool,
    /// The state of a replacement key that was registered with `replace_key` or by an import. Null if there is no such
    /// key. The field becomes null when the store calls the key valid, or else 7 days after the key was registered.
    pub new_key: Option<NewKey>,
    /// Whether the store has refused the latest attempt to change the license's key, domain or installation id. If so,
    /// the license keeps its earlier identity.
    pub identity_refused: bool,
    #[serde(skip)]
    pub refused_at: Option<Timestamp>,
    /// What came of the last request to activate the license.
    pub activation: Option<Activation>,
    /// When the last call to activate the key at the store ended. While a call is under way, this is a time in the
    /// future: the latest time at which the call can end.
    #[serde(skip)]
    pub activation_ended_at: Option<Timestamp>,
    /// When the last check began, whether or not it gave a verdict.
    #[serde(skip)]
    pub asked_at: Option<Timestamp>,
}

/// Further facts about a license that help to explain its state.
#[derive(Serialize)]
pub struct LicenseDetails {
    pub client_domain: Option<String>,
    pub installation_id: Option<String>,
    pub license_id_confirmed: bool,
    pub subscription_id_confirmed: bool,
    pub created_at: Timestamp,
    pub due_at: Timestamp,
    pub last_error: Option<String>,
    pub last_answer: Option<String>,
}

#[derive(Clone, Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LicenseFilter {
    /// Only this store's licenses
    #[arg(long)]
    pub store: Option<String>,
    /// The store's id of the license
    #[arg(long)]
    pub license_id: Option<StoreLicenseId>,
    /// The store's id of the subscription
    #[arg(long)]
    pub subscription_id: Option<SubscriptionId>,
    /// Your own name for the customer
    #[arg(long)]
    pub account: Option<String>,
    /// Only licenses with, or without, access
    #[arg(long)]
    pub entitled: Option<bool>,
    /// Only licenses that have this reason
    #[arg(long)]
    pub reason: Option<Reason>,
    /// Only licenses that are, or are not, stale
    #[arg(long)]
    pub stale: Option<bool>,
    /// Only licenses that have access by an override while the store denies them; false selects all the others
    #[arg(long, num_args = 0..=1, default_missing_value = "true", value_name = "BOOL")]
    pub store_disagrees: Option<bool>,
    /// Only licenses of customers who have lost their access or all their entitlements since this time, and have not
    /// got them back: an age like 2h, or a date. Customers who lost access because their grace ran out are not
    /// selected. A license that has an override is selected only if you also filter by the reason override
    #[arg(long, value_name = "TIME")]
    pub denied_since: Option<String>,
    /// Only licenses for which the store last gave this status, such as expired
    #[arg(long, value_name = "STATUS")]
    pub store_status: Option<String>,
    /// Only this product's licenses
    #[arg(long, value_name = "ID")]
    pub product: Option<String>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    pub after: Option<OurLicenseId>,
    /// How many licenses to return, from 1 to 1000 [default: 100]
    #[arg(long)]
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
}

/// A count of the licenses that lost access in the same hour and have the same store status. A list of licenses that is
/// filtered by `denied_since` comes with these counts.
#[derive(Serialize, ToSchema)]
pub struct LossCount {
    /// When the first license of this group lost access. Pass this time as `denied_since` to narrow the list to
    /// licenses that lost access then or later.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub store_status: Option<String>,
    pub licenses: i64,
}

/// Selects the licenses that an operation, such as a check or an override, applies to. Each field that is set narrows
/// the selection.
#[derive(Clone, Copy, Default)]
pub struct Selection<'a> {
    pub id: Option<OurLicenseId>,
    pub account: Option<&'a str>,
    pub store: Option<&'a str>,
    pub reason: Option<Reason>,
    pub stale: bool,
    /// Selects the licenses whose customers have lost their access or all their entitlements since this time, and have
    /// not got them back from the store. Customers who lost access because their grace ran out are not selected. A
    /// license that has an override is selected only if `reason` is `Override`.
    pub denied_since: Option<Timestamp>,
    pub store_status: Option<&'a str>,
    /// Selects the licenses whose override has this note.
    pub note: Option<&'a str>,
    /// Leaves out the licenses whose override lasts beyond this time, so that a new override in bulk does not shorten a
    /// longer override.
    pub spares_overrides_past: Option<Timestamp>,
    /// Selects only the licenses that gave the account access in its most recent period. If there is no such license,
    /// selects one license, preferring one that has not been valid before. `entitled.last_period` has the exact rule.
    pub last_period: bool,
    /// If true, the operation only counts the selected licenses and changes nothing.
    pub dry_run: bool,
}

/// An override whose fields have been validated.
#[derive(Clone)]
pub struct Grant {
    pub length: std::time::Duration,
    pub note: String,
    /// The entitlements that the override gives, as JSON. If `None`, `set_overrides.sql` chooses them for each license.
    pub entitlements: Option<String>,
}

impl Selection<'_> {
    /// Returns whether this is a bulk selection, which names neither one license nor one account. Operators make such
    /// selections after an incident at a store.
    ///
    /// An override that is set on a bulk selection, without explicit entitlements, gets the flag
    /// `override_until_valid`. That flag ends the override as soon as the store gives the license access again. A
    /// selection by the reason `override` leaves each license's flag as it was.
    pub fn is_for_an_incident(&self) -> bool {
        self.id.is_none() && self.account.is_none()
    }
}

impl LicenseFilter {
    pub fn is_by_state(&self) -> bool {
        self.reason.is_some()
            || [&self.denied_since, &self.store_status, &self.product].iter().any(|given| given.is_some())
            || self.entitled.or(self.stale).or(self.store_disagrees).is_some()
    }

    /// Returns whether the filter can match a license that is valid, and is neither stale nor overridden.
    pub fn may_match_plainly_valid(&self) -> bool {
        self.reason.is_none_or(|reason| reason == Reason::Valid)
            && self.entitled != Some(false)
            && ![self.stale, self.store_disagrees].contains(&Some(true))
    }
}

impl License {
    /// Returns whether the license has a verdict from a check that began after `since`. Without `since`, there is no
    /// verdict to wait for, and the result is true.
    pub fn is_answered(&self, since: Option<Timestamp>) -> bool {
        since.is_none() || since < self.verified_at
    }

    /// Returns whether the license has access that does not depend on grace or an override: its last verdict is valid,
    /// and it is not stale.
    pub fn is_valid_by_itself(&self) -> bool {
        self.entitled && self.verified_at.is_some() && !self.store_disagrees && !self.stale
    }

    /// Describes the license for a message, by our id, its store, its `license_id` and its account. Our id alone could
    /// easily be mistaken for the store's `license_id`.
    pub fn name(&self) -> String {
        let license_id = self.license_id.map_or("no license_id".to_owned(), |id| format!("license_id {id}"));
        let account = self.account.as_ref().map_or("no account".to_owned(), |account| format!("account {account}"));
        format!("license {} of {}, with {license_id} and {account}", self.id, self.store)
    }
}

impl WebhookType {
    pub fn reaching(license_id: Option<StoreLicenseId>, subscription_id: Option<SubscriptionId>) -> Vec<Self> {
        let by_license = license_id.iter().flat_map(|_| [Self::LicenseRenewed, Self::LicenseRevoked]);
        by_license.chain(subscription_id.map(|_| Self::SubscriptionStatusChanged)).collect()
    }
}

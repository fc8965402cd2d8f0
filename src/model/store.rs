//! Stores, as an operator sees them.

use super::Reason;
use crate::time::words::{counted, time};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeMap;
use utoipa::ToSchema;

const OVERDUE_TOO_LONG_SECONDS: i64 = 15 * 60;

#[derive(Clone, Serialize, ToSchema)]
pub struct StoreStatus {
    pub store: String,
    /// Whether the store is in this instance's configuration.
    pub configured: bool,
    /// When an instance that serves the store last reported. Instances report every minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub served_at: Option<Timestamp>,
    #[serde(skip)]
    pub served: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_at: Option<Timestamp>,
    /// When the store's breaker opened. Null while the breaker is closed. If the store has only asked for fewer calls,
    /// this stays null until the wait has lasted for `down_alert`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub down_since: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub probe_at: Option<Timestamp>,
    /// Why the store is down, or else the commonest reason why checks of its licenses give no verdict.
    pub last_error: Option<String>,
    pub denials_unconfirmed: bool,
    /// Until when the store's bare denials count as no verdict, because the store has contradicted itself. Null while
    /// the store is trusted.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub distrusted_until: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_webhook_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_verdict_at: Option<Timestamp>,
    pub has_licenses: bool,
    /// How many licenses have each `reason`.
    pub licenses: BTreeMap<Reason, i64>,
    /// How many valid licenses have each `product`.
    pub products: BTreeMap<String, i64>,
    /// While the store has asked for fewer calls than `calls_per_second`, how many calls it gets each second.
    pub throttled_to: Option<f64>,
    /// When the first license in grace loses access, unless the store answers.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub access_until: Option<Timestamp>,
    /// Like `access_until`, but for the valid licenses that are not stale yet.
    #[serde(skip)]
    pub first_grace_ends_at: Option<Timestamp>,
    /// How many revocations, cancellations and renewals were found by checks since the store's latest webhook.
    pub webhooks_missed: i64,
    /// How many licenses have neither a `license_id` nor a `subscription_id`.
    pub unreachable_by_webhook: i64,
    /// The cost and the delay of finding changes to licenses that lack the store's ids. Null if every license has an id
    /// and no round of checks has begun within `sweep_interval`.
    pub unmapped_rounds: Option<Rounds>,
    /// How many keys that customers have pasted have waited over an hour for their first verdict.
    pub unanswered_keys: i64,
    /// How many licenses are still denied after an activation whose outcome is `unclear`.
    pub unclear_activations: i64,
    /// Set while too many customers have lost access.
    pub loss_alarm: Option<Losses>,
    /// How many customers have access only through an override, while the store denies them, gives them no
    /// entitlements, or has been asked and gave no verdict.
    pub losses_overridden: i64,
    /// When the first customer counted in `losses_overridden` loses access.
    #[serde(skip)]
    pub losses_overridden_until: Option<Timestamp>,
    /// How many of the customers in `losses_overridden` lose access within a day.
    pub overrides_ending: i64,
    /// How many of the customers in `overrides_ending` have an override with `override_until_valid`. Such an override
    /// comes from an import or a bulk selection, so nobody chose these customers individually.
    #[serde(skip)]
    pub unattended_overrides_ending: i64,
    /// How many licenses are valid only under a domain or installation id that the settings no longer name.
    pub identity_refused: i64,
    /// An example of a setting behind `identity_refused`, such as `client_domain "old.example"`.
    #[serde(skip)]
    pub old_setting: Option<String>,
    /// How many licenses the store still calls valid, though they are over 30 days past their expiry.
    pub long_expired: i64,
    #[serde(skip)]
    pub never_valid: bool,
    /// How many inbox rows are pending or being processed, including the rows of background checks.
    pub backlog: i64,
    pub background_backlog: i64,
    /// The age of the oldest row in `backlog`, not counting the rows of background checks.
    pub backlog_age_seconds: i64,
    #[serde(skip)]
    pub overdue_seconds: i64,
    pub failed: i64,
    /// How many failed inbox rows concern licenses that have had no verdict since the row was created.
    pub failed_unresolved: i64,
    pub stale: i64,
    /// How many stale licenses have a key that the store has found or an import has supplied (`KeyState::Known`).
    #[serde(skip)]
    pub stale_known: i64,
    /// How many stale licenses either were valid at their last verdict, or have a `KeyState::Known` key and got no
    /// verdict from their last check.
    #[serde(skip)]
    pub overdue: i64,
    /// How many licenses in grace lose access within a day unless the store answers.
    pub grace_ending: i64,
    pub grace_expired: i64,
    /// Always false: every count is exact.
    pub undercounted: bool,
}

/// The rounds of checks that follow webhooks which name no known license. A round checks the licenses that lack the
/// store's ids, because the webhook may be about any of them.
#[derive(Clone, Serialize, ToSchema)]
pub struct Rounds {
    /// How many calls to the store one round makes.
    pub calls: i64,
    /// The least time from one round to the next.
    pub rest_seconds: i64,
    /// The longest time from a webhook until a round finds the change that the webhook reported.
    pub longest_delay_seconds: i64,
}

/// The customers who have lost access or all their entitlements, and have not regained them.
#[derive(Clone, Serialize, ToSchema)]
pub struct Losses {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub count: i64,
    /// How many licenses have lost access or all entitlements from the time in `since` on, not counting licenses that
    /// have an override now. The filter `denied_since` lists these licenses.
    pub licenses: i64,
    /// The commonest store status among the licenses that `licenses` counts.
    pub store_status: Option<String>,
}

impl Losses {
    pub fn cause(&self) -> String {
        let (customers, status) = (counted(self.count, "customer"), self.store_status.as_deref().unwrap_or("none"));
        format!(
            "{customers} lost access, or all entitlements, since {}, most with the status \"{status}\".",
            time(self.since)
        )
    }

    pub fn remedy(&self, store: &str) -> String {
        format!(
            "If that is right, run `entitled store acknowledge {store}`. If the store is wrong, let them back in: \
             entitled license override --store {store} --denied-since {} --for 3d --note incident",
            self.since
        )
    }
}

/// The reasons why a store's waiting checks have not been made yet.
pub struct Delay {
    pub store: String,
    pub paused_at: Option<Timestamp>,
    /// The time of the next probe, while an outage or a throttle holds the store's calls back.
    pub probe_at: Option<Timestamp>,
    /// Whether the store is marked down only because it has asked for fewer calls.
    pub throttled: bool,
    pub served: bool,
    pub next_attempt_at: Timestamp,
    pub last_error: Option<String>,
}

impl Delay {
    /// Returns whether the store is paused or down, so that a request would wait for the store's answer in vain. A
    /// store that has only asked for fewer calls does not count as down here, because the wait that it asks for is
    /// often short.
    pub fn is_open_ended(&self) -> bool {
        self.paused_at.is_some() || self.probe_at.is_some() && !self.throttled
    }
}

/// The TLS certificate of a listener.
pub struct Certificate {
    pub setting: String,
    pub ends_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub struct StoreData {
    pub licenses: i64,
    pub events: i64,
    pub audit_rows: i64,
}

impl StoreStatus {
    pub fn count(&self, reason: Reason) -> i64 {
        self.licenses.get(&reason).copied().unwrap_or(0)
    }

    /// Says in a word or two whether the store's checks are being made.
    pub fn checks(&self) -> &'static str {
        match self {
            Self { paused_at: Some(_), .. } => "paused",
            Self { down_since: Some(_), .. } => "breaker open",
            Self { served: false, .. } => "unserved",
            _ => "running",
        }
    }

    pub fn is_running(&self) -> bool {
        self.served && self.paused_at.or(self.down_since).is_none()
    }

    /// Returns whether work has been overdue for too long, with no pause, open breaker or backoff to explain the delay.
    pub fn backlog_too_old(&self) -> bool {
        self.overdue_seconds > OVERDUE_TOO_LONG_SECONDS && self.paused_at.is_none() && self.down_since.is_none()
    }
}

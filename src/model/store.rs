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
    /// Set while the breaker is open.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub down_since: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub probe_at: Option<Timestamp>,
    /// Why the store is down, or else the commonest reason why checks of its licenses give no verdict.
    pub last_error: Option<String>,
    pub denials_unconfirmed: bool,
    /// Set while the store's bare denials are no verdict, because the store has contradicted itself.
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
    /// Revocations, cancellations and renewals that sweeps have found since its latest webhook.
    pub webhooks_missed: i64,
    /// Licenses with neither of the store's ids.
    pub unreachable_by_webhook: i64,
    /// Set while licenses lack ids: what it takes to find their changes.
    pub unmapped_rounds: Option<Rounds>,
    /// Pasted keys that have had no verdict for an hour.
    pub unanswered_keys: i64,
    /// Licenses that are still denied after an activation whose outcome is `unclear`.
    pub unclear_activations: i64,
    /// Set while too many customers have lost access.
    pub loss_alarm: Option<Losses>,
    /// Customers who are in only by an override, against the store's word.
    pub losses_overridden: i64,
    /// When the first customer counted in `losses_overridden` loses access.
    #[serde(skip)]
    pub losses_overridden_until: Option<Timestamp>,
    /// How many of those customers lose access within a day.
    pub overrides_ending: i64,
    /// How many of the customers in `overrides_ending` got their override from an import or a bulk selection, so that
    /// nobody chose them individually.
    #[serde(skip)]
    pub unattended_overrides_ending: i64,
    /// Licenses that are valid only under a domain or installation id that the settings no longer name.
    pub identity_refused: i64,
    /// An example of a setting behind `identity_refused`, such as `client_domain "old.example"`.
    #[serde(skip)]
    pub old_setting: Option<String>,
    /// Licenses that are valid, though over 30 days past their expiry.
    pub long_expired: i64,
    #[serde(skip)]
    pub never_valid: bool,
    /// Open inbox rows, including background rows.
    pub backlog: i64,
    pub background_backlog: i64,
    /// The age of the oldest open row that is not a background row.
    pub backlog_age_seconds: i64,
    #[serde(skip)]
    pub overdue_seconds: i64,
    pub failed: i64,
    /// Failed rows whose licenses have had no verdict since.
    pub failed_unresolved: i64,
    pub stale: i64,
    /// The stale licenses, without pasted keys that the store has never found.
    #[serde(skip)]
    pub stale_known: i64,
    /// The number of stale licenses that have access to lose, or whose last check gave no verdict.
    #[serde(skip)]
    pub overdue: i64,
    /// Licenses that lose access within a day unless the store answers.
    pub grace_ending: i64,
    pub grace_expired: i64,
    /// Always false: every count is exact.
    pub undercounted: bool,
}

/// The rounds of checks that follow webhooks which name no known license.
#[derive(Clone, Serialize, ToSchema)]
pub struct Rounds {
    /// What one round costs.
    pub calls: i64,
    /// The least time from one round to the next.
    pub rest_seconds: i64,
    /// How long after its webhook a round may find a change.
    pub longest_delay_seconds: i64,
}

/// Customers that have lost access or all their entitlements, and are not back.
#[derive(Clone, Serialize, ToSchema)]
pub struct Losses {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub count: i64,
    /// How many licenses have had such a loss since then. `denied_since` lists them.
    pub licenses: i64,
    /// The commonest store status among those licenses.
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
    /// Set while the store is down.
    pub probe_at: Option<Timestamp>,
    /// The store is marked down only because it has asked for fewer calls.
    pub throttled: bool,
    pub served: bool,
    pub next_attempt_at: Timestamp,
    pub last_error: Option<String>,
}

impl Delay {
    /// Returns whether the store is paused or down, so that a request would wait for its answer in vain. The wait that
    /// a throttling store has asked for is often short, so a throttle does not count.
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

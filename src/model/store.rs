//! Defines the status of a store as the API, the commands and the dashboard report it.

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
    /// When an instance that is configured for this store last recorded that it is running. Each instance records this
    /// every minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub served_at: Option<Timestamp>,
    #[serde(skip)]
    pub served: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub paused_at: Option<Timestamp>,
    /// When the store's breaker opened. Null while the breaker is closed. The breaker also opens when the store asks
    /// entitled to wait before calling again. In that case this field stays null until the wait has lasted longer than
    /// the setting `down_alert`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub down_since: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub probe_at: Option<Timestamp>,
    /// If the store is down, the error that shows why. Otherwise the commonest error among the store's licenses whose
    /// last check gave no verdict, leaving out pasted keys that the store has never recognized.
    pub last_error: Option<String>,
    pub denials_unconfirmed: bool,
    /// The time until which an unexpected bare denial of a valid license counts as no verdict. This is set when the
    /// store contradicts itself, by calling a key unknown and soon afterwards valid. Null while the store is trusted.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub distrusted_until: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_webhook_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_verdict_at: Option<Timestamp>,
    pub has_licenses: bool,
    /// How many licenses have each `reason`.
    pub licenses: BTreeMap<Reason, i64>,
    /// How many licenses have each `product`, counting only licenses whose last verdict is valid.
    pub products: BTreeMap<String, i64>,
    /// The most calls per second that entitled now makes, because the store has asked it to slow down. Null while the
    /// configured `calls_per_second` applies.
    pub throttled_to: Option<f64>,
    /// The earliest time at which a license that is now in grace will lose access, unless the store answers.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub access_until: Option<Timestamp>,
    /// The earliest time at which a valid license would run out of grace, if the store stopped answering. A license is
    /// left out if it has an override, or if it has been due for five minutes or more.
    #[serde(skip)]
    pub first_grace_ends_at: Option<Timestamp>,
    /// How many licenses have had a revocation, cancellation or renewal that a scheduled check found, with no webhook
    /// to announce it. A license counts only if the change is known to have happened at least ten minutes after the
    /// store's latest webhook.
    pub webhooks_missed: i64,
    /// How many licenses have neither a `license_id` nor a `subscription_id`.
    pub unreachable_by_webhook: i64,
    /// How many calls and how much time it takes to find a change to a license whose store ids are unknown. A webhook
    /// cannot be matched to such a license, so entitled checks all such licenses together, in a round. Null if every
    /// license has a store id and no round has begun within the last `sweep_interval`.
    pub unmapped_rounds: Option<Rounds>,
    /// How many keys, pasted by customers, have been waiting over an hour for their first verdict.
    pub unanswered_keys: i64,
    /// How many licenses are still denied after an activation whose outcome is `unclear`.
    pub unclear_activations: i64,
    /// The alarm that is raised when unusually many customers lose access. The setting `loss_alarm` gives the share of
    /// customers that counts as unusual. Null while there is no alarm.
    pub loss_alarm: Option<Losses>,
    /// How many customers depend on an override. For each of them, the store has denied the license, has taken all its
    /// entitlements away, or has been asked and has never given a verdict.
    pub losses_overridden: i64,
    /// The earliest time at which one of the customers in `losses_overridden` is left without an override.
    #[serde(skip)]
    pub losses_overridden_until: Option<Timestamp>,
    /// How many of the customers in `losses_overridden` will be left without an override within a day.
    pub overrides_ending: i64,
    /// How many of the customers in `overrides_ending` have an override with the flag `override_until_valid`. An import
    /// sets that flag, and so does a new bulk override that names no entitlements. Nobody chose these customers
    /// individually, so probably nobody is watching for their overrides to end.
    #[serde(skip)]
    pub unattended_overrides_ending: i64,
    /// How many licenses still use an old domain or installation id, because the store has refused them under the value
    /// that is now in the settings.
    pub identity_refused: i64,
    /// One of the old values that the licenses counted in `identity_refused` still use, such as `client_domain
    /// "old.example"`.
    #[serde(skip)]
    pub old_setting: Option<String>,
    /// How many licenses the store still calls valid, though they are over 30 days past their expiry.
    pub long_expired: i64,
    #[serde(skip)]
    pub never_valid: bool,
    /// How many events in the inbox are pending or being processed, including low-priority background checks such as
    /// sweeps.
    pub backlog: i64,
    pub background_backlog: i64,
    /// The age of the oldest event that is counted in `backlog`, ignoring background checks such as sweeps.
    pub backlog_age_seconds: i64,
    #[serde(skip)]
    pub overdue_seconds: i64,
    pub failed: i64,
    /// How many failed events are about a license that has had no verdict since the event was created. Pasted keys that
    /// the store has never recognized do not count.
    pub failed_unresolved: i64,
    pub stale: i64,
    /// How many stale licenses have a `KeyState::Known` key, that is, a key that the store has recognized or that was
    /// imported.
    #[serde(skip)]
    pub stale_known: i64,
    /// How many stale licenses are in either of two groups. In the first group, the last verdict was valid. In the
    /// second group, the last check gave no verdict, and the key is one that the store has recognized or that was
    /// imported (`KeyState::Known`).
    #[serde(skip)]
    pub overdue: i64,
    /// How many licenses in grace lose access within a day unless the store answers.
    pub grace_ending: i64,
    pub grace_expired: i64,
    /// Always false. The field remains because the API's replies have always had it, and clients may expect it.
    pub undercounted: bool,
}

/// The cost and timing of a store's rounds. When a webhook matches no confirmed id, it may be about any license whose
/// store ids are unknown or unconfirmed. entitled then checks all those licenses, and that set of checks is called a
/// round.
#[derive(Clone, Serialize, ToSchema)]
pub struct Rounds {
    /// An estimate of how many calls to the store one round makes.
    pub calls: i64,
    /// The minimum time from the start of one round to the start of the next.
    pub rest_seconds: i64,
    /// An estimate of the longest time from a webhook until a round finds the change that the webhook reported.
    pub longest_delay_seconds: i64,
}

/// A summary of the customers who have lost their access or all their entitlements, and have not got them back.
/// Customers who lost access because their grace ran out are not counted. A loss that a person caused, for example by
/// removing a license, is not counted either.
#[derive(Clone, Serialize, ToSchema)]
pub struct Losses {
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    pub count: i64,
    /// How many of these customers' licenses have lost their access or all their entitlements since the time `since`.
    /// Licenses that now have an override are not counted. To list the counted licenses, filter by this store and pass
    /// `since` as `denied_since`.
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
    /// The time of the next probe. Set only while calls are suspended, because the store is down or has asked for fewer
    /// calls.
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

    /// Returns whether an event has been ready to run for over `OVERDUE_TOO_LONG_SECONDS`, although the store is
    /// neither paused nor down. The time that an event waits for its next retry does not count, and background checks
    /// such as sweeps are ignored.
    pub fn backlog_too_old(&self) -> bool {
        self.overdue_seconds > OVERDUE_TOO_LONG_SECONDS && self.paused_at.is_none() && self.down_since.is_none()
    }
}

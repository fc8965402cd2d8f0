//! What a check starts from, and what it finds.

use super::row::Row;
use crate::model::{Cause, KeyState, OurEventId, OurLicenseId, Source, StoreLicenseId, SubscriptionId};
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Identity;
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone)]
pub struct LicenseToCheck {
    pub id: OurLicenseId,
    /// Counts changes of its identities, so that an answer which is on its way is not taken for one about the new ones.
    pub generation: i32,
    /// The one that the store last called valid, if it ever has.
    pub identity: Identity,
    pub wanted: Option<WantedIdentity>,
    pub is_owed_activation: bool,
    pub key_state: KeyState,
    pub license_id: Option<StoreLicenseId>,
    pub license_id_confirmed: bool,
    pub subscription_id: Option<SubscriptionId>,
    pub subscription_id_confirmed: bool,
    pub valid: Option<bool>,
    pub verified_at: Option<Timestamp>,
    /// When a webhook, a paste, an unmapped event or an activation last said that it may have changed.
    pub change_reported_at: Option<Timestamp>,
    /// The first bare denial since it was last valid, whether or not that has been believed.
    pub first_denied_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub retry_at: Option<Timestamp>,
}

/// An identity that takes the place of a license's once the store calls it valid.
#[derive(Clone)]
pub struct WantedIdentity {
    pub identity: Identity,
    pub has_new_key: bool,
    /// The store's settings ask for its domain or installation id.
    pub by_settings: bool,
}

/// One call to the store.
pub struct Answer {
    /// By the database's clock, and never later than the truth.
    pub began: Timestamp,
    pub sent: Instant,
    pub reading: Result<Verdict, Fault>,
    /// The status and the start of the body.
    pub text: Option<String>,
    /// The store has lately called a valid license unknown.
    pub distrusted: bool,
    /// The latest probe found that the store calls every key unknown.
    pub store_finds_no_license: bool,
    /// The store has lately asked for fewer calls.
    pub store_is_slowed: bool,
}

/// How a check ended.
pub struct Finding {
    pub began: Timestamp,
    pub result: Result<Verdict, NoVerdict>,
    pub answer: Option<String>,
    pub may_need_activation: bool,
    /// It is a valid verdict about the identity that was wanted.
    pub accepts_wanted: bool,
    /// It is a bare denial from a store that has not shown that it works, so the license is asked about again soon.
    pub doubted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NoVerdict {
    pub cause: String,
    /// The end of any `Retry-After`, or else the start of the call. Rows that were due before this time take the same
    /// result without a call. It is unset for a denial that merely waits to be said again.
    pub retry_at: Option<Timestamp>,
    /// Set for a bare denial that counts as said once.
    pub denied_at: Option<Timestamp>,
}

/// A finding, and whose it is.
pub struct Report {
    pub license: OurLicenseId,
    pub generation: i32,
    /// The check knew that the license was valid.
    pub was_valid: bool,
    pub identity: Identity,
    /// No other identity is wanted.
    pub is_wanted: bool,
    pub event: OurEventId,
    pub cause: Cause,
    /// When the webhook came, if the check was for one.
    pub webhook_at: Option<Timestamp>,
    pub finding: Finding,
}

impl LicenseToCheck {
    pub fn identity_to_activate(&self) -> &Identity {
        self.wanted.as_ref().map_or(&self.identity, |wanted| &wanted.identity)
    }

    pub fn is_valid(&self) -> bool {
        self.valid == Some(true)
    }
}

impl Answer {
    pub fn is_bare_denial(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| verdict.bare)
    }

    /// Valid, or denied with a lifecycle status.
    pub fn found_the_license(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| !verdict.bare)
    }

    /// A verdict, or the plugin's own refusal of one key.
    pub fn is_from_the_plugin(&self) -> bool {
        self.reading.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::Unsuccessful)
    }

    pub fn may_need_activation(&self) -> bool {
        self.reading
            .as_ref()
            .map_or_else(|fault| fault.kind == FaultKind::Unsuccessful, |verdict| verdict.may_need_activation)
    }

    /// At face value.
    pub fn into_finding(self) -> Finding {
        let (began, may_need_activation) = (self.began, self.may_need_activation());
        let result = self.reading.map_err(|fault| NoVerdict::new(&fault, began));
        Finding { began, result, answer: self.text, may_need_activation, accepts_wanted: false, doubted: false }
    }

    /// For a denial that is not believed.
    pub fn into_no_verdict(self, no_verdict: NoVerdict) -> Finding {
        Finding { result: Err(no_verdict), may_need_activation: false, ..self.into_finding() }
    }
}

impl NoVerdict {
    pub fn new(fault: &Fault, began: Timestamp) -> Self {
        let retry_at = crate::time::later(began, fault.retry_after.unwrap_or_default());
        Self { cause: fault.to_string(), retry_at: Some(retry_at), denied_at: None }
    }
}

impl Report {
    pub fn new(license: &LicenseToCheck, row: &Row, finding: Finding) -> Self {
        let accepted = license.wanted.as_ref().filter(|_| finding.accepts_wanted);
        Self {
            license: license.id,
            generation: license.generation,
            was_valid: license.is_valid(),
            identity: accepted.map_or(&license.identity, |wanted| &wanted.identity).clone(),
            is_wanted: accepted.is_some() || license.wanted.is_none(),
            event: row.lease.event,
            cause: row.lease.source.into(),
            webhook_at: (row.lease.source == Source::Webhook).then_some(row.created_at),
            finding,
        }
    }
}

//! The records that a check uses: the license to check, each call to the store, and the check's result (`Finding`).

use super::row::LeasedRow;
use crate::model::{Cause, KeyState, OurEventId, OurLicenseId, Source, StoreLicenseId, SubscriptionId};
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Identity;
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone)]
pub struct LicenseToCheck {
    pub id: OurLicenseId,
    /// A counter that goes up when the license's current or wanted identity changes in the database. A change of the
    /// configuration alone does not raise it. If the counter changes during a call, the store's answer is discarded,
    /// because it is about an outdated identity.
    pub generation: i32,
    /// The identity that the store last called valid, or the registered identity if the license has never been valid.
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
    /// The time of the latest sign that the license may have changed at the store. The signs are a webhook that names
    /// the license, a webhook that matched no license but may be about this one, a pasted key and an activation.
    pub change_reported_at: Option<Timestamp>,
    /// When the store first gave a bare denial of the license while the license was valid, whether or not that denial
    /// was believed. A denial after which a probe found the store down does not count. The time is cleared by a verdict
    /// that is not a bare denial, and by a change of key.
    pub first_denied_at: Option<Timestamp>,
    pub last_error: Option<String>,
    pub retry_at: Option<Timestamp>,
}

/// An identity that will replace a license's current identity once the store calls the new identity valid.
#[derive(Clone)]
pub struct WantedIdentity {
    pub identity: Identity,
    pub has_new_key: bool,
    /// True if the new domain or installation id comes from the store's section of the configuration, and was not given
    /// for this license alone.
    pub by_settings: bool,
}

/// One call to the store, with its answer as entitled has read it.
pub struct Call {
    /// When the call began, by the database's clock. This time may be slightly early, but is never late.
    pub began: Timestamp,
    pub sent: Instant,
    pub reading: Result<Verdict, Fault>,
    /// The answer's HTTP status and the start of its body, with secrets masked. `None` if no whole answer was read.
    pub text: Option<String>,
    /// True if the store has lately contradicted itself, by calling a license unknown and soon afterwards valid.
    pub distrusted: bool,
    /// True if, when the call began, the store was marked down for calling every key unknown.
    pub store_finds_no_license: bool,
    /// True if our rate of calls is still below `calls_per_second` because the store has asked for fewer calls.
    pub store_is_slowed: bool,
}

/// How a check ended.
pub struct Finding {
    pub began: Timestamp,
    pub result: Result<Verdict, NoVerdict>,
    pub answer: Option<String>,
    pub may_need_activation: bool,
    /// True if the store has called the license's new identity (`LicenseToCheck::wanted`) valid, so that the license
    /// can change to that identity.
    pub accepts_wanted: bool,
    /// True if the verdict is a bare denial that may be due to a broken store. The license then gets follow-up checks,
    /// and is also checked again when the store recovers from an outage.
    pub doubted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NoVerdict {
    pub cause: String,
    /// The time when the store's `Retry-After` ends, or the start of the failed call if there was no such header. The
    /// field is `None` if the check got a bare denial that will be believed once the store repeats it.
    ///
    /// If another inbox row for the same license fell due before this time, that row reuses this failure instead of
    /// calling the store. A forced row never reuses a failure.
    pub retry_at: Option<Timestamp>,
    /// The time of a bare denial that is not believed yet, although no probe has found the store to be down. The time
    /// is saved, so that a later check can tell that the store has repeated the denial.
    pub denied_at: Option<Timestamp>,
}

/// A check's result (`finding`), together with what is needed to save it: which license was checked, and for which
/// inbox row.
pub struct Report {
    pub license: OurLicenseId,
    pub generation: i32,
    /// The license's stored verdict was valid when the check began.
    pub was_valid: bool,
    pub identity: Identity,
    /// True if `identity` is the identity that the license is meant to have. Either no change of identity was
    /// requested, or the store has just called the new identity valid.
    pub is_wanted: bool,
    pub event: OurEventId,
    pub cause: Cause,
    /// When the webhook arrived, if a webhook caused the check.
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

impl Call {
    pub fn is_bare_denial(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| verdict.bare)
    }

    /// Returns whether the store knows the license: the answer is valid, or is a denial that is not bare, such as
    /// `expired`.
    pub fn found_the_license(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| !verdict.bare)
    }

    /// Returns whether the WooNooW plugin itself answered, either with a verdict or with a `success: false` that gives
    /// no verdict (`FaultKind::Unsuccessful`).
    pub fn is_from_the_plugin(&self) -> bool {
        self.reading.as_ref().err().is_none_or(|fault| fault.kind == FaultKind::Unsuccessful)
    }

    pub fn may_need_activation(&self) -> bool {
        self.reading
            .as_ref()
            .map_or_else(|fault| fault.kind == FaultKind::Unsuccessful, |verdict| verdict.may_need_activation)
    }

    /// Makes this call the result of the check. A verdict is taken as the store gave it, and a failed call gives no
    /// verdict.
    pub fn into_finding(self) -> Finding {
        let (began, may_need_activation) = (self.began, self.may_need_activation());
        let result = self.reading.map_err(|fault| NoVerdict::new(&fault, began));
        Finding { began, result, answer: self.text, may_need_activation, accepts_wanted: false, doubted: false }
    }

    /// Makes this call the result of the check, but with `no_verdict` in place of the store's denial, which is not
    /// believed.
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
    pub fn new(license: &LicenseToCheck, row: &LeasedRow, finding: Finding) -> Self {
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

//! Checks one license: calls the store, probes the store if need be, and decides which answer to believe.

use super::evidence::Evidence;
use super::finding::{Call, Finding, LicenseToCheck, NoVerdict};
use super::probe::{Probed, ask, probe};
use super::row::LeasedRow;
use crate::model::{Activation, ActivationOutcome, KeyState, Source};
use crate::time::later;
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Identity;
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use std::time::Duration;

/// A denial or a reported change counts as recent for this many times `settle`, which is an hour by default. The SQL
/// function `schedule` uses the same number.
const RECENT_SETTLES: u32 = 120;

/// What a check needs from outside: calls to one store, and the state of that store that all instances share.
pub trait StoreCalls {
    fn settle(&self) -> Duration;
    fn evidence(&self) -> &Evidence;
    /// Waits for a permit, and makes one call.
    async fn call(&self, identity: &Identity, priority: Priority) -> Result<Call>;
    /// Returns the licenses that a probe should ask about, with the valid licenses first. `suspect` is the license
    /// whose answer caused the probe, and is returned only if the store has no other license.
    async fn licenses_to_probe(&self, suspect: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>>;
    /// Waits for a permit, and makes the activation that is owed. Returns `None` if the activation is no longer owed,
    /// or if another activation call has already served the request.
    async fn activate(&self, license: &LicenseToCheck) -> Result<Option<Activation>>;
    /// Records that the store has refused `license.wanted`, the identity that was to replace the current identity.
    async fn refuse(&self, license: &LicenseToCheck, answer: &Call) -> Result<()>;
    async fn mark_down(&self, cause: &Fault) -> Result<()>;
    async fn mark_up(&self) -> Result<()>;
    /// Halves the store's rate, without holding calls back as `mark_down` does.
    async fn slow_down(&self) -> Result<()>;
    async fn distrust(&self) -> Result<()>;
}

pub type Result<T> = std::result::Result<T, Interrupted>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupted {
    /// The store is paused, down or throttled, or this instance is ceasing to serve the store.
    NoPermit,
    DatabaseRefused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// A probe of a store that is down, or a forced check. Only these calls are made while the store is marked down.
    DespiteOutage,
    /// A further call of a check that has begun.
    Continuing,
    Urgent,
    Background,
}

/// What asking about a license has shown.
struct Inquiry {
    finding: Option<Finding>,
    may_need_activation: bool,
}

/// Checks a license. Returns `None` if the row only offered a new identity, such as a new key, and the store has
/// refused that identity.
///
/// A license has a limited number of activations, so an owed activation is made only if the store's answer shows that
/// it is needed. If the activation has or may have succeeded, the store is asked again, and only the second answer
/// becomes the finding. Otherwise the customer would be recorded as denied between the two answers.
pub async fn check(store: &impl StoreCalls, license: &LicenseToCheck, row: &LeasedRow) -> Result<Option<Finding>> {
    let Inquiry { finding, may_need_activation } = inquire(store, license, row).await?;
    if !(license.is_owed_activation && may_need_activation) {
        return Ok(finding);
    }
    let Some(Activation { outcome, message, .. }) = store.activate(license).await? else { return Ok(finding) };
    match outcome {
        ActivationOutcome::Activated | ActivationOutcome::Unclear => Ok(inquire(store, license, row).await?.finding),
        // The store did not take the call, so the activation is still owed, and this check has failed.
        ActivationOutcome::NotTried => Ok(finding.map(|finding| {
            let cause = format!("activation not made: {}", message.unwrap_or_default());
            let no_verdict = NoVerdict { cause, retry_at: Some(finding.began), denied_at: None };
            Finding { result: Err(no_verdict), ..finding }
        })),
        _ => Ok(finding),
    }
}

impl From<Finding> for Inquiry {
    fn from(finding: Finding) -> Self {
        Self { may_need_activation: finding.may_need_activation, finding: Some(finding) }
    }
}

async fn inquire(store: &impl StoreCalls, license: &LicenseToCheck, row: &LeasedRow) -> Result<Inquiry> {
    let (first, further) = match row {
        LeasedRow { forced: true, .. } => (Priority::DespiteOutage, Priority::DespiteOutage),
        LeasedRow { lease, .. } if lease.background => (Priority::Background, Priority::Continuing),
        _ => (Priority::Urgent, Priority::Continuing),
    };
    let Some(wanted) = &license.wanted else {
        return check_identity(store, license, row, first).await.map(Inquiry::from);
    };

    // Ask about the wanted identity first, because the old identity may well have stopped working.
    let answer = store.call(&wanted.identity, first).await?;
    let is_another_license = |id| wanted.has_new_key && license.license_id_confirmed && Some(id) != license.license_id;
    if answer.reading.as_ref().is_ok_and(|verdict| verdict.valid && !verdict.license_id.is_some_and(is_another_license))
    {
        return Ok(Finding { accepts_wanted: true, ..answer.into_finding() }.into());
    } else if answer.is_from_the_plugin() {
        store.refuse(license, &answer).await?;
        // A row that only offers a new key does not check the old key. The old key's verdict stays while the customer
        // corrects or activates the new key.
        if row.lease.source == Source::Replacement {
            return Ok(Inquiry { finding: None, may_need_activation: answer.may_need_activation() });
        }
    }
    let may_need_activation = answer.may_need_activation();
    let finding = Finding { may_need_activation, ..check_identity(store, license, row, further).await? };
    // If an activation has moved to a new domain, the store calls the old identity unknown. If a key was replaced, the
    // store may call the old key unknown or revoked. So until the plugin has answered about the wanted identity, an
    // unexpected denial of the old identity is set aside if such a move could explain it.
    let may_have_moved = !answer.is_from_the_plugin() && license.is_valid() && !denial_is_expected(license, row);
    // A denial of the old key that is not bare, such as `revoked`, is set aside for only one retry. Otherwise a
    // customer could keep access by offering a new key that the store's firewall refuses.
    let is_explained = |old: &Verdict| old.bare || !old.valid && wanted.has_new_key && license.last_error.is_none();
    let shows_nothing = may_have_moved && finding.result.as_ref().is_ok_and(is_explained);
    Ok(if shows_nothing { answer.into_finding() } else { finding }.into())
}

async fn check_identity(
    store: &impl StoreCalls,
    license: &LicenseToCheck,
    row: &LeasedRow,
    priority: Priority,
) -> Result<Finding> {
    let mut answer = ask(store, license, priority).await?;
    let mut denied_at = license.first_denied_at;
    let needs_confirming =
        |answer: &Call| answer.is_bare_denial() && license.is_valid() && !denial_is_expected(license, row);

    if needs_confirming(&answer) {
        // If the row is about a subscription, that subscription's other licenses do not justify a probe. They may all
        // have ended together, so their denials would prove nothing about the store.
        let is_seat = |other: &LicenseToCheck| {
            row.subscription().is_some() && other.subscription_id.is_some_and(|id| Some(id) == license.subscription_id)
        };
        let can_speak = |other: &LicenseToCheck| other.is_valid() && other.id != license.id && !is_seat(other);
        match probe(store, license, &answer, can_speak).await? {
            Probed::StoreIsDown(fault) if fault.is_throttle() => return Err(Interrupted::NoPermit),
            Probed::StoreIsDown(fault) => {
                let no_verdict = NoVerdict::new(&fault, answer.began);
                return Ok(answer.into_no_verdict(no_verdict));
            }
            // Ask about the license again, because the store may have been broken at the denial and have recovered
            // before the probe.
            Probed::StoreWorks => {
                denied_at = Some(answer.began);
                answer = ask(store, license, Priority::Continuing).await?;
            }
            Probed::NothingToCompare => {}
        }
    }
    if needs_confirming(&answer)
        && let Some(no_verdict) = reason_to_wait(store, license, row, &answer)
    {
        return Ok(answer.into_no_verdict(no_verdict));
    }

    // A store that gives a bare denial and soon afterwards calls the license valid has contradicted itself, and is
    // distrusted. The exception is a change that was reported between the two answers, such as by a webhook or a newly
    // pasted key.
    let is_unexplained = denied_at > license.change_reported_at.max(row.change_reported_at());
    let mut doubted = false;
    match &answer.reading {
        Ok(verdict) if verdict.valid && is_unexplained && is_recent(store, denied_at, &answer) => {
            store.distrust().await?
        }
        Ok(verdict) => doubted = verdict.bare && is_doubted(store, license, row, &answer).await,
        Err(fault) if fault.is_throttle() => heed_throttle(store, license, &answer).await?,
        // The probe only serves to mark the store down. The check ends with its fault whatever the probe finds, and
        // even if the probe cannot be made.
        Err(_) => drop(probe(store, license, &answer, |_| true).await),
    }
    Ok(Finding { doubted, ..answer.into_finding() })
}

/// Returns whether a denial needs no confirmation, because a person has forced the check or the store has said that it
/// revoked this very license.
fn denial_is_expected(license: &LicenseToCheck, row: &LeasedRow) -> bool {
    row.forced || row.revoked && license.license_id_confirmed
}

fn is_recent(store: &impl StoreCalls, at: Option<Timestamp>, answer: &Call) -> bool {
    at.is_some_and(|at| answer.began < later(at, store.settle().saturating_mul(RECENT_SETTLES)))
}

/// Returns whether a bare denial that is being accepted may still be the store's fault. That is always so if the store
/// is distrusted or currently finds no license. Otherwise finding out costs a probe, which is made only in a background
/// check for a customer who is waiting for access. The customer's first check makes no probe, since the customer may be
/// about to activate the key.
async fn is_doubted(store: &impl StoreCalls, license: &LicenseToCheck, row: &LeasedRow, denial: &Call) -> bool {
    if denial.distrusted || denial.store_finds_no_license {
        return true;
    }
    let is_waiting =
        !license.is_valid() && row.lease.background && is_recent(store, license.change_reported_at, denial);
    let has_just_worked =
        store.evidence().last_found().is_some_and(|found| denial.began < later(found.began, store.settle()));
    is_waiting
        && !has_just_worked
        && !matches!(probe(store, license, denial, LicenseToCheck::is_valid).await, Ok(Probed::StoreWorks))
}

/// Handles a throttled call. If the probe shows that the whole store is refusing calls, the check is interrupted,
/// because the store has said nothing about the license. If the store answers about another license, only this key has
/// to wait.
async fn heed_throttle(store: &impl StoreCalls, license: &LicenseToCheck, throttle: &Call) -> Result<()> {
    if let Probed::StoreIsDown(_) = probe(store, license, throttle, |_| true).await? {
        return Err(Interrupted::NoPermit);
    }
    // A store that is only a little over its limit refuses many keys but still answers each probe, so throttled keys
    // are counted toward slowing down. A key that was already failing, or that the store has never found, is not
    // counted, because the store may be throttling only that key.
    let is_news = license.key_state == KeyState::Known && license.last_error.is_none();
    if is_news && store.evidence().record_throttled_key() {
        store.slow_down().await?;
    }
    Ok(())
}

/// Returns a reason not to believe a bare denial yet, even though no probe has found the store to be down.
fn reason_to_wait(
    store: &impl StoreCalls,
    license: &LicenseToCheck,
    row: &LeasedRow,
    denial: &Call,
) -> Option<NoVerdict> {
    let said_again_at = later(license.first_denied_at.unwrap_or(denial.began), store.settle());
    let no_verdict = if denial.distrusted {
        NoVerdict::new(&FaultKind::Distrusted.because("it has called a valid license unknown"), denial.began)
    } else if row.lease.background && denial.began < said_again_at {
        let fault = FaultKind::DenialUnconfirmed.because("nobody expected it, so the store will be asked once more");
        NoVerdict { retry_at: None, ..NoVerdict::new(&fault, denial.began) }
    } else {
        return None;
    };
    Some(NoVerdict { denied_at: Some(denial.began), ..no_verdict })
}

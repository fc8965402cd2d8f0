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

/// A denial, or a sign that a license has changed (such as a webhook), counts as recent for `RECENT_SETTLES` times the
/// `settle` setting. With the default `settle` of 30 seconds, that is an hour. The SQL function `schedule` uses the
/// same number.
const RECENT_SETTLES: u32 = 120;

/// The operations that a check needs: calling one store, and reading and updating what is known about that store, such
/// as whether it is down.
pub trait StoreCalls {
    fn settle(&self) -> Duration;
    fn evidence(&self) -> &Evidence;
    /// Waits until the store's rate limit allows a call, and then asks the store whether `identity` is valid. Fails
    /// with `Interrupted::NoPermit` if calls of this priority are being held back.
    async fn call(&self, identity: &Identity, priority: Priority) -> Result<Call>;
    /// Returns up to `LICENSES_PER_PROBE` licenses for a probe to ask about, and prefers valid licenses. `suspect` is
    /// the license whose answer caused the probe, and is returned only if the store has no other license.
    async fn licenses_to_probe(&self, suspect: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>>;
    /// Waits until the store's rate limit allows a call, and then asks the store to activate the license's key, as was
    /// requested earlier. Returns `None` without a call if the request no longer stands, or if another activation call
    /// has already been made for that request.
    async fn activate(&self, license: &LicenseToCheck, priority: Priority) -> Result<Option<Activation>>;
    /// Records that the store has refused `license.wanted`, the identity that was to replace the current identity.
    async fn refuse(&self, license: &LicenseToCheck, answer: &Call) -> Result<()>;
    async fn mark_down(&self, cause: &Fault) -> Result<()>;
    async fn mark_up(&self) -> Result<()>;
    /// Halves the rate of calls to the store, though not below four calls a minute. The store is not marked down.
    async fn slow_down(&self) -> Result<()>;
    async fn distrust(&self) -> Result<()>;
}

pub type Result<T> = std::result::Result<T, Interrupted>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupted {
    /// The check may not call the store now, because the store is paused, down or throttling calls, or because this
    /// instance is stopping its work for the store.
    NoPermit,
    DatabaseRefused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// The call is a probe of a store that is down, or is part of a check that a person has forced. Other calls are
    /// held back while the store is marked down, unless it is down for calling every key unknown.
    DespiteOutage,
    /// The call is the second or a later call of a check that is already under way.
    Continuing,
    Urgent,
    Background,
}

/// The result of `inquire`: what the store said about a license, and whether its answer suggests that the key must
/// first be activated.
struct Inquiry {
    finding: Option<Finding>,
    may_need_activation: bool,
}

/// Checks a license. Returns `None` if the inbox row's only purpose was to try a new identity for the license, such as
/// a new key, and the store has refused that identity.
///
/// A store allows only a limited number of activations for each license. So even if an activation was requested
/// (`is_owed_activation`), it is made only if the store's answer suggests that the key may need it. If the activation
/// succeeded or may have succeeded, the store is asked again, and only that second answer is returned. Saving the first
/// answer would record the customer as denied until the second arrived.
pub async fn check(store: &impl StoreCalls, license: &LicenseToCheck, row: &LeasedRow) -> Result<Option<Finding>> {
    let Inquiry { finding, may_need_activation } = inquire(store, license, row).await?;
    if !(license.is_owed_activation && may_need_activation) {
        return Ok(finding);
    }
    let (_, further) = priorities(row);
    let Some(Activation { outcome, message, .. }) = store.activate(license, further).await? else { return Ok(finding) };
    match outcome {
        ActivationOutcome::Activated | ActivationOutcome::Unclear => Ok(inquire(store, license, row).await?.finding),
        // The activation call was not sent, or the store throttled it, so the key still has to be activated. End the
        // check without a verdict, so that it is tried again.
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

/// Returns the priority of a check's first call to the store, and the priority of the check's further calls.
fn priorities(row: &LeasedRow) -> (Priority, Priority) {
    match row {
        LeasedRow { forced: true, .. } => (Priority::DespiteOutage, Priority::DespiteOutage),
        LeasedRow { lease, .. } if lease.background => (Priority::Background, Priority::Continuing),
        _ => (Priority::Urgent, Priority::Continuing),
    }
}

async fn inquire(store: &impl StoreCalls, license: &LicenseToCheck, row: &LeasedRow) -> Result<Inquiry> {
    let (first, further) = priorities(row);
    let Some(wanted) = &license.wanted else {
        return check_identity(store, license, row, first).await.map(Inquiry::from);
    };

    // The license is waiting to change to a new identity, `wanted`. Ask about the new identity first, because the old
    // identity may well have stopped working.
    let answer = store.call(&wanted.identity, first).await?;
    let is_another_license = |id| wanted.has_new_key && license.license_id_confirmed && Some(id) != license.license_id;
    if answer.reading.as_ref().is_ok_and(|verdict| verdict.valid && !verdict.license_id.is_some_and(is_another_license))
    {
        return Ok(Finding { accepts_wanted: true, ..answer.into_finding() }.into());
    } else if answer.is_from_the_plugin() {
        store.refuse(license, &answer).await?;
        // The store has refused the new identity. If the inbox row was made only to try a new key, stop here without
        // checking the old key. The license thus keeps its last verdict while the customer corrects or activates the
        // new key.
        if row.lease.source == Source::Replacement {
            return Ok(Inquiry { finding: None, may_need_activation: answer.may_need_activation() });
        }
    }
    let may_need_activation = answer.may_need_activation();
    let finding = Finding { may_need_activation, ..check_identity(store, license, row, further).await? };
    // A store may deny the old identity merely because the license has moved to the new one. After a move to a new
    // domain, the store calls the old identity unknown. After a change of key, it may call the old key unknown or
    // revoked. So if the call about the new identity got no answer from the WooNooW plugin, an unexpected denial of
    // these kinds is ignored, and the check ends without a verdict.
    let may_have_moved = !answer.is_from_the_plugin() && license.is_valid() && !denial_is_expected(license, row);
    // A revoked customer must not keep access by offering a new key that the store's firewall always blocks. So a
    // denial that is not bare, such as `revoked`, is ignored only once. The retry sees the `last_error` that this check
    // leaves, and believes the denial.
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
        // Probe only if there is another valid license that the store ought to find. If the inbox row is about a
        // subscription, the other licenses of that subscription do not count. They may all have ended together, so a
        // working store could deny them too.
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

    // A store that gives a bare denial of a valid license and soon afterwards calls it valid again has contradicted
    // itself. The store is then distrusted: for a while, its unexpected bare denials take no access away. It is no
    // contradiction if a webhook, a pasted key or the like came between the two answers, because the license may really
    // have changed.
    let is_unexplained = denied_at > license.change_reported_at.max(row.change_reported_at());
    let mut doubted = false;
    match &answer.reading {
        Ok(verdict) if verdict.valid && is_unexplained && is_recent(store, denied_at, &answer) => {
            store.distrust().await?
        }
        Ok(verdict) => doubted = verdict.bare && is_doubted(store, license, row, &answer).await,
        Err(fault) if fault.is_throttle() => heed_throttle(store, license, &answer).await?,
        // The call failed, so probe the store, which marks the store down if it fails for other licenses too. The
        // probe's result and errors are ignored, because this check ends with the failed call's error in any case.
        Err(_) => drop(probe(store, license, &answer, |_| true).await),
    }
    Ok(Finding { doubted, ..answer.into_finding() })
}

/// Returns whether a denial is believed at once, without a probe or a second call. That is so if a person has forced
/// the check, or if the inbox row is a `license.revoked` webhook and the license's `license_id` is confirmed.
fn denial_is_expected(license: &LicenseToCheck, row: &LeasedRow) -> bool {
    row.forced || row.revoked && license.license_id_confirmed
}

fn is_recent(store: &impl StoreCalls, at: Option<Timestamp>, answer: &Call) -> bool {
    at.is_some_and(|at| answer.began < later(at, store.settle().saturating_mul(RECENT_SETTLES)))
}

/// Returns whether a bare denial, although it is saved as the verdict, may be due to a broken store. The result is true
/// if the store has lately contradicted itself, if it now calls every key unknown, or if a probe does not show that it
/// works.
///
/// The probe is made only if a customer is probably waiting for access. That is so if the license is not valid and
/// recently had a webhook, a pasted key or the like. Only background checks make the probe, because at the first check
/// after a paste the key may simply not be activated yet.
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

/// Handles a call that the store has throttled, by probing with other licenses. If the probe fails too, the problem is
/// the store's and not this license's, so the check is interrupted. If the store answers the probe, the function
/// returns `Ok`, and only this license has to wait.
async fn heed_throttle(store: &impl StoreCalls, license: &LicenseToCheck, throttle: &Call) -> Result<()> {
    if let Probed::StoreIsDown(_) = probe(store, license, throttle, |_| true).await? {
        return Err(Interrupted::NoPermit);
    }
    // When we call only a little too fast, the store throttles some calls but still answers the probes, so it is never
    // marked down. To notice that, count the throttled keys, and lower our rate when there are many. Do not count a key
    // whose last check also failed, or that the store has never found, because the store may be throttling that
    // particular key.
    let is_news = license.key_state == KeyState::Known && license.last_error.is_none();
    if is_news && store.evidence().record_throttled_key() {
        store.slow_down().await?;
    }
    Ok(())
}

/// Returns the reason, if any, not to believe a bare denial yet, even though no probe has found the store to be down.
/// One reason is that the store is distrusted. The other applies only to background checks: less than `settle` has
/// passed since the license's first bare denial.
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

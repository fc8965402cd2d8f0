//! One check of one license, and the probe that tells one key's trouble from the store's.
//!
//! A WordPress database error reads as "no such key" for every key, and a firewall may refuse one key or all. So when
//! a call gives no verdict, or would lock a customer out with a bare denial, the store is asked about other licenses.

use super::finding::{Answer, Finding, LicenseToCheck, NoVerdict, RetryAfter};
use super::row::Row;
use crate::model::{KeyState, OurLicenseId, Source};
use crate::time::later;
use crate::woonoow::client::Identity;
use crate::woonoow::fault::{Fault, FaultKind};
use std::cell::Cell;
use std::time::Duration;
use tokio::{sync::Mutex, time::Instant};

pub const LICENSES_A_PROBE: i64 = 3;

/// A store, and what the fleet knows about it.
pub trait Store {
    fn settle(&self) -> Duration;
    fn evidence(&self) -> &Evidence;
    /// Waits for a permit, and makes one call.
    async fn call(&self, identity: &Identity, priority: Priority) -> Result<Answer>;
    /// Licenses other than the suspect, those that are known to be valid first. The suspect serves if it is the only one.
    async fn licenses_to_probe(&self, suspect: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>>;
    /// Stores the verdict that a probe has brought.
    async fn keep(&self, license: &LicenseToCheck, finding: Finding) -> Result<()>;
    /// Records that the store has refused the identity that is wanted.
    async fn refuse(&self, license: &LicenseToCheck, answer: &Answer) -> Result<()>;
    async fn mark_down(&self, cause: &Fault) -> Result<()>;
    async fn mark_up(&self) -> Result<()>;
    /// Lowers the rate without a wait.
    async fn slow_down(&self) -> Result<()>;
    async fn distrust(&self) -> Result<()>;
}

pub type Result<T> = std::result::Result<T, Interrupted>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupted {
    /// The store is paused, down or throttled, or this instance is letting go of it.
    NoPermit,
    DatabaseRefused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// A probe of a store that is down, or a forced check. No other call is made during an outage.
    DespiteOutage,
    /// A further call of a check that has begun.
    Continuing,
    Urgent,
    Background,
}

/// What this instance's calls have shown about the store.
#[derive(Default)]
pub struct Evidence {
    /// The latest call whose license the store found.
    found: Cell<Option<(Instant, OurLicenseId)>>,
    /// The latest license that was throttled while the store answered others.
    throttled: Cell<Option<OurLicenseId>>,
    /// Checks that are in trouble at the same time share one probe.
    probing: Mutex<()>,
}

impl Evidence {
    pub fn last_found(&self) -> Option<OurLicenseId> {
        self.found.get().map(|(_, license)| license)
    }
}

enum Probed {
    StoreWorks,
    StoreIsDown(Fault),
    /// No other license could speak for or against a denial.
    NothingToCompare,
}

/// There is no finding if the row was only about a new key, which the store has refused.
pub async fn check(store: &impl Store, license: &LicenseToCheck, row: &Row) -> Result<Option<Finding>> {
    let (first, further) = match row {
        Row { forced: true, .. } => (Priority::DespiteOutage, Priority::DespiteOutage),
        Row { lease, .. } if lease.background => (Priority::Background, Priority::Continuing),
        _ => (Priority::Urgent, Priority::Continuing),
    };
    let Some(wanted) = &license.wanted else { return check_identity(store, license, row, first).await.map(Some) };

    // The identity that is wanted goes first, since the old one may well be dead.
    let answer = store.call(&wanted.identity, first).await?;
    let is_another_license = |id| wanted.has_new_key && license.license_id_confirmed && Some(id) != license.license_id;
    if answer.reading.as_ref().is_ok_and(|verdict| verdict.valid && !verdict.license_id.is_some_and(is_another_license))
    {
        return Ok(Some(Finding { accepts_wanted: true, ..answer.into_finding() }));
    } else if answer.is_the_plugins() {
        store.refuse(license, &answer).await?;
        // The old key is left alone while its customer corrects or activates the new one.
        if row.lease.source == Source::Replacement {
            return Ok(None);
        }
    }
    let may_need_activation = answer.may_need_activation();
    let finding = Finding { may_need_activation, ..check_identity(store, license, row, further).await? };
    // An activation that has moved to the new domain is unknown under the old one, so that denial alone shows nothing.
    let may_have_moved = !wanted.has_new_key && !answer.is_the_plugins() && license.is_valid() && !row.forced;
    Ok(Some(if may_have_moved && finding.result.as_ref().is_ok_and(|old| old.bare) {
        answer.into_finding()
    } else {
        finding
    }))
}

async fn check_identity(
    store: &impl Store,
    license: &LicenseToCheck,
    row: &Row,
    priority: Priority,
) -> Result<Finding> {
    let mut answer = ask(store, license, priority).await?;
    let mut denied_at = license.first_denied_at;
    let expected = row.revoked && license.license_id_confirmed;
    let needs_confirming = |answer: &Answer| answer.is_bare_denial() && license.is_valid() && !row.forced && !expected;

    if needs_confirming(&answer) {
        // The seats of a subscription that has ended are all denied, and prove nothing about the store.
        let is_seat = |other: &LicenseToCheck| {
            row.subscription.is_some() && other.subscription_id.is_some_and(|id| Some(id) == license.subscription_id)
        };
        match probe(store, license, false, |other| other.is_valid() && other.id != license.id && !is_seat(other))
            .await?
        {
            Probed::StoreIsDown(fault) if fault.is_throttle() => return Err(Interrupted::NoPermit),
            Probed::StoreIsDown(fault) => {
                let no_verdict = NoVerdict::new(&fault, answer.began);
                return Ok(answer.into_no_verdict(no_verdict));
            }
            // The store may have recovered between the two calls.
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

    let is_pasted = license.key_state == KeyState::Pasted;
    let finds_others = |probed| matches!(probed, Ok(Probed::StoreWorks)) && store.evidence().last_found().is_some();
    let is_typo = match &answer.reading {
        // It was unknown and is now valid, with no webhook or registration between that would explain it.
        Ok(verdict) if verdict.valid && denied_at > license.webhook_at.max(row.change_reported_at()) => {
            store.distrust().await.map(|()| false)?
        }
        // A key that is waiting for its payment may be denied in words that we do not know, but has an id or a date.
        Ok(verdict) if !verdict.bare || verdict.license_id.is_some() || verdict.expires_at.is_some() => false,
        Err(fault) if fault.is_throttle() && license.key_state != KeyState::Typo => {
            heed_throttle(store, license).await.map(|()| false)?
        }
        // A typo says nothing about the store.
        _ if license.key_state == KeyState::Typo => true,
        // The answer stands whatever the probe finds, and also if it cannot be made.
        Err(_) => finds_others(probe(store, license, false, |_| true).await) && is_pasted,
        // A customer may be about to activate a key that has just been pasted, so only a later denial is probed.
        Ok(_) if is_pasted && row.lease.background => {
            finds_others(probe(store, license, false, LicenseToCheck::is_valid).await)
        }
        Ok(_) => false,
    };
    Ok(Finding { is_typo, ..answer.into_finding() })
}

/// A store that wants fewer calls has said nothing about the license, so the check is interrupted. If it answers another
/// license, only this key has to wait.
async fn heed_throttle(store: &impl Store, license: &LicenseToCheck) -> Result<()> {
    if let Probed::StoreIsDown(_) = probe(store, license, true, |_| true).await? {
        return Err(Interrupted::NoPermit);
    }
    // A store that is only a little over its limit refuses a key here and there, and takes each probe.
    let is_news = license.is_valid() && license.last_error.is_none();
    if is_news && store.evidence().throttled.replace(Some(license.id)).is_some_and(|other| other != license.id) {
        store.slow_down().await?;
    }
    Ok(())
}

/// Why a bare denial is not believed yet, though the probe has nothing against it.
fn reason_to_wait(store: &impl Store, license: &LicenseToCheck, row: &Row, denial: &Answer) -> Option<NoVerdict> {
    let said_again_at = later(license.first_denied_at.unwrap_or(denial.began), store.settle());
    let no_verdict = if denial.distrusted {
        NoVerdict::new(&FaultKind::Distrusted.because("it has called a valid license unknown"), denial.began)
    } else if row.lease.background && denial.began < said_again_at {
        let fault = FaultKind::DenialUnconfirmed.because("nobody expected it, so the store will be asked once more");
        NoVerdict { retry: RetryAfter::Settle { at: said_again_at }, ..NoVerdict::new(&fault, denial.began) }
    } else {
        return None;
    };
    Some(NoVerdict { denied_at: Some(denial.began), ..no_verdict })
}

/// Is it this key, or the store? Marks the store down if it finds no other license either.
async fn probe(
    store: &impl Store,
    suspect: &LicenseToCheck,
    throttled: bool,
    counts: impl Fn(&LicenseToCheck) -> bool,
) -> Result<Probed> {
    let (evidence, since) = (store.evidence(), Instant::now());
    let _one_at_a_time = evidence.probing.lock().await;
    if evidence.found.get().is_some_and(|(sent, _)| sent >= since) {
        return Ok(Probed::StoreWorks);
    }
    let others = store.licenses_to_probe(Some(suspect)).await?;
    if !others.iter().any(counts) {
        return Ok(Probed::NothingToCompare);
    }
    ask_about(store, &others, Priority::Continuing, throttled).await
}

/// The same question, for a store that is down.
pub async fn probe_for_recovery(store: &impl Store) -> Result<()> {
    match ask_about(store, &store.licenses_to_probe(None).await?, Priority::DespiteOutage, true).await? {
        Probed::StoreIsDown(_) => Ok(()),
        // Without a license nothing could show that it is back, and its events need no call.
        Probed::StoreWorks | Probed::NothingToCompare => store.mark_up().await,
    }
}

/// `throttled` says that the store has asked for fewer calls already. When it does so again, no more are made.
async fn ask_about(
    store: &impl Store,
    licenses: &[LicenseToCheck],
    priority: Priority,
    mut throttled: bool,
) -> Result<Probed> {
    // A store without a valid license may rightly find none, so any word from its plugin will do.
    let none_is_valid = !licenses.iter().any(LicenseToCheck::is_valid);
    let mut faults = Vec::new();
    for license in licenses {
        let answer = ask(store, license, priority).await?;
        if answer.found_the_license() {
            // A verdict would answer the rows that are waiting for the store's word on the identity that is wanted.
            if license.wanted.is_none() {
                store.keep(license, answer.into_finding()).await?;
            }
            return Ok(Probed::StoreWorks);
        } else if none_is_valid && answer.is_the_plugins() {
            return Ok(Probed::StoreWorks);
        }
        // The store may have moved all its activations to the new domain.
        if let Some(wanted) = license.wanted.as_ref().filter(|_| answer.is_the_plugins())
            && store.call(&wanted.identity, priority).await?.found_the_license()
        {
            return Ok(Probed::StoreWorks);
        }
        let unknown = FaultKind::DenialUnconfirmed.because("the store finds no other license either");
        let fault = answer.reading.err().unwrap_or(unknown);
        let throttled_again = fault.is_throttle() && std::mem::replace(&mut throttled, true);
        faults.push(fault);
        if throttled_again {
            break;
        }
    }
    // One key's `Retry-After` must not hold up the whole store, so the shortest counts.
    let retry_after = faults.iter().map(|fault| fault.retry_after).min().flatten();
    let Some(fault) =
        faults.into_iter().min_by_key(|fault| (fault.kind == FaultKind::DenialUnconfirmed, fault.is_throttle()))
    else {
        return Ok(Probed::NothingToCompare);
    };
    let fault = Fault { retry_after, ..fault };
    store.mark_down(&fault).await?;
    Ok(Probed::StoreIsDown(fault))
}

async fn ask(store: &impl Store, license: &LicenseToCheck, priority: Priority) -> Result<Answer> {
    let answer = store.call(&license.identity, priority).await?;
    if answer.found_the_license() {
        let found = &store.evidence().found;
        found.set(found.get().max(Some((answer.sent, license.id))));
    }
    Ok(answer)
}

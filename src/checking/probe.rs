//! The probe, which asks about other licenses to find out whether a problem affects one key or the whole store.
//!
//! One answer cannot show which is the case. When WordPress has a database error, the store may say "no such key" about
//! every key, and a firewall may block one key or all keys. A probe's answers are used only to judge the store, and are
//! never saved as verdicts.

use super::check::{Priority, Result, StoreCalls};
use super::finding::{Call, LicenseToCheck};
use crate::woonoow::fault::{Fault, FaultKind};
use tokio::time::Instant;

pub const LICENSES_PER_PROBE: i64 = 3;
/// This many throttled calls, with no successful call between them, show that the whole store is throttling. Two could
/// be chance. Some probes start with a count above zero, and so give up sooner.
const THROTTLES_IN_A_ROW: usize = 3;

pub enum Probed {
    StoreWorks,
    StoreIsDown(Fault),
    /// No call was made, because the store has no suitable license to ask about.
    NothingToCompare,
}

/// Finds out whether the denial or failed call `trouble` concerns only the license `suspect` or the whole store. To do
/// so, it asks the store about other licenses. If no answer shows that the store works, the store is marked down.
/// `can_speak` says whether the answer about a given license would be evidence. If `can_speak` is false for all the
/// other licenses, no call is made.
pub async fn probe(
    store: &impl StoreCalls,
    suspect: &LicenseToCheck,
    trouble: &Call,
    can_speak: impl Fn(&LicenseToCheck) -> bool,
) -> Result<Probed> {
    let (evidence, since) = (store.evidence(), Instant::now());
    let _turn = evidence.turn_to_probe().await;
    if evidence.last_found().is_some_and(|found| found.sent >= since) {
        return Ok(Probed::StoreWorks);
    }
    let others = store.licenses_to_probe(Some(suspect)).await?;
    if !others.iter().any(can_speak) {
        return Ok(Probed::NothingToCompare);
    }
    // Make no call if the store is already known to call every key unknown. `probe_for_recovery` will notice when that
    // ends, so another probe for each denial would only waste calls.
    if trouble.store_finds_no_license && trouble.is_bare_denial() {
        return Ok(Probed::StoreIsDown(finds_no_license()));
    }
    // `ask_about` gives up after `THROTTLES_IN_A_ROW` throttled calls. If `trouble` was throttled, it counts as the
    // first of them. It counts as two if we had already lowered our rate for this store, so that the probe gives up one
    // call sooner and spares the store a call that it would refuse.
    let is_throttle = trouble.reading.as_ref().is_err_and(Fault::is_throttle);
    let throttles = usize::from(is_throttle) + usize::from(is_throttle && trouble.store_is_slowed);
    ask_about(store, &others, Priority::Continuing, throttles).await
}

/// Probes a store that is down, and marks the store up if it works again. The probe gives up at the first throttled
/// call, and the store then stays down.
pub async fn probe_for_recovery(store: &impl StoreCalls) -> Result<()> {
    let licenses = store.licenses_to_probe(None).await?;
    match ask_about(store, &licenses, Priority::DespiteOutage, THROTTLES_IN_A_ROW - 1).await? {
        Probed::StoreIsDown(_) => Ok(()),
        // `NothingToCompare` means that no license of this store is registered. Mark such a store up too, because no
        // probe could ever show that it is back. That is safe, since its events have no license to call the store
        // about.
        Probed::StoreWorks | Probed::NothingToCompare => store.mark_up().await,
    }
}

/// Asks about `licenses` in turn until an answer shows that the store works, normally by finding the license. Marks the
/// store down if no answer shows that, or if the count of throttled calls reaches `THROTTLES_IN_A_ROW` first. That
/// count starts at `throttles`, so a caller passes a higher number to make the probe give up sooner. Returns
/// `NothingToCompare` if `licenses` is empty.
async fn ask_about(
    store: &impl StoreCalls,
    licenses: &[LicenseToCheck],
    priority: Priority,
    mut throttles: usize,
) -> Result<Probed> {
    // If none of these licenses is valid, a working store may rightly find none of them. Any answer from the plugin
    // then shows that the store works.
    let none_is_valid = !licenses.iter().any(LicenseToCheck::is_valid);
    let mut faults = Vec::new();
    for license in licenses {
        let answer = ask(store, license, priority).await?;
        if answer.found_the_license() || none_is_valid && answer.is_from_the_plugin() {
            return Ok(Probed::StoreWorks);
        }
        // If the license is waiting to change to a new identity, ask about that identity too. The store may have moved
        // all its activations to a new domain, in which case it works but finds none of the old identities.
        if let Some(wanted) = license.wanted.as_ref().filter(|_| answer.is_from_the_plugin())
            && store.call(&wanted.identity, priority).await?.found_the_license()
        {
            return Ok(Probed::StoreWorks);
        }
        let fault = answer.reading.err().unwrap_or_else(finds_no_license);
        throttles += usize::from(fault.is_throttle());
        faults.push(fault);
        if throttles >= THROTTLES_IN_A_ROW {
            break;
        }
    }
    // Use the shortest `Retry-After`, or none if one of the calls had none, so that a long wait for one key does not
    // hold up the whole store.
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

fn finds_no_license() -> Fault {
    FaultKind::DenialUnconfirmed.because("the store finds no other license either")
}

/// Asks the store about a license's current identity. If the store finds the license, this function records that in
/// `Evidence`. It then also marks the store up, if the store was marked down for calling every key unknown.
pub(super) async fn ask(store: &impl StoreCalls, license: &LicenseToCheck, priority: Priority) -> Result<Call> {
    let answer = store.call(&license.identity, priority).await?;
    if answer.found_the_license() {
        store.evidence().record_found(&answer, license.id);
        if answer.store_finds_no_license {
            store.mark_up().await?;
        }
    }
    Ok(answer)
}

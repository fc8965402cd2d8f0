//! The task that handles one leased inbox row: it checks the row's licenses, and then records on the row how the work
//! ended. Each row runs in a separate task.

use super::shared::SharedState;
use crate::checking::check::{Interrupted, Result, check};
use crate::checking::finding::{LicenseToCheck, NoVerdict, Report};
use crate::checking::row::LeasedRow;
use crate::model::{KeyState, OurLicenseId, Outcome, WriteResult};
use crate::telemetry::journal::{About, Topic};

/// The result so far of checking an inbox row's licenses. If a row has several licenses, their results are combined,
/// and the variant that is listed later wins.
enum Progress {
    NoLicense,
    /// The license has had a verdict since this inbox row was created, so the row needs no call.
    Shared,
    Checked,
    /// The check gave no verdict, but the inbox row is not retried. The license's own schedule of checks says when to
    /// ask the store again.
    LeftToSchedule,
    NoVerdict(NoVerdict),
}

pub async fn work(shared: &SharedState, row: &LeasedRow) {
    let progress = shared.unless_given_up(check_licenses(shared, row)).await;
    match progress {
        Ok(Progress::NoLicense | Progress::Shared | Progress::Checked | Progress::LeftToSchedule)
            if shared.is_unmapped(row).await =>
        {
            let (store, event) = (shared.store().id.clone(), row.lease.event);
            let message = format_args!(
                "Unmapped store event skipped: no license of store {store} is known to match event {event}"
            );
            Topic::EventUnmapped.say(About::store(&store), message);
            shared.finish(row.lease, Outcome::Unmapped).await
        }
        Ok(Progress::NoLicense) => shared.finish(row.lease, Outcome::Removed).await,
        Ok(Progress::Shared) => shared.finish(row.lease, Outcome::Coalesced).await,
        Ok(Progress::Checked) => shared.finish(row.lease, Outcome::Checked).await,
        Ok(Progress::LeftToSchedule) => shared.finish(row.lease, Outcome::NoVerdict).await,
        Ok(Progress::NoVerdict(cause)) => shared.spend_attempt(row.lease, cause).await,
        Err(Interrupted::NoPermit) => shared.hand_back(row.lease).await,
        // Do nothing, so that the row's lease expires. An expired lease counts as a failed attempt. So if the database
        // refuses this row's statements every time, the row runs out of attempts and fails, unless it is a background
        // row.
        Err(Interrupted::DatabaseRefused) => {}
    }
}

/// Checks every license that the inbox row is about. Licenses that have had a verdict since the row was created are
/// normally skipped. So a retry of the row does not repeat finished checks, although no record is kept of where the
/// last attempt stopped.
async fn check_licenses(shared: &SharedState, row: &LeasedRow) -> Result<Progress> {
    let mut progress = Progress::NoLicense;
    for &license in &row.licenses {
        progress = progress.and(check_license(shared, row, license).await?);
    }
    let Some(subscription) = row.subscription() else { return Ok(progress) };
    // In this instance, only one inbox row at a time works on a subscription's licenses (its seats). If a second row
    // waits for this lock, the first row checks the seats meanwhile. The second row then sees the new verdicts in each
    // page of seats that it reads, and skips those seats without a query for each.
    let _only_one = shared.subscription_locks.lock(subscription).await;
    let mut next_page = Some(OurLicenseId(0));
    while let Some(after) = next_page {
        let page = shared.seats(subscription, after).await?;
        for seat in &page.seats {
            // If one seat gets no verdict, the remaining seats are still checked.
            let is_answered = seat.verified_at > Some(row.created_at);
            progress = progress.and(if is_answered {
                Progress::Shared
            } else {
                check_license(shared, row, seat.license).await?
            });
        }
        next_page = page.more_after;
    }
    Ok(progress)
}

async fn check_license(shared: &SharedState, row: &LeasedRow, id: OurLicenseId) -> Result<Progress> {
    // This lock only keeps two tasks of this instance from calling the store about the same license at once. Two
    // instances may still do so. That is harmless, because the SQL function `store_verdicts` refuses an answer that is
    // older than the stored verdict.
    let _only_one = shared.license_locks.lock(id).await;
    loop {
        let Some(license) = shared.read(id).await? else { return Ok(Progress::NoLicense) };
        if row.renewed_subscription.is_some() && row.renewed_subscription != license.subscription_id {
            shared.learn_from_renewal(id, row.renewed_subscription).await?;
        }
        if let Some(progress) = found_already(&license, row) {
            return Ok(progress);
        }

        let Some(finding) = Box::pin(check(shared, &license, row)).await? else { return Ok(Progress::Checked) };
        let (write_result, report) = shared.save(&license, Report::new(&license, row, finding)).await?;
        // `Void` means that the check's result was not stored, for example because the license's identity changed
        // during the check, or because `save` has just given the license its new key. In that case the loop checks the
        // license again.
        if write_result != WriteResult::Void {
            let no_verdict = report.finding.result.as_ref().err();
            return Ok(no_verdict.map_or(Progress::Checked, |cause| without_verdict(&license, row, cause.clone())));
        }
    }
}

/// Decides what happens to an inbox row when a check gives no verdict. Normally the row is retried, and fails with an
/// alert when it runs out of attempts. In two cases the row is not retried, and the license's own schedule says when to
/// ask again. One is a background row, such as a sweep. The other is a pasted key that the store has never found: the
/// customer may have mistyped the key, and a typo should not raise an alert.
fn without_verdict(license: &LicenseToCheck, row: &LeasedRow, cause: NoVerdict) -> Progress {
    if row.lease.background || license.key_state == KeyState::Pasted {
        Progress::LeftToSchedule
    } else {
        Progress::NoVerdict(cause)
    }
}

/// Returns the result of an earlier check of the license, if that check is recent enough for this inbox row to reuse
/// its result instead of calling the store.
fn found_already(license: &LicenseToCheck, row: &LeasedRow) -> Option<Progress> {
    // Reuse a verdict that is newer than the row. The exception is a license whose key is still waiting to be activated
    // at the store: that license needs a new check, because a check is what makes the activation call.
    if license.verified_at > Some(row.created_at) && !license.is_owed_activation {
        return Some(Progress::Shared);
    }
    let retry_at = license.retry_at.filter(|&at| at > row.next_attempt_at && !row.forced)?;
    let cause = license.last_error.clone()?;
    Some(without_verdict(license, row, NoVerdict { cause, retry_at: Some(retry_at), denied_at: None }))
}

impl Progress {
    fn and(self, next: Self) -> Self {
        let rank = |progress: &Self| match progress {
            Self::NoLicense => 0,
            Self::Shared => 1,
            Self::Checked => 2,
            Self::LeftToSchedule => 3,
            Self::NoVerdict(_) => 4,
        };
        std::cmp::max_by_key(self, next, rank)
    }
}

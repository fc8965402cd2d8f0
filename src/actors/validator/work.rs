//! Works on one leased inbox row, from its claim to its end. Each row runs in a separate task.

use super::shared::SharedState;
use crate::checking::check::{Interrupted, Result, check};
use crate::checking::finding::{LicenseToCheck, NoVerdict, Report};
use crate::checking::row::LeasedRow;
use crate::model::{KeyState, OurLicenseId, Outcome, WriteResult};
use crate::telemetry::journal::{About, Topic};

/// The result so far of checking a row's licenses. If a row has several licenses, the worst result counts.
enum Progress {
    NoLicense,
    /// Another row's check has given the verdict.
    Shared,
    Checked,
    /// There is no verdict, and the license's own schedule says when to ask again.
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
        // Let the lease expire, which counts as an attempt. An urgent row whose statements the database always refuses
        // then ends as failed.
        Err(Interrupted::DatabaseRefused) => {}
    }
}

/// Checks every license that the row is about. A retried row needs no saved position, because it skips the licenses
/// that have had a verdict since the row was created.
async fn check_licenses(shared: &SharedState, row: &LeasedRow) -> Result<Progress> {
    let mut progress = Progress::NoLicense;
    for &license in &row.licenses {
        progress = progress.and(check_license(shared, row, license).await?);
    }
    let Some(subscription) = row.subscription() else { return Ok(progress) };
    // Rows about one subscription take turns. A row that has waited here learns from one read per page that the
    // subscription's licenses (its seats) have fresh verdicts, and does not have to read each seat separately.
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
    // This lock only avoids duplicate calls within one instance. Across instances, `store_verdicts` keeps the data
    // right by refusing an answer that is older than the stored verdict.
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
        // A finding is void if the license changed during the check, or if `save` has just stored a new key. The loop
        // then checks the license again.
        if write_result != WriteResult::Void {
            let no_verdict = report.finding.result.as_ref().err();
            return Ok(no_verdict.map_or(Progress::Checked, |cause| without_verdict(&license, row, cause.clone())));
        }
    }
}

/// Decides what a check without a verdict means for its row. An urgent row is retried, and may fail with an alert. For
/// a background row, the license's own schedule says when to ask again. The same goes for a pasted key that the store
/// has never found, because such a key may well be mistyped and should not make a row fail.
fn without_verdict(license: &LicenseToCheck, row: &LeasedRow, cause: NoVerdict) -> Progress {
    if row.lease.background || license.key_state == KeyState::Pasted {
        Progress::LeftToSchedule
    } else {
        Progress::NoVerdict(cause)
    }
}

/// Returns the result of another row's check, if that check is recent enough to answer this row too.
fn found_already(license: &LicenseToCheck, row: &LeasedRow) -> Option<Progress> {
    // A verdict that is newer than the row answers the row, unless an activation is owed. The check that gave the
    // verdict may not have known about that activation.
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

//! An attempt without a verdict becomes a later one, or a failed row and an alert.

use crate::db::{self, Db, leases::Failure};
use crate::policy::backoff::Backoff;
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByStore, METRICS};
use crate::words::counted;

const LEASE_EXPIRED: &str = "lease expired: the instance that held it stopped, froze or lost the database";

pub async fn spend(db: &Db, backoff: &Backoff, failures: Vec<Failure>, leases_expired: bool) -> db::Result<()> {
    let with_retry = |failure: Failure| {
        let retry = backoff.after(failure.lease.attempts.saturating_add(1), failure.lease.background, fastrand::f64());
        (failure, retry)
    };
    let retries = Vec::from_iter(failures.into_iter().map(with_retry));
    for spent in db.spend_attempts(&retries, leases_expired, backoff.base).await? {
        let db::leases::SpentAttempt { store, event_id, license_id, attempts, cause, failed } = &spent;
        let about = About {
            event_id: Some(*event_id),
            license_id: *license_id,
            attempt: Some(*attempts),
            ..About::store(store).because(cause)
        };
        if *failed {
            METRICS.events_failed.get_or_create(&ByStore { store: store.as_str().into() }).inc();
            Topic::EventFailed.say(
                about,
                format_args!(
                    "event {event_id} of store {store} failed after {}: {cause}",
                    counted((*attempts).into(), "attempt")
                ),
            );
        } else {
            Topic::AttemptFailed
                .say(about, format_args!("event {event_id} of store {store} will be tried again: {cause}"));
        }
    }
    Ok(())
}

/// Spends an attempt, so that a row which kills its worker every time ends as failed.
pub async fn reclaim_expired(db: &Db, backoff: &Backoff, limit: i64) -> db::Result<usize> {
    let leases = db.expired_leases(limit).await?;
    let count = leases.len();
    let failures = leases.into_iter().map(|lease| Failure { lease, cause: LEASE_EXPIRED.into() });
    spend(db, backoff, failures.collect(), true).await?;
    Ok(count)
}

//! Handles attempts that gave no verdict. The inbox row is either scheduled for a retry, or marked as failed with an
//! alert.

use crate::checking::backoff;
use crate::checking::finding::NoVerdict;
use crate::checking::row::Lease;
use crate::config::Checks;
use crate::db::{self, Db, leases::Attempt};
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByStore, METRICS};
use crate::time::words::counted;

const LEASE_EXPIRED: &str = "lease expired: the instance that held it stopped, froze or lost the database";

pub async fn spend(db: &Db, checks: &Checks, spent: Vec<(Lease, NoVerdict)>, leases_expired: bool) -> db::Result<()> {
    let attempts = Vec::from_iter(spent.into_iter().map(|(lease, fault)| Attempt {
        lease,
        retry: backoff::retry(checks, &lease, fastrand::f64()),
        not_before: fault.retry_at,
        cause: fault.cause,
    }));
    for spent in db.spend_attempts(&attempts, leases_expired).await? {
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

/// Takes back up to `limit` rows whose leases have expired, and returns how many expired leases were found. Each expiry
/// counts as an attempt, so that an urgent row which crashes its instance every time ends as failed. A background row
/// never fails, and only backs off further.
pub async fn reclaim_expired(db: &Db, checks: &Checks, limit: i64) -> db::Result<i64> {
    let leases = db.expired_leases(limit).await?;
    let count = leases.len() as i64;
    let spent = leases
        .into_iter()
        .map(|lease| (lease, NoVerdict { cause: LEASE_EXPIRED.into(), retry_at: None, denied_at: None }));
    spend(db, checks, spent.collect(), true).await?;
    Ok(count)
}

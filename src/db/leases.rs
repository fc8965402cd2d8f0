//! Runs the statements that lease inbox rows, and that renew and end those leases. A lease reserves an inbox row for
//! one task for a limited time.

use super::statement::{column, field};
use super::types::Interval;
use super::{Db, Result};
use crate::checking::backoff::Retry;
use crate::checking::row::{Lease, LeasedRow, Room, RowTarget};
use crate::model::{OurEventId, Outcome, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use std::time::Duration;
use uuid::Uuid;

pub struct Attempt {
    pub lease: Lease,
    pub cause: String,
    pub retry: Retry,
    pub not_before: Option<Timestamp>,
}

pub struct SpentAttempt {
    pub store: String,
    pub event_id: Uuid,
    pub license_id: Option<StoreLicenseId>,
    pub attempts: i32,
    pub cause: String,
    pub failed: bool,
}

/// The two values of the inbox's column `deadline` at which `claim` starts to scan a store's waiting rows. The first is
/// for urgent rows, and the second is for background rows such as sweeps. Rows are claimed in order of `deadline`. The
/// last poll found no ready row before these values, so the scan can skip that part of the index.
pub type LowWaters = Vec<Timestamp>;

pub struct DueWork {
    pub store: String,
    /// Where `claim` should start to scan the store's inbox rows. This is `None` if the work to be done is a probe of
    /// the store, and not inbox rows.
    pub low_waters: Option<LowWaters>,
}

from_row!(Lease { event, token, attempts, background, source });
from_row!(LeasedRow {
    created_at, next_attempt_at, licenses, reaches_confirmed_id, forced, revoked;
    |row| lease: Lease::from_row(row)?,
    target: Option::zip(field(row, "target_kind")?, field(row, "target_id")?).map(|(kind, id)| RowTarget { kind, id }),
    renewed_subscription: field::<Option<&str>>(row, "renewed_subscription")?
        .and_then(|id| crate::woonoow::store_id(&id.into()))
        .map(SubscriptionId),
});
from_row!(SpentAttempt { store, event_id, license_id, attempts, cause, failed });
from_row!(DueWork { store, low_waters });

impl Db {
    pub async fn due_work(&self) -> Result<Vec<DueWork>> {
        self.all(sql!(Unflushed, "inbox/stores_with_work")).await
    }

    pub async fn claim(
        &self,
        store: &str,
        room: &Room,
        low_waters: &LowWaters,
        lease: Duration,
    ) -> Result<Vec<LeasedRow>> {
        self.all(sql!(
            Unflushed,
            "inbox/claim",
            store,
            rooms = vec![room.urgent as i64, room.background as i64],
            low_waters,
            busy_kinds = column(&room.busy, |target| target.kind),
            busy_ids = column(&room.busy, |target| target.id),
            token = Uuid::new_v4(),
            lease = Interval(lease),
        ))
        .await
    }

    pub async fn renew_leases(&self, leases: &[Lease], length: Duration) -> Result<()> {
        let (events, tokens) = (column(leases, |lease| lease.event), column(leases, |lease| lease.token));
        self.run(sql!(Unflushed, "inbox/renew_leases_if_held", events, tokens, lease = Interval(length))).await
    }

    /// Ends those of the given leases that are still held. A row that is given an `Outcome` is marked as done, and a
    /// row that is given `None` goes back into the queue.
    pub async fn end_leases(&self, store: &str, ends: &[(Lease, Option<Outcome>)], settle: Duration) -> Result<()> {
        self.run(sql!(
            Unflushed,
            "inbox/end_leases_if_held",
            store,
            events = column(ends, |(lease, _)| lease.event),
            tokens = column(ends, |(lease, _)| lease.token),
            outcomes = column(ends, |(_, outcome)| *outcome),
            settle = Interval(settle),
        ))
        .await
    }

    pub async fn is_mapped(&self, event: OurEventId, settle: Duration) -> Result<bool> {
        self.value(sql!(Unflushed, "inbox/is_mapped", event, settle = Interval(settle))).await
    }

    pub async fn expired_leases(&self, limit: i64) -> Result<Vec<Lease>> {
        self.all(sql!(Unflushed, "inbox/expired_leases", limit)).await
    }

    pub async fn spend_attempts(&self, attempts: &[Attempt], leases_expired: bool) -> Result<Vec<SpentAttempt>> {
        self.all(sql!(
            Durable,
            "inbox/spend_attempts",
            events = column(attempts, |attempt| attempt.lease.event),
            tokens = column(attempts, |attempt| attempt.lease.token),
            causes = column(attempts, |attempt| attempt.cause.as_str()),
            delays = column(attempts, |attempt| Interval(attempt.retry.delay)),
            not_befores = column(attempts, |attempt| attempt.not_before),
            lasts = column(attempts, |attempt| attempt.retry.last),
            leases_expired,
        ))
        .await
    }
}

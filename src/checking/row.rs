//! An inbox row while an instance holds its lease.

use crate::model::{OurEventId, OurLicenseId, Source, SubscriptionId, TargetKind};
use jiff::Timestamp;
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub event: OurEventId,
    pub token: Uuid,
    pub attempts: i32,
    /// No webhook or person is waiting for this row.
    pub background: bool,
    pub source: Source,
}

/// The license or subscription that a row is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RowTarget {
    pub kind: TargetKind,
    pub id: i64,
}

pub struct LeasedRow {
    pub lease: Lease,
    pub created_at: Timestamp,
    /// When this attempt fell due.
    pub next_attempt_at: Timestamp,
    /// The licenses that the row names. The list is empty if the row is about a subscription. It can hold several
    /// licenses, because more than one may claim the same `license_id`.
    pub licenses: Vec<OurLicenseId>,
    /// At least one of `licenses` has the row's `license_id` confirmed.
    pub reaches_confirmed_id: bool,
    pub target: Option<RowTarget>,
    /// The subscription that a renewal says its license belongs to.
    pub renewed_subscription: Option<SubscriptionId>,
    pub forced: bool,
    /// The row is a `license.revoked` webhook.
    pub revoked: bool,
}

/// How many more urgent and background rows a validator can take.
pub struct Room {
    pub urgent: usize,
    pub background: usize,
    /// The licenses and subscriptions for which no more rows are claimed. Their rows stay in the inbox, because in the
    /// validator they could only wait behind the rows that are already held.
    pub busy: Vec<RowTarget>,
}

impl LeasedRow {
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.target.filter(|target| target.kind == TargetKind::Subscription).map(|target| SubscriptionId(target.id))
    }

    /// Returns when the row was created, if the row suggests that the license has changed. A webhook, a registration
    /// and a replacement key all suggest that.
    pub fn change_reported_at(&self) -> Option<Timestamp> {
        matches!(self.lease.source, Source::Webhook | Source::Registration | Source::Replacement)
            .then_some(self.created_at)
    }
}

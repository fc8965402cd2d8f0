//! The types that describe an inbox row while an instance holds the row's lease and works on it.

use crate::model::{OurEventId, OurLicenseId, Source, SubscriptionId, TargetKind};
use jiff::Timestamp;
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub event: OurEventId,
    pub token: Uuid,
    pub attempts: i32,
    /// True for a row that no webhook or person normally waits for, such as a sweep or a check that was requested in
    /// bulk.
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
    /// licenses, because more than one may have the same `license_id`.
    pub licenses: Vec<OurLicenseId>,
    /// True if at least one of `licenses` has the row's `license_id` as a confirmed id, and not only as a claim.
    pub reaches_confirmed_id: bool,
    pub target: Option<RowTarget>,
    /// If the row is a renewal webhook, the id of the subscription that the webhook gives for the renewed license.
    pub renewed_subscription: Option<SubscriptionId>,
    pub forced: bool,
    /// The row is a `license.revoked` webhook.
    pub revoked: bool,
}

/// How many more inbox rows a store's validator can take. Background rows, such as sweeps, are counted apart from
/// urgent rows, for which a webhook or a person is waiting.
pub struct Room {
    pub urgent: usize,
    pub background: usize,
    /// The licenses and subscriptions that the validator already holds rows for, and wants no more rows for. Rows about
    /// the same license or subscription run one at a time, so a further row would only wait in the validator. It is
    /// left in the inbox instead.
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

//! An inbox row while an instance holds its lease.

use crate::model::{OurEventId, OurLicenseId, Source, SubscriptionId, TargetKind};
use jiff::Timestamp;
use uuid::Uuid;

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub event: OurEventId,
    pub token: Uuid,
    pub attempts: i32,
    /// No webhook or person is waiting for it.
    pub background: bool,
    pub source: Source,
}

/// The license or subscription that a row is about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    pub kind: TargetKind,
    pub id: i64,
}

pub struct Row {
    pub lease: Lease,
    pub created_at: Timestamp,
    /// When this attempt fell due.
    pub next_attempt_at: Timestamp,
    /// Those that it names, unless it is about a subscription. Several may have claimed one `license_id`.
    pub licenses: Vec<OurLicenseId>,
    /// One of them has that id confirmed.
    pub reaches_confirmed_id: bool,
    pub target: Option<Target>,
    /// The subscription that a renewal says its license belongs to.
    pub renewed_subscription: Option<SubscriptionId>,
    pub forced: bool,
    /// It is a `license.revoked`.
    pub revoked: bool,
}

/// What a validator can take on.
pub struct Room {
    pub urgent: usize,
    pub background: usize,
    /// Further rows about these wait in the inbox, since they could only wait for the rows that are held.
    pub busy: Vec<Target>,
}

impl Row {
    pub fn subscription(&self) -> Option<SubscriptionId> {
        self.target.filter(|target| target.kind == TargetKind::Subscription).map(|target| SubscriptionId(target.id))
    }

    /// When the store or a customer said that something has changed, if this row says so.
    pub fn change_reported_at(&self) -> Option<Timestamp> {
        matches!(self.lease.source, Source::Webhook | Source::Registration | Source::Replacement)
            .then_some(self.created_at)
    }
}

//! What checks have found, gathered to be written together.

use super::breaker::Call;
use super::check::NoVerdict;
use super::schedule::NextCheck;
use super::turn::{EndedTurn, Lease, TurnEnd};
use crate::model::{Cause, EventNumber, LicenseId, LicenseNumber, SubscriptionId};
use crate::woonoow::answer::Verdict;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Batch {
    pub verdicts: BTreeMap<LicenseNumber, NewVerdict>,
    pub faults: BTreeMap<LicenseNumber, NewFault>,
    pub webhooks: BTreeMap<LicenseNumber, LatestWebhook>,
    pub new_keys: BTreeMap<LicenseNumber, NewKeyAnswer>,
    pub named: Vec<NamedIds>,
    pub calls: Vec<Call>,
    pub turns: Vec<EndedTurn>,
    /// From each webhook to its verdict.
    pub latencies: Vec<Duration>,
    pub entitlement_bytes: usize,
}

/// Which check found something.
pub struct Origin {
    pub generation: i32,
    pub ids_version: i32,
    pub began: Timestamp,
    pub answer: Option<String>,
    pub event: Option<EventNumber>,
    pub cause: Cause,
}

pub struct NewVerdict {
    pub origin: Origin,
    pub verdict: Verdict,
    pub next: NextCheck,
    /// For the journal.
    pub license_id: Option<LicenseId>,
}

pub struct NewFault {
    pub origin: Origin,
    pub fault: NoVerdict,
    /// Set when no row will try the license again, so it needs one.
    pub retry_in: Option<Duration>,
}

/// What the store has said about a key that is to replace a license's.
pub struct NewKeyAnswer {
    pub generation: i32,
    pub began: Timestamp,
    pub accepted: bool,
    pub may_need_activation: bool,
}

/// The license is checked once more, `settle` after this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatestWebhook {
    pub at: Timestamp,
    pub event: EventNumber,
}

#[derive(PartialEq)]
pub struct NamedIds {
    pub license: LicenseNumber,
    pub license_id: Option<LicenseId>,
    pub subscription_id: Option<SubscriptionId>,
    pub by_renewal: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty()
            && self.faults.is_empty()
            && self.webhooks.is_empty()
            && self.new_keys.is_empty()
            && self.named.is_empty()
            && self.calls.is_empty()
            && self.turns.is_empty()
    }

    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        self.turns.iter().map(|turn| turn.lease)
    }

    pub fn add_webhook(&mut self, license: LicenseNumber, webhook: LatestWebhook) {
        self.webhooks.entry(license).and_modify(|known| *known = webhook.max(*known)).or_insert(webhook);
    }

    /// Moves all that concerns these licenses, which someone else has locked, to a batch for later.
    pub fn set_aside(&mut self, busy: &[LicenseNumber], aside: &mut Self) {
        for license in busy {
            aside.verdicts.extend(self.verdicts.remove_entry(license));
            aside.faults.extend(self.faults.remove_entry(license));
            aside.webhooks.extend(self.webhooks.remove_entry(license));
            aside.new_keys.extend(self.new_keys.remove_entry(license));
        }
        aside.named.extend(self.named.extract_if(.., |named| busy.contains(&named.license)));
        aside.turns.extend(self.turns.extract_if(.., |turn| turn.licenses.iter().any(|id| busy.contains(id))));
    }

    /// Takes back what was set aside, where this has nothing newer.
    pub fn take_back(&mut self, aside: Self) {
        for (license, verdict) in aside.verdicts {
            self.entitlement_bytes += verdict.verdict.entitlements.len();
            self.verdicts.entry(license).or_insert(verdict);
        }
        for (license, fault) in aside.faults {
            self.faults.entry(license).or_insert(fault);
        }
        for (license, said) in aside.new_keys {
            self.new_keys.entry(license).or_insert(said);
        }
        aside.webhooks.into_iter().for_each(|(license, webhook)| self.add_webhook(license, webhook));
        self.named.splice(..0, aside.named);
        self.turns.extend(aside.turns);
    }

    /// The verdict was about an identity that the license no longer has, so it satisfies no row.
    pub fn void(&mut self, license: LicenseNumber) {
        let relying = self.turns.iter_mut().filter(|turn| turn.licenses.contains(&license));
        relying.for_each(|turn| turn.end = TurnEnd::Untried);
    }
}

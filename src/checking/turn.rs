//! One turn of one leased inbox row. A row that is about many licenses takes a few in each.

use super::Rules;
use super::check::{LicenseToCheck, NoVerdict, Prompt};
use crate::model::{EventNumber, Lane, LicenseNumber, Outcome, Source, SubscriptionId, TargetKind};
use jiff::Timestamp;
use std::time::Duration;
use uuid::Uuid;

/// So that passes take a tenth of a store's calls at most.
const REST_BY_CALLS: f64 = 9.0;
/// A check can begin between a claim and its arrival. One that seems later still is from before a step of the clock.
const CLAIM_ARRIVES_WITHIN: Duration = Duration::from_secs(1);

pub type TurnId = u64;

#[derive(Clone, Copy, Debug)]
pub struct Lease {
    pub event: EventNumber,
    pub token: Uuid,
    pub attempts: i32,
    pub lane: Lane,
}

pub struct ClaimedRow {
    pub lease: Lease,
    pub source: Source,
    pub target: Option<TargetKind>,
    pub created_at: Timestamp,
    pub claimed_at: Timestamp,
    pub prompt: Prompt,
    /// Whether it is about any license at all.
    pub mapped: bool,
    /// What the earlier turns of this attempt left: why a license got no verdict, and how many calls were made.
    pub fault: Option<String>,
    pub calls: i64,
    /// Set when there may be licenses beyond this turn's: the one after which they start.
    pub more_after: Option<LicenseNumber>,
    /// The subscription that a renewal says its license belongs to.
    pub renewed_subscription: Option<SubscriptionId>,
    pub licenses: Vec<LicenseToCheck>,
}

/// What a turn has got for one of its licenses.
#[derive(Clone)]
pub enum Progress {
    Satisfied,
    NoVerdict(NoVerdict),
    /// Given up for a pause, the breaker or a shutdown, at no fault of the license's.
    Skipped,
}

pub struct Turn {
    pub row: ClaimedRow,
    licenses: Vec<(LicenseNumber, Option<Progress>)>,
}

/// A row that was tried either advances or spends an attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum TurnEnd {
    /// A pass says how long the next must wait.
    Done {
        outcome: Outcome,
        rest: Option<Duration>,
    },
    /// It goes to the back of its lane. A fault costs an attempt only after the last turn, so it holds up no other license.
    Advanced {
        after: LicenseNumber,
        fault: Option<String>,
        calls: i64,
    },
    AttemptSpent(NoVerdict),
    /// It keeps its place.
    Untried,
}

pub struct EndedTurn {
    pub lease: Lease,
    pub end: TurnEnd,
    /// What was found about these must be in the database first.
    pub licenses: Vec<LicenseNumber>,
}

impl ClaimedRow {
    /// A row is satisfied, for a license, by a check that began after the row was created, and by nothing earlier.
    pub fn is_satisfied_by(&self, began: Timestamp) -> bool {
        self.created_at < began && began <= super::later(self.claimed_at, CLAIM_ARRIVES_WITHIN)
    }

    /// Such a row goes round once. A license that fails it gets a row of its own.
    pub fn leaves_faults_behind(&self) -> bool {
        !self.lease.lane.is_urgent() && self.target.is_some_and(TargetKind::fans_out)
    }
}

impl Turn {
    pub fn new(row: ClaimedRow, licenses: &[LicenseToCheck]) -> Self {
        Self { row, licenses: licenses.iter().map(|license| (license.id, None)).collect() }
    }

    pub fn note(&mut self, license: LicenseNumber, progress: Progress) {
        if let Some((_, noted)) = self.licenses.iter_mut().find(|(id, _)| *id == license) {
            *noted = Some(progress);
        }
    }

    pub fn is_over(&self) -> bool {
        self.licenses.iter().all(|(_, progress)| progress.is_some())
    }

    pub fn end(self, rules: &Rules) -> EndedTurn {
        EndedTurn {
            lease: self.row.lease,
            end: self.ending(rules),
            licenses: self.licenses.iter().map(|(id, _)| *id).collect(),
        }
    }

    fn ending(&self, rules: &Rules) -> TurnEnd {
        let row = &self.row;
        let met = self.licenses.iter().rev().find_map(|(_, progress)| match progress {
            Some(Progress::NoVerdict(fault)) => Some(fault.clone()),
            _ => None,
        });
        let skipped = self.licenses.iter().position(|(_, progress)| matches!(progress, None | Some(Progress::Skipped)));
        let after = match skipped {
            Some(0) => return met.map_or(TurnEnd::Untried, TurnEnd::AttemptSpent),
            Some(place) => Some(self.licenses[place - 1].0),
            None => row.more_after,
        };
        let earlier = row.fault.clone().map(NoVerdict::because);
        match (after, met.filter(|_| !row.leaves_faults_behind()).or(earlier)) {
            (Some(after), fault) => {
                TurnEnd::Advanced { after, fault: fault.map(|fault| fault.cause), calls: row.calls }
            }
            (None, Some(fault)) => TurnEnd::AttemptSpent(fault),
            (None, None) => TurnEnd::Done {
                outcome: self.outcome(),
                rest: row.target.is_some_and(TargetKind::is_pass).then(|| rest_after(row.calls, rules)),
            },
        }
    }

    fn outcome(&self) -> Outcome {
        match &self.row {
            ClaimedRow { mapped: false, source: Source::Webhook, .. } => Outcome::Unmapped,
            ClaimedRow { mapped: false, target: Some(TargetKind::Own), .. } => Outcome::Removed,
            ClaimedRow { calls: 0, .. } => Outcome::Coalesced,
            _ => Outcome::Checked,
        }
    }
}

pub fn rest_after(calls: i64, rules: &Rules) -> Duration {
    let by_calls = Duration::try_from_secs_f64(REST_BY_CALLS * calls as f64 / rules.calls_per_second);
    by_calls.unwrap_or(Duration::MAX).max(rules.spell()).min(rules.sweep_interval)
}

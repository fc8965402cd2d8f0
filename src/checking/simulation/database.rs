//! What the routines in `sql/` do, for one store, in memory.

use super::scenario::Scenario;
use crate::checking::batch::Batch;
use crate::checking::breaker::{Breaker, Circumstances};
use crate::checking::budget::Permits;
use crate::checking::check::{Controls, LicenseToCheck, MAX_CONTROLS, Prompt};
use crate::checking::checker::ControlsWanted;
use crate::checking::lanes::{Group, Room};
use crate::checking::schedule::LastVerdict;
use crate::checking::turn::{ClaimedRow, EndedTurn, Lease, TurnEnd};
use crate::checking::{between, later};
use crate::model::*;
use crate::woonoow::client::Question;
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub struct Database<'a> {
    scenario: &'a Scenario,
    pub now: Timestamp,
    pub paused: bool,
    pub breaker: Breaker,
    /// A license's number is its index.
    pub licenses: Vec<StoredLicense>,
    /// The open ones.
    rows: BTreeMap<EventNumber, Row>,
    pending: BTreeSet<(Lane, Timestamp, EventNumber)>,
    last_row: i64,
    budget: (f64, Timestamp),
    pass_rests_until: Timestamp,
    last_probed: usize,
}

pub struct StoredLicense {
    pub known: LicenseToCheck,
    pub next_check: (Timestamp, Source),
    reviewed: bool,
}

#[derive(Clone)]
struct Row {
    source: Source,
    lane: Lane,
    target: (TargetKind, usize),
    created_at: Timestamp,
    next_attempt_at: Timestamp,
    attempts: i32,
    after: Option<LicenseNumber>,
    fault: Option<String>,
    calls: i64,
    leased: bool,
    /// One of this turn's own checks has met a fault.
    met_fault: bool,
}

const PASS: (TargetKind, usize) = (TargetKind::NoLicenseId, 0);

impl<'a> Database<'a> {
    /// Every license has just been imported.
    pub fn new(scenario: &'a Scenario, now: Timestamp) -> Self {
        let license = |index: usize| {
            let has_ids = !scenario.without_ids.contains(&index);
            let known = LicenseToCheck {
                id: LicenseNumber(index as i64),
                question: Question { license_key: index.to_string().into(), ..Question::default() },
                subscription_id: has_ids.then_some(SubscriptionId((index / scenario.seats) as i64)),
                ..LicenseToCheck::default()
            };
            StoredLicense { known, next_check: (now, Source::Import), reviewed: false }
        };
        Self {
            scenario,
            now,
            paused: false,
            breaker: Breaker::default(),
            licenses: (0..scenario.licenses).map(license).collect(),
            rows: BTreeMap::new(),
            pending: BTreeSet::new(),
            last_row: 0,
            budget: (scenario.burst, now),
            pass_rests_until: now,
            last_probed: 0,
        }
    }

    pub fn is_held(&self) -> bool {
        self.paused || self.breaker.down_since.is_some()
    }

    pub fn targets(&self, (kind, id): (TargetKind, usize)) -> Vec<usize> {
        let Scenario { seats, without_ids, .. } = self.scenario;
        match kind {
            TargetKind::Own => vec![id],
            TargetKind::License => Vec::from_iter((id < without_ids.start).then_some(id)),
            TargetKind::Subscription => (id * seats..without_ids.start.min((id + 1) * seats)).collect(),
            TargetKind::NoLicenseId | TargetKind::NoSubscriptionId => without_ids.clone().rev().collect(),
        }
    }

    pub fn deliver(&mut self, target: (TargetKind, usize)) {
        self.insert(self.row(Source::Webhook, Lane::Single, target));
    }

    fn row(&self, source: Source, lane: Lane, target: (TargetKind, usize)) -> Row {
        let (created_at, next_attempt_at) = (self.now, self.now);
        let (attempts, after, fault, calls, leased, met_fault) = Default::default();
        Row { source, lane, target, created_at, next_attempt_at, attempts, after, fault, calls, leased, met_fault }
    }

    fn insert(&mut self, row: Row) {
        self.last_row += 1;
        self.put(EventNumber(self.last_row), row);
    }

    fn put(&mut self, event: EventNumber, row: Row) {
        self.pending.insert((row.lane, row.next_attempt_at, event));
        self.rows.insert(event, Row { leased: false, met_fault: false, ..row });
    }

    fn hasten(&mut self, event: EventNumber, to: Timestamp) {
        let row = self.rows[&event].clone();
        if self.pending.remove(&(row.lane, row.next_attempt_at, event)) {
            self.put(event, Row { next_attempt_at: row.next_attempt_at.min(to), ..row });
        }
    }

    fn enqueue_own(&mut self, license: usize, source: Source, retry: Option<(Timestamp, i32)>) {
        let known = &self.licenses[license].known;
        let lane = match (source, known.last.valid) {
            (Source::Settle, _) => Lane::Bulk,
            (_, Some(true)) => Lane::Valid,
            (_, Some(false)) if license.is_multiple_of(2) => Lane::LongDenied,
            _ => Lane::Other,
        };
        let will_do = |row: &Row| {
            row.target == (TargetKind::Own, license)
                && known.verified_at <= Some(row.created_at)
                && (row.lane.is_urgent() || !lane.is_urgent())
        };
        let (next_attempt_at, attempts) = retry.unwrap_or((self.now, 0));
        match self.rows.iter().find(|(_, row)| will_do(row)) {
            Some((&event, _)) if retry.is_some() => self.hasten(event, next_attempt_at),
            Some(_) => {}
            None => {
                self.insert(Row { next_attempt_at, attempts, ..self.row(source, lane, (TargetKind::Own, license)) })
            }
        }
    }

    /// Returns the licenses that have fallen due.
    pub fn review(&mut self) -> Vec<usize> {
        let is_due = |license: &StoredLicense| !license.reviewed && license.next_check.0 <= self.now;
        let due = Vec::from_iter((0..self.licenses.len()).filter(|&index| is_due(&self.licenses[index])));
        for &index in &due {
            self.licenses[index].reviewed = true;
            self.enqueue_own(index, self.licenses[index].next_check.1, None);
        }
        due
    }

    fn due(&self, lane: Lane) -> impl Iterator<Item = &(Lane, Timestamp, EventNumber)> {
        self.pending.range((lane, Timestamp::MIN, EventNumber(0))..=(lane, self.now, EventNumber(i64::MAX)))
    }

    pub fn waits(&self) -> Vec<(Lane, Duration)> {
        let oldest = Lane::ALL.iter().filter_map(|&lane| self.due(lane).next());
        oldest.filter(|_| !self.is_held()).map(|&(lane, since, _)| (lane, between(since, self.now))).collect()
    }

    pub fn claim(&mut self, room: &Room) -> Vec<ClaimedRow> {
        let due = |group| room.lanes[group].iter().flat_map(|&lane| self.due(lane)).take(room.rows[group]);
        let mut picked = Vec::from_iter(Group::BOTH.into_iter().filter(|_| !self.is_held()).flat_map(due).copied());
        picked.sort();
        picked.iter().for_each(|key| _ = self.pending.remove(key));
        picked.into_iter().map(|(.., event)| self.turn(event, room.licenses_a_turn)).collect()
    }

    fn turn(&mut self, event: EventNumber, most: usize) -> ClaimedRow {
        self.rows.entry(event).and_modify(|row| row.leased = true);
        let row = &self.rows[&event];
        let (kind, all) = (row.target.0, self.targets(row.target));
        let start = all.iter().position(|&index| Some(LicenseNumber(index as i64)) == row.after).map_or(0, |at| at + 1);
        let settled_at = Some(later(row.created_at, self.scenario.rules.settle));
        let needed = |license: &&LicenseToCheck| {
            let unsettled = license.verified_at <= settled_at && license.webhook_at < Some(row.created_at);
            !kind.fans_out()
                || license.verified_at <= Some(row.created_at)
                || row.source == Source::Webhook && unsettled
        };
        let page = all[start..].iter().map(|&index| &self.licenses[index].known);
        let licenses = Vec::from_iter(page.filter(needed).take(most).cloned());
        ClaimedRow {
            lease: Lease { event, token: uuid::Uuid::nil(), attempts: row.attempts, lane: row.lane },
            source: row.source,
            target: Some(kind),
            created_at: row.created_at,
            claimed_at: self.now,
            prompt: Prompt {
                beyond_new_key: true,
                expected: false,
                whole_subscription: kind == TargetKind::Subscription,
                urgent: row.lane.is_urgent(),
                news_at: (row.source == Source::Webhook).then_some(row.created_at),
            },
            mapped: !all.is_empty(),
            fault: row.fault.clone(),
            calls: row.calls,
            more_after: licenses.last().filter(|_| licenses.len() == most).map(|license| license.id),
            renewed_subscription: None,
            licenses,
        }
    }

    pub fn take_permits(&mut self, wanted: usize, for_probe: bool) -> Permits {
        let (rate, held) = (self.scenario.rules.calls_per_second, self.is_held() && !for_probe);
        let available = self.scenario.burst.min(self.budget.0 + between(self.budget.1, self.now).as_secs_f64() * rate);
        let granted = if held { 0.0 } else { available.floor().min(wanted as f64) };
        self.budget = (available - granted, self.now);
        let next_in_seconds = (1.0 - self.budget.0).max(0.0) / rate;
        Permits { granted: granted as i32, at: self.now, held, next_in_seconds, troubled: self.breaker.is_troubled() }
    }

    pub fn take_probe(&mut self, lease: Duration) -> Option<LicenseToCheck> {
        self.breaker.probe_at.filter(|&at| at <= self.now && !self.paused)?;
        self.breaker.probe_at = Some(later(self.now, lease));
        let (count, probes) = (self.licenses.len(), self.breaker.probes);
        let leap = (self.breaker.down_since?.as_duration().as_secs_f64() + 0.618034 * f64::from(probes)).fract();
        let start = (leap * count as f64) as usize;
        let unproven = |index: usize| self.licenses[index].known.last.valid != Some(true) && probes % 4 < 3;
        let avoided = |index: usize| self.licenses[index].known.failing && probes % 4 < 3;
        let lap = (start..start + count).map(|index| index % count);
        self.last_probed = lap.min_by_key(|&index| (index == self.last_probed, avoided(index), unproven(index)))?;
        Some(self.licenses[self.last_probed].known.clone())
    }

    pub fn find_controls(&self, wanted: &ControlsWanted) -> Controls {
        let denied = &self.licenses[wanted.ticket.license.0 as usize].known;
        let others = self.licenses.iter().map(|license| &license.known).filter(|license| license.id != denied.id);
        let mut licenses = Vec::from_iter(others.filter(|license| license.last.valid == Some(true)));
        let is_sibling = |id: Option<_>| id.is_some() && id == denied.subscription_id;
        licenses.sort_by_key(|license| (is_sibling(license.subscription_id), license.id < wanted.from));
        Controls {
            was_valid: denied.last.valid == Some(true) || wanted.just_valid,
            first_denied_at: denied.first_denied_at,
            distrusted_until: self.breaker.distrusted_until,
            licenses: licenses.into_iter().take(MAX_CONTROLS as usize).cloned().collect(),
        }
    }

    pub fn record(&mut self, batch: Batch, troubled: bool, random: &mut fastrand::Rng) {
        let rules = &self.scenario.rules;
        for (id, new) in batch.verdicts {
            let license = &mut self.licenses[id.0 as usize];
            if license.known.verified_at < Some(new.origin.began) {
                let (valid, doubtful_since) = (Some(new.verdict.valid), new.next.doubtful_since);
                license.known.last = LastVerdict { valid, expires_at: None, doubtful_since };
                (license.known.verified_at, license.known.first_denied_at) = (Some(new.origin.began), None);
                (license.next_check, license.reviewed, license.known.failing) =
                    ((new.next.at, new.next.source), false, false);
                license.settle(rules.settle);
            }
        }
        for (id, webhook) in batch.webhooks {
            let license = &mut self.licenses[id.0 as usize];
            license.known.webhook_at = license.known.webhook_at.max(Some(webhook.at));
            license.settle(rules.settle);
        }
        for (id, new) in batch.faults {
            new.origin
                .event
                .and_then(|event| self.rows.get_mut(&event))
                .into_iter()
                .for_each(|row| row.met_fault = true);
            let known = &mut self.licenses[id.0 as usize].known;
            if known.verified_at < Some(new.origin.began) {
                (known.failing, known.first_denied_at) = (true, known.first_denied_at.or(new.fault.denied_at));
                if let Some(wait) = new.retry_in {
                    self.enqueue_own(id.0 as usize, Source::Sweep, Some((later(self.now, wait), 1)));
                }
            }
        }
        if batch.calls.iter().any(|call| troubled || call.is_notable()) {
            let given = Circumstances { now: self.now, has_two_licenses: true };
            batch.calls.iter().for_each(|call| self.breaker.observe(call, rules, &given));
        }
        batch.turns.into_iter().for_each(|turn| self.end(turn, random.f64()));
    }

    fn end(&mut self, EndedTurn { lease, end, .. }: EndedTurn, chance: f64) {
        let row = self.rows.remove(&lease.event).filter(|row| row.leased).expect("a turn ends once");
        match end {
            TurnEnd::Done { rest: Some(rest), .. } => {
                self.pass_rests_until = later(self.now, rest);
                self.passes().into_iter().for_each(|event| self.hasten(event, self.pass_rests_until));
            }
            TurnEnd::Done { outcome: Outcome::Unmapped, .. } => self.ask_for_pass(),
            TurnEnd::Done { .. } => {}
            TurnEnd::Untried => {
                assert!(!row.met_fault, "a row met a fault, and neither advanced nor spent an attempt");
                self.put(lease.event, row);
            }
            TurnEnd::Advanced { after, fault, calls } => {
                self.put(lease.event, Row { after: Some(after), fault, calls, next_attempt_at: self.now, ..row });
            }
            TurnEnd::AttemptSpent(fault) => {
                let retry = self.scenario.backoff().retry(&lease, &fault, chance);
                let (next_attempt_at, attempts) = (later(self.now, retry.delay), row.attempts + 1);
                let row = Row { next_attempt_at, attempts, after: None, fault: None, ..row };
                match row.target {
                    _ if !retry.last => self.put(lease.event, row),
                    (TargetKind::Subscription, _) => {
                        self.insert(Row { source: Source::Sweep, lane: Lane::Valid, ..row })
                    }
                    (_, license) => self.enqueue_own(license, Source::Sweep, Some((next_attempt_at, attempts))),
                }
            }
        }
    }

    fn passes(&self) -> Vec<EventNumber> {
        self.rows.iter().filter(|(_, row)| row.target == PASS).map(|(&event, _)| event).collect()
    }

    fn ask_for_pass(&mut self) {
        let open = self.passes();
        let mut unstarted =
            self.rows.values_mut().filter(|row| row.target == PASS && !row.leased && row.after.is_none());
        if let Some(row) = unstarted.next() {
            row.created_at = self.now;
        } else if !self.scenario.without_ids.is_empty() {
            let held_until = later(self.now, self.scenario.rules.sweep_interval);
            let next_attempt_at = if open.is_empty() { self.pass_rests_until.max(self.now) } else { held_until };
            self.insert(Row { next_attempt_at, ..self.row(Source::Sweep, Lane::Valid, PASS) });
        }
    }
}

impl StoredLicense {
    fn settle(&mut self, settle: Duration) {
        let at = self.known.webhook_at.map(|at| later(at, settle)).filter(|&at| Some(at) > self.known.verified_at);
        if let Some(at) = at.filter(|&at| at < self.next_check.0) {
            (self.next_check, self.reviewed) = ((at, Source::Settle), false);
        }
    }
}

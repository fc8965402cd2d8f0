//! What must hold. The bounds are those of `docs/guarantees.md`.

use super::scenario::Scenario;
use crate::checking::lanes;
use std::collections::VecDeque;
use std::time::Duration;

/// Why a license is owed a check.
#[derive(Clone, Copy, Debug)]
pub enum Claim {
    Webhook,
    SubscriptionWebhook,
    Settle,
    Sweep { has_access: bool },
    UnmappedEvent,
}

struct Debt {
    claim: Claim,
    since: Duration,
    /// `Judge::running_time` at that moment.
    counted_from: Duration,
}

pub struct Judge<'a> {
    scenario: &'a Scenario,
    debts: Vec<VecDeque<Debt>>,
    /// Time in which the store was neither paused, down nor left alone by the breaker.
    running_time: Duration,
    now: Duration,
    /// An exact token bucket, with a spare token for each permit that may wait for its call.
    tokens: f64,
    openings: usize,
    pub paid: u64,
    /// The largest share of its bound that a check took.
    pub closest: f64,
}

impl<'a> Judge<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        let debts = Vec::from_iter((0..scenario.licenses).map(|_| VecDeque::new()));
        let (running_time, now) = Default::default();
        Self { scenario, debts, running_time, now, tokens: f64::MAX, openings: 0, paid: 0, closest: 0.0 }
    }

    pub fn pass_time(&mut self, now: Duration, running: bool) {
        let Scenario { rules, burst, instances, .. } = self.scenario;
        let passed = now - std::mem::replace(&mut self.now, now);
        self.running_time += if running { passed } else { Duration::ZERO };
        let in_hand = *instances as f64 * (rules.concurrency as f64 + 0.02 * rules.calls_per_second).min(*burst);
        self.tokens = (self.tokens + passed.as_secs_f64() * rules.calls_per_second).min(burst + in_hand);
    }

    pub fn call(&mut self) {
        self.tokens -= 1.0;
        assert!(self.tokens > -1e-6, "the rate limit was passed at {:?}", self.now);
    }

    /// Or the time that the breaker spends open would be no excuse.
    pub fn breaker_opened(&mut self) {
        self.openings += 1;
        let Scenario { broken, outages, instances, .. } = self.scenario;
        assert!(self.openings <= instances * (broken.len() + 2 * outages.len()), "the breaker keeps opening");
    }

    pub fn owe(&mut self, license: usize, claim: Claim) {
        if !self.scenario.broken.contains(&license) {
            self.debts[license].push_back(Debt { claim, since: self.now, counted_from: self.running_time });
        }
    }

    /// The check that began then has its verdict stored, or is to be repeated for a bare denial.
    pub fn checked(&mut self, license: usize, began: Duration) {
        while self.debts[license].front().is_some_and(|debt| debt.since <= began) {
            let debt = self.debts[license].pop_front().unwrap();
            self.closest = self.closest.max(self.share_of_bound(license, &debt));
            self.paid += 1;
        }
    }

    pub fn close(&self) {
        for (license, debts) in self.debts.iter().enumerate() {
            debts.iter().for_each(|debt| _ = self.share_of_bound(license, debt));
        }
    }

    fn share_of_bound(&self, license: usize, debt: &Debt) -> f64 {
        let (waited, bound) = (self.running_time - debt.counted_from, self.bound(debt.claim));
        let Debt { claim, since, .. } = debt;
        assert!(
            waited <= bound,
            "license {license} is owed a check for {claim:?} since {since:?}: {waited:?} > {bound:?}"
        );
        waited.div_duration_f64(bound)
    }

    fn bound(&self, claim: Claim) -> Duration {
        let Scenario { rules, seats, without_ids, broken, outages, instances, .. } = self.scenario;
        let (round, patience) = (self.scenario.round(), rules.spell().min(rules.sweep_interval));
        let turns = |licenses: usize| (licenses / lanes::licenses_a_turn(rules) + 1) as u32;
        let waiting = match claim {
            // Each instance has a queue of its own, which may hold every license, and only its share of the rate.
            Claim::Webhook => 2 * round * *instances as u32,
            Claim::SubscriptionWebhook => 2 * round * *instances as u32 * turns(*seats),
            Claim::Settle => patience + 20 * round,
            Claim::Sweep { has_access: true } => 10 * round,
            Claim::Sweep { has_access: false } => patience + 40 * round,
            Claim::UnmappedEvent => rules.sweep_interval + 2 * 10 * round * turns(without_ids.len()),
        };
        // An attempt that a fault spoiled is made again after its backoff, which is no longer than the outage was.
        // And no verdict lets a broken key's rows share a call.
        let outage: Duration = outages.iter().map(|outage| outage.end - outage.start).sum();
        let spoiled = !broken.is_empty() || !outages.is_empty();
        if spoiled { 3 * waiting + 2 * outage + 16 * rules.backoff_base } else { waiting }
    }
}

//! Which turns wait for which checks. A license has one check running at most, and one more waiting,
//! and every turn that either would satisfy shares it.

use super::batch::{Batch, LatestWebhook, NamedIds, NewFault, NewVerdict, Origin};
use super::breaker::Call;
use super::budget::Permit;
use super::check::{Answered, Aside, Check, Controls, LicenseToCheck, NoVerdict, Prompt, Setting, Step, Trust};
use super::checker::{ControlsWanted, Ticket};
use super::lanes::{ByGroup, CALLS_A_BACKGROUND_CALL, Group};
use super::schedule::{self, LastVerdict};
use super::turn::{ClaimedRow, Lease, Progress, Turn, TurnId};
use super::{Rules, between, later};
use crate::model::{Cause, LicenseNumber, Source};
use crate::woonoow::client::Question;
use jiff::Timestamp;
use std::collections::{BTreeMap, VecDeque};

pub struct Board {
    pub rules: Rules,
    /// What has been found since the last batch was taken.
    pub found: Batch,
    pub controls_wanted: Vec<ControlsWanted>,
    turns: BTreeMap<TurnId, Turn>,
    /// Numbers both turns and checks.
    serial: u64,
    waiting: BTreeMap<LicenseNumber, Waiting>,
    running: BTreeMap<LicenseNumber, Running>,
    queues: ByGroup<VecDeque<LicenseNumber>>,
    /// Running checks that need another call. They go before any new one.
    follow_ups: VecDeque<LicenseNumber>,
    urgent_in_a_row: usize,
    /// Verdicts that a claim's snapshot may have missed.
    recent: BTreeMap<LicenseNumber, Recent>,
    trust: Trust,
    random: fastrand::Rng,
}

struct Waiting {
    license: LicenseToCheck,
    group: Group,
    /// The first is the one that the audit trail names.
    turns: Vec<TurnId>,
}

struct Running {
    check: Check,
    serial: u64,
    turns: Vec<TurnId>,
}

struct Recent {
    generation: i32,
    began: Timestamp,
    valid: bool,
    recorded: bool,
}

impl Board {
    pub fn new(rules: Rules, random: fastrand::Rng) -> Self {
        Self {
            rules,
            found: Batch::default(),
            controls_wanted: Vec::new(),
            turns: BTreeMap::new(),
            serial: 0,
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
            queues: ByGroup::default(),
            follow_ups: VecDeque::new(),
            urgent_in_a_row: 0,
            recent: BTreeMap::new(),
            trust: Trust::default(),
            random,
        }
    }

    /// Forgets all work. An answer that is still to come matches no later check.
    pub fn clear(&mut self) {
        *self = Self { serial: self.serial, ..Self::new(self.rules, self.random.fork()) };
    }

    pub fn next_turn(&self) -> TurnId {
        self.serial
    }

    fn take_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial - 1
    }

    pub fn add(&mut self, mut row: ClaimedRow) {
        let (id, licenses) = (self.take_serial(), std::mem::take(&mut row.licenses));
        let mut turn = Turn::new(row, &licenses);
        for license in licenses {
            let row = &turn.row;
            if row.renewed_subscription.is_some() && row.renewed_subscription != license.subscription_id {
                let subscription_id = row.renewed_subscription;
                self.name(NamedIds { license: license.id, license_id: None, subscription_id, by_renewal: true });
            }
            let recent = self.recent.get(&license.id).filter(|recent| recent.generation == license.generation);
            let verdicts = [license.verified_at, recent.map(|recent| recent.began)];
            if let Some(began) = verdicts.into_iter().flatten().filter(|&began| row.is_satisfied_by(began)).max() {
                self.settle_after(row, &license, began);
                turn.note(license.id, Progress::Satisfied);
            } else if let Some(running) = self.running.get_mut(&license.id)
                && running.check.license.generation == license.generation
                && row.is_satisfied_by(running.check.began)
            {
                running.turns.push(id);
            } else {
                self.enqueue(license, id, Group::of(row.lease.lane));
            }
        }
        self.put_back(id, turn);
    }

    fn name(&mut self, named: NamedIds) {
        if self.found.named.last() != Some(&named) {
            self.found.named.push(named);
        }
    }

    /// WordPress can fire a hook before it has saved the change.
    fn settle_after(&mut self, row: &ClaimedRow, license: &LicenseToCheck, checked_at: Timestamp) {
        let settled =
            checked_at >= later(row.created_at, self.rules.settle) || license.webhook_at >= Some(row.created_at);
        if row.source == Source::Webhook && !settled {
            self.found.add_webhook(license.id, LatestWebhook { at: row.created_at, event: row.lease.event });
        }
    }

    fn enqueue(&mut self, license: LicenseToCheck, turn: TurnId, group: Group) {
        let (id, is_running) = (license.id, self.running.contains_key(&license.id));
        let Some(waiting) = self.waiting.get_mut(&id) else {
            self.waiting.insert(id, Waiting { license, group, turns: vec![turn] });
            return self.queues[group].extend((!is_running).then_some(id));
        };
        waiting.license = license;
        if (waiting.group, group) == (Group::Background, Group::Urgent) {
            waiting.group = group;
            waiting.turns.insert(0, turn);
            self.queues[Group::Background].retain(|&queued| queued != id);
            self.queues[group].extend((!is_running).then_some(id));
        } else {
            waiting.turns.push(turn);
        }
    }

    pub fn queued(&self, group: Group) -> usize {
        self.queues[group].len()
    }

    /// How many calls could start now.
    pub fn ready(&self) -> usize {
        self.follow_ups.len() + self.queued(Group::Urgent) + self.queued(Group::Background)
    }

    /// None, too, when the next checks are only for rows that are newer than the permit.
    pub fn start_call(&mut self, permit: Permit) -> Option<(Ticket, Question)> {
        let mut groups = Group::BOTH;
        if self.urgent_in_a_row + 1 >= CALLS_A_BACKGROUND_CALL {
            groups.reverse();
        }
        let license = self
            .follow_ups
            .pop_front()
            .or_else(|| groups.into_iter().find_map(|group| self.start_check(group, permit)))?;
        let running = self.running.get(&license)?;
        if let Some(turn) = running.turns.first().and_then(|turn| self.turns.get_mut(turn)) {
            turn.row.calls += 1;
        }
        Some((Ticket { license, check: running.serial, began: permit.at }, running.check.next_question().clone()))
    }

    fn start_check(&mut self, group: Group, permit: Permit) -> Option<LicenseNumber> {
        let id = *self.queues[group].front()?;
        let older = |turn: &mut TurnId| {
            *turn < permit.first_later_turn
                || self.turns.get(turn).is_none_or(|turn| turn.row.is_satisfied_by(permit.at))
        };
        let waiting = self.waiting.get_mut(&id)?;
        let turns = Vec::from_iter(waiting.turns.extract_if(.., older));
        if turns.is_empty() {
            return None;
        }
        let license =
            if waiting.turns.is_empty() { self.waiting.remove(&id)?.license } else { waiting.license.clone() };
        self.queues[group].pop_front();
        let overtook = group == Group::Urgent && self.queued(Group::Background) > 0;
        self.urgent_in_a_row = if overtook { self.urgent_in_a_row + 1 } else { 0 };
        let serial = self.take_serial();
        self.running.insert(id, Running { check: Check::new(license, permit.at), serial, turns });
        Some(id)
    }

    pub fn answered(&mut self, ticket: Ticket, call: Answered) {
        self.step(ticket, |check, setting| check.answered(call, setting));
    }

    pub fn controls_found(&mut self, ticket: Ticket, found: Result<Controls, String>) {
        self.step(ticket, |check, setting| check.controls_found(found, setting));
    }

    fn step(&mut self, ticket: Ticket, take: impl FnOnce(&mut Check, &mut Setting) -> Step) {
        let id = ticket.license;
        let Some(running) = self.running.get_mut(&id).filter(|running| running.serial == ticket.check) else { return };
        let prompts = |turns: &[TurnId]| {
            let rows = turns.iter().filter_map(|turn| self.turns.get(turn));
            rows.fold(Prompt::default(), |prompt, turn| prompt.and(turn.row.prompt))
        };
        let news_at = self.waiting.get(&id).and_then(|waiting| prompts(&waiting.turns).news_at);
        let prompt = prompts(&running.turns).and(Prompt { news_at, ..Prompt::default() });
        let mut asides = Vec::new();
        let step = take(
            &mut running.check,
            &mut Setting { rules: &self.rules, prompt, trust: &mut self.trust, asides: &mut asides },
        );
        for aside in asides {
            match aside {
                Aside::Evidence(license, began, evidence) => {
                    self.found.calls.push(Call { license, began, probe: false, evidence });
                }
                Aside::ControlVerdict(control, call) => self.keep_verdict(&control, call, None),
                Aside::NewKey(said) => _ = self.found.new_keys.insert(id, said),
            }
        }
        match step {
            Step::Call => self.follow_ups.push_back(id),
            Step::FindControls => self.controls_wanted.push(ControlsWanted {
                ticket,
                from: self.trust.controls_from,
                just_valid: self.recent.get(&id).is_some_and(|recent| recent.valid),
            }),
            Step::End(call, no_verdict) => self.conclude(id, Ok((call, no_verdict))),
            Step::Leave(progress) => self.conclude(id, Err(progress)),
        }
    }

    /// A probe only helps: it marks no license, and its bare denial is not stored.
    pub fn probed(&mut self, license: &LicenseToCheck, call: Answered) {
        self.found.calls.push(Call {
            license: license.id,
            began: call.began,
            probe: true,
            evidence: call.evidence(license),
        });
        if call.found_the_license() {
            self.keep_verdict(license, call, None);
        }
    }

    /// Without a call that decided it, its turns get the given progress.
    fn conclude(&mut self, id: LicenseNumber, end: Result<(Answered, Option<NoVerdict>), Progress>) {
        let Some(Running { check, turns, .. }) = self.running.remove(&id) else { return };
        if let Some(next) = self.waiting.get(&id) {
            self.queues[next.group].push_back(id);
        }
        // They are set apart meanwhile, so that the board can be changed while they are read.
        let mut turns = Vec::from_iter(turns.iter().filter_map(|turn| self.turns.remove_entry(turn)));
        let rows = Vec::from_iter(turns.iter().map(|(_, turn)| &turn.row));
        let progress = match end {
            Err(progress) => progress,
            Ok((call, Some(fault))) => {
                let retry_in = rows.iter().any(|row| row.leaves_faults_behind());
                let retry_in = retry_in.then(|| fault.again_in.unwrap_or(2 * self.rules.backoff_base));
                let origin = origin(&check.license, call.began, call.answer, rows.first().copied());
                self.found.faults.insert(id, NewFault { origin, fault: fault.clone(), retry_in });
                Progress::NoVerdict(fault)
            }
            Ok((call, None)) => {
                for row in rows.iter().filter(|row| row.source == Source::Webhook) {
                    self.settle_after(row, &check.license, call.began);
                    self.found.latencies.push(between(row.created_at, call.began) + call.took);
                }
                self.keep_verdict(&check.license, call, rows.first().copied());
                Progress::Satisfied
            }
        };
        turns.iter_mut().for_each(|(_, turn)| turn.note(id, progress.clone()));
        turns.into_iter().for_each(|(id, turn)| self.put_back(id, turn));
    }

    fn put_back(&mut self, id: TurnId, turn: Turn) {
        if turn.is_over() {
            self.found.turns.push(turn.end(&self.rules));
        } else {
            self.turns.insert(id, turn);
        }
    }

    fn keep_verdict(&mut self, license: &LicenseToCheck, call: Answered, asker: Option<&ClaimedRow>) {
        let Answered { began, reading: Ok(verdict), answer, .. } = call else { return };
        // A control or a probe runs beside the license's own check, and may be the older of the two.
        // Nor does it ask about a new key first.
        if license.new_key.is_some()
            || self.found.verdicts.get(&license.id).is_some_and(|kept| kept.origin.began > began)
        {
            return;
        }
        // A denied license gets no control, so this may be a store's bad minute just as its customer paid.
        let after_webhook = verdict.bare && asker.is_some_and(|row| row.source == Source::Webhook);
        let last =
            LastVerdict { doubtful_since: license.last.doubtful_since.filter(|_| !after_webhook), ..license.last };
        let next = schedule::next_check(
            last,
            verdict.valid,
            verdict.expires_at,
            began,
            self.rules.sweep_interval,
            self.random.f64(),
        );
        let license_id = verdict.license_id.filter(|_| license.license_id.is_none());
        let subscription_id = verdict.subscription_id.filter(|&id| Some(id) != license.subscription_id);
        if license_id.is_some() || subscription_id.is_some() {
            self.name(NamedIds { license: license.id, license_id, subscription_id, by_renewal: false });
        }
        self.recent.insert(
            license.id,
            Recent { generation: license.generation, began, valid: verdict.valid, recorded: false },
        );
        self.found.entitlement_bytes += verdict.entitlements.len();
        let origin = origin(license, began, answer, asker);
        self.found.verdicts.insert(license.id, NewVerdict { origin, verdict, next, license_id: license.license_id });
    }

    /// For a pause, an open breaker or a shutdown. Calls in flight go on.
    pub fn give_up_waiting(&mut self) {
        self.queues = ByGroup::default();
        for (license, waiting) in std::mem::take(&mut self.waiting) {
            for id in waiting.turns {
                if let Some(mut turn) = self.turns.remove(&id) {
                    turn.note(license, Progress::Skipped);
                    self.put_back(id, turn);
                }
            }
        }
        for id in std::mem::take(&mut self.follow_ups) {
            match self.running.get_mut(&id).and_then(|running| running.check.abandon()) {
                Some(Step::End(call, no_verdict)) => self.conclude(id, Ok((call, no_verdict))),
                _ => self.conclude(id, Err(Progress::Skipped)),
            }
        }
    }

    pub fn give_up_all(&mut self) {
        self.give_up_waiting();
        Vec::from_iter(self.running.keys().copied())
            .into_iter()
            .for_each(|id| self.conclude(id, Err(Progress::Skipped)));
    }

    /// Every verdict is in the database, but for those found since and those in `aside`.
    pub fn recorded(&mut self, aside: &Batch) {
        for (id, recent) in &mut self.recent {
            recent.recorded = !self.found.verdicts.contains_key(id) && !aside.verdicts.contains_key(id);
        }
    }

    /// Called before a claim, whose snapshot will hold whatever is recorded by now.
    pub fn forget_recorded(&mut self) {
        self.recent.retain(|_, recent| !recent.recorded);
    }

    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        self.turns.values().map(|turn| turn.row.lease).chain(self.found.leases())
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty() && self.found.is_empty()
    }
}

fn origin(license: &LicenseToCheck, began: Timestamp, answer: Option<String>, asker: Option<&ClaimedRow>) -> Origin {
    Origin {
        generation: license.generation,
        ids_version: license.ids_version,
        began,
        answer,
        event: asker.map(|row| row.lease.event),
        cause: asker.map_or(Cause::Probe, |row| row.source.into()),
    }
}

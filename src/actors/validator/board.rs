//! Which leased rows wait for which checks. No I/O.
//!
//! Coalescing lives here: a row is satisfied, for a license, by a verdict whose check began after
//! the row was created, and by nothing earlier.

use super::checker::Checked;
use super::recorder::Results;
use crate::config::Checks;
use crate::db::leases::{Claimed, Failure, Finished, HandedBack, Lease, Room};
use crate::db::verdicts::{Finding, Settle, Subject};
use crate::policy::schedule::{self, Standing};
use crate::policy::{between, later};
use jiff::Timestamp;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

/// Rows that only wait for another row's check take no place in a lane, so they have a limit of their own.
const SPARE_ROWS: usize = 256;
const MAX_RESULT_BYTES: usize = 4 * 1024 * 1024;

type LicenseId = i64;
type JobId = u64;

#[derive(Default)]
pub struct Board {
    jobs: HashMap<JobId, Job>,
    next_job: JobId,
    /// A license has one check running at most, and one more waiting.
    waiting: HashMap<LicenseId, Waiting>,
    running: HashMap<LicenseId, Running>,
    urgent: VecDeque<LicenseId>,
    background: VecDeque<LicenseId>,
    /// Verdicts that a claim's snapshot may have missed.
    recent: HashMap<LicenseId, Recent>,
    results: Results,
    /// How many batches of results have been taken, and how many written.
    batches: (u64, u64),
}

/// One turn of one leased row.
struct Job {
    row: Claimed,
    settle: Option<Settle>,
    checks_left: usize,
    asked_the_store: bool,
    interrupted: bool,
}

struct Waiting {
    license: Subject,
    urgent: bool,
    jobs: Vec<JobId>,
}

struct Running {
    generation: i32,
    began: Timestamp,
    jobs: Vec<JobId>,
}

struct Recent {
    generation: i32,
    began: Timestamp,
    batch: u64,
}

impl Board {
    /// A lane takes more once it is half empty, which keeps claims large when the store is fast.
    pub fn room(&self, lane: usize) -> Room {
        let held = self.jobs.len() + self.results.leases().count();
        let free = |queued: usize| if queued > lane / 2 || held > 4 * lane + SPARE_ROWS { 0 } else { lane - queued };
        Room {
            urgent: free(self.urgent.len()),
            background: free(self.background.len()),
            licenses_a_turn: (lane / 2).clamp(4, 64),
        }
    }

    pub fn add(&mut self, mut row: Claimed, settle: Duration) {
        let id = self.next_job;
        self.next_job += 1;
        let settle =
            (row.source == "webhook").then(|| Settle { at: later(row.created_at, settle), inbox_id: row.lease.id });
        let mut checks_left = 0;
        for license in std::mem::take(&mut row.licenses) {
            self.results.learn(&license, None, row.renewed_subscription);
            let recent = self.recent.get(&license.id).filter(|recent| recent.generation == license.generation);
            let verified_at = license.verified_at.max(recent.map(|recent| recent.began));
            if verified_at > Some(row.created_at) {
                self.results.settle(license.id, settle, verified_at.max(license.settle_at));
                continue;
            }
            checks_left += 1;
            match self.running.get_mut(&license.id) {
                Some(check) if check.generation == license.generation && check.began > row.created_at => {
                    check.jobs.push(id)
                }
                _ => self.enqueue(license, id, !row.lease.background),
            }
        }
        let job = Job { asked_the_store: row.earlier_turns, row, settle, checks_left, interrupted: false };
        if checks_left == 0 {
            self.end(job);
        } else {
            self.jobs.insert(id, job);
        }
    }

    fn enqueue(&mut self, license: Subject, job: JobId, urgent: bool) {
        let id = license.id;
        let before = self.waiting.remove(&id);
        let was_urgent = before.as_ref().map(|check| check.urgent);
        let mut jobs = before.map(|check| check.jobs).unwrap_or_default();
        // The first job is the one that the audit trail names, and an urgent one is the better reason.
        jobs.insert(if urgent && was_urgent == Some(false) { 0 } else { jobs.len() }, job);
        let urgent = urgent || was_urgent == Some(true);
        self.waiting.insert(id, Waiting { license, urgent, jobs });
        if was_urgent != Some(urgent) && !self.running.contains_key(&id) {
            if was_urgent.is_some() {
                self.background.retain(|&queued| queued != id);
            }
            self.lane(urgent).push_back(id);
        }
    }

    fn lane(&mut self, urgent: bool) -> &mut VecDeque<LicenseId> {
        if urgent { &mut self.urgent } else { &mut self.background }
    }

    /// How many checks could start now.
    pub fn waiting(&self) -> usize {
        self.urgent.len() + self.background.len()
    }

    pub fn has_urgent(&self) -> bool {
        !self.urgent.is_empty()
    }

    /// Rows newer than `began` wait for another check. None, too, when the next check has only those.
    pub fn start_next(&mut self, began: Timestamp) -> Option<Subject> {
        let urgent = self.has_urgent();
        let id = *self.lane(urgent).front()?;
        let old_enough = |job: &mut JobId| self.jobs.get(job).is_none_or(|job| job.row.created_at < began);
        let check = self.waiting.get_mut(&id)?;
        let jobs: Vec<_> = check.jobs.extract_if(.., old_enough).collect();
        if jobs.is_empty() {
            return None;
        }
        let license = if check.jobs.is_empty() { self.waiting.remove(&id)?.license } else { check.license.clone() };
        self.lane(urgent).pop_front();
        self.running.insert(id, Running { generation: license.generation, began, jobs });
        Some(license)
    }

    pub fn conclude(&mut self, checked: Checked, checks: &Checks) {
        let Checked { license, probe, began, took, reading, answer, calls } = checked;
        self.results.calls.extend(calls);
        let running = if probe { None } else { self.running.remove(&license.id) };
        if let Some(next) = self.waiting.get(&license.id).filter(|_| running.is_some()) {
            self.lane(next.urgent).push_back(license.id);
        }
        let jobs = running.map(|check| check.jobs).unwrap_or_default();
        let asker = jobs.first().and_then(|id| self.jobs.get(id)).map(|job| &job.row);
        let finding = Finding {
            license: license.id,
            generation: license.generation,
            began,
            answer,
            inbox_id: asker.map(|row| row.lease.id),
            source: asker.map_or("probe", |row| &row.source).to_owned(),
            found: (),
        };
        let (decided, fault) =
            (reading.is_some(), reading.as_ref().and_then(|reading| reading.as_ref().err()).map(ToString::to_string));
        if let Some(Ok(verdict)) = reading {
            // A denied license gets no control, so this may be a store's bad minute just as its customer paid.
            let after_webhook = jobs.iter().filter_map(|id| self.jobs.get(id)).any(|job| job.settle.is_some());
            let doubtful_since = license.standing.doubtful_since.filter(|_| !(verdict.bare && after_webhook));
            let next = schedule::next_check(
                Standing { doubtful_since, ..license.standing },
                verdict.valid,
                verdict.expires_at,
                began,
                checks.sweep_interval,
                fastrand::f64(),
            );
            // A probe runs beside the license's own check, and may be the older of the two.
            if self.recent.get(&license.id).is_none_or(|recent| recent.began <= began) {
                self.recent.insert(license.id, Recent { generation: license.generation, began, batch: self.batches.0 });
                self.results.learn(&license, verdict.license_id, verdict.subscription_id);
                self.results.bytes += verdict.entitlements.len();
                self.results.verdicts.insert(license.id, finding.of((verdict, next)));
            }
        } else if let Some(fault) = &fault {
            self.results.faults.insert(license.id, finding.of(fault.clone()));
        }

        for (place, id) in jobs.into_iter().enumerate() {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            job.asked_the_store |= place == 0;
            job.interrupted |= !decided;
            if fault.is_some() {
                job.row.fault.clone_from(&fault);
            } else if decided && job.settle.is_some() {
                self.results.settle(license.id, job.settle, Some(began));
                self.results.latencies.push(between(job.row.created_at, began) + took);
            }
            self.one_check_fewer(id);
        }
    }

    /// For a pause, an open breaker or a shutdown. Checks that are running go on.
    pub fn hand_back_waiting(&mut self) {
        self.urgent.clear();
        self.background.clear();
        for id in std::mem::take(&mut self.waiting).into_values().flat_map(|check| check.jobs) {
            self.jobs.entry(id).and_modify(|job| job.interrupted = true);
            self.one_check_fewer(id);
        }
    }

    pub fn hand_back_all(&mut self) {
        self.hand_back_waiting();
        for (_, job) in std::mem::take(&mut self.jobs) {
            self.end(Job { interrupted: true, ..job });
        }
    }

    fn one_check_fewer(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.checks_left -= 1;
        if job.checks_left == 0
            && let Some(job) = self.jobs.remove(&id)
        {
            self.end(job);
        }
    }

    /// A fault costs an attempt only after the row's last turn, so it holds up no other license.
    fn end(&mut self, job: Job) {
        let Claimed { lease, source, mapped, next_turn_after, fault, .. } = job.row;
        if job.interrupted {
            self.results.handed_back.push(HandedBack { lease, next_turn_after: None, fault: None });
        } else if next_turn_after.is_some() {
            self.results.handed_back.push(HandedBack { lease, next_turn_after, fault });
        } else if let Some(cause) = fault {
            self.results.failures.push(Failure { lease, cause });
        } else {
            let outcome = match (mapped, job.asked_the_store) {
                (false, _) if source == "webhook" => "unmapped",
                (false, _) => "removed",
                (true, false) => "coalesced",
                (true, true) => "checked",
            };
            self.results.finished.push(Finished { lease, outcome });
        }
    }

    pub fn take_results(&mut self) -> Option<Results> {
        if self.results.is_empty() {
            return None;
        }
        self.batches.0 += 1;
        Some(std::mem::take(&mut self.results))
    }

    /// The batch last taken is in the database.
    pub fn recorded(&mut self) {
        self.batches.1 = self.batches.0;
    }

    /// Called before a claim, whose snapshot will hold whatever is recorded by now.
    pub fn forget_recorded(&mut self) {
        self.recent.retain(|_, recent| recent.batch >= self.batches.1);
    }

    pub fn results_are_large(&self) -> bool {
        self.results.bytes > MAX_RESULT_BYTES
    }

    pub fn has_unreported_fault(&self) -> bool {
        self.results.calls.iter().any(|call| call.result.is_fault())
    }

    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        self.jobs.values().map(|job| job.row.lease).chain(self.results.leases())
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.results.is_empty()
    }
}

//! One store's checks on one instance, at the pace that the store can bear. Tell it what has happened,
//! then carry out what [`Checker::advance`] returns.

use super::Rules;
use super::batch::Batch;
use super::board::Board;
use super::budget::{Budget, Permits};
use super::check::{Answered, Controls, LicenseToCheck};
use super::lanes::{self, ByGroup, Group, Room, Rota};
use super::turn::{ClaimedRow, Lease, TurnEnd};
use crate::model::{Lane, LicenseNumber};
use crate::woonoow::client::Question;
use jiff::Timestamp;
use std::time::{Duration, Instant};

const MAX_UNWRITTEN_BYTES: usize = 4 * 1024 * 1024;
/// Before what was set aside for a lock is tried again by itself.
const LOCK_PATIENCE: Duration = Duration::from_millis(100);

pub enum Order {
    /// Answer with [`Checker::permitted`].
    TakePermits(usize),
    /// Answer with [`Checker::answered`].
    Call(Ticket, Question),
    /// Answer with [`Checker::controls_found`].
    FindControls(ControlsWanted),
    /// Answer with [`Checker::recorded`]. The breaker must hear of good answers too while it is troubled.
    Record {
        batch: Box<Batch>,
        troubled: bool,
    },
    /// There is room, and there may be rows for it.
    Claim,
    AdvanceAt(Instant),
}

/// Names the check that a call is for.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub license: LicenseNumber,
    pub(super) check: u64,
    pub began: Timestamp,
}

pub struct ControlsWanted {
    pub ticket: Ticket,
    pub from: LicenseNumber,
    /// It has a valid verdict that the database may not have yet.
    pub just_valid: bool,
}

pub struct Recorded {
    /// What concerns licenses that someone else had locked.
    pub aside: Batch,
    pub troubled: bool,
}

pub struct Checker {
    board: Board,
    budget: Budget,
    rota: Rota,
    in_flight: usize,
    held_rows: ByGroup<usize>,
    /// Whether a group may have more rows due than it had room for.
    wants_more: ByGroup<bool>,
    writing: Option<Writing>,
    aside: Option<(Batch, Instant)>,
    troubled: bool,
    alarm: Option<Instant>,
    draining: bool,
}

/// What matters about the batch that is being written.
struct Writing {
    leases: Vec<Lease>,
    hands_back: ByGroup<bool>,
    has_fault: bool,
}

impl Checker {
    pub fn new(rules: Rules, random: fastrand::Rng) -> Self {
        Self {
            board: Board::new(rules, random),
            budget: Budget::default(),
            rota: Rota::default(),
            in_flight: 0,
            held_rows: ByGroup::default(),
            wants_more: ByGroup::default(),
            writing: None,
            aside: None,
            troubled: false,
            alarm: None,
            draining: false,
        }
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.board.rules = rules;
    }

    fn free_rows(&self, group: Group) -> usize {
        lanes::free_rows(&self.board.rules, self.board.queued(group), self.held_rows[group])
    }

    /// Asked before each claim. `waits` says for how long each lane's oldest row has been due.
    pub fn room(&mut self, waits: &[(Lane, Duration)]) -> Room {
        self.board.forget_recorded();
        let rows = ByGroup::from_fn(|group| self.free_rows(group));
        self.wants_more = ByGroup::from_fn(|group| rows[group] == 0);
        self.rota.room(&self.board.rules, rows, waits)
    }

    pub fn claimed(&mut self, rows: Vec<ClaimedRow>, room: &Room) {
        for group in Group::BOTH {
            let count = rows.iter().filter(|row| Group::of(row.lease.lane) == group).count();
            self.held_rows[group] += count;
            self.wants_more[group] |= count == room.rows[group];
        }
        rows.into_iter().for_each(|row| self.board.add(row));
    }

    /// `None` is a database that did not answer.
    pub fn permitted(&mut self, permits: Option<Permits>, now: Instant) {
        self.budget.accept(permits.as_ref(), &self.board.rules, self.board.queued(Group::Urgent) > 0, now);
        if let Some(Permits { held, troubled, .. }) = permits {
            self.troubled = troubled;
            if held {
                self.board.give_up_waiting();
            }
        }
    }

    pub fn answered(&mut self, ticket: Ticket, call: Answered) {
        self.in_flight -= 1;
        self.board.answered(ticket, call);
    }

    pub fn controls_found(&mut self, ticket: Ticket, found: Result<Controls, String>) {
        self.board.controls_found(ticket, found);
    }

    pub fn probed(&mut self, license: &LicenseToCheck, call: Answered) {
        self.board.probed(license, call);
    }

    /// `None` is a batch that the database refused. Other rows may be counting on it, so all
    /// leases are left to run out, and their rows are tried again.
    pub fn recorded(&mut self, recorded: Option<Recorded>, now: Instant) {
        let Some(written) = self.writing.take() else { return };
        if written.has_fault {
            // They were granted before the breaker could know.
            self.budget.forfeit();
        }
        match recorded {
            Some(Recorded { aside, troubled }) => {
                self.troubled |= troubled;
                self.board.recorded(&aside);
                self.aside = (!aside.is_empty()).then(|| (aside, now + LOCK_PATIENCE));
            }
            None => self.board.clear(),
        }
        self.held_rows = ByGroup::from_fn(|group| self.leases().filter(|lease| Group::of(lease.lane) == group).count());
        self.wants_more = ByGroup::from_fn(|group| self.wants_more[group] || written.hands_back[group]);
    }

    /// From now on it starts nothing, and hands back what waits.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Hands back also what is in flight, or waits for a lock.
    pub fn give_up(&mut self) {
        self.board.give_up_all();
        for mut turn in self.aside.take().into_iter().flat_map(|(aside, _)| aside.turns) {
            turn.end = TurnEnd::Untried;
            self.board.found.turns.push(turn);
        }
    }

    pub fn is_idle(&self) -> bool {
        self.writing.is_none() && self.aside.is_none() && self.board.is_empty()
    }

    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        let writing = self.writing.iter().flat_map(|writing| writing.leases.iter().copied());
        self.board.leases().chain(writing).chain(self.aside.iter().flat_map(|(aside, _)| aside.leases()))
    }

    /// Whatever has become possible.
    pub fn advance(&mut self, now: Instant) -> Vec<Order> {
        let mut orders = Vec::from_iter(self.board.controls_wanted.drain(..).map(Order::FindControls));
        if self.draining {
            self.board.give_up_waiting();
        }
        // After a fault no call starts until the breaker has heard of it.
        let breaker_behind = has_fault(&self.board.found) || self.writing.as_ref().is_some_and(|batch| batch.has_fault);
        if !breaker_behind && self.board.found.entitlement_bytes <= MAX_UNWRITTEN_BYTES {
            self.call(now, &mut orders);
        }
        orders.extend(self.record(now));
        if Group::BOTH.into_iter().any(|group| self.wants_more[group] && self.free_rows(group) > 0) {
            self.wants_more = ByGroup::default();
            orders.push(Order::Claim);
        }
        let times = [self.budget.rests_until, self.aside.as_ref().map(|(_, until)| *until)];
        if let Some(next) = times.into_iter().flatten().filter(|&at| at > now).min()
            && self.alarm.is_none_or(|alarm| alarm <= now || next < alarm)
        {
            self.alarm = Some(next);
            orders.push(Order::AdvanceAt(next));
        }
        orders
    }

    fn call(&mut self, now: Instant, orders: &mut Vec<Order>) {
        let rules = self.board.rules;
        while self.in_flight < rules.concurrency
            && let Some(permit) = self.budget.permit(now)
        {
            match self.board.start_call(permit) {
                Some((ticket, question)) => {
                    self.budget.spend();
                    self.in_flight += 1;
                    orders.push(Order::Call(ticket, question));
                }
                // These permits are older than anything that is left or still to come.
                None => self.budget.forfeit(),
            }
        }
        let free_slots = rules.concurrency.saturating_sub(self.in_flight);
        let wanted = self.budget.ask(&rules, self.board.ready(), free_slots, self.board.next_turn(), now);
        orders.extend(wanted.map(Order::TakePermits));
    }

    fn record(&mut self, now: Instant) -> Option<Order> {
        let aside_is_due = self.aside.as_ref().is_some_and(|(_, until)| *until <= now);
        if self.writing.is_some() || self.board.found.is_empty() && !aside_is_due {
            return None;
        }
        let mut batch = std::mem::take(&mut self.board.found);
        if let Some((aside, _)) = self.aside.take() {
            batch.take_back(aside);
        }
        let hands_back = ByGroup::from_fn(|group| {
            let mut ends = batch.turns.iter().filter(|turn| Group::of(turn.lease.lane) == group);
            ends.any(|turn| matches!(turn.end, TurnEnd::Advanced { .. } | TurnEnd::Untried))
        });
        self.writing = Some(Writing { leases: batch.leases().collect(), hands_back, has_fault: has_fault(&batch) });
        Some(Order::Record { batch: batch.into(), troubled: self.troubled })
    }
}

fn has_fault(batch: &Batch) -> bool {
    batch.calls.iter().any(|call| call.evidence.is_fault())
}

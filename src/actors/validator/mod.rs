//! One store's checks, at the pace that the store can bear.
//!
//! Leased rows go onto the [`Board`], which says which licenses need a call. Each [`Checker`] run
//! starts on a permit from the fleet's budget, and the [`Recorder`] writes what they found in batches.

mod board;
mod checker;
mod recorder;

use super::claimer::{LeaseClaimer, Wake};
use super::report;
use super::scheduler::RetryScheduler;
use crate::config::{Checks, Store};
use crate::db::leases::{Claimed, Lease, Room};
use crate::db::{Db, fleet::Permits};
use actix::prelude::*;
use board::Board;
use checker::Checker;
use jiff::Timestamp;
use recorder::Recorder;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// After this a permit no longer tells when its check began, or that the store is not paused.
const PERMIT_LIFE: Duration = Duration::from_millis(250);
/// Permits beyond the free slots are taken only for this much of the rate, so a slow store has none.
const PERMITS_AHEAD: Duration = Duration::from_millis(20);
const AFTER_DATABASE_ERROR: Duration = Duration::from_millis(500);
const MAX_ROWS_A_LANE: usize = 512;

#[derive(Message)]
#[rtype(result = "Room")]
pub struct AskRoom;

/// Rows, and the room that they were claimed for.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Work(pub Vec<Claimed>, pub Room);

#[derive(Message)]
#[rtype(result = "Vec<Lease>")]
pub struct HeldLeases;

/// The store is down, and a probe may be due.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Probe;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Reconfigure(pub Arc<Store>, pub Checks);

/// Finish the calls in flight, to a deadline, hand back the rest, and stop.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain(pub oneshot::Sender<()>);

pub struct StoreValidator {
    db: Db,
    store: Arc<Store>,
    checks: Checks,
    claimer: Addr<LeaseClaimer>,
    scheduler: Addr<RetryScheduler>,
    board: Board,
    budget: Budget,
    in_flight: usize,
    /// The leases of the batch that is being written, if one is.
    recording: Option<Vec<Lease>>,
    /// A call has failed and the breaker has yet to hear of it, so no new one starts.
    breaker_behind: bool,
    probing: bool,
    /// Whether the urgent and the background lane had more rows due than there was room for.
    wanted_more: (bool, bool),
    draining: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
struct Budget {
    permits: usize,
    /// By the database's clock, and by ours.
    granted: Option<(Timestamp, Instant)>,
    /// A request, or the pause before the next one, is under way.
    waiting: bool,
    troubled: bool,
}

impl StoreValidator {
    pub fn new(
        db: Db,
        store: Arc<Store>,
        checks: Checks,
        claimer: Addr<LeaseClaimer>,
        scheduler: Addr<RetryScheduler>,
    ) -> Self {
        Self {
            db,
            store,
            checks,
            claimer,
            scheduler,
            board: Board::default(),
            budget: Budget::default(),
            in_flight: 0,
            recording: None,
            breaker_behind: false,
            probing: false,
            wanted_more: (false, false),
            draining: None,
        }
    }

    /// Does whatever has become possible. Every handler ends here.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if self.draining.is_some() {
            self.board.hand_back_waiting();
        }
        if !self.breaker_behind && !self.board.results_are_large() {
            self.start_checks(ctx);
            self.ask_for_permits(ctx);
        }
        self.record(ctx);

        let room = self.room();
        if self.wanted_more.0 && room.urgent > 0 || self.wanted_more.1 && room.background > 0 {
            self.wanted_more = (false, false);
            self.claimer.do_send(Wake(self.store.id.clone()));
        }
        if let Some(drained) = self.draining.take_if(|_| self.recording.is_none() && self.board.is_empty()) {
            drained.send(()).ok();
            ctx.stop();
        }
    }

    /// About a quarter of a second's work, so that what is claimed is soon called.
    fn room(&self) -> Room {
        let lane = ((self.store.calls_per_second / 4.0) as usize)
            .clamp(2 * self.store.concurrency, 16 * self.store.concurrency);
        self.board.room(lane.min(MAX_ROWS_A_LANE))
    }

    fn checker(&self) -> Checker {
        Checker { db: self.db.clone(), store: self.store.clone() }
    }

    fn start_checks(&mut self, ctx: &mut Context<Self>) {
        let Some((began, _)) = self.budget.granted.filter(|(_, asked)| asked.elapsed() < PERMIT_LIFE) else {
            self.budget.permits = 0;
            return;
        };
        while self.budget.permits > 0 && self.in_flight < self.store.concurrency {
            let Some(license) = self.board.start_next(began) else {
                // These permits are older than anything that is left or still to come.
                self.budget.permits = 0;
                break;
            };
            self.budget.permits -= 1;
            self.in_flight += 1;
            // A task of its own: an actor polls every future that it holds whenever one of them wakes.
            let (check, validator) = (self.checker().check(license, began), ctx.address());
            actix::spawn(async move { validator.do_send(check.await) });
        }
    }

    fn ask_for_permits(&mut self, ctx: &mut Context<Self>) {
        let ahead = (self.store.calls_per_second * PERMITS_AHEAD.as_secs_f64()) as usize;
        let wanted = self.board.waiting().min(self.store.concurrency.saturating_sub(self.in_flight) + ahead);
        if wanted == 0 || self.budget.permits > 0 || std::mem::replace(&mut self.budget.waiting, true) {
            return;
        }
        let (db, store) = (self.db.clone(), self.store.clone());
        let request = async move { db.take_permits(&store, wanted, false).await };
        ctx.spawn(request.into_actor(self).map(move |permits, validator, ctx| {
            let pause = match permits {
                Ok(permits) => validator.accept(&permits, wanted),
                Err(error) => {
                    report("taking permits", Some(&validator.store.id), &error);
                    AFTER_DATABASE_ERROR
                }
            };
            validator.budget.waiting = !pause.is_zero();
            if validator.budget.waiting {
                ctx.run_later(pause, |validator, ctx| {
                    validator.budget.waiting = false;
                    validator.advance(ctx);
                });
            }
            validator.advance(ctx);
        }));
    }

    /// Returns how long to wait before asking again.
    fn accept(&mut self, permits: &Permits, wanted: usize) -> Duration {
        self.budget.permits = usize::try_from(permits.granted).unwrap_or(0);
        self.budget.granted = Some((permits.at, Instant::now()));
        self.budget.troubled = permits.troubled;
        if permits.held {
            self.board.hand_back_waiting();
        }
        if permits.held || self.budget.permits == wanted {
            return Duration::ZERO;
        }
        // Background work comes a little late for each permit, so another instance's urgent work gets it.
        let courtesy = if self.board.has_urgent() { 1.0 } else { 1.1 };
        permits.next_in().mul_f64(courtesy).clamp(Duration::from_millis(1), Duration::from_secs(5))
    }

    fn record(&mut self, ctx: &mut Context<Self>) {
        if self.recording.is_some() {
            return;
        }
        let Some(results) = self.board.take_results() else { return };
        self.recording = Some(results.leases().collect());
        let hands_back = !results.handed_back.is_empty();
        let recorder = Recorder {
            db: self.db.clone(),
            store: self.store.id.clone(),
            checks: self.checks,
            scheduler: self.scheduler.clone(),
            breaker_troubled: self.budget.troubled,
        };
        ctx.spawn(recorder.record(results).into_actor(self).map(move |recorded, validator, ctx| {
            validator.recording = None;
            match recorded {
                Ok(troubled) => {
                    validator.budget.troubled |= troubled;
                    validator.board.recorded();
                }
                Err(error) => {
                    report("recording checks", Some(&validator.store.id), &error);
                    // Other rows may be counting on what was lost. All their leases run out and they are tried again.
                    validator.board = Board::default();
                }
            }
            validator.breaker_behind = validator.board.has_unreported_fault();
            if hands_back {
                validator.claimer.do_send(Wake(validator.store.id.clone()));
            }
            validator.advance(ctx);
        }));
    }
}

impl Actor for StoreValidator {
    type Context = Context<Self>;
}

impl Handler<AskRoom> for StoreValidator {
    type Result = MessageResult<AskRoom>;

    fn handle(&mut self, _: AskRoom, _: &mut Context<Self>) -> Self::Result {
        self.board.forget_recorded();
        let room = self.room();
        self.wanted_more = (room.urgent == 0, room.background == 0);
        MessageResult(room)
    }
}

impl Handler<Work> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Work(rows, room): Work, ctx: &mut Context<Self>) {
        let background = rows.iter().filter(|row| row.lease.background).count();
        self.wanted_more.0 |= rows.len() - background == room.urgent;
        self.wanted_more.1 |= background == room.background;
        rows.into_iter().for_each(|row| self.board.add(row, self.checks.settle));
        self.advance(ctx);
    }
}

impl Handler<checker::Checked> for StoreValidator {
    type Result = ();

    fn handle(&mut self, checked: checker::Checked, ctx: &mut Context<Self>) {
        self.in_flight -= 1;
        self.conclude(checked, ctx);
    }
}

impl StoreValidator {
    fn conclude(&mut self, checked: checker::Checked, ctx: &mut Context<Self>) {
        if checked.calls.iter().any(|call| call.result.is_fault()) {
            self.breaker_behind = true;
            // They were granted before the breaker could know.
            self.budget.granted = None;
        }
        self.board.conclude(checked, &self.checks);
        self.advance(ctx);
    }
}

impl Handler<Probe> for StoreValidator {
    type Result = ();

    fn handle(&mut self, _: Probe, ctx: &mut Context<Self>) {
        if self.draining.is_some() || std::mem::replace(&mut self.probing, true) {
            return;
        }
        ctx.spawn(self.checker().probe(self.checks.timeout).into_actor(self).map(|probed, validator, ctx| {
            validator.probing = false;
            match probed {
                Ok(Some(checked)) => validator.conclude(checked, ctx),
                Ok(None) => {}
                Err(error) => report("probing", Some(&validator.store.id), &error),
            }
        }));
    }
}

impl Handler<HeldLeases> for StoreValidator {
    type Result = MessageResult<HeldLeases>;

    fn handle(&mut self, _: HeldLeases, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.board.leases().chain(self.recording.iter().flatten().copied()).collect())
    }
}

impl Handler<Reconfigure> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Reconfigure(store, checks): Reconfigure, ctx: &mut Context<Self>) {
        (self.store, self.checks) = (store, checks);
        self.advance(ctx);
    }
}

impl Handler<Drain> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Drain(drained): Drain, ctx: &mut Context<Self>) {
        self.draining = Some(drained);
        ctx.run_later(self.checks.drain, |validator, ctx| {
            validator.board.hand_back_all();
            validator.advance(ctx);
        });
        self.advance(ctx);
    }
}

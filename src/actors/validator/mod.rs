//! Carries out what one store's [`Checker`] decides.

mod recorder;

use super::claimer::{LeaseClaimer, Wake};
use super::report;
use super::scheduler::RetryScheduler;
use crate::checking::check::{Answered, LicenseToCheck};
use crate::checking::checker::{Checker, Order, Ticket};
use crate::checking::lanes::Room;
use crate::checking::turn::{ClaimedRow, Lease};
use crate::config::{Checks, Store};
use crate::db::fleet::ProbeTurn;
use crate::db::{self, Db};
use crate::model::{Lane, LicenseNumber, Word};
use crate::telemetry::breaker_news;
use crate::telemetry::metrics::{ByResult, ByStore, METRICS};
use crate::woonoow::client::Question;
use actix::prelude::*;
use jiff::Timestamp;
use recorder::Recorder;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// With how long each lane's oldest row has been due.
#[derive(Message)]
#[rtype(result = "Room")]
pub struct AskRoom(pub Vec<(Lane, Duration)>);

/// Rows, and the room that they were claimed for.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Work(pub Vec<ClaimedRow>, pub Room);

#[derive(Message)]
#[rtype(result = "Vec<Lease>")]
pub struct HeldLeases;

/// The store is down, and a probe may be due.
#[derive(Message)]
#[rtype(result = "()")]
pub struct ProbeDue;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Reconfigure(pub Arc<Store>, pub Checks);

/// Finish the calls in flight, to a deadline, hand back the rest, and stop.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain(pub oneshot::Sender<()>);

#[derive(Message)]
#[rtype(result = "()")]
struct CallEnded(Ticket, Answered);

pub struct StoreValidator {
    db: Db,
    store: Arc<Store>,
    checks: Checks,
    claimer: Addr<LeaseClaimer>,
    scheduler: Addr<RetryScheduler>,
    checker: Checker,
    probing: bool,
    draining: Option<oneshot::Sender<()>>,
}

impl StoreValidator {
    pub fn new(
        db: Db,
        store: Arc<Store>,
        checks: Checks,
        claimer: Addr<LeaseClaimer>,
        scheduler: Addr<RetryScheduler>,
    ) -> Self {
        let checker = Checker::new(store.rules(&checks), fastrand::Rng::new());
        Self { db, store, checks, claimer, scheduler, checker, probing: false, draining: None }
    }

    /// Every handler ends here.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        for order in self.checker.advance(Instant::now()) {
            self.carry_out(order, ctx);
        }
        if let Some(drained) = self.draining.take_if(|_| self.checker.is_idle()) {
            drained.send(()).ok();
            ctx.stop();
        }
    }

    fn carry_out(&mut self, order: Order, ctx: &mut Context<Self>) {
        let (db, store) = (self.db.clone(), self.store.clone());
        match order {
            Order::Call(ticket, question) => {
                // A task of its own: an actor polls every future that it holds whenever one of them wakes.
                let validator = ctx.address();
                actix::spawn(async move {
                    validator.do_send(CallEnded(ticket, call(&store, ticket.license, &question, ticket.began).await));
                });
            }
            Order::TakePermits(wanted) => {
                let permits = async move { db.take_permits(&store, wanted, false).await };
                self.after("taking permits", permits, ctx, |validator, permits| {
                    validator.checker.permitted(permits.ok(), Instant::now());
                });
            }
            Order::FindControls(wanted) => {
                let ticket = wanted.ticket;
                let controls = async move { db.find_controls(&store.id, &wanted).await };
                self.after("finding controls", controls, ctx, move |validator, controls| {
                    validator.checker.controls_found(ticket, controls.map_err(|error| error.to_string()));
                });
            }
            Order::Record { batch, troubled } => {
                let recorder = Recorder::new(db, store, self.checks, self.scheduler.clone(), *batch, troubled);
                self.after("recording checks", recorder.record(), ctx, |validator, recorded| {
                    validator.checker.recorded(recorded.ok(), Instant::now());
                });
            }
            Order::Claim => self.claimer.do_send(Wake(store.id.clone())),
            Order::AdvanceAt(at) => _ = ctx.run_later(at.saturating_duration_since(Instant::now()), Self::advance),
        }
    }

    fn after<T>(
        &mut self,
        doing: &'static str,
        work: impl Future<Output = db::Result<T>> + 'static,
        ctx: &mut Context<Self>,
        take_in: impl FnOnce(&mut Self, db::Result<T>) + 'static,
    ) {
        ctx.spawn(work.into_actor(self).map(move |result, validator, ctx| {
            take_in(validator, result.inspect_err(|error| report(doing, Some(&validator.store.id), error)));
            validator.advance(ctx);
        }));
    }
}

async fn call(store: &Store, license: LicenseNumber, question: &Question, began: Timestamp) -> Answered {
    let started = Instant::now();
    let reply = store.client.validate(question).await;
    let result = reply.summary().word();
    METRICS.calls.get_or_create(&ByResult { store: store.id.clone(), result }).inc();
    METRICS.call_seconds.get_or_create(&ByStore { store: store.id.clone() }).observe(started.elapsed().as_secs_f64());
    tracing::debug!(store = &*store.id, license = license.0, answer = reply.answer, "called the store: {result}");
    Answered { began, took: started.elapsed(), reading: reply.reading, answer: reply.answer }
}

async fn probe(db: Db, store: Arc<Store>, timeout: Duration) -> db::Result<Option<(Box<LicenseToCheck>, Answered)>> {
    let lease = 2 * timeout + Duration::from_secs_f64(1.0 / store.calls_per_second);
    match db.take_probe(&store.id, lease).await? {
        ProbeTurn::NotOurs => Ok(None),
        // Nothing could show that it is back, and its events need no call.
        ProbeTurn::NoLicense => {
            breaker_news::tell(&store.id, &db.change_breaker(&store.id, |breaker, _| breaker.close()).await?);
            Ok(None)
        }
        ProbeTurn::Ask(license) => {
            let Some(began) = db.await_probe_permit(&store).await? else { return Ok(None) };
            let answered = call(&store, license.id, &license.question, began).await;
            Ok(Some((license, answered)))
        }
    }
}

impl Actor for StoreValidator {
    type Context = Context<Self>;
}

impl Handler<AskRoom> for StoreValidator {
    type Result = MessageResult<AskRoom>;

    fn handle(&mut self, AskRoom(waits): AskRoom, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.checker.room(&waits))
    }
}

impl Handler<Work> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Work(rows, room): Work, ctx: &mut Context<Self>) {
        self.checker.claimed(rows, &room);
        self.advance(ctx);
    }
}

impl Handler<CallEnded> for StoreValidator {
    type Result = ();

    fn handle(&mut self, CallEnded(ticket, answered): CallEnded, ctx: &mut Context<Self>) {
        self.checker.answered(ticket, answered);
        self.advance(ctx);
    }
}

impl Handler<ProbeDue> for StoreValidator {
    type Result = ();

    fn handle(&mut self, _: ProbeDue, ctx: &mut Context<Self>) {
        if self.draining.is_some() || std::mem::replace(&mut self.probing, true) {
            return;
        }
        self.after(
            "probing",
            probe(self.db.clone(), self.store.clone(), self.checks.timeout),
            ctx,
            |validator, probed| {
                validator.probing = false;
                if let Ok(Some((license, answered))) = probed {
                    validator.checker.probed(&license, answered);
                }
            },
        );
    }
}

impl Handler<HeldLeases> for StoreValidator {
    type Result = MessageResult<HeldLeases>;

    fn handle(&mut self, _: HeldLeases, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.checker.leases().collect())
    }
}

impl Handler<Reconfigure> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Reconfigure(store, checks): Reconfigure, ctx: &mut Context<Self>) {
        self.checker.set_rules(store.rules(&checks));
        (self.store, self.checks) = (store, checks);
        self.advance(ctx);
    }
}

impl Handler<Drain> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Drain(drained): Drain, ctx: &mut Context<Self>) {
        self.draining = Some(drained);
        self.checker.drain();
        ctx.run_later(self.checks.drain, |validator, ctx| {
            validator.checker.give_up();
            validator.advance(ctx);
        });
        self.advance(ctx);
    }
}

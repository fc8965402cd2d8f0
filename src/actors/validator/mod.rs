//! The `StoreValidator` actor works for one store. It runs a task for each inbox row that the claimer hands it, and
//! tells the claimer how many more rows it can take.

mod batcher;
mod held;
mod locks;
mod permits;
mod shared;
mod work;

use super::claimer::{LeaseClaimer, Wake};
use super::scheduler::RetryScheduler;
use crate::checking::check::Interrupted;
use crate::checking::probe::{LICENSES_PER_PROBE, probe_for_recovery};
use crate::checking::row::{Lease, LeasedRow, Room};
use crate::config::{Checks, Store};
use crate::db::Db;
use actix::prelude::*;
use held::HeldRows;
use shared::SharedState;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// A validator can always hold at least this many urgent (not background) inbox rows. With a smaller limit, a few slow
/// licenses or large subscriptions could fill the validator and keep other urgent rows waiting.
const LEAST_URGENT_ROWS: usize = 64;

#[derive(Message)]
#[rtype(result = "Room")]
pub struct AskRoom;

/// Hands a validator newly claimed inbox rows. The `Room` is the free capacity that the validator reported before the
/// claim. If the rows fill that capacity, the validator knows that more rows may be waiting.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Work(pub Vec<LeasedRow>, pub Room);

#[derive(Message)]
#[rtype(result = "Vec<Lease>")]
pub struct HeldLeases;

/// Tells a validator that its store is down, and that a probe for recovery may be due.
#[derive(Message)]
#[rtype(result = "()")]
pub struct ProbeDue;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Reconfigure(pub Arc<Store>, pub Checks);

/// Tells a validator to stop. The validator lets its running calls to the store finish, for at most the `drain`
/// setting, and returns its other rows to the inbox. It signals the channel when it holds no more rows.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Drain(pub oneshot::Sender<()>);

#[derive(Message)]
#[rtype(result = "()")]
struct Ended(Lease);

pub struct StoreValidator {
    shared: Rc<SharedState>,
    claimer: Addr<LeaseClaimer>,
    handing_out_permits: JoinHandle<()>,
    held: HeldRows,
    /// True if the last claim may have left due rows in the inbox because this validator could not take them. The
    /// validator then wakes the claimer as soon as one of its tasks ends.
    more_may_wait: bool,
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
        let shared = Rc::new(SharedState::new(db, store, checks, scheduler));
        let for_permits = shared.clone();
        let handing_out_permits =
            actix::spawn(async move { for_permits.permits.hand_out(&for_permits.db, || for_permits.store()).await });
        Self {
            shared,
            claimer,
            handing_out_permits,
            held: HeldRows::default(),
            more_may_wait: false,
            probing: false,
            draining: None,
        }
    }

    /// Returns how many background inbox rows this validator should hold at once. Urgent rows have a separate limit,
    /// which is the larger of this number and `LEAST_URGENT_ROWS`. The number is large enough to keep the connections
    /// to the store busy while some tasks wait for the database. Any further rows would only wait in this validator,
    /// where no other instance can take them. They would also be checked ahead of rows that reach the inbox later but
    /// have an earlier deadline.
    fn queue_length(&self) -> usize {
        let store = self.shared.store();
        ((store.calls_per_second / 4.0) as usize).min(16 * store.concurrency).min(512).max(2 * store.concurrency)
    }

    fn stop_if_drained(&mut self, ctx: &mut Context<Self>) {
        if let Some(drained) = self.draining.take_if(|_| self.held.is_empty()) {
            drained.send(()).ok();
            self.handing_out_permits.abort();
            ctx.stop();
        }
    }
}

impl Actor for StoreValidator {
    type Context = Context<Self>;
}

impl Handler<AskRoom> for StoreValidator {
    type Result = MessageResult<AskRoom>;

    fn handle(&mut self, _: AskRoom, _: &mut Context<Self>) -> Self::Result {
        let length = self.queue_length();
        let room = self.held.room(length.max(LEAST_URGENT_ROWS), length);
        self.more_may_wait = room.urgent == 0 || room.background == 0 || !room.busy.is_empty();
        MessageResult(room)
    }
}

impl Handler<Work> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Work(rows, room): Work, ctx: &mut Context<Self>) {
        let background = rows.iter().filter(|row| row.lease.background).count();
        let filled_the_room = background == room.background || rows.len() - background == room.urgent;
        self.more_may_wait |= filled_the_room;
        let mut left_room = false;
        for row in rows {
            left_room |= !self.held.insert(&row);
            // Spawn each row's work as a separate task, and not on the actor's context. An actor polls all the futures
            // on its context whenever one of them wakes, which would be slow with many rows.
            let (shared, validator) = (self.shared.clone(), ctx.address());
            actix::spawn(async move {
                work::work(&shared, &row).await;
                validator.do_send(Ended(row.lease));
            });
        }
        if filled_the_room && left_room {
            self.claimer.do_send(Wake(self.shared.store().id.clone()));
        }
    }
}

impl Handler<Ended> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Ended(lease): Ended, ctx: &mut Context<Self>) {
        self.held.remove(&lease);
        if std::mem::take(&mut self.more_may_wait) {
            self.claimer.do_send(Wake(self.shared.store().id.clone()));
        }
        self.stop_if_drained(ctx);
    }
}

impl Handler<ProbeDue> for StoreValidator {
    type Result = ();

    fn handle(&mut self, _: ProbeDue, ctx: &mut Context<Self>) {
        if self.draining.is_some() || std::mem::replace(&mut self.probing, true) {
            return;
        }
        let shared = self.shared.clone();
        let probe = async move {
            let store = shared.store();
            let lease = (shared.checks().timeout + Duration::from_secs_f64(1.0 / store.calls_per_second))
                * LICENSES_PER_PROBE as u32;
            if shared.persist("probing", || shared.db.take_probe(&store.id, lease)).await? {
                probe_for_recovery(&*shared).await?;
            }
            Ok::<_, Interrupted>(())
        };
        ctx.spawn(probe.into_actor(self).map(|_, validator, _| validator.probing = false));
    }
}

impl Handler<HeldLeases> for StoreValidator {
    type Result = MessageResult<HeldLeases>;

    fn handle(&mut self, _: HeldLeases, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.held.leases())
    }
}

impl Handler<Reconfigure> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Reconfigure(store, checks): Reconfigure, _: &mut Context<Self>) {
        self.shared.settings.replace((store, checks));
    }
}

impl Handler<Drain> for StoreValidator {
    type Result = ();

    fn handle(&mut self, Drain(drained): Drain, ctx: &mut Context<Self>) {
        self.draining = Some(drained);
        self.shared.permits.close();
        ctx.run_later(self.shared.checks().drain, |validator, _| _ = validator.shared.given_up.send_replace(true));
        self.stop_if_drained(ctx);
    }
}

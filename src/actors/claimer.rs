//! Claims the inbox rows that are due, hands each store's validator as many rows as it has room for, and renews the
//! leases on those rows.

use super::scheduler::RetryScheduler;
use super::validator::{AskRoom, Drain, HeldLeases, ProbeDue, Reconfigure, StoreValidator, Work};
use super::{Ping, report};
use crate::config::{Live, StoreId};
use crate::db::Db;
use crate::db::leases::{DueWork, LowWaters};
use actix::prelude::*;
use futures_util::future::join_all;
use jiff::Timestamp;
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::oneshot;

/// After a claim that finds nothing, the claimer rests, and the rest doubles from `SHORTEST_REST` to `LONGEST_REST`.
/// Without the rest, every delivery for a paused or down store would cause a useless claim.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// Tells the claimer that a store may have rows that are due. Several wake-ups may be merged into one claim, and the
/// regular poll finds any row that a wake-up misses.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Wake(pub StoreId);

/// The configuration has changed.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Reload;

/// Tells the claimer to stop claiming. The claimer signals the channel once every validator has drained and stopped.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Shutdown(pub oneshot::Sender<()>);

pub struct LeaseClaimer {
    db: Db,
    config: Live,
    scheduler: Addr<RetryScheduler>,
    stores: HashMap<StoreId, Served>,
    shutting_down: bool,
    drained: Option<oneshot::Sender<()>>,
}

struct Served {
    validator: Addr<StoreValidator>,
    claiming: bool,
    woken: bool,
    rest: Duration,
    /// The earliest deadlines that a claim looks at: one for urgent rows and one for background rows. A row with an
    /// earlier deadline waits until a poll sets `low_waters` again.
    low_waters: LowWaters,
    /// While this is false, `renew` does not ask the store's validator for its leases, so idle stores cost nothing.
    may_hold_leases: bool,
    retiring: bool,
}

impl LeaseClaimer {
    pub fn new(db: Db, config: Live, scheduler: Addr<RetryScheduler>) -> Self {
        Self { db, config, scheduler, stores: HashMap::new(), shutting_down: false, drained: None }
    }

    /// Starts, updates and retires validators until they match the configuration.
    fn reconcile(&mut self, ctx: &mut Context<Self>) {
        let config = self.config.borrow().clone();
        for (id, store) in config.stores.iter().filter(|_| !self.shutting_down) {
            match self.stores.get(id) {
                Some(served) => served.validator.do_send(Reconfigure(store.clone(), config.checks)),
                None => {
                    let validator = StoreValidator::new(
                        self.db.clone(),
                        store.clone(),
                        config.checks,
                        ctx.address(),
                        self.scheduler.clone(),
                    );
                    let served = Served {
                        validator: validator.start(),
                        claiming: false,
                        woken: false,
                        rest: SHORTEST_REST,
                        low_waters: vec![Timestamp::UNIX_EPOCH; 2],
                        may_hold_leases: false,
                        retiring: false,
                    };
                    self.stores.insert(id.clone(), served);
                }
            }
        }
        let unwanted = self.stores.iter_mut().filter(|(id, _)| self.shutting_down || !config.stores.contains_key(*id));
        let mut idle = Vec::new();
        for (id, served) in unwanted {
            // A validator is retired only after its running claim has ended, or the claimed leases would be left to
            // expire.
            if !std::mem::replace(&mut served.retiring, true) && !served.claiming {
                idle.push(id.clone());
            }
        }
        idle.into_iter().for_each(|id| self.retire(id, ctx));
        self.drained.take_if(|_| self.stores.is_empty()).map(|drained| drained.send(()));
    }

    fn retire(&mut self, id: StoreId, ctx: &mut Context<Self>) {
        let Some(served) = self.stores.get(&id) else { return };
        let (sender, drained) = oneshot::channel();
        served.validator.do_send(Drain(sender));
        ctx.spawn(drained.into_actor(self).map(move |_, claimer, ctx| {
            claimer.stores.remove(&id);
            // Reconcile again if this was the last validator, which completes a shutdown, or if a reload has put the
            // store back in the meantime.
            if claimer.stores.is_empty() || !claimer.shutting_down && claimer.config.borrow().stores.contains_key(&id) {
                claimer.reconcile(ctx);
            }
        }));
    }

    fn claim(&mut self, id: StoreId, ctx: &mut Context<Self>) {
        let Some(served) = self.stores.get_mut(&id).filter(|served| !served.retiring) else { return };
        served.woken = served.claiming;
        if std::mem::replace(&mut served.claiming, true) {
            return;
        }
        let (db, checks, store) = (self.db.clone(), self.config.borrow().checks, id.clone());
        let (validator, rest, low_waters) = (served.validator.clone(), served.rest, served.low_waters.clone());
        let claim = async move {
            let room = validator.send(AskRoom).await.ok().filter(|room| room.urgent + room.background > 0)?;
            let rows = db
                .claim(&store, &room, &low_waters, checks.lease)
                .await
                .inspect_err(|error| report("claiming", Some(&store), error));
            match rows {
                Ok(rows) if !rows.is_empty() => validator.send(Work(rows, room)).await.ok().map(|()| true),
                _ => {
                    tokio::time::sleep(rest).await;
                    Some(false)
                }
            }
        };
        ctx.spawn(claim.into_actor(self).map(move |leased, claimer, ctx| {
            let Some(served) = claimer.stores.get_mut(&id) else { return };
            served.claiming = false;
            match leased {
                Some(true) => (served.may_hold_leases, served.rest) = (true, SHORTEST_REST),
                Some(false) => served.rest = LONGEST_REST.min(2 * served.rest),
                None => {}
            }
            if served.retiring {
                claimer.retire(id, ctx);
            } else if served.woken {
                claimer.claim(id, ctx);
            }
        }));
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        let db = self.db.clone();
        let poll = async move { db.due_work().await.inspect_err(|error| report("polling", None, error)) };
        ctx.spawn(poll.into_actor(self).map(|found, claimer, ctx| {
            found.unwrap_or_default().into_iter().for_each(|due| claimer.take_up(due, ctx));
            ctx.run_later(claimer.config.borrow().checks.poll_interval(), Self::poll);
        }));
    }

    fn take_up(&mut self, DueWork { store, low_waters }: DueWork, ctx: &mut Context<Self>) {
        let Some(served) = self.stores.get_mut(store.as_str()) else { return };
        let Some(low_waters) = low_waters else { return served.validator.do_send(ProbeDue) };
        served.low_waters = low_waters;
        self.claim(store.into(), ctx);
    }

    /// Renews the leases of all stores in one statement. This runs three times per lease length, so one failed renewal
    /// loses no lease.
    fn renew(&mut self, ctx: &mut Context<Self>) {
        let length = self.config.borrow().checks.lease;
        ctx.run_later(length / 3, Self::renew);
        let busy = self.stores.iter_mut().filter_map(|(id, served)| {
            std::mem::take(&mut served.may_hold_leases).then(|| (id.clone(), served.validator.send(HeldLeases)))
        });
        let (ids, questions): (Vec<_>, Vec<_>) = busy.unzip();
        ctx.spawn(join_all(questions).into_actor(self).map(move |answers, claimer, _| {
            let mut leases = Vec::new();
            for (id, held) in ids.iter().zip(answers) {
                if let (Some(served), Ok(held)) = (claimer.stores.get_mut(id), held) {
                    served.may_hold_leases |= !held.is_empty();
                    leases.extend(held);
                }
            }
            if !leases.is_empty() {
                let db = claimer.db.clone();
                actix::spawn(async move {
                    db.renew_leases(&leases, length).await.map_err(|error| report("renewing leases", None, &error))
                });
            }
        }));
    }
}

impl Actor for LeaseClaimer {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.reconcile(ctx);
        self.poll(ctx);
        self.renew(ctx);
    }
}

impl Handler<Wake> for LeaseClaimer {
    type Result = ();

    fn handle(&mut self, Wake(store): Wake, ctx: &mut Context<Self>) {
        self.claim(store, ctx);
    }
}

impl Handler<Reload> for LeaseClaimer {
    type Result = ();

    fn handle(&mut self, _: Reload, ctx: &mut Context<Self>) {
        self.reconcile(ctx);
    }
}

impl Handler<Shutdown> for LeaseClaimer {
    type Result = ();

    fn handle(&mut self, Shutdown(drained): Shutdown, ctx: &mut Context<Self>) {
        self.shutting_down = true;
        self.drained = Some(drained);
        self.reconcile(ctx);
    }
}

impl Handler<Ping> for LeaseClaimer {
    type Result = Result<(), MailboxError>;

    /// Validators run on the claimer's thread, so a stuck validator would keep this handler from answering at all.
    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> Self::Result {
        let all_alive = self.stores.values().all(|served| served.retiring || served.validator.connected());
        if all_alive { Ok(()) } else { Err(MailboxError::Closed) }
    }
}

//! The `LeaseClaimer` actor claims (takes leases on) the inbox rows that are due, and hands each store's validator as
//! many rows as the validator can take. The actor also renews the leases on those rows.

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

/// After a claim that finds no rows, the claimer waits before it claims for that store again. The wait starts at
/// `SHORTEST_REST`, and doubles after each empty claim, up to `LONGEST_REST`. Without the wait, every webhook for a
/// store that is paused or down would cause a useless query.
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_millis(250);

/// Tells the claimer that a store may have rows that are due. Several wake-ups may be merged into one claim, and the
/// regular poll finds any row that a wake-up misses.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Wake(pub StoreId);

/// Tells the claimer that the configuration has changed, so that it starts, updates or stops validators to match.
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
    /// A claim skips inbox rows whose `deadline` is earlier than these times, which saves reading dead index entries.
    /// The first time is for urgent rows, and the second for background rows. A skipped row is claimed after the next
    /// poll, which sets these times to the earliest deadlines that it finds.
    low_waters: LowWaters,
    /// True if the store's validator may be holding leases. `renew` asks a validator for its leases only if this is
    /// true, so an idle store causes no messages.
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
            // If a claim for this store is still running, `claim` retires the validator when that claim ends. Retiring
            // the validator now would leave nobody to take the claimed rows, which would be stuck until their leases
            // expired.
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
            // Call `reconcile` again in two cases. If this was the last validator, `reconcile` reports that a shutdown
            // is complete. If a reload has put the store back in the meantime, `reconcile` starts a new validator for
            // it.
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

    /// Renews the leases of all stores in one statement. The renewal runs every third of a lease's duration, so if one
    /// renewal fails, the next still comes before any lease expires.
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

    /// Fails if a validator has died. Stuck validators need no separate test: they run on the claimer's thread, so a
    /// stuck validator would block this handler, and the ping would get no answer.
    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> Self::Result {
        let all_alive = self.stores.values().all(|served| served.retiring || served.validator.connected());
        if all_alive { Ok(()) } else { Err(MailboxError::Closed) }
    }
}

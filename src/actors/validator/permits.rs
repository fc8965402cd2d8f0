//! The queue in which a validator's calls to its store wait. A call needs a free slot within the store's `concurrency`,
//! and a permit from the rate limit that all instances share through the database.

use crate::checking::check::{Interrupted, Priority, Result};
use crate::config::Store;
use crate::db::Db;
use crate::db::fleet::{Bypass, PermitGrant};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

/// A permit that has not been handed to a call within this time is discarded. The time at which a permit was granted is
/// recorded as the start of its call, so an old permit would make that record wrong. The store might also have been
/// paused since the permit was granted.
const PERMIT_LIFE: Duration = Duration::from_millis(250);
/// The queue asks the database for one permit for each free slot, plus some extra permits for slots that will soon be
/// free. The number of extra permits is the store's rate multiplied by this time, rounded down. Below 50 calls a
/// second, that number is zero.
const PERMITS_AHEAD: Duration = Duration::from_millis(20);
/// The queue sleeps no longer than this, so that it soon notices if an operator pauses the store or raises its rate
/// limit.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Of the permits for a check's first call, every fifth goes to a background check if one is waiting. The other four go
/// to urgent checks first. Urgent checks therefore cannot starve background checks.
const BACKGROUND_SHARE: u64 = 5;
const PRIORITIES: usize = Priority::Background as usize + 1;

#[derive(Default)]
pub struct Permits {
    queues: RefCell<[VecDeque<Waiter>; PRIORITIES]>,
    in_flight: Cell<usize>,
    begun: Cell<u64>,
    closed: Cell<bool>,
    changed: Notify,
}

struct Waiter {
    since: Instant,
    permit: oneshot::Sender<PermitGrant>,
}

/// Counts as one call against the store's `concurrency` until the slot is dropped.
pub struct Slot<'a>(&'a Permits);

impl Permits {
    pub async fn take(&self, priority: Priority) -> Result<(PermitGrant, Slot<'_>)> {
        let (permit, granted) = oneshot::channel();
        if self.closed.get() {
            return Err(Interrupted::NoPermit);
        }
        self.queues.borrow_mut()[priority as usize].push_back(Waiter { since: Instant::now(), permit });
        self.changed.notify_one();
        Ok((granted.await.map_err(|_| Interrupted::NoPermit)?, Slot(self)))
    }

    /// Takes a slot at once, even if no slot is free. New calls then wait until the count is below `concurrency` again.
    pub fn occupy_slot(&self) -> Slot<'_> {
        self.in_flight.set(self.in_flight.get() + 1);
        Slot(self)
    }

    /// Refuses all waiting and future calls. A call that already has its permit goes on.
    pub fn close(&self) {
        self.closed.set(true);
        self.queues.take();
    }

    /// Takes permits from the database and hands them to the waiting calls, for as long as the validator runs.
    pub async fn hand_out(&self, db: &Db, store: impl Fn() -> Arc<Store>) {
        loop {
            let store = store();
            let waiting = self.queues.borrow().iter().map(VecDeque::len).sum::<usize>();
            let ahead = (store.calls_per_second * PERMITS_AHEAD.as_secs_f64()) as usize;
            let requested = waiting.min((store.concurrency + ahead).saturating_sub(self.in_flight.get()));
            if requested == 0 || self.in_flight.get() > store.concurrency {
                self.changed.notified().await;
                continue;
            }
            let (asked_at, passes_outage) = (Instant::now(), !self.queues.borrow()[0].is_empty());
            let bypass = if passes_outage { Bypass::Outage } else { Bypass::Nothing };
            let grant = match db.take_permits(&store, requested, bypass).await {
                Ok(grant) => grant,
                Err(error) => {
                    crate::actors::report("taking permits", Some(&store.id), &error);
                    sleep(LONGEST_SLEEP / 2).await;
                    continue;
                }
            };
            let held = if grant.paused {
                0
            } else if grant.down {
                1
            } else {
                PRIORITIES
            };
            self.queues.borrow_mut()[held..].iter_mut().for_each(VecDeque::clear);
            timeout_at(Instant::now() + PERMIT_LIFE, self.distribute(grant, asked_at, store.concurrency)).await.ok();
            if grant.count < requested && !grant.paused {
                // Wait for the next permit, plus a random delay. The instance that asks first gets that permit, and the
                // delay keeps the same instance from always being first.
                let lateness = Duration::from_secs_f64(0.1 * fastrand::f64() / store.calls_per_second.max(1.0));
                sleep((grant.next_in + lateness).min(LONGEST_SLEEP)).await;
            }
        }
    }

    async fn distribute(&self, grant: PermitGrant, asked_at: Instant, concurrency: usize) {
        for _ in 0..grant.count {
            while self.in_flight.get() >= concurrency {
                self.changed.notified().await;
            }
            let Some(waiter) = self.next_waiter(asked_at) else { return };
            self.in_flight.set(self.in_flight.get() + usize::from(waiter.permit.send(grant).is_ok()));
        }
    }

    /// Returns the next waiter to get a permit, choosing only among those that were already queued at `asked_at`, when
    /// the permits were requested. The time at which a permit was granted is recorded as the start of its call. If a
    /// later waiter got one of these permits, its call could seem to have begun before its inbox row was created, and
    /// the verdict would look too old to answer that row.
    fn next_waiter(&self, asked_at: Instant) -> Option<Waiter> {
        use Priority::*;
        let order = match self.begun.get() % BACKGROUND_SHARE {
            0 => [DespiteOutage, Continuing, Background, Urgent],
            _ => [DespiteOutage, Continuing, Urgent, Background],
        };
        let mut queues = self.queues.borrow_mut();
        let is_ready =
            |&priority: &Priority| queues[priority as usize].front().is_some_and(|first| first.since <= asked_at);
        let priority = order.into_iter().find(is_ready)?;
        self.begun.set(self.begun.get() + u64::from(matches!(priority, Urgent | Background)));
        queues[priority as usize].pop_front()
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.in_flight.set(self.0.in_flight.get() - 1);
        self.0.changed.notify_one();
    }
}

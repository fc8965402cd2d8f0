//! Gives each statement its connection.
//!
//! The daemon has a separate pool for each kind of work, such as storing webhooks, answering requests or running
//! chores. A statement normally uses only the pool for its own kind of work. If Postgres has too few connections for
//! all the pools, connections are rationed: statements take turns, first come first served, on the idle connections of
//! any pool. One connection of the ration is kept for storing webhooks, so those statements never wait for a turn. The
//! ration is one less than Postgres allows, so that a command such as `entitled status` can still connect, but it is
//! never less than `SMALLEST_RATION`.

use super::error::refuses_more_connections;
use super::{DbError, Result};
use deadpool_postgres::{ClientWrapper, Manager, Metrics, Object, Pool, PoolError, Timeouts, WeakPool};
use futures_util::FutureExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

/// Connections are replaced at this age. A changed DNS record or password is therefore noticed soon, and not only when
/// Postgres next restarts and all connections must be opened again.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(15 * 60);
/// The fewest connections that an instance works with: one for storing webhooks, and one for everything else.
const SMALLEST_RATION: usize = 2;
/// How long the ration stays low after Postgres has refused a login for having too many connections. Other clients come
/// and go, so more connections are tried after this time.
const REFUSAL_HOLDS_FOR: Duration = Duration::from_secs(10);
/// How long a process with no open connection keeps trying while Postgres says that it has too many connections.
/// Postgres takes a moment to stop counting a connection that has just been closed.
const FIRST_CONNECTION_WITHIN: Duration = Duration::from_secs(2);
const AFTER_REFUSAL: Duration = Duration::from_millis(100);
const IDLE_CONNECTION_POLL: Duration = Duration::from_millis(10);

pub fn is_young(metrics: &Metrics) -> bool {
    metrics.age() < MAX_CONNECTION_AGE
}

/// The state that all pools of one Postgres server share.
#[derive(Default)]
pub struct Rationing(Mutex<RationingState>);

#[derive(Default)]
struct RationingState {
    pools: Vec<WeakPool>,
    /// How many connections the lowest of Postgres's limits leaves for entitled. This is `None` until the limits have
    /// been read.
    limit: Option<usize>,
    /// How many connections were open when Postgres last refused a login for having too many connections, and when that
    /// happened.
    refusal: Option<(usize, Instant)>,
    ration: Option<Ration>,
    /// How many logins are under way. These logins count against the ration, although no pool counts them yet.
    logins: usize,
}

struct Ration {
    connections: usize,
    turns: Arc<Semaphore>,
}

/// The pool for one kind of work, along with the rationing state that all pools share.
#[derive(Clone)]
pub struct Share {
    pool: Pool,
    /// One permit for each connection that `pool` may hold. Every statement takes a permit, so a `Share` never uses
    /// more connections than its pool's size, even while it borrows connections from other pools.
    places: Arc<Semaphore>,
    needs_turn: bool,
    rationing: Arc<Rationing>,
}

/// A connection in use. The fields are dropped in this order, so the connection is back in its pool before the next
/// statement gets the permits.
pub struct Connection {
    pub client: Object,
    _turn: Option<OwnedSemaphorePermit>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    /// Takes the connection out of its pool, so that dropping it closes it.
    pub fn detach(self) -> ClientWrapper {
        Object::take(self.client)
    }
}

impl Share {
    pub fn new(pool: Pool, needs_turn: bool, rationing: Arc<Rationing>) -> Self {
        rationing.state().pools.push(pool.weak());
        Self { places: Semaphore::new(pool.status().max_size).into(), pool, needs_turn, rationing }
    }

    pub fn set_limit(&self, limit: usize) {
        let mut state = self.rationing.state();
        state.limit = Some(limit);
        state.close_surplus();
    }

    /// Closes the idle connections of this pool. While connections are rationed, the idle connections of all other
    /// pools are closed too, because a statement could borrow any of them.
    pub fn close_idle(&self) {
        let mut state = self.rationing.state();
        let pools = if state.ration().is_some() { state.pools() } else { vec![self.pool.clone()] };
        for pool in pools {
            pool.retain(|_, _| false);
        }
    }

    pub async fn connection(&self, wait: Duration) -> Result<Connection> {
        let began = Instant::now();
        let deadline = began + wait;
        let place = acquire(self.places.clone(), deadline).await?;
        let mut turn = None;
        loop {
            let turns = self.rationing.state().ration().map(|ration| ration.turns.clone());
            let found = match turns {
                None => self.pool.get().await.map(Some),
                Some(turns) => {
                    if self.needs_turn && turn.is_none() {
                        turn = Some(acquire(turns, deadline).await?);
                    }
                    self.within_ration().await
                }
            };
            match found {
                Ok(Some(client)) => return Ok(Connection { client, _turn: turn, _place: place }),
                Ok(None) if Instant::now() >= deadline => return Err(stayed_busy()),
                Ok(None) => sleep(IDLE_CONNECTION_POLL).await,
                Err(PoolError::Backend(error)) if refuses_more_connections(&error) => {
                    let has_none = self.rationing.state().record_refusal() == 0;
                    if Instant::now() >= deadline || has_none && began.elapsed() >= FIRST_CONNECTION_WITHIN {
                        return Err(DbError::at_login(&error));
                    }
                    sleep(AFTER_REFUSAL).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Returns an idle connection of any pool, or else a new connection if the ration has room. Returns `None` if
    /// neither is available. That happens for a moment after the ration has shrunk, while statements that began under
    /// the larger ration are still running.
    async fn within_ration(&self) -> std::result::Result<Option<Object>, PoolError> {
        let at_once = Timeouts { wait: Some(Duration::ZERO), ..Timeouts::default() };
        let (pools, _login) = {
            let mut state = self.rationing.state();
            state.close_surplus();
            let mut pools = state.pools();
            pools.sort_by_key(|pool| !std::ptr::eq::<Manager>(pool.manager(), self.pool.manager()));
            for pool in &pools {
                // Closed and old connections are dropped first. Otherwise the pool would replace such a connection with
                // a login that the ration has not counted.
                if pool.retain(|client, metrics| !client.is_closed() && is_young(&metrics)).retained > 0
                    && let Some(Ok(idle)) = pool.timeout_get(&at_once).now_or_never()
                {
                    return Ok(Some(idle));
                }
            }
            let taken = state.open() + state.logins;
            if state.ration().is_some_and(|ration| taken >= ration.connections) {
                return Ok(None);
            }
            state.logins += 1;
            (pools, Login(&self.rationing))
        };
        // Every connection of `self.pool` may have been borrowed by another `Share`. The new connection is then opened
        // in another pool.
        for pool in pools {
            match pool.timeout_get(&at_once).await {
                Err(PoolError::Timeout(_)) => {}
                result => return result.map(Some),
            }
        }
        Ok(None)
    }
}

/// A login under way, which counts in `RationingState::logins` until this value is dropped.
struct Login<'a>(&'a Rationing);

impl Drop for Login<'_> {
    fn drop(&mut self) {
        self.0.state().logins -= 1;
    }
}

impl Rationing {
    fn state(&self) -> MutexGuard<'_, RationingState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RationingState {
    fn pools(&self) -> Vec<Pool> {
        self.pools.iter().filter_map(WeakPool::upgrade).collect()
    }

    fn open(&self) -> usize {
        self.pools().iter().map(|pool| pool.status().size).sum()
    }

    /// Returns the present ration, or `None` if Postgres has room for all pools to be full.
    fn ration(&mut self) -> Option<&Ration> {
        self.refusal = self.refusal.filter(|(_, at)| at.elapsed() < REFUSAL_HOLDS_FOR);
        let wanted: usize = self.pools().iter().map(|pool| pool.status().max_size).sum();
        let too_low = self.limit.filter(|&limit| limit <= wanted);
        let allowed = too_low.into_iter().chain(self.refusal.map(|(open, _)| open)).min();
        let connections = allowed.map(|allowed| allowed.saturating_sub(1).max(SMALLEST_RATION));
        if connections != self.ration.as_ref().map(|ration| ration.connections) {
            self.ration =
                connections.map(|connections| Ration { connections, turns: Semaphore::new(connections - 1).into() });
        }
        self.ration.as_ref()
    }

    /// Records that Postgres has refused a login for having too many connections. Returns how many connections this
    /// process has open.
    fn record_refusal(&mut self) -> usize {
        let open = self.open();
        self.refusal = Some((open, Instant::now()));
        open
    }

    fn close_surplus(&mut self) {
        let open = self.open();
        let mut surplus = self.ration().map_or(0, |ration| open.saturating_sub(ration.connections));
        for pool in self.pools() {
            pool.retain(|_, _| {
                let keep = surplus == 0;
                surplus = surplus.saturating_sub(1);
                keep
            });
        }
    }
}

async fn acquire(semaphore: Arc<Semaphore>, deadline: Instant) -> Result<OwnedSemaphorePermit> {
    timeout_at(deadline, semaphore.acquire_owned()).await.ok().and_then(|permit| permit.ok()).ok_or_else(stayed_busy)
}

fn stayed_busy() -> DbError {
    DbError::Unavailable("all connections to it stayed busy".into())
}

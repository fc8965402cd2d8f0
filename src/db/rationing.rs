//! Gives each statement its connection.
//!
//! The daemon has a separate pool for each kind of work, such as storing webhooks, answering requests or running
//! periodic jobs. A statement normally uses only the pool for its own kind of work.
//!
//! If Postgres allows too few connections to fill all the pools, this instance limits itself to a total number of
//! connections, called the ration. The ration is one less than Postgres allows, so that a command such as `entitled
//! status` can still connect, but it is never less than `SMALLEST_RATION`. While a ration applies, statements take
//! turns, first come first served, on the idle connections of any pool. One connection of the ration is kept for
//! storing webhooks, so webhooks never wait for a turn.

use super::error::refuses_more_connections;
use super::{DbError, Result};
use deadpool_postgres::{ClientWrapper, Manager, Metrics, Object, Pool, PoolError, Timeouts, WeakPool};
use futures_util::FutureExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout_at};

/// A connection that has reached this age is closed instead of being used again. A changed DNS record or password is
/// therefore noticed soon. Without a limit on age, the change would go unnoticed until Postgres restarted and all
/// connections had to be opened again.
const MAX_CONNECTION_AGE: Duration = Duration::from_secs(15 * 60);
/// The fewest connections that an instance works with: one for storing webhooks, and one for everything else.
const SMALLEST_RATION: usize = 2;
/// After Postgres has refused a new connection because too many are open, this instance makes do with fewer connections
/// for this long. Afterwards it tries to open more connections again, because other clients may have closed theirs.
const REFUSAL_HOLDS_FOR: Duration = Duration::from_secs(10);
/// How long a process that has no open connection keeps trying to open one while Postgres answers "too many
/// connections". Trying again can help, because Postgres goes on counting a connection for a moment after the
/// connection has closed.
const FIRST_CONNECTION_WITHIN: Duration = Duration::from_secs(2);
const AFTER_REFUSAL: Duration = Duration::from_millis(100);
const IDLE_CONNECTION_POLL: Duration = Duration::from_millis(10);

pub fn is_young(metrics: &Metrics) -> bool {
    metrics.age() < MAX_CONNECTION_AGE
}

/// The connection counts and the limit that this process's pools for one Postgres server share.
#[derive(Default)]
pub struct Rationing(Mutex<RationingState>);

#[derive(Default)]
struct RationingState {
    pools: Vec<WeakPool>,
    /// How many connections entitled may open: what remains of Postgres's tightest connection limit after other
    /// applications' connections are subtracted. This is `None` until the limits have been read.
    limit: Option<usize>,
    /// How many connections this process had open when Postgres last answered "too many connections", and when that
    /// happened.
    refusal: Option<(usize, Instant)>,
    ration: Option<Ration>,
    /// How many connections are being opened at this moment. The pools do not count a connection until it is fully
    /// open, so this number is added to the open connections when the total is compared with the ration.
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
    /// One permit for each connection that `pool` may hold. Every statement takes a permit, so a `Share` uses no more
    /// connections than its pool's size, even while it borrows connections from other pools. A connection that `detach`
    /// has taken out of the pool no longer counts.
    places: Arc<Semaphore>,
    needs_turn: bool,
    rationing: Arc<Rationing>,
}

/// A connection in use, with the semaphore permits that its statement had to take. Rust drops the fields in the order
/// in which they are declared. The connection is therefore back in its pool before the permits are released to the next
/// statement.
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

    /// Returns an idle connection from any pool. If no connection is idle, opens a new connection, unless that would
    /// exceed the ration (the total that this instance may have open). Returns `None` if neither is possible. That
    /// happens for a moment after the ration has been lowered, while statements that began under the higher ration
    /// still hold their connections.
    async fn within_ration(&self) -> std::result::Result<Option<Object>, PoolError> {
        let at_once = Timeouts { wait: Some(Duration::ZERO), ..Timeouts::default() };
        let (pools, _login) = {
            let mut state = self.rationing.state();
            state.close_surplus();
            let mut pools = state.pools();
            pools.sort_by_key(|pool| !std::ptr::eq::<Manager>(pool.manager(), self.pool.manager()));
            for pool in &pools {
                // Drop the pool's closed and old connections before asking it for an idle connection. Otherwise
                // `timeout_get` would replace such a connection by opening a new one, which would not be counted in
                // `state.logins`.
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
        // Open the new connection in the first pool that is not full. `self.pool` is tried first, but it can be full,
        // because other kinds of work may have borrowed all its connections.
        for pool in pools {
            match pool.timeout_get(&at_once).await {
                Err(PoolError::Timeout(_)) => {}
                result => return result.map(Some),
            }
        }
        Ok(None)
    }
}

/// A Postgres connection that is being opened, which counts in `RationingState::logins` until this value is dropped.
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

    /// Returns the ration, which limits the total connections of all pools. A ration applies if Postgres has lately
    /// answered "too many connections". It also applies if `limit` is too low to fill every pool and still leave one
    /// connection free. Otherwise the result is `None`.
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

    /// Records that Postgres has refused a new connection because too many are open. Returns how many connections this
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

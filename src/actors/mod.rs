//! This module starts and contains the four actors: `Ingest`, `LeaseClaimer`, `StoreValidator` and `RetryScheduler`.
//! The checks that they must make are stored in the inbox, so a lost message about a check only delays that check. A
//! waiting row is found by the next poll, and a claimed row is retried after its lease has expired.

pub mod claimer;
pub mod ingest;
mod maintenance;
pub mod scheduler;
mod validator;

use crate::config::Live;
use crate::db::{DbError, Postgres};
use crate::telemetry::journal::{About, Topic};
use actix::prelude::*;
use claimer::LeaseClaimer;
use ingest::Ingest;
use scheduler::{LatestPoll, RetryScheduler};
use std::time::Duration;
use tokio::sync::watch;

/// The time limit of the SQL statement that stores webhook deliveries. The limit is short enough to allow a second try
/// on a fresh connection before the store's webhook request times out. If the second try fails too, the request is
/// answered with HTTP 500, and the store sends the webhook again.
const INGEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The time limit of each SQL statement that is run to claim inbox rows or to check a license. A statement that exceeds
/// the limit is tried again later.
const WORK_TIMEOUT: Duration = Duration::from_secs(8);
/// The usual time limit of an SQL statement in a chore, which is one of the scheduler's background jobs. A chore that
/// exceeds the limit runs again at the scheduler's next poll.
const CHORE_TIMEOUT: Duration = Duration::from_secs(8);
/// The time limit of each SQL statement in the scheduler's poll. The poll's main query asks what background jobs are
/// due. If that query times out, `check_deliveries` makes a test write. The database is then marked as unavailable only
/// if the test write fails too.
const POLL_TIMEOUT: Duration = Duration::from_secs(4);

/// Asks whether an actor is alive. The actor answers without using the database, so it answers even while Postgres is
/// down.
#[derive(Message)]
#[rtype(result = "Result<(), MailboxError>")]
struct Ping;

#[derive(Clone)]
pub struct Actors {
    pub ingest: Addr<Ingest>,
    pub claimer: Addr<LeaseClaimer>,
    pub scheduler: Addr<RetryScheduler>,
    pub latest: watch::Receiver<LatestPoll>,
}

impl Actors {
    pub fn start(postgres: &Postgres, config: &Live) -> Self {
        let (latest_sender, latest) = watch::channel(LatestPoll::default());
        let claimer_context = Context::new();
        let claimer = claimer_context.address();
        let sizes = config.borrow().connections;
        let (poll_db, chores) = (postgres.pool(1, POLL_TIMEOUT), postgres.pool(sizes.chores, CHORE_TIMEOUT));
        // If checks have no connections of their own, the claimer uses the scheduler's pool, `chores`. A pool must stay
        // on one thread (see `Postgres::pool`), and both actors run on this thread.
        let checks = sizes.checks.map_or_else(|| chores.clone(), |size| postgres.pool(size, WORK_TIMEOUT));
        let scheduler = RetryScheduler::new(poll_db, chores, config.clone(), claimer.clone(), latest_sender).start();
        claimer_context.run(LeaseClaimer::new(checks, config.clone(), scheduler.clone()));

        // `Ingest` gets its own thread and its own database connection. The answer to a webhook then does not normally
        // wait for a thread or a connection that is busy with checks.
        let ingest = Ingest::new(
            postgres.pool_for_deliveries(INGEST_TIMEOUT),
            config.clone(),
            claimer.clone(),
            scheduler.clone(),
        );
        let ingest = Ingest::start_in_arbiter(&Arbiter::new().handle(), |_| ingest);
        Self { ingest, claimer, scheduler, latest }
    }

    /// Fails if any actor has died, and hangs if any is stuck.
    pub async fn ping(&self) -> Result<(), MailboxError> {
        self.ingest.send(Ping).await??;
        self.scheduler.send(Ping).await??;
        self.claimer.send(Ping).await?
    }
}

/// Logs a database error, with `doing` as the description of the work that failed. An error that may go away by itself,
/// such as a lost connection or a lock timeout, is logged only at debug level. An outage of Postgres is still visible,
/// because the scheduler logs it once on behalf of all actors.
fn report(doing: &str, store: Option<&str>, error: &DbError) {
    if error.may_pass() {
        tracing::debug!(store, "{doing}: {error}");
    } else {
        Topic::WorkFailed.say(About { store, ..About::default() }, format_args!("{doing}: {error}"));
    }
}

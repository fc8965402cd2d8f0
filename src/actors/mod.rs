//! The four actors. The inbox is the only durable source of work, and a message that tells an actor about work is only
//! a hint. If such a message is lost, the work is delayed by at most the length of a lease plus one poll interval.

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

/// The time limit of the statement that stores deliveries. The limit is short enough for a second try on a fresh
/// connection before the store stops waiting for the answer. If the second try fails too, the delivery gets 500 and the
/// store retries.
const INGEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The time limit of a check's statement. A statement that exceeds it is tried again later.
const WORK_TIMEOUT: Duration = Duration::from_secs(8);
/// The time limit of a chore's statement. A chore that exceeds it runs again at the next poll.
const CHORE_TIMEOUT: Duration = Duration::from_secs(8);
/// The time limit of a statement in the scheduler's poll. If the query for due chores fails, the database counts as
/// lost only if `check_deliveries` then fails too.
const POLL_TIMEOUT: Duration = Duration::from_secs(4);

/// Asks whether an actor is alive. The answer needs only the actor's thread, so it also comes while Postgres is down.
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
        // The claimer and the scheduler run on this thread, so they can share a pool.
        let checks = sizes.checks.map_or_else(|| chores.clone(), |size| postgres.pool(size, WORK_TIMEOUT));
        let scheduler = RetryScheduler::new(poll_db, chores, config.clone(), claimer.clone(), latest_sender).start();
        claimer_context.run(LeaseClaimer::new(checks, config.clone(), scheduler.clone()));

        // `Ingest` gets its own thread and database connection, so that checks do not keep the acknowledgement of a
        // webhook waiting for either.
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

/// Logs a database error that occurred while `doing` something. An error that may go away by itself, such as a lost
/// connection or a lock timeout, is logged only at debug level. If Postgres is down, the scheduler's poll reports that
/// once for all actors.
fn report(doing: &str, store: Option<&str>, error: &DbError) {
    if error.may_pass() {
        tracing::debug!(store, "{doing}: {error}");
    } else {
        Topic::WorkFailed.say(About { store, ..About::default() }, format_args!("{doing}: {error}"));
    }
}

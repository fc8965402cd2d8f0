//! The `RetryScheduler` actor polls the database for background jobs that have become due, and runs them. Each kind of
//! job is called a chore, and runs independently of the other kinds.

mod attempts;
mod chores;

use super::Ping;
use super::claimer::LeaseClaimer;
use super::maintenance::Maintenance;
use crate::checking::{finding::NoVerdict, row::Lease};
use crate::config::{Config, Live};
use crate::db::chores::Due;
use crate::db::{self, Db, DbError, migrate};
use crate::telemetry::journal::{About, Topic};
use actix::prelude::*;
use chores::{Chore, ChoreRunner, Job, Left};
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// The pause between polls while there is more work to do. The pause is not zero, so that changes that arrive in a
/// steady stream are handled in batches and not one by one.
const BUSY_INTERVAL: Duration = Duration::from_millis(25);
const POLLS_PER_SURVEY: u32 = 60;
/// A poll normally looks only for work whose time is at or after `EarlierPolls::low_water`. Once in this many poll
/// intervals, a poll searches without that bound, to find any work that has an earlier time.
const POLLS_PER_FULL_SCAN: u32 = 10;
const WRITE_CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// If the database's clock steps back by more than this, stored times that now lie in the future are corrected at once.
/// A smaller step only causes a harmless delay.
const CLOCK_STEP: Duration = Duration::from_secs(1);

/// Tells the scheduler to count a failed attempt for each of these rows, whose checks gave no verdict. The validator
/// that holds the rows' leases sends this message.
#[derive(Message)]
#[rtype(result = "db::Result<()>")]
pub struct SpendAttempts(pub Vec<(Lease, NoVerdict)>);

/// Asks the scheduler to poll early, because there is work for it, such as a change to publish.
#[derive(Message)]
#[rtype(result = "()")]
pub struct PollSoon;

/// Tells the scheduler that webhook deliveries could not be stored. The scheduler then polls soon, and tests whether
/// the database accepts writes. That test fails if the disk is full, for example.
#[derive(Message)]
#[rtype(result = "()")]
pub struct WriteFailed;

#[derive(Clone, Default)]
pub struct LatestPoll {
    pub database_error: Option<DbError>,
    /// The newest cursor of the change feed.
    pub head: i64,
    /// One line about the stores, for `systemctl status`.
    pub summary: String,
}

impl LatestPoll {
    /// Records the newest cursor of the change feed. Requests that are waiting for new changes are woken only if the
    /// cursor has moved.
    pub fn set_head(latest: &watch::Sender<Self>, head: i64) {
        latest.send_if_modified(|latest| std::mem::replace(&mut latest.head, head) != head);
    }
}

pub struct RetryScheduler {
    /// The connection that only polls use. If polls shared the connections of the background jobs, a slow job could
    /// make a poll time out, and the database would wrongly be reported as unavailable.
    poll_db: Db,
    runner: ChoreRunner,
    config: Live,
    chores: BTreeMap<Chore, ChoreState>,
    earlier: EarlierPolls,
    /// The timer of the next poll, or `None` while a poll is running.
    timer: Option<SpawnHandle>,
    poll_requested: bool,
}

/// The state of one chore, which is one kind of background job. Chores run concurrently, so a slow or failing chore
/// does not keep the scheduler from starting the other chores.
#[derive(Default)]
struct ChoreState {
    pending: Option<Job>,
    running: bool,
    /// How many times in a row this job has failed while the database as a whole was working. The error is logged when
    /// the count reaches two. A timeout, or a statement that Postgres refused or denied, adds two and is therefore
    /// logged at once.
    failures: u32,
    unreported_error: Option<(DbError, Duration)>,
}

/// What the scheduler remembers from one poll to the next.
#[derive(Default)]
struct EarlierPolls {
    config: Option<Arc<Config>>,
    now: Timestamp,
    /// The lower time bound of a poll's searches for expired leases, for webhooks not yet recorded on their licenses,
    /// and for due checks. The older part of each index can be full of dead rows that vacuum has not removed yet, and
    /// the bound lets the searches skip that part.
    low_water: Timestamp,
    full_scan: Option<Instant>,
    survey: Option<Instant>,
    losses: Option<Instant>,
    write_check: Option<Instant>,
}

impl RetryScheduler {
    pub fn new(
        poll_db: Db,
        db: Db,
        config: Live,
        claimer: Addr<LeaseClaimer>,
        latest: watch::Sender<LatestPoll>,
    ) -> Self {
        let runner = ChoreRunner { db, claimer, latest };
        Self {
            poll_db,
            runner,
            config,
            chores: BTreeMap::new(),
            earlier: EarlierPolls::default(),
            timer: None,
            poll_requested: false,
        }
    }

    fn poll(&mut self, ctx: &mut Context<Self>) {
        (self.timer, self.poll_requested) = (None, false);
        let config = self.config.borrow().clone();
        if elapsed(&mut self.earlier.full_scan, config.checks.poll_interval() * POLLS_PER_FULL_SCAN) {
            self.earlier.low_water = Timestamp::UNIX_EPOCH;
        }
        let check_writes = elapsed(&mut self.earlier.write_check, WRITE_CHECK_INTERVAL);
        let poll = find_due_chores(self.poll_db.clone(), config.clone(), self.earlier.low_water, check_writes);
        ctx.spawn(poll.into_actor(self).map(move |polled, scheduler, ctx| {
            scheduler.watch_database(polled.as_ref().err().cloned());
            match polled {
                Ok(due) => {
                    scheduler.plan(due, &config);
                    scheduler.start_chores(&config, ctx);
                }
                Err(_) => {
                    scheduler.earlier.write_check = None;
                    scheduler.chores.values_mut().for_each(|chore| chore.unreported_error = None);
                }
            }
            let pause = if scheduler.poll_requested { BUSY_INTERVAL } else { config.checks.poll_interval() };
            scheduler.timer = Some(ctx.run_later(pause, Self::poll));
        }));
    }

    fn plan(&mut self, due: db::Result<Due>, config: &Arc<Config>) {
        let Self { chores, earlier, runner, .. } = self;
        let mut want = |job: Job| chores.entry(job.chore()).or_default().pending = Some(job);
        let before = earlier.config.replace(config.clone());
        let reloaded = before.as_ref().is_none_or(|before| !Arc::ptr_eq(before, config));
        if reloaded {
            earlier.survey = None;
            want(Job::Reschedule { after: Default::default(), skipped_some: false });
            want(Job::AskForRetries);
        }
        if elapsed(&mut earlier.survey, config.checks.poll_interval() * POLLS_PER_SURVEY) {
            Maintenance::PERIODIC.into_iter().map(Job::Maintenance).for_each(&mut want);
        }
        want(Job::Maintenance(Maintenance::RecordActivity));

        // If the query that says which jobs are due has failed, treat every job in `jobs` below as due. A job that has
        // no work simply does nothing.
        let due = due.inspect_err(|error| super::report("looking for chores", None, error)).ok();
        let is_due = |flag: fn(&Due) -> bool| due.as_ref().is_none_or(flag);
        earlier.low_water = due.as_ref().map_or(Timestamp::UNIX_EPOCH, |due| due.low_water);
        let jobs = [
            (is_due(|due| due.gap), Job::Maintenance(Maintenance::Serve)),
            (is_due(|due| due.outgrown), Job::Maintenance(Maintenance::Analyze)),
            (is_due(|due| due.leases), Job::Leases),
            (is_due(|due| due.webhooks), Job::RecordWebhooks { low_water: earlier.low_water }),
            (is_due(|due| due.unmapped), Job::CheckForUnmapped),
            (is_due(|due| due.retries), Job::Retry),
            (is_due(|due| due.reviews), Job::Review { low_water: earlier.low_water }),
            (is_due(|due| due.unpublished), Job::Maintenance(Maintenance::Publish)),
        ];
        jobs.into_iter().filter(|(due, _)| *due).for_each(|(_, job)| want(job));
        if let Some(due) = due {
            if due.new_losses && elapsed(&mut earlier.losses, config.checks.poll_interval()) {
                want(Job::Maintenance(Maintenance::Losses));
            }
            LatestPoll::set_head(&runner.latest, due.head);
            if crate::time::between(due.now, std::mem::replace(&mut earlier.now, due.now)) > CLOCK_STEP {
                tracing::warn!("the database's clock has stepped back, so whatever waited for a time is due now");
                want(Job::Maintenance(Maintenance::MendFutureTimes));
                want(Job::AskForRetries);
            }
        }
    }

    fn start_chores(&mut self, config: &Arc<Config>, ctx: &mut Context<Self>) {
        for (&chore, state) in self.chores.iter_mut().filter(|(_, state)| !state.running) {
            state.report_failure(chore);
            let Some(job) = state.pending.take() else { continue };
            state.running = true;
            let (run, started) = (self.runner.clone().run(job, config.clone()), Instant::now());
            ctx.spawn(fut::wrap_future(run).map(move |result, scheduler: &mut Self, ctx| {
                let state = scheduler.chores.entry(chore).or_default();
                state.running = false;
                let (next, hurry) = match result {
                    Ok(left) => {
                        state.failures = 0;
                        match left {
                            Left::Nothing => (None, state.pending.is_some()),
                            Left::MoreChores => (None, true),
                            Left::Later(next) => (Some(next), false),
                            Left::Now(next) => (Some(next), true),
                        }
                    }
                    Err(error) => {
                        state.unreported_error = Some((error, started.elapsed()));
                        (Some(job), false)
                    }
                };
                state.pending = state.pending.or(next);
                if hurry {
                    scheduler.poll_soon(ctx);
                }
            }));
        }
    }

    fn poll_soon(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.poll_requested, true)
            && let Some(timer) = self.timer.take()
        {
            ctx.cancel_future(timer);
            self.timer = Some(ctx.run_later(BUSY_INTERVAL, Self::poll));
        }
    }

    fn watch_database(&self, error: Option<DbError>) {
        let latest = &self.runner.latest;
        match (latest.borrow().database_error.is_some(), &error) {
            (false, Some(DbError::Schema(_))) | (true, Some(_)) => {}
            (false, Some(error)) => {
                let cause = error.to_string();
                Topic::DatabaseLost
                    .say(About::default().because(&cause), format_args!("deliveries are refused because {cause}"));
            }
            (true, None) => Topic::DatabaseBack.say(About::default(), "the database is back"),
            (false, None) => return,
        }
        latest.send_modify(|latest| latest.database_error = error);
    }
}

impl ChoreState {
    /// Adds the job's latest error to `failures`, and logs the error when `failures` first reaches two. A single lost
    /// connection adds only one, so it is not logged unless the next run fails too. Call this only after a poll has
    /// shown that the database works, so that an outage of Postgres is not reported as a failure of this job.
    fn report_failure(&mut self, chore: Chore) {
        let Some((error, took)) = self.unreported_error.take() else { return };
        let before = self.failures;
        self.failures += if matches!(error, DbError::Refused(_) | DbError::Denied(_)) || took >= super::CHORE_TIMEOUT {
            2
        } else {
            1
        };
        if before < 2 && self.failures >= 2 {
            let message = format_args!("{} has failed, and is tried again: {error}", chore.doing());
            Topic::ChoreFailed.say(About::default().because(chore.doing()), message);
        }
    }
}

/// Asks the database which background jobs are due. An error in the outer `Result` means that the database as a whole
/// is unusable. An error in the inner `Result` means that only this query failed.
async fn find_due_chores(
    db: Db,
    config: Arc<Config>,
    low_water: Timestamp,
    check_writes: bool,
) -> db::Result<db::Result<Due>> {
    if !db.schema_known() {
        db.start_serving(&config).await?;
    }
    if check_writes {
        db.heed_connection_limits().await?;
        check_deliveries(&db).await?;
    }
    match db.chores_due(&config.checks, low_water).await {
        Ok(due) => migrate::refuse_if_breaking(due.last_breaking).map(|()| Ok(due)),
        Err(error) => check_deliveries(&db).await.map(|()| Err(error)),
    }
}

/// Checks that the database could store a webhook delivery now. As a test, the function stores an empty batch of
/// deliveries, which needs the same locks and privileges as a real batch.
async fn check_deliveries(db: &Db) -> db::Result<()> {
    db.check_schema().await?;
    db.store_events(&[]).await?;
    db.check_writes().await
}

/// Returns whether `interval` has passed since `last`. If so, `last` is set to now.
fn elapsed(last: &mut Option<Instant>, interval: Duration) -> bool {
    let passed = last.is_none_or(|last| last.elapsed() >= interval);
    if passed {
        *last = Some(Instant::now());
    }
    passed
}

impl Actor for RetryScheduler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.poll(ctx);
    }
}

impl Handler<SpendAttempts> for RetryScheduler {
    type Result = ResponseFuture<db::Result<()>>;

    fn handle(&mut self, SpendAttempts(spent): SpendAttempts, _: &mut Context<Self>) -> Self::Result {
        let (db, checks) = (self.runner.db.clone(), self.config.borrow().checks);
        Box::pin(async move { attempts::spend(&db, &checks, spent, false).await })
    }
}

impl Handler<WriteFailed> for RetryScheduler {
    type Result = ();

    fn handle(&mut self, _: WriteFailed, ctx: &mut Context<Self>) {
        self.earlier.write_check = None;
        self.poll_soon(ctx);
    }
}

impl Handler<PollSoon> for RetryScheduler {
    type Result = ();

    fn handle(&mut self, _: PollSoon, ctx: &mut Context<Self>) {
        self.poll_soon(ctx);
    }
}

impl Handler<Ping> for RetryScheduler {
    type Result = Result<(), MailboxError>;

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> Self::Result {
        Ok(())
    }
}

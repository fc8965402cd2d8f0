//! Turns failures into later attempts, and time into work.

mod attempts;
mod reminders;
mod round;

use super::Ping;
use super::claimer::LeaseClaimer;
use crate::config::Live;
use crate::db::{self, Db, DbError, leases::Failure};
use crate::telemetry::journal::{About, Topic};
use actix::prelude::*;
use round::Rounds;
use std::time::Duration;
use tokio::sync::watch;

/// Between rounds while work is left. It gathers a stream of changes into batches.
const BREATH: Duration = Duration::from_millis(25);

/// Rows whose attempt gave no verdict, from the holder of their leases.
#[derive(Message)]
#[rtype(result = "db::Result<()>")]
pub struct Failures(pub Vec<Failure>);

/// Something is waiting for the next round, such as a change to publish.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Nudge;

/// What the latest round saw.
#[derive(Clone, Default)]
pub struct Pulse {
    pub database_error: Option<DbError>,
    /// The newest cursor of the change feed.
    pub head: i64,
    /// One line about the stores, for `systemctl status`.
    pub summary: String,
}

pub struct RetryScheduler {
    db: Db,
    config: Live,
    pulse: watch::Sender<Pulse>,
    /// Taken while a round runs.
    rounds: Option<Rounds>,
    timer: Option<SpawnHandle>,
    nudged: bool,
}

impl RetryScheduler {
    pub fn new(db: Db, config: Live, claimer: Addr<LeaseClaimer>, pulse: watch::Sender<Pulse>) -> Self {
        let rounds = Rounds::new(db.clone(), claimer, pulse.clone());
        Self { db, config, pulse, rounds: Some(rounds), timer: None, nudged: false }
    }

    fn round(&mut self, ctx: &mut Context<Self>) {
        let Some(mut rounds) = self.rounds.take() else { return };
        (self.timer, self.nudged) = (None, false);
        let config = self.config.borrow().clone();
        let round = async move { (rounds.run_once(&config).await, rounds) };
        ctx.spawn(round.into_actor(self).map(|(result, rounds), scheduler, ctx| {
            scheduler.rounds = Some(rounds);
            scheduler.nudged |= matches!(result, Ok(true));
            scheduler.watch_database(result.err());
            let pause = if scheduler.nudged { BREATH } else { scheduler.config.borrow().checks.poll_interval() };
            scheduler.timer = Some(ctx.run_later(pause, Self::round));
        }));
    }

    fn watch_database(&self, error: Option<DbError>) {
        let error = error.filter(|error| {
            let only_this_chore = matches!(error, DbError::Raced(_) | DbError::Refused(_)) && self.db.schema_known();
            if only_this_chore {
                super::report("doing chores", None, error);
            }
            !only_this_chore
        });
        match (self.pulse.borrow().database_error.is_some(), &error) {
            (false, Some(DbError::Schema(_))) | (true, Some(_)) => {}
            (false, Some(error)) => {
                let cause = error.to_string();
                Topic::DatabaseLost
                    .say(About::default().because(&cause), format_args!("deliveries are refused because {cause}"));
            }
            (true, None) => Topic::DatabaseBack.say(About::default(), "the database is back"),
            (false, None) => return,
        }
        self.pulse.send_modify(|pulse| pulse.database_error = error);
    }
}

impl Actor for RetryScheduler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.round(ctx);
    }
}

impl Handler<Failures> for RetryScheduler {
    type Result = ResponseFuture<db::Result<()>>;

    fn handle(&mut self, Failures(failures): Failures, _: &mut Context<Self>) -> Self::Result {
        let (db, backoff) = (self.db.clone(), self.config.borrow().checks.backoff());
        Box::pin(async move { attempts::spend(&db, &backoff, failures, false).await })
    }
}

impl Handler<Nudge> for RetryScheduler {
    type Result = ();

    fn handle(&mut self, _: Nudge, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.nudged, true)
            && let Some(timer) = self.timer.take()
        {
            ctx.cancel_future(timer);
            self.timer = Some(ctx.run_later(BREATH, Self::round));
        }
    }
}

impl Handler<Ping> for RetryScheduler {
    type Result = Result<(), MailboxError>;

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> Self::Result {
        Ok(())
    }
}

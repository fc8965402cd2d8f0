//! The chores, one batch at a time.

use super::{LatestRound, attempts, reminders};
use crate::actors::claimer::{LeaseClaimer, Wake};
use crate::config::Config;
use crate::db::chores::{Rescheduled, Reviewed};
use crate::db::{self, Db};
use crate::model::LicenseNumber;
use crate::telemetry::activity;
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::METRICS;
use crate::words::counted;
use actix::Addr;
use jiff::Timestamp;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

const BATCH: i64 = 1000;
/// Most of a page is only read.
const RESCHEDULE_PAGE: i64 = 10_000;
const BACKGROUND_RETENTION: Duration = Duration::from_secs(3600);
/// A due license whose row was lost gets another after this at the latest.
const HEAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Job {
    Leases,
    Review {
        low_water: Timestamp,
    },
    Publish,
    Analyze,
    Tally,
    Serve,
    Survey,
    Losses,
    PruneEvents,
    PruneAudit,
    PruneChanges,
    /// For a lower `sweep_interval`, and verdicts from the future.
    Reschedule {
        after: LicenseNumber,
        skipped_some: bool,
    },
    Release {
        step_seen: bool,
    },
}

/// A job's kind, by what it does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chore(&'static str);

pub enum Left {
    Nothing,
    NewChanges,
    Now(Job),
    /// At the next poll.
    Later(Job),
}

#[derive(Clone)]
pub struct Workplace {
    pub db: Db,
    pub claimer: Addr<LeaseClaimer>,
    pub latest: watch::Sender<LatestRound>,
}

impl Job {
    pub fn chore(self) -> Chore {
        Chore(match self {
            Self::Leases => "reclaiming leases",
            Self::Review { .. } => "enqueueing due checks",
            Self::Publish => "numbering changes",
            Self::Analyze => "analyzing tables that have grown",
            Self::Tally => "tallying traffic",
            Self::Serve => "reporting the served stores",
            Self::Survey => "surveying stores",
            Self::Losses => "watching losses",
            Self::PruneEvents => "pruning events",
            Self::PruneAudit => "pruning the audit trail",
            Self::PruneChanges => "pruning changes",
            Self::Reschedule { .. } => "rescheduling checks",
            Self::Release { .. } => "releasing rows from the future",
        })
    }
}

impl Chore {
    pub fn doing(self) -> &'static str {
        self.0
    }
}

impl Workplace {
    pub async fn run(self, job: Job, config: Arc<Config>) -> db::Result<Left> {
        let (db, checks) = (&self.db, &config.checks);
        let more = match job {
            Job::Review { low_water } => return self.review(low_water, &config).await,
            Job::Reschedule { after, skipped_some } => return self.reschedule(after, skipped_some, &config).await,
            Job::Leases => attempts::reclaim_expired(db, checks, BATCH).await? >= BATCH,
            Job::PruneEvents => db.prune_events(checks.retention, BACKGROUND_RETENTION, BATCH).await? >= BATCH,
            Job::PruneAudit => db.prune_audit(checks.retention, BATCH).await? >= BATCH,
            Job::PruneChanges => db.prune_changes(checks.retention, BATCH).await? >= BATCH,
            Job::Release { step_seen } => db.release_from_future(step_seen, BATCH).await? >= BATCH,
            Job::Publish => {
                let published = db.publish_changes().await?.inspect(|published| {
                    self.set_head(published.head);
                    METRICS.count_losses(&published.losses);
                });
                published.is_some_and(|published| published.more_wait())
            }
            Job::Tally => {
                if let Some(activity) = activity::take() {
                    db.add_activity(&activity).await?;
                }
                false
            }
            Job::Analyze => db.analyze_outgrown().await.map(|()| false)?,
            Job::Serve => db.serve_stores(config.store_ids()).await.map(|()| false)?,
            Job::Losses => reminders::watch_losses(db, &config).await.map(|()| false)?,
            Job::Survey => {
                let summary = reminders::survey(db, &config).await?;
                self.latest.send_modify(|latest| latest.summary = summary);
                false
            }
        };
        Ok(if more { Left::Now(job) } else { Left::Nothing })
    }

    pub fn set_head(&self, head: i64) {
        self.latest.send_if_modified(|latest| std::mem::replace(&mut latest.head, head) != head);
    }

    async fn review(&self, low_water: Timestamp, config: &Config) -> db::Result<Left> {
        let reviewed = self.db.review(BATCH, low_water, HEAL.min(config.checks.sweep_interval)).await?;
        for Reviewed { store, locked_out, .. } in &reviewed {
            if let Some(store) = config.stores.get(store.as_str()) {
                self.claimer.do_send(Wake(store.id.clone()));
            }
            if *locked_out > 0 {
                let licenses = counted(*locked_out, "license");
                let message =
                    format_args!("grace has ended for {licenses} of store {store}, and customers are locked out");
                Topic::GraceEnded.say(About::store(store), message);
            }
        }
        Ok(match reviewed.iter().map(|reviewed| reviewed.count).sum() {
            BATCH => Left::Now(Job::Review { low_water }),
            _ if reviewed.iter().any(|reviewed| reviewed.changes > 0) => Left::NewChanges,
            _ => Left::Nothing,
        })
    }

    async fn reschedule(&self, after: LicenseNumber, skipped_before: bool, config: &Config) -> db::Result<Left> {
        let Rescheduled { more_after, skipped_some } =
            self.db.reschedule(config.store_ids(), config.checks.sweep_interval, after, RESCHEDULE_PAGE).await?;
        let skipped_some = skipped_some || skipped_before;
        Ok(match more_after {
            Some(after) => Left::Now(Job::Reschedule { after, skipped_some }),
            None if skipped_some => Left::Later(Job::Reschedule { after: LicenseNumber(0), skipped_some: false }),
            None => Left::Nothing,
        })
    }
}

//! Defines the scheduler's background jobs, and runs them one batch at a time. Among other things, the jobs retry
//! failed checks, take back expired leases and queue the checks that are due.

use super::{LatestPoll, attempts};
use crate::actors::claimer::{LeaseClaimer, Wake};
use crate::actors::maintenance::Maintenance;
use crate::config::Config;
use crate::db::chores::{Rescheduled, Reviewed};
use crate::db::{self, Db};
use crate::model::OurLicenseId;
use crate::telemetry::activity;
use crate::telemetry::journal::{About, Topic};
use crate::time::words::counted;
use actix::Addr;
use jiff::Timestamp;
use std::sync::Arc;
use tokio::sync::watch;

const BATCH: i64 = 1000;
/// How many licenses one `Reschedule` job looks at. The number can be larger than `BATCH`, because most of the licenses
/// are only read and not written.
const RESCHEDULE_PAGE: i64 = 10_000;

#[derive(Clone, Copy)]
pub enum Job {
    Leases,
    RecordWebhooks {
        low_water: Timestamp,
    },
    Review {
        low_water: Timestamp,
    },
    CheckForUnmapped,
    /// Sets `retry_wanted_at` on each configured store, so that the `Retry` job then retries the store's failed checks
    /// at once. If the store is down, its next probe becomes due too. This job runs after a start or a reload, because
    /// new settings may have fixed the cause of the failures. It also runs after the database's clock has stepped back,
    /// which would otherwise make the waits longer.
    AskForRetries,
    /// For each store whose `retry_wanted_at` is set, ends the backoff of the inbox rows and licenses that are waiting
    /// after a failed check, or after a denial that may have been the store's fault.
    Retry,
    /// Requests a check of each license whose verdict or schedule does not fit the current settings, for example after
    /// a change of `products`, `client_domain` or `sweep_interval`.
    Reschedule {
        after: OurLicenseId,
        skipped_some: bool,
    },
    Maintenance(Maintenance),
}

/// A chore is one kind of `Job`, without the job's parameters. The string describes the work for log messages, and also
/// serves as the key that tells the kinds apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chore(&'static str);

pub enum Left {
    Nothing,
    /// The job is finished, but has created work for a different kind of job, so the scheduler should poll again soon.
    MoreChores,
    Now(Job),
    /// The given job should run at the next poll.
    Later(Job),
}

#[derive(Clone)]
pub struct ChoreRunner {
    pub db: Db,
    pub claimer: Addr<LeaseClaimer>,
    pub latest: watch::Sender<LatestPoll>,
}

impl Job {
    pub fn chore(self) -> Chore {
        Chore(match self {
            Self::Leases => "reclaiming leases",
            Self::RecordWebhooks { .. } => "recording webhooks on their licenses",
            Self::CheckForUnmapped => "enqueueing checks for unmapped events",
            Self::AskForRetries => "asking for retries",
            Self::Retry => "ending backoffs",
            Self::Review { .. } => "enqueueing due checks",
            Self::Reschedule { .. } => "rescheduling checks",
            Self::Maintenance(job) => job.doing(),
        })
    }
}

impl Chore {
    pub fn doing(self) -> &'static str {
        self.0
    }
}

impl ChoreRunner {
    pub async fn run(self, job: Job, config: Arc<Config>) -> db::Result<Left> {
        let (db, checks) = (&self.db, &config.checks);
        let more = match job {
            Job::Review { low_water } => return self.review(low_water, &config).await,
            Job::Reschedule { after, skipped_some } => return self.reschedule(after, skipped_some, &config).await,
            Job::Leases => attempts::reclaim_expired(db, checks, BATCH).await? >= BATCH,
            // A full batch means that more webhooks may be waiting. But while new deliveries are arriving, the next
            // batch waits for the next poll, so that this job does not slow down the storing of those deliveries.
            Job::RecordWebhooks { low_water } => {
                db.record_webhooks(BATCH, low_water, checks).await? >= BATCH && !activity::has_deliveries()
            }
            Job::AskForRetries => return db.retry_now(config.store_ids()).await.map(|()| Left::MoreChores),
            Job::Retry => db.retry_backed_off(BATCH).await? >= BATCH,
            Job::CheckForUnmapped => {
                db.record_unmapped(checks).await?;
                let store = db.check_for_unmapped(BATCH, checks).await?;
                store.map(|store| self.claimer.do_send(Wake(store.into()))).is_some()
            }
            Job::Maintenance(job) => job.run_once(db, &config, &self.latest).await?,
        };
        Ok(if more { Left::Now(job) } else { Left::Nothing })
    }

    async fn review(&self, low_water: Timestamp, config: &Config) -> db::Result<Left> {
        let reviewed = self.db.review(BATCH, low_water).await?;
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
            _ if reviewed.iter().any(|reviewed| reviewed.changes > 0) => Left::MoreChores,
            _ => Left::Nothing,
        })
    }

    async fn reschedule(&self, after: OurLicenseId, skipped_before: bool, config: &Config) -> db::Result<Left> {
        let Rescheduled { more_after, skipped_some } = self.db.reschedule(config, after, RESCHEDULE_PAGE).await?;
        let skipped_some = skipped_some || skipped_before;
        Ok(match more_after {
            Some(after) => Left::Now(Job::Reschedule { after, skipped_some }),
            None if skipped_some => Left::Later(Job::Reschedule { after: OurLicenseId(0), skipped_some: false }),
            None => Left::Nothing,
        })
    }
}

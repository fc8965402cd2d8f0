//! This module holds the background jobs that are not about checking licenses, such as publishing the feed, pruning old
//! rows, saving statistics and repeating alerts. The module is not an actor. The scheduler decides when these jobs are
//! due, and runs them along with its own jobs.

mod reminders;

use super::scheduler::LatestPoll;
use crate::config::Config;
use crate::db::{self, Db};
use crate::telemetry::activity;
use crate::telemetry::metrics::METRICS;
use std::time::Duration;
use tokio::sync::watch;

const BATCH: i64 = 1000;
const BACKGROUND_RETENTION: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub enum Maintenance {
    Publish,
    Analyze,
    RecordActivity,
    Serve,
    Survey,
    Losses,
    PruneEvents,
    PruneAudit,
    PruneChanges,
    MendFutureTimes,
}

impl Maintenance {
    /// The jobs that the scheduler runs at a fixed interval, without first asking the database whether they have work.
    /// `Serve` and `Losses` also run in between, when a poll finds work for them.
    pub const PERIODIC: [Self; 7] = [
        Self::Serve,
        Self::Survey,
        Self::Losses,
        Self::PruneEvents,
        Self::PruneAudit,
        Self::PruneChanges,
        Self::MendFutureTimes,
    ];

    pub fn doing(self) -> &'static str {
        match self {
            Self::Publish => "numbering changes",
            Self::Analyze => "analyzing tables that have grown",
            Self::RecordActivity => "tallying traffic",
            Self::Serve => "reporting the served stores",
            Self::Survey => "surveying stores",
            Self::Losses => "watching losses",
            Self::PruneEvents => "pruning events",
            Self::PruneAudit => "pruning the audit trail",
            Self::PruneChanges => "pruning changes",
            Self::MendFutureTimes => "mending times from the future",
        }
    }

    /// Does one batch of the job, and returns whether more work may be waiting.
    pub async fn run_once(self, db: &Db, config: &Config, latest: &watch::Sender<LatestPoll>) -> db::Result<bool> {
        let checks = &config.checks;
        Ok(match self {
            Self::PruneEvents => db.prune_events(checks.retention, BACKGROUND_RETENTION, BATCH).await? >= BATCH,
            Self::PruneAudit => db.prune_audit(checks.retention, BATCH).await? >= BATCH,
            Self::PruneChanges => db.prune_changes(checks.retention, BATCH).await? >= BATCH,
            Self::MendFutureTimes => db.mend_future_times(BATCH, checks.lease).await? >= BATCH,
            Self::Publish => {
                let published = db.publish_changes().await?.inspect(|published| {
                    LatestPoll::set_head(latest, published.head);
                    METRICS.count_losses(&published.losses);
                });
                published.is_some_and(|published| published.more_wait)
            }
            Self::RecordActivity => {
                if let Some(activity) = activity::take() {
                    db.add_activity(&activity).await?;
                }
                false
            }
            Self::Analyze => db.analyze_outgrown().await.map(|()| false)?,
            Self::Serve => db.serve_stores(config).await.map(|()| false)?,
            Self::Losses => reminders::watch_losses(db, config).await.map(|()| false)?,
            Self::Survey => {
                let summary = reminders::survey(db, config).await?;
                latest.send_modify(|latest| latest.summary = summary);
                false
            }
        })
    }
}

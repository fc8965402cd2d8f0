//! The SQL statements of the chores, which are the periodic database jobs that the scheduler runs. A function that
//! takes a `limit` does only one batch of its job.

use super::statement::Only;
use super::stores::settings_of_stores;
use super::types::Interval;
use super::{Db, Result};
use crate::config::{Checks, Config};
use crate::model::OurLicenseId;
use jiff::Timestamp;
use std::time::Duration;

/// The result of a poll of the database, which says which chores (periodic database jobs) have work to do.
pub struct Due {
    pub now: Timestamp,
    pub leases: bool,
    pub webhooks: bool,
    pub reviews: bool,
    pub unmapped: bool,
    pub retries: bool,
    pub outgrown: bool,
    pub new_losses: bool,
    /// True if there is a gap now: no instance has recorded itself in the table `instances` for over three minutes.
    /// That happens, for example, after an outage of Postgres.
    pub gap: bool,
    /// The time from which later queries search for expired leases, for webhooks not yet recorded on their licenses,
    /// and for licenses whose `review_at` has come. The poll found no such work from before this time.
    pub low_water: Timestamp,
    pub unpublished: bool,
    pub head: i64,
    pub last_breaking: i32,
}

pub struct Reviewed {
    pub store: String,
    pub count: i64,
    pub changes: i64,
    pub locked_out: i64,
}

pub struct Rescheduled {
    pub more_after: Option<OurLicenseId>,
    pub skipped_some: bool,
}

from_row!(Due {
    now,
    leases,
    webhooks,
    reviews,
    unmapped,
    retries,
    outgrown,
    new_losses,
    gap,
    low_water,
    unpublished,
    head,
    last_breaking
});
from_row!(Reviewed { store, count, changes, locked_out });
from_row!(Rescheduled { more_after, skipped_some });

impl Db {
    pub async fn chores_due(&self, checks: &Checks, low_water: Timestamp) -> Result<Due> {
        self.one(sql!(Durable, "reports/chores_due", recording_delay = Interval(checks.poll_interval()), low_water))
            .await
    }

    pub async fn analyze_outgrown(&self) -> Result<()> {
        self.run(sql!(Unflushed, "schema/analyze_outgrown")).await
    }

    /// Takes one batch of new webhooks, and stores each webhook's time on the licenses that it names, so that their
    /// follow-up checks are scheduled. Returns the number of webhooks or of licenses that were updated, whichever is
    /// larger.
    pub async fn record_webhooks(&self, limit: i64, low_water: Timestamp, checks: &Checks) -> Result<i64> {
        // Skip webhooks that are younger than `delay`. The check that a webhook causes usually saves its verdict within
        // `delay`, so this statement rarely locks a license that the check is about to write.
        let delay = Interval(checks.poll_interval());
        self.value(sql!(Unflushed, "inbox/record_webhooks", limit, low_water, delay)).await
    }

    pub async fn review(&self, limit: i64, low_water: Timestamp) -> Result<Vec<Reviewed>> {
        self.all(sql!(Durable, "licenses/review", limit, low_water)).await
    }

    pub async fn record_unmapped(&self, checks: &Checks) -> Result<()> {
        self.run(sql!(Unflushed, "inbox/record_unmapped", sweep_interval = Interval(checks.sweep_interval))).await
    }

    /// Queues one batch of the checks that follow an unmapped event. An unmapped event is a webhook that could not be
    /// matched to a license with certainty. It may be about any license of its store that lacks a confirmed id of the
    /// kind that the webhook names, so those licenses are checked. A license is skipped if its verdict is at least
    /// `settle` newer than the event. Returns the store whose checks were queued, or `None` if no such checks are due.
    pub async fn check_for_unmapped(&self, limit: i64, checks: &Checks) -> Result<Option<String>> {
        let [settle, sweep_interval] = [checks.settle, checks.sweep_interval].map(Interval);
        let queued = self.first(sql!(Durable, "inbox/check_for_unmapped", limit, settle, sweep_interval)).await?;
        Ok(queued.map(|Only(store)| store))
    }

    pub async fn retry_backed_off(&self, limit: i64) -> Result<i64> {
        self.value(sql!(Durable, "inbox/retry_backed_off", limit)).await
    }

    pub async fn reschedule(&self, config: &Config, after: OurLicenseId, limit: i64) -> Result<Rescheduled> {
        let (settings, interval) = (settings_of_stores(config), Interval(config.checks.sweep_interval));
        self.one(sql!(Durable, "licenses/reschedule", settings, interval, after, limit)).await
    }

    pub async fn mend_future_times(&self, limit: i64, lease: Duration) -> Result<i64> {
        self.value(sql!(Request, "clock/mend_future_times", limit, lease = Interval(lease))).await
    }

    pub async fn prune_events(&self, retention: Duration, for_background: Duration, limit: i64) -> Result<i64> {
        let (retention, background_retention) = (Interval(retention), Interval(for_background));
        self.value(sql!(Unflushed, "inbox/prune", retention, background_retention, limit)).await
    }

    pub async fn prune_audit(&self, retention: Duration, limit: i64) -> Result<i64> {
        self.value(sql!(Unflushed, "reports/prune", retention = Interval(retention), limit)).await
    }

    pub async fn prune_changes(&self, retention: Duration, limit: i64) -> Result<i64> {
        self.value(sql!(Unflushed, "feed/prune", retention = Interval(retention), limit)).await
    }

    /// Returns those of `stores` for which `alert` should be raised now, because no instance has raised it within the
    /// last `quiet`. Also records the alert as raised for those stores, so that other instances do not repeat it.
    pub async fn take_reminders(&self, stores: Vec<&str>, alert: &str, quiet: Duration) -> Result<Vec<String>> {
        let due =
            self.all(sql!(Unflushed, "reports/take_reminders_if_due", stores, alert, quiet = Interval(quiet))).await?;
        Ok(due.into_iter().map(|Only(store)| store).collect())
    }
}

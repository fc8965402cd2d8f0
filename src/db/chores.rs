//! The work that time makes. Each call does one bounded batch.

use super::statement::Only;
use super::types::Interval;
use super::{Db, Result};
use crate::checking::schedule::SPREAD;
use crate::model::LicenseNumber;
use jiff::Timestamp;
use std::time::Duration;

/// Which chores have something to do.
pub struct Due {
    pub now: Timestamp,
    pub leases: bool,
    pub reviews: bool,
    pub outgrown: bool,
    pub many_losses: bool,
    /// No lease or review that is due is older.
    pub low_water: Timestamp,
    pub unpublished: bool,
    pub head: i64,
    pub read_only: bool,
    pub last_breaking: i32,
}

pub struct Reviewed {
    pub store: String,
    pub count: i64,
    pub changes: i64,
    pub locked_out: i64,
}

pub struct Rescheduled {
    pub more_after: Option<LicenseNumber>,
    pub skipped_some: bool,
}

from_row!(Due { now, leases, reviews, outgrown, many_losses, low_water, unpublished, head, read_only, last_breaking });
from_row!(Reviewed { store, count, changes, locked_out });
from_row!(Rescheduled { more_after, skipped_some });

impl Db {
    pub async fn chores_due(&self, lease: Duration, low_water: Timestamp) -> Result<Due> {
        self.one(sql!(Unflushed, "reports/chores_due", lease = Interval(lease), low_water)).await
    }

    pub async fn analyze_outgrown(&self) -> Result<()> {
        self.run(sql!(Unflushed, "schema/analyze_outgrown")).await
    }

    pub async fn review(&self, limit: i64, low_water: Timestamp, heal: Duration) -> Result<Vec<Reviewed>> {
        self.all(sql!(Durable, "licenses/review", limit, low_water, heal = Interval(heal))).await
    }

    pub async fn reschedule(
        &self,
        stores: Vec<&str>,
        interval: Duration,
        after: LicenseNumber,
        limit: i64,
    ) -> Result<Rescheduled> {
        let interval = Interval(interval);
        self.one(sql!(Durable, "licenses/reschedule", stores, interval, spread = SPREAD, after, limit)).await
    }

    pub async fn release_from_future(&self, step_seen: bool, limit: i64) -> Result<i64> {
        self.value(sql!(Durable, "inbox/release_from_future", step_seen, limit)).await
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

    /// Of these stores, the ones that no instance has raised this alert about for `quiet`.
    pub async fn take_reminders(&self, stores: Vec<&str>, alert: &str, quiet: Duration) -> Result<Vec<String>> {
        let due =
            self.all(sql!(Unflushed, "reports/take_reminders_if_due", stores, alert, quiet = Interval(quiet))).await?;
        Ok(due.into_iter().map(|Only(store)| store).collect())
    }
}

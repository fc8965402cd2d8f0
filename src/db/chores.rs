//! The work that time makes. Each call does one bounded batch.

use super::statement::{Interval, Only};
use super::{Db, Result};
use jiff::Timestamp;
use std::time::Duration;

/// Which chores have something to do.
pub struct Due {
    pub leases: bool,
    pub settles: bool,
    /// No lease or settle that is due is older.
    pub low_water: Timestamp,
    pub sweeps: bool,
    pub reviews: bool,
    pub unmapped: bool,
    pub unpublished: bool,
    pub head: i64,
    pub read_only: bool,
    pub last_breaking: i32,
}

pub struct StoreCount {
    pub store: String,
    pub count: i64,
}

pub struct Reviewed {
    pub store: String,
    pub count: i64,
    pub locked_out: i64,
}

from_row!(Due { leases, settles, low_water, sweeps, reviews, unmapped, unpublished, head, read_only, last_breaking });
from_row!(StoreCount { store, count });
from_row!(Reviewed { store, count, locked_out });

impl Db {
    pub async fn chores_due(&self, unmapped_rest: Duration, low_water: Timestamp) -> Result<Due> {
        self.one(sql!(Repeatable, "chores_due"), &[&Interval(unmapped_rest), &low_water]).await
    }

    pub async fn enqueue_due_settles(
        &self,
        limit: i64,
        settle: Duration,
        low_water: Timestamp,
    ) -> Result<Vec<StoreCount>> {
        self.all(sql!(Repeatable, "enqueue_due_settles"), &[&limit, &Interval(settle), &low_water]).await
    }

    pub async fn enqueue_due_sweeps(&self, limit: i64) -> Result<Vec<StoreCount>> {
        self.all(sql!(Repeatable, "enqueue_due_sweeps"), &[&limit]).await
    }

    pub async fn review_lapses(&self, limit: i64) -> Result<Vec<Reviewed>> {
        self.all(sql!(Durable, "review_lapses"), &[&limit]).await
    }

    /// Begins the passes that have had their rest, and does one page of one.
    pub async fn bring_forward_unmapped(&self, rest: Duration, limit: i64, settle: Duration) -> Result<()> {
        self.run(sql!(Repeatable, "begin_bringing_forward"), &[&Interval(rest)]).await?;
        self.run(sql!(Repeatable, "bring_forward_unmapped"), &[&limit, &Interval(settle)]).await
    }

    pub async fn prune(&self, retention: Duration, for_background: Duration, limit: i64) -> Result<i64> {
        let Only(pruned) =
            self.one(sql!(Repeatable, "prune"), &[&Interval(retention), &Interval(for_background), &limit]).await?;
        Ok(pruned)
    }

    /// Of these stores, the ones that no instance has raised this alert about for `quiet`.
    pub async fn take_reminders(&self, stores: Vec<&str>, alert: &str, quiet: Duration) -> Result<Vec<String>> {
        let due = self.all(sql!(Repeatable, "take_reminders_if_due"), &[&stores, &alert, &Interval(quiet)]).await?;
        Ok(due.into_iter().map(|Only(store)| store).collect())
    }
}

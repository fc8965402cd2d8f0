//! What checks read from the license cache and write to it.

use super::statement::{FromRow, Interval, column, field};
use super::{Db, Result};
use crate::policy::schedule::{NextCheck, Standing};
use crate::woonoow::{answer::Verdict, client::Question};
use jiff::Timestamp;
use std::time::Duration;
use tokio_postgres::Row;

/// A license, as a check needs to know it.
#[derive(Clone, Default)]
pub struct Subject {
    pub id: i64,
    pub generation: i32,
    pub question: Question,
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
    pub standing: Standing,
    pub verified_at: Option<Timestamp>,
    pub settle_at: Option<Timestamp>,
}

from_row!(Standing { valid, expires_at, doubtful_since });

impl FromRow for Subject {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            id: field(row, "id")?,
            generation: field(row, "generation")?,
            question: Question {
                license_key: field::<&str>(row, "license_key")?.into(),
                client_domain: field(row, "client_domain")?,
                installation_id: field(row, "installation_id")?,
            },
            license_id: field(row, "license_id")?,
            subscription_id: field(row, "subscription_id")?,
            standing: Standing::from_row(row)?,
            verified_at: field(row, "verified_at")?,
            settle_at: field(row, "settle_at")?,
        })
    }
}

/// What a check found: a [`Verdict`] with its next check, or the cause of there being none.
pub struct Finding<T> {
    pub license: i64,
    pub generation: i32,
    pub began: Timestamp,
    pub answer: Option<String>,
    /// The inbox row that asked, and its source.
    pub inbox_id: Option<i64>,
    pub source: String,
    pub found: T,
}

pub type Decided = Finding<(Verdict, NextCheck)>;

impl Finding<()> {
    pub fn of<T>(self, found: T) -> Finding<T> {
        let Self { license, generation, began, answer, inbox_id, source, .. } = self;
        Finding { license, generation, began, answer, inbox_id, source, found }
    }
}

/// One more check is owed, beginning no sooner than `at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Settle {
    pub at: Timestamp,
    pub inbox_id: i64,
}

#[derive(Debug, Default, PartialEq)]
pub struct LearnedIds {
    pub license_id: Option<i64>,
    pub subscription_id: Option<i64>,
}

pub struct StoredVerdict {
    pub id: i64,
    pub license_id: Option<i64>,
    pub valid: bool,
    pub store_status: Option<String>,
    pub source: String,
    pub changed: bool,
    pub had_verdict: bool,
}

from_row!(StoredVerdict { id, license_id, valid, store_status, source, changed, had_verdict });

impl Db {
    /// Takes each license at most once, and returns the verdicts that passed the fence.
    pub async fn store_verdicts(
        &self,
        store: &str,
        grace: Option<Duration>,
        rows: &[(&Decided, Option<Settle>)],
    ) -> Result<Vec<StoredVerdict>> {
        self.all(
            sql!(Durable, "store_verdicts_if_newest"),
            &[
                &store,
                &grace.map(Interval),
                &column(rows, |(check, _)| check.license),
                &column(rows, |(check, _)| check.generation),
                &column(rows, |(check, _)| check.began),
                &column(rows, |(check, _)| check.found.0.valid),
                &column(rows, |(check, _)| check.found.0.store_status.as_deref()),
                &column(rows, |(check, _)| check.found.0.expires_at),
                &column(rows, |(check, _)| check.found.0.entitlements.as_str()),
                &column(rows, |(check, _)| check.answer.as_deref()),
                &column(rows, |(check, _)| check.found.1.doubtful_since),
                &column(rows, |(check, _)| check.found.1.at),
                &column(rows, |(check, _)| check.found.1.source),
                &column(rows, |(_, settle)| settle.map(|settle| settle.at)),
                &column(rows, |(_, settle)| settle.map(|settle| settle.inbox_id)),
                &column(rows, |(check, _)| check.inbox_id),
                &column(rows, |(check, _)| check.source.as_str()),
            ],
        )
        .await
    }

    pub async fn store_faults(&self, store: &str, rows: &[&Finding<String>]) -> Result<()> {
        self.run(
            sql!(Repeatable, "store_faults_if_newest"),
            &[
                &store,
                &column(rows, |check| check.license),
                &column(rows, |check| check.generation),
                &column(rows, |check| check.began),
                &column(rows, |check| check.found.as_str()),
                &column(rows, |check| check.answer.as_deref()),
                &column(rows, |check| check.inbox_id),
            ],
        )
        .await
    }

    pub async fn request_settles(&self, rows: &[(&i64, &Settle)]) -> Result<()> {
        let (times, events) = (column(rows, |(_, settle)| settle.at), column(rows, |(_, settle)| settle.inbox_id));
        self.run(sql!(Durable, "request_settles_if_later"), &[&column(rows, |(id, _)| **id), &times, &events]).await
    }

    pub async fn learn_ids(&self, store: &str, rows: &[(&i64, &LearnedIds)]) -> Result<()> {
        let licenses = column(rows, |(_, learned)| learned.license_id);
        let subscriptions = column(rows, |(_, learned)| learned.subscription_id);
        self.run(
            sql!(Durable, "learn_ids_if_missing"),
            &[&store, &column(rows, |(id, _)| **id), &licenses, &subscriptions],
        )
        .await
    }

    /// None when the denial may be believed as it is.
    pub async fn take_controls(&self, store: &str, denied: i64, began: Timestamp, limit: i64) -> Result<Vec<Subject>> {
        self.all(sql!(Repeatable, "take_controls"), &[&store, &denied, &began, &limit]).await
    }

    pub async fn license_to_probe(&self, store: &str, license: Option<i64>) -> Result<Option<Subject>> {
        self.first(sql!(Request, "license_to_probe"), &[&store, &license]).await
    }
}

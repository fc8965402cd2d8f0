//! What checks read about licenses, and write. No write waits for a license's lock: each says if it was busy.

use super::statement::{FromRow, column, field};
use super::types::Interval;
use super::{Db, DbError, Result};
use crate::checking::SWEEP_SPREAD;
use crate::checking::check::LICENSES_A_PROBE;
use crate::checking::finding::{LicenseToCheck, Report, RetryAfter};
use crate::config::Checks;
use crate::model::{Cause, EventNumber, Fate, LicenseId, LicenseNumber, SubscriptionId};
use crate::woonoow::client::Question;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::rc::Rc;
use tokio_postgres::Row;

const SEATS_A_PAGE: usize = 1000;

#[derive(Clone, Copy)]
pub struct Saved {
    pub fate: Fate,
    pub changed: bool,
    pub at: Timestamp,
}

pub struct Seat {
    pub license: LicenseNumber,
    pub verified_at: Option<Timestamp>,
}

pub struct SeatPage {
    pub seats: Vec<Seat>,
    pub more_after: Option<LicenseNumber>,
}

from_row!(Saved { fate, changed, at });
from_row!(Seat { license, verified_at });
from_row!(Question { client_domain, installation_id; |row| license_key: field::<&str>(row, "license_key")?.into() });
from_row!(LicenseToCheck {
    id, generation, license_id, subscription_id, valid, verified_at, webhook_at, first_denied_at, last_error, retry_at;
    |row| question: Question::from_row(row)?, new_key: new_key(row)?
});

fn new_key(row: &Row) -> Result<Option<Question>> {
    let with = |key: &str| Ok(Question { license_key: key.into(), ..Question::from_row(row)? });
    field::<Option<&str>>(row, "new_key")?.map(with).transpose()
}

/// A report as `store_verdicts` and `store_faults` read it.
#[derive(Serialize)]
struct Record<'a> {
    license: LicenseNumber,
    generation: i32,
    was_valid: bool,
    began: Timestamp,
    answer: Option<&'a str>,
    inactive: bool,
    event: Option<EventNumber>,
    cause: Cause,
    webhook_at: Option<Timestamp>,
    #[serde(flatten)]
    result: RecordedResult<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum RecordedResult<'a> {
    Verdict { valid: bool, store_status: Option<&'a str>, expires_at: Option<Timestamp>, entitlements: &'a RawValue },
    Fault { error: &'a str, retry_at: Option<Timestamp>, denied_at: Option<Timestamp> },
}

fn record(report: &Report) -> serde_json::Result<Record<'_>> {
    let &Report { license, generation, was_valid, event, cause, webhook_at, ref finding } = report;
    let result = match &finding.result {
        Ok(verdict) => RecordedResult::Verdict {
            valid: verdict.valid,
            store_status: verdict.store_status.as_deref(),
            expires_at: verdict.expires_at,
            entitlements: serde_json::from_str(&verdict.entitlements)?,
        },
        Err(fault) => RecordedResult::Fault {
            error: &fault.cause,
            retry_at: if let RetryAfter::Backoff { not_before } = fault.retry { Some(not_before) } else { None },
            denied_at: fault.denied_at,
        },
    };
    let (began, answer, inactive) = (finding.began, finding.answer.as_deref(), finding.may_need_activation);
    Ok(Record { license, generation, was_valid, began, answer, inactive, event, cause, webhook_at, result })
}

fn records(reports: &[&Report]) -> Result<String> {
    let records = reports.iter().map(|report| record(report)).collect::<serde_json::Result<Vec<_>>>();
    records.and_then(|records| serde_json::to_string(&records)).map_err(|error| DbError::Refused(error.to_string()))
}

impl Db {
    /// In the order given. A license that has been removed is `None`.
    pub async fn licenses_to_check(&self, ids: &[LicenseNumber]) -> Result<Vec<Option<LicenseToCheck>>> {
        let found: Vec<LicenseToCheck> = self.all(sql!(Alone, "licenses/to_check", licenses = ids.to_vec())).await?;
        let found: HashMap<_, _> = found.iter().map(|license| (license.id, license)).collect();
        Ok(ids.iter().map(|id| found.get(id).copied().cloned()).collect())
    }

    pub async fn seats(&self, store: &str, subscription: SubscriptionId, after: LicenseNumber) -> Result<SeatPage> {
        let limit = SEATS_A_PAGE as i64;
        let seats: Vec<Seat> =
            self.all(sql!(Unflushed, "inbox/subscription_page", store, subscription, after, limit)).await?;
        Ok(SeatPage { more_after: seats.get(SEATS_A_PAGE - 1).map(|last| last.license), seats })
    }

    pub async fn licenses_to_probe(
        &self,
        store: &str,
        suspect: Option<&LicenseToCheck>,
        last_found: Option<LicenseNumber>,
    ) -> Result<Vec<LicenseToCheck>> {
        let (subscription, suspect) = (suspect.and_then(|it| it.subscription_id), suspect.map(|it| it.id));
        self.all(sql!(
            Unflushed,
            "licenses/to_probe",
            store,
            suspect,
            subscription,
            last_found,
            limit = LICENSES_A_PROBE
        ))
        .await
    }

    /// The given license, or else one that the store ought to call valid.
    pub async fn license_to_ask_about(
        &self,
        store: &str,
        license: Option<LicenseNumber>,
    ) -> Result<Option<LicenseToCheck>> {
        self.first(sql!(Request, "licenses/to_ask_about", store, license)).await
    }

    /// Returns what became of each, in order. A license that has been removed makes its report void.
    pub async fn store_reports(&self, store: &str, checks: &Checks, reports: &[Rc<Report>]) -> Result<Vec<Saved>> {
        // A statement takes each license once, so a second report about one waits as if the license were locked.
        let firsts: HashMap<_, _> = reports.iter().rev().map(|report| (report.license, report)).collect();
        let (verdicts, faults): (Vec<&Report>, Vec<_>) =
            firsts.values().map(|report| &***report).partition(|report| report.finding.result.is_ok());
        let mut rows = Vec::new();
        if !verdicts.is_empty() {
            rows = self
                .rows(sql!(
                    Durable,
                    "licenses/store_verdicts",
                    store,
                    licenses = column(&verdicts, |report| report.license),
                    verdicts = records(&verdicts)?,
                    grace = checks.grace.map(Interval),
                    settle = Interval(checks.settle),
                    sweep_interval = Interval(checks.sweep_interval),
                    spread = SWEEP_SPREAD,
                ))
                .await?;
        }
        if !faults.is_empty() {
            let (licenses, review_interval) =
                (column(&faults, |report| report.license), Interval(checks.review_interval()));
            let faults = records(&faults)?;
            rows.extend(
                self.rows(sql!(Durable, "licenses/store_faults", store, licenses, faults, review_interval)).await?,
            );
        }
        let saved = rows.iter().map(|row| Ok((field(row, "license")?, Saved::from_row(row)?)));
        let saved = saved.collect::<Result<HashMap<LicenseNumber, _>>>()?;
        let unsaved = |fate| Saved { fate, changed: false, at: Timestamp::MIN };
        let result = |report: &Rc<Report>| match saved.get(&report.license) {
            Some(saved) if Rc::ptr_eq(firsts[&report.license], report) => *saved,
            Some(_) => unsaved(Fate::Busy),
            None => unsaved(Fate::Void),
        };
        Ok(reports.iter().map(result).collect())
    }

    /// This and the next return false if the license was busy.
    pub async fn store_new_key(&self, license: &LicenseToCheck, accepted: bool) -> Result<bool> {
        self.value(sql!(
            Durable,
            "licenses/store_new_key",
            license = license.id,
            generation = license.generation,
            accepted
        ))
        .await
    }

    pub async fn learn_ids(
        &self,
        license: LicenseNumber,
        license_id: Option<LicenseId>,
        subscription_id: Option<SubscriptionId>,
        by_renewal: bool,
    ) -> Result<bool> {
        self.value(sql!(Durable, "licenses/learn_ids", license, license_id, subscription_id, by_renewal)).await
    }
}

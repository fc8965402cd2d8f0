//! Runs the statements that load licenses for a check and store the check's result. If another transaction has locked a
//! license, a write does not wait for the lock. The write reports instead that the license was busy, so that the caller
//! can try again.

use super::statement::{FromRow, Statement, column, field};
use super::types::Interval;
use super::{Db, DbError, Result};
use crate::checking::finding::{Call, LicenseToCheck, Report, WantedIdentity};
use crate::checking::probe::LICENSES_PER_PROBE;
use crate::config::{Checks, Store};
use crate::model::{Action, Cause, OurEventId, OurLicenseId, StoreLicenseId, SubscriptionId, WriteResult};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::rc::Rc;
use tokio_postgres::Row;

const SEATS_PER_PAGE: usize = 1000;

#[derive(Clone, Copy)]
pub struct Saved {
    pub write_result: WriteResult,
    pub changed: bool,
    pub at: Timestamp,
}

pub struct Seat {
    pub license: OurLicenseId,
    pub verified_at: Option<Timestamp>,
}

pub struct SeatPage {
    pub seats: Vec<Seat>,
    pub more_after: Option<OurLicenseId>,
}

from_row!(Saved { write_result, changed, at });
from_row!(Seat { license, verified_at });

fn license_to_check(row: &Row, store: &Store) -> Result<LicenseToCheck> {
    let text = |name| field::<Option<&str>>(row, name);
    let (key, new_key) = (field(row, "license_key")?, text("new_key")?);
    let (own_domain, own_installation_id) = (text("client_domain")?, text("installation_id")?);
    let wanted = store.client.identity(new_key.unwrap_or(key), own_domain, own_installation_id);
    let identity = match field(row, "was_ever_valid")? {
        true => store.client.identity(key, text("working_domain")?, text("working_installation_id")?),
        false => store.client.identity(key, own_domain, own_installation_id),
    };
    let (new_domain, new_installation_id) =
        (wanted.client_domain != identity.client_domain, wanted.installation_id != identity.installation_id);
    let wanted = WantedIdentity {
        identity: wanted,
        has_new_key: new_key.is_some(),
        by_settings: new_domain && own_domain.is_none() || new_installation_id && own_installation_id.is_none(),
    };
    Ok(LicenseToCheck {
        identity,
        wanted: (wanted.has_new_key || new_domain || new_installation_id).then_some(wanted),
        id: field(row, "id")?,
        generation: field(row, "generation")?,
        is_owed_activation: field(row, "is_owed_activation")?,
        key_state: field(row, "key_state")?,
        license_id: field(row, "license_id")?,
        license_id_confirmed: field(row, "license_id_confirmed")?,
        subscription_id: field(row, "subscription_id")?,
        subscription_id_confirmed: field(row, "subscription_id_confirmed")?,
        valid: field(row, "valid")?,
        verified_at: field(row, "verified_at")?,
        change_reported_at: field(row, "change_reported_at")?,
        first_denied_at: field(row, "first_denied_at")?,
        last_error: field(row, "last_error")?,
        retry_at: field(row, "retry_at")?,
    })
}

/// The result of one check (a `Report`), in the JSON form that the SQL functions `store_verdicts` and `store_faults`
/// read.
#[derive(Serialize)]
struct ReportRecord<'a> {
    license: OurLicenseId,
    generation: i32,
    was_valid: bool,
    began: Timestamp,
    answer: Option<&'a str>,
    inactive: bool,
    event: OurEventId,
    cause: Cause,
    client_domain: &'a str,
    installation_id: &'a str,
    is_wanted: bool,
    #[serde(flatten)]
    result: RecordedResult<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum RecordedResult<'a> {
    Verdict {
        valid: bool,
        bare: bool,
        doubted: bool,
        store_status: Option<&'a str>,
        expires_at: Option<Timestamp>,
        entitlements: &'a RawValue,
        product: Option<&'a str>,
        store_message: Option<&'a str>,
    },
    Fault {
        error: &'a str,
        retry_at: Option<Timestamp>,
        denied_at: Option<Timestamp>,
    },
}

fn record(report: &Report) -> serde_json::Result<ReportRecord<'_>> {
    let &Report { license, generation, was_valid, ref identity, is_wanted, event, cause, ref finding, .. } = report;
    let result = match &finding.result {
        Ok(verdict) => RecordedResult::Verdict {
            valid: verdict.valid,
            bare: verdict.bare,
            doubted: finding.doubted,
            store_status: verdict.store_status.as_deref(),
            expires_at: verdict.expires_at,
            product: verdict.product.as_deref(),
            store_message: verdict.message.as_deref(),
            entitlements: serde_json::from_str(&verdict.entitlements)?,
        },
        Err(fault) => {
            RecordedResult::Fault { error: &fault.cause, retry_at: fault.retry_at, denied_at: fault.denied_at }
        }
    };
    let (began, answer, inactive) = (finding.began, finding.answer.as_deref(), finding.may_need_activation);
    Ok(ReportRecord {
        license,
        generation,
        was_valid,
        began,
        answer,
        inactive,
        event,
        cause,
        client_domain: &identity.client_domain,
        installation_id: &identity.installation_id,
        is_wanted,
        result,
    })
}

fn records(reports: &[&Report]) -> Result<String> {
    let records = reports.iter().map(|report| record(report)).collect::<serde_json::Result<Vec<_>>>();
    records.and_then(|records| serde_json::to_string(&records)).map_err(|error| DbError::Refused(error.to_string()))
}

impl Db {
    /// Returns the licenses in the order of `ids`, with `None` for a license that has been removed.
    pub async fn licenses_to_check(&self, store: &Store, ids: &[OurLicenseId]) -> Result<Vec<Option<LicenseToCheck>>> {
        let found = self.to_check(store, sql!(Alone, "licenses/to_check", licenses = ids.to_vec())).await?;
        let found: HashMap<_, _> = found.iter().map(|license| (license.id, license)).collect();
        Ok(ids.iter().map(|id| found.get(id).copied().cloned()).collect())
    }

    pub async fn seats(&self, store: &str, subscription: SubscriptionId, after: OurLicenseId) -> Result<SeatPage> {
        let limit = SEATS_PER_PAGE as i64;
        let seats: Vec<Seat> =
            self.all(sql!(Unflushed, "inbox/subscription_page", store, subscription, after, limit)).await?;
        Ok(SeatPage { more_after: seats.get(SEATS_PER_PAGE - 1).map(|last| last.license), seats })
    }

    pub async fn licenses_to_probe(
        &self,
        store: &Store,
        suspect: Option<&LicenseToCheck>,
        last_found: Option<OurLicenseId>,
    ) -> Result<Vec<LicenseToCheck>> {
        let (subscription, suspect) = (suspect.and_then(|it| it.subscription_id), suspect.map(|it| it.id));
        self.to_check(
            store,
            sql!(
                Unflushed,
                "licenses/to_probe",
                store = &*store.id,
                suspect,
                subscription,
                last_found,
                limit = LICENSES_PER_PROBE
            ),
        )
        .await
    }

    /// Returns the given license, if it belongs to `store`. If `license` is `None`, returns the store's valid license
    /// with the lowest id, or its license with the lowest id if none is valid.
    pub async fn license_to_ask_about(
        &self,
        store: &Store,
        license: Option<OurLicenseId>,
    ) -> Result<Option<LicenseToCheck>> {
        Ok(self.to_check(store, sql!(Request, "licenses/to_ask_about", store = &*store.id, license)).await?.pop())
    }

    async fn to_check(&self, store: &Store, statement: Statement<'_>) -> Result<Vec<LicenseToCheck>> {
        self.rows(statement).await?.iter().map(|row| license_to_check(row, store)).collect()
    }

    /// Stores the results of checks. Returns one `Saved` for each `Report`, in the same order, which says whether the
    /// report was written. A report about a license that has been removed gets `WriteResult::Void`.
    pub async fn store_reports(&self, store: &str, checks: &Checks, reports: &[Rc<Report>]) -> Result<Vec<Saved>> {
        // One SQL statement can update each license only once, so only the first report about each license is sent. Any
        // further report about that license gets `WriteResult::Busy`, which makes its caller try again.
        let firsts: HashMap<_, _> = reports.iter().rev().map(|report| (report.license, report)).collect();
        let (verdicts, faults): (Vec<&Report>, Vec<_>) =
            firsts.values().map(|report| &***report).partition(|report| report.finding.result.is_ok());
        let [settle, backoff_base, sweep_interval] =
            [checks.settle, checks.backoff_base, checks.sweep_interval].map(Interval);
        let mut rows = Vec::new();
        if !verdicts.is_empty() {
            let (licenses, verdicts) = (column(&verdicts, |report| report.license), records(&verdicts)?);
            let grace = checks.grace.map(Interval);
            rows = self
                .rows(sql!(
                    Durable,
                    "licenses/store_verdicts",
                    store,
                    licenses,
                    verdicts,
                    grace,
                    settle,
                    sweep_interval
                ))
                .await?;
        }
        if !faults.is_empty() {
            let (licenses, faults) = (column(&faults, |report| report.license), records(&faults)?);
            let stored = self
                .rows(sql!(
                    Durable,
                    "licenses/store_faults",
                    store,
                    licenses,
                    faults,
                    settle,
                    backoff_base,
                    sweep_interval
                ))
                .await?;
            rows.extend(stored);
        }
        let saved = rows.iter().map(|row| Ok((field(row, "license")?, Saved::from_row(row)?)));
        let saved = saved.collect::<Result<HashMap<OurLicenseId, _>>>()?;
        let unsaved = |write_result| Saved { write_result, changed: false, at: Timestamp::MIN };
        let result = |report: &Rc<Report>| match saved.get(&report.license) {
            Some(saved) if Rc::ptr_eq(firsts[&report.license], report) => *saved,
            Some(_) => unsaved(WriteResult::Busy),
            None => unsaved(WriteResult::Void),
        };
        Ok(reports.iter().map(result).collect())
    }

    /// Replaces a license's key with the new key that was registered for the license, once the store has called the new
    /// key valid. If another license has that key by now, the new key is dropped instead. Returns false if another
    /// transaction holds a lock that is needed, so that the caller can try again. A false from `refuse_identity` or
    /// `learn_ids` means the same.
    pub async fn accept_new_key(&self, license: &LicenseToCheck) -> Result<bool> {
        self.value(sql!(Durable, "licenses/accept_new_key", license = license.id, generation = license.generation))
            .await
    }

    pub async fn refuse_identity(&self, license: &LicenseToCheck, answer: &Call) -> Result<bool> {
        let is = |so: fn(&WantedIdentity) -> bool| license.wanted.as_ref().is_some_and(so);
        self.value(sql!(
            Durable,
            "licenses/refuse_identity",
            license = license.id,
            generation = license.generation,
            began = answer.began,
            action = if is(|wanted| wanted.has_new_key) { Action::KeyRefused } else { Action::IdentityRefused },
            by_settings = is(|wanted| wanted.by_settings),
            inactive = answer.may_need_activation(),
        ))
        .await
    }

    pub async fn learn_ids(
        &self,
        license: OurLicenseId,
        license_id: Option<StoreLicenseId>,
        subscription_id: Option<SubscriptionId>,
        by_renewal: bool,
    ) -> Result<bool> {
        self.value(sql!(Durable, "licenses/learn_ids", license, license_id, subscription_id, by_renewal)).await
    }
}

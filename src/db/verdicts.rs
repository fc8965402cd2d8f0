//! What checks read about licenses, and write. No write waits for a lock: each says which licenses were busy.

use super::statement::{FromRow, Only, Statement, column, field};
use super::types::Interval;
use super::{Db, Result};
use crate::checking::batch::{Batch, NamedIds};
use crate::checking::check::{Controls, LicenseToCheck, MAX_CONTROLS};
use crate::checking::checker::ControlsWanted;
use crate::checking::schedule::LastVerdict;
use crate::config::Checks;
use crate::model::{Fate, LicenseNumber};
use crate::woonoow::client::Question;
use std::time::Duration;
use tokio_postgres::Row;

pub struct WrittenVerdict {
    pub license: LicenseNumber,
    pub fate: Fate,
    pub changed: bool,
    pub had_verdict: bool,
}

from_row!(WrittenVerdict { license, fate, changed, had_verdict });
from_row!(LastVerdict { valid, expires_at, doubtful_since });
from_row!(Question { client_domain, installation_id; |row| license_key: field::<&str>(row, "license_key")?.into() });
from_row!(LicenseToCheck {
    id, generation, ids_version, license_id, subscription_id, verified_at, webhook_at, first_denied_at, failing;
    |row| question: Question::from_row(row)?, last: LastVerdict::from_row(row)?, new_key: new_key(row)?
});

fn new_key(row: &Row) -> Result<Option<Question>> {
    let with = |key: &str| Ok(Question { license_key: key.into(), ..Question::from_row(row)? });
    field::<Option<&str>>(row, "new_key")?.map(with).transpose()
}

impl LicenseToCheck {
    /// From an outer join.
    pub(super) fn if_in(row: &Row) -> Result<Option<Self>> {
        field::<Option<LicenseNumber>>(row, "id")?.map(|_| Self::from_row(row)).transpose()
    }
}

impl Db {
    /// Says nothing of a license that has been removed.
    pub async fn store_verdicts(&self, store: &str, checks: &Checks, batch: &Batch) -> Result<Vec<WrittenVerdict>> {
        let found = || batch.verdicts.values();
        let webhooks = column(batch.verdicts.keys(), |license| batch.webhooks.get(license));
        self.all(sql!(
            Durable,
            "licenses/store_verdicts",
            store,
            grace = checks.grace.map(Interval),
            settle = Interval(checks.settle),
            licenses = column(batch.verdicts.keys(), |license| *license),
            generations = column(found(), |new| new.origin.generation),
            ids_versions = column(found(), |new| new.origin.ids_version),
            began_at = column(found(), |new| new.origin.began),
            valids = column(found(), |new| new.verdict.valid),
            store_statuses = column(found(), |new| new.verdict.store_status.as_deref()),
            expiries = column(found(), |new| new.verdict.expires_at),
            entitlements = column(found(), |new| new.verdict.entitlements.as_str()),
            answers = column(found(), |new| new.origin.answer.as_deref()),
            doubts = column(found(), |new| new.next.doubtful_since),
            next_checks = column(found(), |new| new.next.at),
            next_sources = column(found(), |new| new.next.source),
            webhook_times = column(&webhooks, |webhook| webhook.map(|webhook| webhook.at)),
            webhooks = column(&webhooks, |webhook| webhook.map(|webhook| webhook.event)),
            events = column(found(), |new| new.origin.event),
            causes = column(found(), |new| new.origin.cause),
            inactives = column(found(), |new| new.verdict.may_need_activation()),
        ))
        .await
    }

    pub async fn store_faults(&self, store: &str, batch: &Batch) -> Result<Vec<LicenseNumber>> {
        let found = || batch.faults.values();
        self.busy(sql!(
            Durable,
            "licenses/store_faults",
            store,
            licenses = column(batch.faults.keys(), |license| *license),
            generations = column(found(), |new| new.origin.generation),
            began_at = column(found(), |new| new.origin.began),
            causes = column(found(), |new| new.fault.cause.as_str()),
            answers = column(found(), |new| new.origin.answer.as_deref()),
            denials = column(found(), |new| new.fault.denied_at),
            inactives = column(found(), |new| new.fault.may_need_activation),
            retries = column(found(), |new| new.retry_in.map(Interval)),
            events = column(found(), |new| new.origin.event),
        ))
        .await
    }

    pub async fn store_new_keys(&self, store: &str, batch: &Batch) -> Result<Vec<LicenseNumber>> {
        let said = || batch.new_keys.values();
        self.busy(sql!(
            Durable,
            "licenses/store_new_keys",
            store,
            licenses = column(batch.new_keys.keys(), |license| *license),
            generations = column(said(), |said| said.generation),
            began_at = column(said(), |said| said.began),
            accepted = column(said(), |said| said.accepted),
            inactive = column(said(), |said| said.may_need_activation),
        ))
        .await
    }

    pub async fn schedule_settles(&self, settle: Duration, batch: &Batch) -> Result<Vec<LicenseNumber>> {
        self.busy(sql!(
            Durable,
            "licenses/schedule_settles",
            settle = Interval(settle),
            licenses = column(batch.webhooks.keys(), |license| *license),
            webhook_times = column(batch.webhooks.values(), |webhook| webhook.at),
            webhooks = column(batch.webhooks.values(), |webhook| webhook.event),
        ))
        .await
    }

    pub async fn learn_ids(&self, store: &str, named: &[NamedIds]) -> Result<Vec<LicenseNumber>> {
        self.busy(sql!(
            Durable,
            "licenses/learn_ids",
            store,
            licenses = column(named, |named| named.license),
            license_ids = column(named, |named| named.license_id),
            subscription_ids = column(named, |named| named.subscription_id),
            by_renewals = column(named, |named| named.by_renewal),
        ))
        .await
    }

    async fn busy(&self, statement: Statement<'_>) -> Result<Vec<LicenseNumber>> {
        Ok(self.all(statement).await?.into_iter().map(|Only(license)| license).collect())
    }

    pub async fn find_controls(&self, store: &str, wanted: &ControlsWanted) -> Result<Controls> {
        let ControlsWanted { ticket, from, just_valid } = wanted;
        let (license, limit) = (ticket.license, MAX_CONTROLS);
        let rows =
            self.rows(sql!(Unflushed, "licenses/find_controls", store, license, from, just_valid, limit)).await?;
        let Some(first) = rows.first() else { return Ok(Controls::default()) };
        Ok(Controls {
            was_valid: field(first, "was_valid")?,
            first_denied_at: field(first, "denied_before_at")?,
            distrusted_until: field(first, "distrusted_until")?,
            licenses: rows.iter().filter_map(|row| LicenseToCheck::if_in(row).transpose()).collect::<Result<_>>()?,
        })
    }

    pub async fn license_to_probe(
        &self,
        store: &str,
        license: Option<LicenseNumber>,
    ) -> Result<Option<LicenseToCheck>> {
        self.first(sql!(Request, "licenses/to_probe", store, license)).await
    }
}

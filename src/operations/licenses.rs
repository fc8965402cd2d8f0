//! Reading, checking, overriding and removing licenses.

use super::registration::{Awaited, license_key};
use super::{Operations, Page, Refusal, Result, STORY_LENGTH, invalid, line_of_text, page_size};
use crate::config::duration;
use crate::model::{AuditEntry, License, LicenseDetails, LicenseFilter, LicenseNumber, Reason, Selection};
use serde::Serialize;
use std::time::Duration;

pub const NO_SUCH_LICENSE: Refusal = Refusal::NotFound("no such license is registered; this is not a denial");
const LONGEST_OVERRIDE: Duration = Duration::from_secs(366 * 86_400);
const MAX_NOTE_BYTES: usize = 1000;

#[derive(Serialize)]
pub struct LicenseStory {
    #[serde(flatten)]
    pub license: License,
    #[serde(flatten)]
    pub details: LicenseDetails,
    pub explanation: String,
    /// Oldest first.
    pub timeline: Vec<AuditEntry>,
}

impl Operations {
    pub async fn license(&self, id: LicenseNumber) -> Result<License> {
        self.reads.license(id).await?.ok_or(NO_SUCH_LICENSE)
    }

    pub async fn license_story(&self, id: LicenseNumber) -> Result<LicenseStory> {
        let (license, details) = self.db.license_in_full(id).await?.ok_or(NO_SUCH_LICENSE)?;
        let timeline = self.db.license_timeline(id, STORY_LENGTH).await?;
        Ok(LicenseStory { explanation: explain(&license, &details), license, details, timeline })
    }

    /// In one store there is at most one.
    pub async fn licenses_with_key(&self, store: Option<&str>, key: &str) -> Result<Vec<License>> {
        self.known_store(store).await?;
        let ids = self.db.license_ids_by_key(store, &license_key(key)?).await?;
        Ok(self.db.licenses_by_id(ids).await?)
    }

    pub async fn list_licenses(&self, filter: &LicenseFilter) -> Result<Page<License>> {
        self.known_store(filter.store.as_deref()).await?;
        line_of_text("account", filter.account.as_deref(), MAX_NOTE_BYTES)?;
        let size = page_size(filter.limit)?;
        Ok(Page::new(self.db.list_licenses(filter, size + 1).await?, size, |license| license.id))
    }

    /// `force` believes a bare denial without a control check.
    pub async fn check(&self, id: LicenseNumber, force: bool) -> Result<Awaited> {
        let requested = self.db.request_checks(Some(id), None, force).await?;
        requested.at.map(|at| Awaited { id, since: Some(at) }).ok_or(NO_SUCH_LICENSE)
    }

    pub async fn check_stale(&self, store: &str, force: bool) -> Result<i64> {
        self.known_store(Some(store)).await?;
        Ok(self.db.request_checks(None, Some(store), force).await?.count)
    }

    /// Returns how many licenses it now allows.
    pub async fn set_override(&self, selection: &Selection<'_>, length: &str, note: &str) -> Result<i64> {
        let length = override_length("for", length)?;
        let note = line_of_text("note", Some(note), MAX_NOTE_BYTES)?
            .ok_or_else(|| invalid("note", "is empty; say why, for the audit trail"))?;
        if selection.id.is_none() && selection.reason.is_none() {
            return Err(invalid(
                "reason",
                "is missing; name one, such as grace_expired, so that denied licenses are not allowed by accident",
            ));
        }
        self.change_overrides(selection, Some((length, &note))).await
    }

    pub async fn clear_override(&self, selection: &Selection<'_>) -> Result<i64> {
        self.change_overrides(selection, None).await
    }

    async fn change_overrides(&self, selection: &Selection<'_>, grant: Option<(Duration, &str)>) -> Result<i64> {
        match selection.id {
            Some(id) => drop(self.license(id).await?),
            None => {
                self.known_store(Some(
                    selection.store.ok_or_else(|| invalid("store", "is missing; name a license or a store"))?,
                ))
                .await?
            }
        }
        Ok(self.db.set_overrides(selection, grant).await?)
    }

    pub async fn remove_license(&self, id: LicenseNumber) -> Result<()> {
        self.db.remove_license(id).await?.then_some(()).ok_or(NO_SUCH_LICENSE)
    }
}

pub(super) fn override_length(field: &str, text: &str) -> Result<Duration> {
    let length = duration::parse(text).map_err(|problem| invalid(field, problem))?;
    let allowed = !length.is_zero() && length <= LONGEST_OVERRIDE;
    allowed
        .then_some(length)
        .ok_or_else(|| invalid(field, "must be more than nothing and at most 366d, since every override expires"))
}

/// Why the customer has access or has none, in plain words.
fn explain(license: &License, details: &LicenseDetails) -> String {
    let status = license.store_status.as_deref().unwrap_or("valid");
    let obstacle = details
        .last_error
        .as_deref()
        .unwrap_or("its check has not run; see whether the store is paused, down or unserved");
    let mut words = match license.reason {
        Reason::Valid => format!("Has access: the store says it is {status}."),
        Reason::Grace => format!("Has access on its last verdict, while there is no newer one: {obstacle}."),
        Reason::GraceExpired => {
            format!("Locked out, though the store never denied it: grace ran out with no verdict: {obstacle}.")
        }
        Reason::Denied => format!("Locked out: the store denies it and says \"{status}\"."),
        Reason::Override if license.store_disagrees => {
            format!("Has access by an override, though the store says \"{status}\".")
        }
        Reason::Override => "Has access by an override.".to_owned(),
        Reason::Unverified => format!("No access yet, because the store has given no verdict: {obstacle}."),
    };
    let lacks_subscription = license.subscription_id.is_none() && license.has_subscription != Some(false);
    words.push_str(match (license.license_id, license.subscription_id) {
        (None, None) => " No webhook names it until its store ids are known, so it hears of changes late.",
        (None, Some(_)) => " Without its license_id, it hears of a renewal or a revocation late.",
        _ if lacks_subscription => " Without its subscription_id, it may hear of a cancellation late.",
        _ => "",
    });
    words
}

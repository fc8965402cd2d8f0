//! Implements the operations on registered licenses: looking them up, explaining their access, requesting checks and
//! removing them.

use super::registration::{Awaited, license_key};
use super::{
    MAX_FILTER_BYTES, Operations, Page, Refusal, Result, STORY_LENGTH, invalid, line_of_text, moment, page_size,
};
use crate::db::pages::Place;
use crate::db::selections::{CheckRequest, Selected};
use crate::model::{
    Action, AuditEntry, AuditFilter, Code, License, LicenseDetails, LicenseFilter, LossCount, NewKey, OurLicenseId,
    Reason, Selection, Source,
};
use crate::woonoow::answer::OTHER_PRODUCT;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub const NO_SUCH_LICENSE: Refusal =
    Refusal::Missing(Code::LicenseNotFound, "no such license is registered; this is not a denial");
/// The most entries in `LicensePage::losses`. Each entry counts the licenses that lost access in one hour with one
/// store status. Only the newest entries are returned. A license that lost access earlier still appears in the list of
/// licenses, but is not counted in any entry.
const MOST_LOSS_COUNTS: i64 = 200;

/// Which of a store's licenses to check, in the background. Without `all`, `reason` or `store_status`, the licenses
/// that are stale or due are checked.
#[derive(Default, Deserialize, IntoParams, clap::Args)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StoreCheck {
    /// Every license
    #[arg(long, requires = "store", conflicts_with = "id")]
    pub all: bool,
    /// The licenses that have this reason now
    #[arg(long, requires = "store", conflicts_with = "id")]
    pub reason: Option<Reason>,
    /// The licenses for which the store last gave this status
    #[arg(long, requires = "store", conflicts_with = "id", value_name = "STATUS")]
    pub store_status: Option<String>,
    /// Believe a bare denial without first probing the store with other licenses. The check is made even while the
    /// store is marked down. When you check a store, this is allowed only for the default selection: the licenses that
    /// are stale or due
    #[arg(long)]
    pub force: bool,
    /// Activate a key at the store if the store's answer shows that the key may need activating
    #[arg(long)]
    pub activate: bool,
    /// Count the licenses and check none
    #[arg(long, requires = "store", conflicts_with = "id")]
    pub dry_run: bool,
}

impl StoreCheck {
    pub fn is_of_the_stale(&self) -> bool {
        !self.all && self.reason.is_none() && self.store_status.is_none()
    }

    pub fn how(&self) -> HowToCheck {
        HowToCheck { force: self.force, activate: self.activate }
    }
}

#[derive(Clone, Copy, Default)]
pub struct HowToCheck {
    /// Believe a bare denial at once, without first probing the store with other licenses to see whether the store
    /// works.
    pub force: bool,
    /// Activate the key if the store's answer shows that the key may need activating.
    pub activate: bool,
}

#[derive(Serialize, ToSchema)]
pub struct LicensePage {
    #[serde(flatten)]
    #[schema(inline)]
    pub licenses: Page<License>,
    /// Counts of the licenses that lost access, grouped by hour and store status, newest first. The counts cover all
    /// pages of the list, but only the newest 200 groups are given. They are set only on the first page, and only if
    /// the list is filtered by `denied_since`.
    pub losses: Option<Vec<LossCount>>,
}

#[derive(Serialize)]
pub struct LicenseStory {
    #[serde(flatten)]
    pub license: License,
    #[serde(flatten)]
    pub details: LicenseDetails,
    pub explanation: String,
    /// The license's latest audit entries, oldest first.
    pub timeline: Vec<AuditEntry>,
}

impl Operations {
    pub async fn license(&self, id: OurLicenseId) -> Result<License> {
        self.reads.license(id).await?.ok_or(NO_SUCH_LICENSE)
    }

    pub async fn license_story(&self, id: OurLicenseId) -> Result<LicenseStory> {
        let (license, details) = self.db.license_in_full(id).await?.ok_or(NO_SUCH_LICENSE)?;
        let of_license = AuditFilter { license: Some(id), ..AuditFilter::default() };
        let mut timeline = self.db.list_audit(&of_license, None, STORY_LENGTH).await?.rows;
        timeline.reverse();
        Ok(LicenseStory { explanation: explain(&license, &details), license, details, timeline })
    }

    /// Returns the licenses that have this key, at most one for each store.
    pub async fn licenses_with_key(&self, store: Option<&str>, key: &str) -> Result<Vec<License>> {
        self.known_store(store).await?;
        let mut found = Vec::new();
        for id in self.reads.db().license_ids_by_key(store, &license_key(key)?).await? {
            found.extend(self.reads.license(id).await?);
        }
        Ok(found)
    }

    pub async fn list_licenses(&self, filter: &LicenseFilter) -> Result<LicensePage> {
        let (filter, denied_since) = self.read_filter(filter).await?;
        let size = page_size(filter.limit)?;
        let licenses = self.db.list_licenses(&filter, denied_since, size + 1).await?;
        let losses = match denied_since.filter(|_| filter.after.is_none()) {
            Some(since) => Some(self.db.count_losses(&filter, since, MOST_LOSS_COUNTS).await?),
            None => None,
        };
        Ok(LicensePage { licenses: Page::new(licenses, size, |license| license.id), losses })
    }

    /// Returns what a pager needs: how many licenses match `filter`, and the cursor of the previous page. Counting
    /// stops at `most` licenses.
    pub async fn place_of_licenses(&self, filter: &LicenseFilter, most: i64) -> Result<Place> {
        let (filter, denied_since) = self.read_filter(filter).await?;
        Ok(self.db.place_of_licenses(&filter, denied_since, page_size(filter.limit)?, most).await?)
    }

    async fn read_filter(&self, filter: &LicenseFilter) -> Result<(LicenseFilter, Option<Timestamp>)> {
        self.known_store(filter.store.as_deref()).await?;
        // `line_of_text` turns a blank value into `None`, which would switch that filter off and match every license.
        // So a blank value is put back as it was given, and then matches no license.
        let trimmed = |field, given: &Option<String>| -> Result<_> {
            Ok(line_of_text(field, given.as_deref(), MAX_FILTER_BYTES)?.or(given.clone()))
        };
        let read = LicenseFilter {
            account: trimmed("account", &filter.account)?,
            store_status: trimmed("store_status", &filter.store_status)?,
            product: trimmed("product", &filter.product)?,
            ..filter.clone()
        };
        Ok((read, moment("denied_since", filter.denied_since.as_deref())?))
    }

    pub async fn check(&self, id: OurLicenseId, how: HowToCheck) -> Result<Awaited> {
        self.admin_only("force", how.force)?;
        self.admin_only("activate", how.activate)?;
        self.check_as(Source::Manual, id, how).await
    }

    /// Queues another check that activates the license's key if need be. This is called for a request that is still
    /// waiting for the outcome of an activation. If a new key has been offered to replace the license's key, the check
    /// is queued as a `Source::Replacement`.
    pub(super) async fn request_activation(&self, license: &License) -> Result<Awaited> {
        let source = if license.new_key.is_some() { Source::Replacement } else { Source::Registration };
        self.check_as(source, license.id, HowToCheck { activate: true, force: false }).await
    }

    async fn check_as(&self, source: Source, id: OurLicenseId, how: HowToCheck) -> Result<Awaited> {
        let (selection, HowToCheck { force, activate }) = (Selection { id: Some(id), ..Selection::default() }, how);
        let request = CheckRequest { source, background: false, force, activate };
        let since = self.request_checks(&selection, request).await?.at.ok_or(NO_SUCH_LICENSE)?;
        Ok(Awaited { id, since: Some(since), is_replacement: source == Source::Replacement, activates: activate })
    }

    /// Requests background checks of the store's licenses that `which` selects, and returns the number of licenses.
    pub async fn check_store(&self, store: &str, which: &StoreCheck) -> Result<i64> {
        let (stale, store_status) = (which.is_of_the_stale(), which.store_status.as_deref().map(str::trim));
        if which.force && !stale {
            return Err(invalid("force", "goes only with the stale licenses; leave out all, reason and store_status"));
        }
        let (reason, dry_run) = (which.reason, which.dry_run);
        let selection = Selection { store: Some(store), reason, store_status, stale, dry_run, ..Selection::default() };
        self.check_many(&selection, which.how()).await
    }

    /// Requests background checks of the selected licenses, and returns the number of licenses.
    pub async fn check_many(&self, selection: &Selection<'_>, how: HowToCheck) -> Result<i64> {
        self.check_selection(selection).await?;
        let request =
            CheckRequest { source: Source::Manual, background: true, force: how.force, activate: how.activate };
        Ok(self.request_checks(selection, request).await?.count)
    }

    pub(super) async fn request_checks(&self, selection: &Selection<'_>, request: CheckRequest) -> Result<Selected> {
        let requested = self.db.request_checks(selection, request).await?;
        self.tell_of_selection(Action::CheckRequested, selection, requested.count);
        Ok(requested)
    }

    /// Removes a license, and returns the license as it was before the removal.
    pub async fn remove_license(&self, id: OurLicenseId) -> Result<License> {
        let license = self.license(id).await?;
        self.db.remove_license(id).await?.then_some(()).ok_or(NO_SUCH_LICENSE)?;
        self.tell(Action::Removed, Some(&license.store), Some(id), format_args!("license {id}"));
        Ok(license)
    }
}

/// Returns why the store denies a license, worded as part of a sentence.
pub fn denial(license: &License) -> String {
    match (license.store_status.as_deref(), &license.store_message) {
        (Some(OTHER_PRODUCT), _) => {
            format!("its key is for another product, {}", license.product.as_deref().unwrap_or_default())
        }
        (_, Some(message)) => format!("the store denies it and says \"{}\"", message.trim_end_matches('.')),
        (Some(status), None) => format!("the store denies it and says \"{status}\""),
        (None, None) => "the store denies it and gives no reason".to_owned(),
    }
}

/// Returns a few sentences for people that explain why the license has access, or why it has no access.
fn explain(license: &License, details: &LicenseDetails) -> String {
    let status = license.store_status.as_deref().unwrap_or("valid");
    let obstacle = details.last_error.as_deref().unwrap_or("the store has not been asked yet");
    let denial = denial(license);
    let mut words = match license.reason {
        Reason::Valid => format!("Has access: the store says it is {status}."),
        Reason::Grace => format!("Has access on its last verdict, while there is no newer one: {obstacle}."),
        Reason::GraceExpired => {
            format!("Locked out, though the store never denied it: grace ran out with no verdict: {obstacle}.")
        }
        Reason::Denied => format!("Locked out: {denial}."),
        Reason::Override if license.store_disagrees => format!("Has access by an override, though {denial}."),
        Reason::Override if license.is_valid_by_itself() => {
            "Has access by an override, which it no longer needs: the store calls it valid.".to_owned()
        }
        Reason::Override => "Has access by an override.".to_owned(),
        Reason::Unverified => format!("No access yet, because the store has given no verdict: {obstacle}."),
    };
    words.push_str(match license.new_key {
        Some(NewKey::Refused) => " The store has refused its new key, so the old one stays.",
        Some(NewKey::Pending) => " A new key is waiting for the store's answer.",
        None if license.identity_refused => {
            " The store has refused its new domain or installation id, so the old one stays."
        }
        None => "",
    });
    let lacks_subscription = license.subscription_id.is_none() && license.has_subscription != Some(false);
    words.push_str(match (license.license_id, license.subscription_id) {
        (None, None) => " No webhook names it until its store ids are known, so it hears of changes late.",
        (None, Some(_)) => " Without its license_id, it hears of a renewal or a revocation late.",
        _ if lacks_subscription => " Without its subscription_id, it may hear of a cancellation late.",
        _ => "",
    });
    words
}

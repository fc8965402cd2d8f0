//! Runs a probe that a person has asked for. The probe makes one call to a store, and reports both the store's answer
//! and how entitled interprets that answer.

use super::{Operations, Result, licenses::NO_SUCH_LICENSE};
use crate::config::Store;
use crate::db::fleet::Bypass;
use crate::model::{Action, OurLicenseId, Reading, StoreLicenseId, SubscriptionId};
use crate::woonoow::client::{Identity, summary};
use crate::woonoow::{answer::Verdict, fault::Fault};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// The made-up key that a probe sends when the store has no license to ask about. The answer still shows whether the
/// WooNooW plugin is installed.
const NO_SUCH_KEY: &str = "entitled-probe-no-such-key";

#[derive(Serialize, ToSchema)]
pub struct Probe {
    /// The license that was asked about. Null when a made-up key was used.
    pub license: Option<OurLicenseId>,
    /// Whether the last verdict of `license` was valid.
    #[serde(skip)]
    pub was_valid: Option<bool>,
    /// The HTTP status and the start of the body, with the key masked.
    pub answer: Option<String>,
    #[serde(flatten)]
    pub read: ReadAnswer,
    /// Suggested `[answer]` settings, which say where the fields are in the store's answers. Set only if they seem to
    /// fit this answer better than the present settings.
    pub proposal: Option<ProposedSettings>,
}

#[derive(Serialize, ToSchema)]
pub struct ProposedSettings {
    /// The settings as TOML, to paste into the configuration in place of the store's present `answer` table.
    pub toml: String,
    #[serde(flatten)]
    pub read: ReadAnswer,
}

#[derive(Serialize, ToSchema)]
pub struct ReadAnswer {
    pub reading: Reading,
    pub cause: Option<String>,
    /// Whether the answer is a bare denial, which does not show that the store found the license. A broken store could
    /// give such a denial for every key, so the denial normally takes access away only after the store has shown that
    /// it can find another license.
    pub bare: bool,
    pub store_status: Option<String>,
    pub store_message: Option<String>,
    pub product: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: serde_json::Value,
    pub license_id: Option<StoreLicenseId>,
    pub subscription_id: Option<SubscriptionId>,
}

impl Operations {
    /// Makes one call to a store, and records the call in the audit trail. If the answer shows that the store works,
    /// the store's breaker is closed, so that normal checks resume. `try_store` never closes the breaker.
    pub async fn probe(&self, store: &str, license: Option<OurLicenseId>) -> Result<Probe> {
        let probe = self.audited_probe(store, license).await?;
        if probe.shows_that_the_store_works() {
            self.close_breaker(store).await?;
        }
        Ok(probe)
    }

    /// Makes one call to a store, even if the store is paused or down. The call is recorded in the audit trail, but
    /// changes neither a license nor the store's breaker.
    pub async fn try_store(&self, store: &str) -> Result<Probe> {
        let mut probe = self.audited_probe(store, None).await?;
        if let Some(cause) = &mut probe.read.cause {
            *cause = self.without_keys(cause).await?;
        }
        Ok(probe)
    }

    async fn audited_probe(&self, store: &str, license: Option<OurLicenseId>) -> Result<Probe> {
        let probe = self.ask_store(store, license).await?;
        self.record(Action::Probed, Some(store), Some(&probe.read.reading.to_string())).await?;
        Ok(probe)
    }

    /// Asks the store about `license`, or about a license that the database picks if `license` is `None`. If the store
    /// has no licenses, a made-up key is sent. The call counts against the store's rate limit, but its result is not
    /// saved.
    pub async fn ask_store(&self, store: &str, license: Option<OurLicenseId>) -> Result<Probe> {
        let store = self.configured_store(store)?;
        let chosen = self.db.license_to_ask_about(store, license).await?;
        if license.is_some() && chosen.is_none() {
            return Err(NO_SUCH_LICENSE);
        }
        // Wait until the store's rate limit allows one more call. If no instance has ever run with this store, the
        // database holds no rate limit for the store. `next_in` is then zero, so the loop ends and the call is made at
        // once.
        while let grant = self.db.take_permits(store, 1, Bypass::OutageOrPause).await?
            && grant.count == 0
            && !grant.next_in.is_zero()
        {
            tokio::time::sleep(grant.next_in).await;
        }
        Ok(match chosen {
            Some(chosen) => Probe {
                license: Some(chosen.id),
                was_valid: chosen.valid,
                ..Probe::with(store, &chosen.identity).await
            },
            None => Probe::with_made_up_key(store).await,
        })
    }
}

impl Probe {
    /// Returns whether the answer is reason enough to close the store's breaker. Any verdict is enough, except a bare
    /// denial of a license that was valid, because a store that gives such a denial may still be broken.
    pub fn shows_that_the_store_works(&self) -> bool {
        self.read.reading != Reading::NoVerdict && !(self.read.bare && self.was_valid == Some(true))
    }

    pub async fn with_made_up_key(store: &Store) -> Self {
        Self::with(store, &store.client.identity(NO_SUCH_KEY, None, None)).await
    }

    async fn with(store: &Store, identity: &Identity) -> Self {
        let reply = store.client.examine(identity).await;
        let proposal = reply.proposal.map(|proposal| ProposedSettings {
            toml: format!("[stores.{}.answer]\n{}", store.toml_key(), proposal.shape.to_toml()),
            read: Ok(proposal.verdict).into(),
        });
        Self { license: None, was_valid: None, answer: reply.answer, read: reply.reading.into(), proposal }
    }
}

impl From<std::result::Result<Verdict, Fault>> for ReadAnswer {
    fn from(reading: std::result::Result<Verdict, Fault>) -> Self {
        let (summary, cause) = (summary(&reading), reading.as_ref().err().map(ToString::to_string));
        let verdict = reading.unwrap_or_default();
        Self {
            reading: summary,
            cause,
            bare: verdict.bare,
            store_status: verdict.store_status,
            store_message: verdict.message,
            product: verdict.product,
            expires_at: verdict.expires_at,
            entitlements: verdict.entitlements.parse().unwrap_or_default(),
            license_id: verdict.license_id,
            subscription_id: verdict.subscription_id,
        }
    }
}

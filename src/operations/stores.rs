//! The health of stores, and an operator's hold on them.

use super::{Operations, Refusal, Result};
use crate::checking::between;
use crate::config::duration;
use crate::db::activity;
use crate::model::{LicenseId, LicenseNumber, Reading, StoreData, StoreStatus, SubscriptionId};
use crate::telemetry::breaker_news;
use crate::woonoow::client::{Question, StoreReply};
use crate::words::counted;
use jiff::Timestamp;
use serde::Serialize;
use std::collections::HashMap;
use std::time::Duration;
use utoipa::ToSchema;

const REJECTIONS_MATTER_FOR: Duration = Duration::from_secs(24 * 3600);
/// Shows whether the plugin answers when there is no real key to ask about.
const NO_SUCH_KEY: &str = "entitled-probe-no-such-key";
pub const BAD_SIGNATURE: &str = "bad signature";

#[derive(Serialize, ToSchema)]
pub struct StoreReport {
    #[serde(flatten)]
    pub status: StoreStatus,
    pub health: Health,
    /// What is wrong and what to do, worst first.
    pub problems: Vec<String>,
    /// What to set in WordPress.
    pub webhook_url: Option<String>,
    pub secrets: Vec<SecretReport>,
    /// Each reason that was seen in the last week, newest first.
    pub rejections: Vec<Rejection>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ok,
    Warning,
    Critical,
}

#[derive(Serialize, ToSchema)]
pub struct SecretReport {
    pub file: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_signed_at: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct Rejection {
    pub reason: String,
    pub count: i64,
    #[schema(value_type = String, format = DateTime)]
    pub last_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
pub struct Status {
    pub health: Health,
    pub stores: Vec<StoreReport>,
    /// Deliveries to a store id that is not configured.
    pub unknown_store_rejections: Vec<Rejection>,
}

#[derive(Serialize, ToSchema)]
pub struct Probe {
    /// The license that was asked about. Null when a made-up key was used.
    pub license: Option<LicenseNumber>,
    /// The status and the start of the body, with the key scrubbed.
    pub answer: Option<String>,
    pub reading: Reading,
    pub cause: Option<String>,
    /// A denial that would need a control check before it took access away.
    pub bare: bool,
    pub store_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
    pub entitlements: serde_json::Value,
    pub license_id: Option<LicenseId>,
    pub subscription_id: Option<SubscriptionId>,
}

impl Health {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

impl Operations {
    pub async fn status(&self) -> Result<Status> {
        let uses = self.db.secret_uses().await?;
        let signed: HashMap<_, _> =
            uses.iter().map(|used| ((&*used.store, &*used.secret), used.last_signed_at)).collect();
        let mut rejected: HashMap<String, Vec<Rejection>> = HashMap::new();
        for activity::Rejections { store, reason, count, last_at } in self.db.rejections().await? {
            rejected.entry(store).or_default().push(Rejection { reason, count, last_at });
        }
        let report = |status: StoreStatus| {
            let configured = self.config.stores.get(status.store.as_str());
            let secrets = configured.iter().flat_map(|store| &store.secrets).map(|secret| SecretReport {
                file: secret.file.clone(),
                last_signed_at: signed.get(&(&*status.store, &*secret.label)).copied(),
            });
            let rejections = rejected.remove(&status.store).unwrap_or_default();
            let problems = problems(&status, &rejections);
            StoreReport {
                health: problems.first().map_or(Health::Ok, |(health, _)| *health),
                problems: problems.into_iter().map(|(_, words)| words).collect(),
                webhook_url: configured.map(|store| self.config.webhook_url(&store.id)),
                secrets: secrets.collect(),
                rejections,
                status,
            }
        };
        let stores: Vec<_> = self.db.store_statuses(self.config.store_ids()).await?.into_iter().map(report).collect();
        Ok(Status {
            health: stores.iter().map(|store| store.health).max().unwrap_or(Health::Ok),
            unknown_store_rejections: rejected.remove(crate::telemetry::activity::UNKNOWN_STORE).unwrap_or_default(),
            stores,
        })
    }

    /// Deliveries and verdicts in each of the last 24 hours, over all stores, oldest first.
    pub async fn hourly_activity(&self) -> Result<Vec<activity::Hour>> {
        Ok(self.db.hourly_activity().await?)
    }

    /// Resuming also closes the breaker, on the operator's word that the store is back.
    pub async fn set_paused(&self, store: &str, paused: bool) -> Result<()> {
        self.known_store(Some(store)).await?;
        self.db.set_paused(store, paused).await?;
        if paused { Ok(()) } else { self.close_breaker(store).await }
    }

    async fn close_breaker(&self, store: &str) -> Result<()> {
        breaker_news::tell(store, &self.db.change_breaker(store, |breaker, _| breaker.close_on_trial()).await?);
        Ok(())
    }

    /// Returns what there was.
    pub async fn remove_store(&self, store: &str, dry_run: bool) -> Result<StoreData> {
        self.known_store(Some(store)).await?;
        let data = self.db.count_store_data(store).await?;
        if dry_run {
            return Ok(data);
        }
        if self.config.stores.contains_key(store) {
            let problem = "is still configured; take it out of every instance's configuration and reload them first";
            return Err(Refusal::Conflict { field: "store".into(), problem: problem.into() });
        }
        self.db.remove_store(store).await?;
        Ok(data)
    }

    /// Makes one real call, also to a store that is paused or down. It stores no verdict, but one closes the breaker.
    pub async fn probe(&self, store: &str, license: Option<LicenseNumber>) -> Result<Probe> {
        let probe = self.ask_store(store, license).await?;
        if probe.reading != Reading::NoVerdict {
            self.close_breaker(store).await?;
        }
        Ok(probe)
    }

    /// Changes nothing but the store's budget.
    pub async fn ask_store(&self, store: &str, license: Option<LicenseNumber>) -> Result<Probe> {
        let store = self.configured_store(store)?;
        let chosen = self.db.license_to_probe(&store.id, license).await?;
        if license.is_some() && chosen.is_none() {
            return Err(super::licenses::NO_SUCH_LICENSE);
        }
        self.db.await_probe_permit(store).await?;
        let (license, question) = chosen.map(|chosen| (chosen.id, chosen.question)).unzip();
        Ok(Probe::new(license, store.client.validate(&question.unwrap_or_else(made_up_question)).await))
    }
}

pub fn made_up_question() -> Question {
    Question { license_key: NO_SUCH_KEY.into(), ..Question::default() }
}

impl Probe {
    pub fn new(license: Option<LicenseNumber>, reply: StoreReply) -> Self {
        let (summary, StoreReply { reading, answer }) = (reply.summary(), reply);
        let verdict = reading.as_ref().ok();
        Self {
            license,
            answer,
            reading: summary,
            cause: reading.as_ref().err().map(ToString::to_string),
            bare: verdict.is_some_and(|verdict| verdict.bare),
            store_status: verdict.and_then(|verdict| verdict.store_status.clone()),
            expires_at: verdict.and_then(|verdict| verdict.expires_at),
            entitlements: verdict.and_then(|verdict| verdict.entitlements.parse().ok()).unwrap_or_default(),
            license_id: verdict.and_then(|verdict| verdict.license_id),
            subscription_id: verdict.and_then(|verdict| verdict.subscription_id),
        }
    }
}

/// Worst first.
fn problems(status: &StoreStatus, rejections: &[Rejection]) -> Vec<(Health, String)> {
    use Health::{Critical, Warning};
    let StoreStatus { store, failed_unresolved, stale, grace_ending, grace_expired, .. } = status;
    let age = |at: Timestamp| between(at, Timestamp::now());
    let cause = status.last_error.as_deref().unwrap_or_default();
    let down_for = status.down_since.map(|since| duration::display(age(since))).unwrap_or_default();
    let licenses =
        |count, noun| format!("{}{}", if status.undercounted { "at least " } else { "" }, counted(count, noun));
    let only_forged = |rejection: &Rejection| {
        rejection.reason == BAD_SIGNATURE
            && age(rejection.last_at) < REJECTIONS_MATTER_FOR
            && Some(rejection.last_at) > status.last_webhook_at
    };
    let rules = [
        (
            *grace_expired > 0,
            Critical,
            format!(
                "Grace has ended for {}. To give access back: entitled license override --store {store} --reason grace_expired --for 7d --note outage",
                licenses(*grace_expired, "license")
            ),
        ),
        (
            status.configured && !status.served,
            Critical,
            "No instance is serving it. Start one: systemctl start entitled".to_owned(),
        ),
        (status.down_since.is_some(), Critical, format!("Down for {down_for}: {cause}.")),
        (
            status.denials_unconfirmed,
            Critical,
            format!(
                "It denies licenses that were valid, and its controls too. If the denials are real: entitled license check --force --store {store}"
            ),
        ),
        (
            *grace_ending > 0,
            Critical,
            format!("Grace ends within a day for {}, unless the store answers.", licenses(*grace_ending, "license")),
        ),
        (
            status.distrusted_until.is_some(),
            Warning,
            "It has called a valid license unknown, so its denials without a status lock nobody out for now. Look for a failing database, replica or cache at the store."
                .to_owned(),
        ),
        (
            status.backlog_too_old(),
            Warning,
            "Events wait more than 15 minutes for their check. Raise calls_per_second or concurrency.".to_owned(),
        ),
        (
            *failed_unresolved > 0,
            Warning,
            format!(
                "{} with no verdict since. Mend the cause, then: entitled event retry --store {store}",
                counted(*failed_unresolved, "failed event")
            ),
        ),
        (
            status.paused_at.is_some(),
            Warning,
            format!("Paused, so nothing is checked and grace runs. To go on: entitled store resume {store}"),
        ),
        (
            !status.configured && !status.served,
            Warning,
            format!("It has data, but no instance serves it. Configure it, or: entitled store remove {store}"),
        ),
        (
            rejections.iter().any(only_forged),
            Warning,
            "Its latest delivery had a bad signature. Compare the secret in WordPress with secret_files.".to_owned(),
        ),
        (
            *stale > 0,
            Warning,
            format!(
                "{}. To see which: entitled license list --store {store} --stale true",
                licenses(*stale, "stale license")
            ),
        ),
    ];
    rules.into_iter().filter(|(applies, ..)| *applies).map(|(_, health, words)| (health, words)).collect()
}

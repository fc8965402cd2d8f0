//! Registering a license, and waiting for its verdict.

use super::{Operations, Refusal, Result, invalid, line_of_text};
use crate::db::registration::Wanted;
use crate::model::{ConflictingField, Key, License, LicenseId, LicenseNumber, SubscriptionId};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};
use utoipa::ToSchema;

const MAX_TEXT_BYTES: usize = 255;
const FIRST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);

/// A field that is left out keeps its value.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub store: String,
    pub license_key: String,
    /// The store's id of the license, as a number or a string of digits.
    #[serde(default)]
    #[schema(value_type = Option<i64>)]
    pub license_id: Value,
    #[serde(default)]
    #[schema(value_type = Option<i64>)]
    pub subscription_id: Value,
    /// False spares a lifetime license the checks that follow events of unknown subscriptions.
    pub has_subscription: Option<bool>,
    /// Your own name for the customer.
    pub account: Option<String>,
    /// Sent in place of the store's `client_domain`. Changing it voids the verdict.
    pub client_domain: Option<String>,
    /// Sent in place of the store's `installation_id`. Changing it voids the verdict.
    pub installation_id: Option<String>,
    /// Take the license from the account that has it.
    #[serde(default)]
    pub transfer: bool,
}

/// A license, and since when a verdict about it is awaited, if one is.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub id: LicenseNumber,
    pub since: Option<Timestamp>,
}

impl Operations {
    pub(super) fn wanted(&self, given: &Registration) -> Result<Wanted> {
        Ok(Wanted {
            store: self.configured_store(given.store.trim())?.id.to_string(),
            key: license_key(&given.license_key)?,
            license_id: store_id("license_id", &given.license_id)?.map(LicenseId),
            subscription_id: store_id("subscription_id", &given.subscription_id)?.map(SubscriptionId),
            has_subscription: given.has_subscription,
            account: line_of_text("account", given.account.as_deref(), MAX_TEXT_BYTES)?,
            client_domain: line_of_text("client_domain", given.client_domain.as_deref(), MAX_TEXT_BYTES)?,
            installation_id: line_of_text("installation_id", given.installation_id.as_deref(), MAX_TEXT_BYTES)?,
            transfer: given.transfer,
        })
    }

    /// Queues a check, unless the license is valid, unchanged, and the caller will not wait for one.
    pub async fn register(&self, given: &Registration, will_wait: bool) -> Result<Awaited> {
        let wanted = self.wanted(given)?;
        let registered = self.db.register(self.configured_store(&wanted.store)?, &wanted, will_wait).await?;
        match (registered.conflict_fields.first(), registered.id) {
            (None, Some(id)) => Ok(Awaited { id, since: registered.check_requested_at }),
            (field, _) => Err(conflict(field.copied().unwrap_or(ConflictingField::Account))),
        }
    }

    /// The license, and whether it has the verdict that was awaited. The verdict may be another
    /// instance's, so this looks in the database, holding no connection between looks.
    pub async fn await_verdict(
        &self,
        awaited: Awaited,
        wait: Duration,
        give_up: impl Future,
    ) -> Result<(License, bool)> {
        let (deadline, mut pause, mut give_up) = (Instant::now() + wait, FIRST_LOOK, pin!(give_up));
        loop {
            let license = self.license(awaited.id).await?;
            let since = |since| license.verified_at.is_some_and(|at| since < at && at <= license.read_at);
            let answered = awaited.since.is_none_or(since);
            if answered || Instant::now() >= deadline {
                return Ok((license, answered));
            }
            tokio::select! {
                () = sleep_until(deadline.min(Instant::now() + pause)) => pause = (pause * 3 / 2).min(SLOWEST_LOOK),
                _ = &mut give_up => return Ok((license, false)),
            }
        }
    }
}

pub(super) fn conflict(field: ConflictingField) -> Refusal {
    let problem = match field {
        ConflictingField::LicenseKey => {
            return invalid(
                "license_key",
                "has < or %, or a character outside ASCII; copy the key from the store again",
            );
        }
        ConflictingField::LicenseId => "belongs to another key; correct it, or remove the license that has it",
        ConflictingField::Account => {
            "differs from the account that has this key; set transfer to true to move the license"
        }
    };
    Refusal::Conflict { field: field.to_string(), problem: problem.to_owned() }
}

pub(super) fn license_key(given: &str) -> Result<Key> {
    match line_of_text("license_key", Some(given), MAX_TEXT_BYTES)? {
        None => Err(invalid("license_key", "is empty; give the key that the store issued")),
        Some(key) if key.contains(char::is_whitespace) => {
            Err(invalid("license_key", "has a space inside; give the key alone"))
        }
        Some(key) => Ok(Key::new(&key)),
    }
}

/// Zero is the store's way to say "none".
fn store_id(field: &str, given: &Value) -> Result<Option<i64>> {
    if given.is_null() || *given == 0 || *given == "0" || *given == "" {
        return Ok(None);
    }
    crate::woonoow::store_id(given)
        .map(Some)
        .ok_or_else(|| invalid(field, "must be the store's id, in plain digits such as 1234"))
}

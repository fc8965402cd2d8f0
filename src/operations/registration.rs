//! Validates and registers a license, and lets the caller wait for the license's verdict.

use super::waiting::WaitLimit;
use super::{Operations, Refusal, Result, accounts, invalid, line_of_text, refuse};
use crate::db::registration::{RegistrationOptions, ValidRegistration};
use crate::model::{Action, Code, Conflict, Key, License, OurLicenseId, StoreLicenseId, SubscriptionId};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

pub(super) const MAX_TEXT_BYTES: usize = 255;
const MAX_TOKEN_BYTES: usize = 16 * 1024;

/// A license to register or update. In an update, a field that is left out keeps its stored value.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub store: String,
    #[schema(min_length = 1, max_length = 255)]
    pub license_key: String,
    /// The store's id of the license, as a number or a string of digits. Webhooks name a license by this id, so
    /// entitled uses the id to find which license to check. The id itself never gives access. It does not replace an id
    /// that the store or an import has confirmed.
    #[serde(default)]
    #[schema(value_type = Option<i64>, minimum = 0)]
    pub license_id: Value,
    #[serde(default)]
    #[schema(value_type = Option<i64>, minimum = 0)]
    pub subscription_id: Value,
    /// Set this to false for a lifetime license, which has no subscription. When a webhook names a subscription that
    /// entitled does not know, entitled checks the licenses that might belong to that subscription. A value of false
    /// leaves this license out of those checks.
    pub has_subscription: Option<bool>,
    /// Your own name for the customer.
    #[schema(max_length = 255)]
    pub account: Option<String>,
    /// The domain to send to the store for this license, in place of the `client_domain` in the store's settings. If
    /// the license has ever been valid, a new domain takes effect only once the store calls the license valid with that
    /// domain.
    #[schema(max_length = 255)]
    pub client_domain: Option<String>,
    /// The installation id to send to the store for this license, in place of the `installation_id` in the store's
    /// settings. If the license has ever been valid, a new id takes effect only once the store calls the license valid
    /// with that id.
    #[schema(max_length = 255)]
    pub installation_id: Option<String>,
    /// Move the license to `account`, even if another account has the license.
    #[serde(default)]
    pub transfer: bool,
    /// Make `license_key` the new key of the existing license that has this `license_id` and `account`. The old key
    /// stays in use until the store calls the new key valid.
    #[serde(default)]
    pub replace_key: bool,
    /// Activate the key at the store if the store's answer shows that the key may need activating.
    #[serde(default)]
    pub activate: bool,
    /// The token that the store gave the customer when the customer approved an activation.
    pub activation_token: Option<String>,
}

/// Describes the verdict that a request is waiting for. If `since` is set, only a verdict from after that time ends the
/// wait.
#[derive(Clone, Copy)]
pub struct Awaited {
    pub id: OurLicenseId,
    pub since: Option<Timestamp>,
    /// Whether the request offers a new key. If so, the wait also ends when the store refuses that key.
    pub is_replacement: bool,
    /// Whether the request asks for an activation. If so, the request also waits for the activation's outcome.
    pub activates: bool,
}

impl Awaited {
    pub fn is_over(&self, license: &License) -> bool {
        license.is_answered(self.since) || self.is_replacement && license.refused_at > self.since
    }
}

impl Operations {
    pub(super) fn validated(&self, given: &Registration) -> Result<ValidRegistration> {
        Ok(ValidRegistration {
            store: self.configured_store(given.store.trim())?.id.to_string(),
            key: license_key(&given.license_key)?,
            license_id: store_id("license_id", &given.license_id)?.map(StoreLicenseId),
            license_id_confirmed: false,
            subscription_id_confirmed: false,
            subscription_id: store_id("subscription_id", &given.subscription_id)?.map(SubscriptionId),
            has_subscription: given.has_subscription,
            account: line_of_text("account", given.account.as_deref(), MAX_TEXT_BYTES)?,
            client_domain: line_of_text("client_domain", given.client_domain.as_deref(), MAX_TEXT_BYTES)?,
            installation_id: line_of_text("installation_id", given.installation_id.as_deref(), MAX_TEXT_BYTES)?,
            transfer: given.transfer,
            entitlements: None,
        })
    }

    /// Registers a license and queues a check of it. No check is queued if all of these hold: the license's last
    /// verdict is valid, its identity and store ids stay the same, no new key is waiting, no activation is requested,
    /// and the caller will not wait for a verdict.
    pub async fn register(&self, given: &Registration, will_wait: bool) -> Result<Awaited> {
        let valid = self.validated(given)?;
        if given.replace_key && valid.license_id.is_none() {
            return Err(invalid("license_id", "is missing; replace_key needs the one that the old key has"));
        }
        if given.activation_token.is_some() && !given.activate {
            return Err(invalid("activate", "must be true when an activation_token is sent"));
        }
        given.account.as_deref().map(|name| accounts::new_name("account", name)).transpose()?;
        let activation_token = line_of_text("activation_token", given.activation_token.as_deref(), MAX_TOKEN_BYTES)?;
        let options = RegistrationOptions {
            replace_key: given.replace_key,
            activate: given.activate,
            activation_token: activation_token.as_deref(),
            will_wait,
        };
        let registered = self.db.register(&valid, options).await?;
        match (registered.conflict_kinds.first(), registered.id) {
            (None, Some(id)) => {
                if registered.created + registered.updated > 0 {
                    let action = if registered.created > 0 { Action::Registered } else { Action::Updated };
                    self.tell(action, Some(&valid.store), Some(id), format_args!("license {id}"));
                }
                Ok(Awaited {
                    id,
                    since: registered.check_requested_at,
                    is_replacement: given.replace_key,
                    activates: given.activate,
                })
            }
            (kind, _) => Err(conflict(kind.copied().unwrap_or(Conflict::KeyTaken))),
        }
    }

    /// Waits until the license has the verdict that `awaited` describes, or until `wait_limit` ends the wait. If the
    /// request asks for an activation, this waits for the activation's outcome. Returns the license, and whether the
    /// awaited result came in time.
    pub async fn await_verdict(&self, awaited: Awaited, wait_limit: &mut WaitLimit<'_>) -> Result<(License, bool)> {
        if awaited.activates {
            return self.await_activation(awaited, wait_limit).await;
        }
        wait_limit.poll_until(|| self.license(awaited.id), |license| awaited.is_over(license)).await
    }
}

pub(super) fn conflict(kind: Conflict) -> Refusal {
    match kind {
        Conflict::KeyNotPlain => {
            invalid("license_key", "has < or %, or a character outside ASCII; copy the key from the store again")
        }
        Conflict::KeyMasked => invalid("license_key", "is masked; give the whole key, as the store issued it"),
        Conflict::SeveralKeys => invalid("license_key", "holds several keys; give each by itself"),
        Conflict::AccountInOtherCase => {
            let problem =
                "differs only in letter case from the account that has this key; spell it the same, or merge the two";
            refuse(Code::KeyTaken, "account", problem)
        }
        Conflict::KeyTaken => {
            let problem = "differs from the account that has this key; set transfer to true to move the license";
            refuse(Code::KeyTaken, "account", problem)
        }
        Conflict::LicenseIdTaken => {
            let problem =
                "belongs to another key; correct it, or ask to replace that key if the store has made a new one";
            refuse(Code::LicenseIdTaken, "license_id", problem)
        }
        Conflict::AccountMismatch => {
            refuse(Code::AccountMismatch, "account", "must have the license_id whose key is replaced")
        }
    }
}

pub(super) fn license_key(given: &str) -> Result<Key> {
    match line_of_text("license_key", Some(given), MAX_TEXT_BYTES)? {
        None => Err(invalid("license_key", "is empty; give the key that the store issued")),
        Some(key) if key.contains(char::is_whitespace) => Err(invalid(
            "license_key",
            "has a space inside, so it holds several keys or other text; give one key alone",
        )),
        Some(key) => Ok(Key::new(&key)),
    }
}

/// Parses one of the store's ids. Zero is read as `None`, because the store writes zero for a missing id.
fn store_id(field: &str, given: &Value) -> Result<Option<i64>> {
    if given.is_null() || *given == 0 || *given == "0" || *given == "" {
        return Ok(None);
    }
    crate::woonoow::store_id(given)
        .map(Some)
        .ok_or_else(|| invalid(field, "must be the store's id, in plain digits such as 1234"))
}

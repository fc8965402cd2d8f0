//! Records each call that activates a key at the store. With several instances running, this record ensures that only
//! one of them makes a requested activation.

use super::statement::{Only, field};
use super::types::Interval;
use super::{Db, Result};
use crate::checking::finding::LicenseToCheck;
use crate::model::{Activation, ActivationStep, OurLicenseId};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use std::time::Duration;
use tokio_postgres::types::Json;

pub struct Begun {
    pub step: ActivationStep,
    /// The token that the store gave the customer when they approved the activation.
    pub token: Option<SecretString>,
}

from_row!(Begun { step; |row| token: field::<Option<&str>>(row, "token")?.map(SecretString::from) });

impl Db {
    /// Claims the activation that a license is waiting for, so that no other instance makes the same call. `began` is
    /// the time at which the store's rate limit allowed the call. If the call's end is not recorded within the duration
    /// `lease`, its outcome counts as unknown.
    pub async fn begin_activation(&self, license: &LicenseToCheck, began: Timestamp, lease: Duration) -> Result<Begun> {
        let identity = &license.identity_to_activate().digest()[..];
        let (license, generation, lease) = (license.id, license.generation, Interval(lease));
        self.one(sql!(Durable, "activations/begin", license, generation, identity, began, lease)).await
    }

    /// Records how an activation call ended. Returns false, and records nothing, if another transaction has locked the
    /// license. The activation's `oauth_redirect` and `state` may contain the license key, so they are stored apart
    /// from the rest of the outcome, which is shown to anyone who reads the license.
    pub async fn end_activation(
        &self,
        license: OurLicenseId,
        began: Timestamp,
        activation: &Activation,
        token: Option<&SecretString>,
    ) -> Result<bool> {
        let result = json!(Activation { oauth_redirect: None, state: None, ..activation.clone() }).to_string();
        let approval = activation.oauth_redirect.is_some().then(|| json!(activation).to_string());
        let token = token.map(ExposeSecret::expose_secret);
        self.value(sql!(Durable, "activations/end", license, began, result, approval, token)).await
    }

    /// Returns the license's activation if its outcome is `oauth_required`, with the URL at which the customer must
    /// approve it. The URL is handed out only once: this function deletes it, and later calls return `None`. A URL that
    /// nobody takes is pruned after a minute or more.
    pub async fn take_approval(&self, license: OurLicenseId) -> Result<Option<Activation>> {
        let taken = self.first(sql!(Durable, "activations/take_approval", license)).await?;
        Ok(taken.map(|Only(Json(activation))| activation))
    }
}

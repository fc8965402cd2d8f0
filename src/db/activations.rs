//! Records each activation call, so that a fleet makes each activation only once.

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
    /// the time at which the call's permit was granted. A call that has not ended after `lease` counts as lost.
    pub async fn begin_activation(&self, license: &LicenseToCheck, began: Timestamp, lease: Duration) -> Result<Begun> {
        let identity = &license.identity_to_activate().digest()[..];
        let (license, generation, lease) = (license.id, license.generation, Interval(lease));
        self.one(sql!(Durable, "activations/begin", license, generation, identity, began, lease)).await
    }

    /// Records how an activation call ended, and returns false if another transaction has locked the license. The
    /// fields `oauth_redirect` and `state` may contain the license key, so they are stored apart from the outcome that
    /// is shown with the license.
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

    /// Returns the outcome `oauth_required` with its approval URL, and deletes the stored URL. Returns `None` if
    /// another request has already taken the URL.
    pub async fn take_approval(&self, license: OurLicenseId) -> Result<Option<Activation>> {
        let taken = self.first(sql!(Durable, "activations/take_approval", license)).await?;
        Ok(taken.map(|Only(Json(activation))| activation))
    }
}

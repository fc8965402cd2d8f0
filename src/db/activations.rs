//! The record that lets a fleet make each activation once.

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
    /// What the store gave the customer when they approved the activation.
    pub token: Option<SecretString>,
}

from_row!(Begun { step; |row| token: field::<Option<&str>>(row, "token")?.map(SecretString::from) });

impl Db {
    /// `began` is the time of the call's permit. After `lease`, a call that has not ended counts as lost.
    pub async fn begin_activation(&self, license: &LicenseToCheck, began: Timestamp, lease: Duration) -> Result<Begun> {
        let identity = &license.identity_to_activate().digest()[..];
        let (license, generation, lease) = (license.id, license.generation, Interval(lease));
        self.one(sql!(Durable, "activations/begin", license, generation, identity, began, lease)).await
    }

    /// Returns false if the license was busy. An approval's address and state may hold the key, so they are kept apart.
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

    /// The outcome `oauth_required` with its address, unless another request has taken that.
    pub async fn take_approval(&self, license: OurLicenseId) -> Result<Option<Activation>> {
        let taken = self.first(sql!(Durable, "activations/take_approval", license)).await?;
        Ok(taken.map(|Only(Json(activation))| activation))
    }
}

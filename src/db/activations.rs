//! The record that lets a fleet make each activation once.

use super::statement::Only;
use super::types::Interval;
use super::{Db, Result};
use crate::model::{Activation, OurLicenseId};
use jiff::Timestamp;
use std::time::Duration;
use tokio_postgres::types::Json;

#[derive(Clone, Copy)]
pub struct Site {
    pub license: OurLicenseId,
    /// A digest of what is sent to the store.
    pub identity: [u8; 32],
}

impl Db {
    /// Whether the caller, whose check was asked for at `since`, is to make the call.
    pub async fn begin_activation(&self, site: Site, since: Option<Timestamp>, lease: Duration) -> Result<bool> {
        let (license, identity, lease) = (site.license, &site.identity[..], Interval(lease));
        Ok(!self.rows(sql!(Durable, "licenses/begin_activation", license, identity, since, lease)).await?.is_empty())
    }

    /// A redirect and its state may hold the key, so they are left out.
    pub async fn end_activation(&self, site: Site, activation: &Activation) -> Result<()> {
        let activation = Activation { oauth_redirect: None, state: None, ..activation.clone() };
        let (license, identity, result) = (site.license, &site.identity[..], serde_json::json!(activation).to_string());
        self.run(sql!(Durable, "licenses/end_activation", license, identity, result)).await
    }

    pub async fn activation(&self, site: Site) -> Result<Option<Activation>> {
        let found = self
            .first(sql!(Alone, "licenses/read_activation", license = site.license, identity = &site.identity[..]))
            .await?;
        Ok(found.map(|Only(Json(activation))| activation))
    }
}

//! Activating a key on request. A license has only so many activations, so the store is first asked whether
//! one is needed, and a call is never repeated unasked.

use super::licenses::NO_SUCH_LICENSE;
use super::registration::Awaited;
use super::waiting::Patience;
use super::{Operations, Result};
use crate::config::Store;
use crate::db::{activations::Site, fleet::Despite};
use crate::model::{Activation, ActivationOutcome as Outcome, License, Source};
use crate::woonoow::activation::unclear;
use secrecy::SecretString;

impl Operations {
    /// Follows a registration. Returns the license, whether it has its verdict, and what came of the activation.
    pub async fn activate(
        &self,
        awaited: Awaited,
        token: Option<SecretString>,
        patience: &mut Patience<'_>,
        wake: impl Fn(),
    ) -> Result<(License, bool, Activation)> {
        let Awaited { id, since } = awaited;
        let is_inactive = |license: &License| license.inactive_at > since;
        let heard = |license: &License| license.is_answered(since) || is_inactive(license);
        let (license, heard) = patience.look_until(|| self.license(id), heard).await?;
        if !is_inactive(&license) {
            return Ok((license, heard, if heard { Outcome::NotNeeded } else { Outcome::NotTried }.into()));
        }
        let activation = self.activate_once(&license, awaited, token, patience).await?;
        if !matches!(activation.outcome, Outcome::Activated | Outcome::Unclear) {
            return Ok((license, activation.outcome != Outcome::NotTried, activation));
        }
        let source = if license.new_key.is_some() { Source::Replacement } else { Source::Registration };
        let awaited = self.check_as(source, id, false).await?;
        wake();
        let (license, answered) = self.await_verdict(awaited, patience).await?;
        Ok((license, answered, activation))
    }

    async fn activate_once(
        &self,
        license: &License,
        awaited: Awaited,
        token: Option<SecretString>,
        patience: &mut Patience<'_>,
    ) -> Result<Activation> {
        let store = self.configured_store(&license.store)?.clone();
        if !self.await_permit(&store, patience).await? {
            return Ok(Outcome::NotTried.into());
        }
        let known = self.db.license_to_ask_about(&store.id, Some(license.id)).await?.ok_or(NO_SUCH_LICENSE)?;
        let question = known.new_key.unwrap_or(known.question);
        let site = Site { license: license.id, identity: store.client.digest(&question) };
        let (db, lease) = (self.db.clone(), 2 * self.config.checks.timeout);
        // A task of its own, so that the result is kept also when the caller hangs up.
        actix::spawn(async move {
            if db.begin_activation(site, awaited.since, lease).await? {
                db.end_activation(site, &store.client.activate(&question, token.as_ref()).await).await?;
            }
            crate::db::Result::Ok(())
        })
        .await
        .unwrap_or(Ok(()))?;
        let (result, _) =
            patience.look_until(|| async { Ok(self.db.activation(site).await?) }, Option::is_some).await?;
        Ok(result.unwrap_or_else(|| unclear("another request's call has not ended")))
    }

    /// False when the store is paused or down, or no permit comes in time.
    async fn await_permit(&self, store: &Store, patience: &mut Patience<'_>) -> Result<bool> {
        loop {
            let grant = self.db.take_permits(store, 1, Despite::Nothing).await?;
            if grant.count > 0 || grant.paused || grant.down || !patience.pause(grant.next_in).await {
                return Ok(grant.count > 0);
            }
        }
    }
}

//! Activating a key on request. A license has only so many activations, so the store is first asked whether
//! one is needed, and a call is never repeated unasked.

use super::licenses::NO_SUCH_LICENSE;
use super::registration::Awaited;
use super::waiting::Patience;
use super::{Operations, Result};
use crate::config::Store;
use crate::db::{activations::Site, fleet::Despite};
use crate::model::{Activation, ActivationOutcome as Outcome, License, NewKey, Source};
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
        let Awaited { id, since, .. } = awaited;
        let is_inactive = |license: &License| license.inactive_at > since;
        let heard = |license: &License| awaited.is_over(license) || is_inactive(license);
        let (license, heard) = patience.look_until(|| self.license(id), heard).await?;
        if !is_inactive(&license) {
            let heard = heard && license.new_key != Some(NewKey::Pending);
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
        while self.await_permit(&store, patience).await? {
            let known = self.db.license_to_ask_about(&store, Some(license.id)).await?.ok_or(NO_SUCH_LICENSE)?;
            let identity = known.wanted.map_or(known.identity, |wanted| wanted.identity);
            let site = Site { license: license.id, identity: identity.digest() };
            let (db, store, token, lease) =
                (self.db.clone(), store.clone(), token.clone(), 2 * self.config.checks.timeout);
            // A task of its own, so that the result is kept also when the caller hangs up.
            let own_call = actix::spawn(async move {
                if !db.begin_activation(site, awaited.since, lease).await? {
                    return Ok(None);
                }
                let activation = store.client.activate(&identity, token.as_ref()).await;
                db.end_activation(site, &activation).await.map(|()| Some(activation))
            });
            if let Some(activation) = own_call.await.unwrap_or(Ok(None))? {
                return Ok(activation);
            }
            match patience.look_until(|| async { Ok(self.db.activation(site).await?) }, Option::is_some).await?.0 {
                // Another request's redirect is not kept, and such a call uses up no activation.
                Some(Activation { outcome: Outcome::OauthRequired, .. }) => {}
                shared => return Ok(shared.unwrap_or_else(|| unclear("another request's call has not ended"))),
            }
        }
        Ok(Outcome::NotTried.into())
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

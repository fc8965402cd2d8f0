//! Waits for an activation that has been requested. The activation itself is made by the license's check, which may run
//! on any instance.

use super::registration::Awaited;
use super::waiting::WaitLimit;
use super::{Operations, Result};
use crate::model::{ActivationOutcome as Outcome, Delay, License};

impl Operations {
    /// Waits for a requested activation. Returns the license, and whether the activation's outcome came in time. The
    /// wait ends early if the store is down or paused. The activation then stays requested, and a later check makes it.
    pub(super) async fn await_activation(
        &self,
        mut awaited: Awaited,
        wait_limit: &mut WaitLimit<'_>,
    ) -> Result<(License, bool)> {
        loop {
            let read = || async {
                let delays = self.db.delays(vec![awaited.id], Vec::new()).await?;
                let is_held = delays.iter().any(Delay::is_open_ended);
                Ok((self.license(awaited.id).await?, is_held))
            };
            let ends_the_wait = |(license, is_held): &(License, bool)| *is_held || has_ended(license, awaited);
            let ((mut license, _), _) = wait_limit.poll_until(read, ends_the_wait).await?;
            let ended = has_ended(&license, awaited);
            if !ended || outcome(&license) != Some(Outcome::OauthRequired) {
                return Ok((license, ended));
            }
            if let Some(approval) = self.db.take_approval(awaited.id).await? {
                license.activation = Some(approval);
                return Ok((license, true));
            }
            // Another request has already taken the URL at which the customer approves the activation, so ask the store
            // for a new URL. Asking again does not use up one of the key's activations.
            awaited = self.request_activation(&license).await?;
        }
    }
}

fn outcome(license: &License) -> Option<Outcome> {
    license.activation.as_ref().map(|activation| activation.outcome)
}

fn has_ended(license: &License, awaited: Awaited) -> bool {
    match outcome(license) {
        None | Some(Outcome::NotTried) => false,
        // Wait for a verdict from after the activation call, because only such a verdict shows whether the activation
        // has taken effect.
        Some(Outcome::Activated | Outcome::Unclear) => {
            let since = awaited.since.max(license.activation_ended_at);
            license.is_answered(since) || awaited.is_replacement && license.refused_at > since
        }
        Some(Outcome::NotNeeded | Outcome::OauthRequired | Outcome::Refused) => {
            license.asked_at.max(license.refused_at) > awaited.since
        }
    }
}

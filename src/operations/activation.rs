//! Lets a request wait for the outcome of activating a key at its store. This file does not call the store. That call
//! is made during the license's check, which may run on any instance.

use super::registration::Awaited;
use super::waiting::WaitLimit;
use super::{Operations, Result};
use crate::model::{ActivationOutcome as Outcome, Delay, License};

impl Operations {
    /// Waits for the outcome of a requested activation. Returns the license, and whether the outcome came before the
    /// wait ended. The wait ends early if the store is down or paused. In that case the activation stays requested, and
    /// a later check of the license carries it out.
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
            // The store wants the customer to approve the activation at a URL. That URL is handed out only once, and
            // another request has already taken it. So request the activation again, to get a new URL. Asking again
            // does not use up one of the key's limited activations.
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

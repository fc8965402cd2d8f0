//! Activating a key at its store.

use super::ActivationOutcome;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Activation {
    pub outcome: ActivationOutcome,
    /// With `oauth_required`: the URL to send the customer to. The URL may contain the customer's key, so it appears
    /// only in the reply to the request that asked for the activation.
    pub oauth_redirect: Option<String>,
    /// With `oauth_required`: the store's `state`.
    pub state: Option<String>,
    /// With `refused`: the store's code.
    pub code: Option<String>,
    /// The store's words for a refusal, or why the outcome is unclear.
    pub message: Option<String>,
}

impl From<ActivationOutcome> for Activation {
    fn from(outcome: ActivationOutcome) -> Self {
        Self { outcome, oauth_redirect: None, state: None, code: None, message: None }
    }
}

impl std::fmt::Display for Activation {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", self.outcome)?;
        self.message.as_ref().or(self.code.as_ref()).map_or(Ok(()), |words| write!(f, " ({words})"))
    }
}

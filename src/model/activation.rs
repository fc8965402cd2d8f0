//! Defines the result of asking a store to activate a license key.

use super::ActivationOutcome;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Activation {
    pub outcome: ActivationOutcome,
    /// If the outcome is `oauth_required`, the URL at which the customer approves the activation. The URL may contain
    /// the customer's key, so it appears only in the reply to the request that asked for the activation.
    pub oauth_redirect: Option<String>,
    /// If the outcome is `oauth_required`, the OAuth `state` value that the store sent.
    pub state: Option<String>,
    /// If the outcome is `refused`, the error code that the store sent.
    pub code: Option<String>,
    /// If the outcome is `refused`, the store's message. If the outcome is `unclear`, the reason why it is unclear.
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

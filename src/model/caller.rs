//! Who asks for something, and what they may do.

use super::Role;
use std::sync::Arc;

/// The holder of a token, or the user who runs a command.
#[derive(Clone)]
pub struct Caller {
    /// The actor in the audit trail.
    pub name: Arc<str>,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Power {
    Read,
    UseDashboard,
    /// Request a check of one license or account.
    Check,
    /// Override one license or account, but without choosing the entitlements that the override gives.
    Override,
    /// Register and remove licenses, and merge and erase accounts.
    Register,
    Administer,
}

impl Role {
    /// Returns whether this role has `power`. Both the API and the dashboard decide permissions here.
    pub fn may(self, power: Power) -> bool {
        use Power::*;
        match self {
            Self::Read => matches!(power, Read | UseDashboard),
            Self::Backend => matches!(power, Read | Check | Register),
            Self::Support => matches!(power, Read | UseDashboard | Check | Override),
            Self::Admin => true,
        }
    }
}

//! Defines who is making a request (`Caller`), and what each role is allowed to do (`Power`).

use super::Role;
use std::sync::Arc;

/// The holder of a token, or the user who runs a command.
#[derive(Clone)]
pub struct Caller {
    /// The name that the audit trail records for this caller's actions.
    pub name: Arc<str>,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Power {
    Read,
    UseDashboard,
    /// Request a check of one license or account.
    Check,
    /// Set or clear an override for one license or account. This power does not include choosing the entitlements that
    /// the override gives.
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

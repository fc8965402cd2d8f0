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
    /// One license or account.
    Check,
    /// One license or account, with its last valid entitlements.
    Override,
    /// Register and remove licenses, and merge and erase accounts.
    Register,
    Administer,
}

impl Role {
    /// The one table, for the API and the dashboard alike.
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

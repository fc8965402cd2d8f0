//! A customer, by the backend's own name for them.

use super::License;
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// A row of `entitled.accounts`.
#[derive(Serialize, ToSchema)]
pub struct AccountAccess {
    pub account: String,
    /// The field to gate on: whether any of its licenses is entitled.
    pub entitled: bool,
    /// When access would end if no store answered again.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub entitled_until: Option<Timestamp>,
    /// Whether any of its licenses is stale.
    pub stale: bool,
    /// Those of each license that is entitled.
    pub entitlements: Vec<super::StoredJson>,
    /// True when they are over 8 MiB together. The list is then empty; page through `licenses` instead.
    pub entitlements_cut: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Account {
    #[serde(flatten)]
    pub access: AccountAccess,
    /// One page, oldest first.
    pub licenses: Vec<License>,
    /// Pass it as `after` for more licenses. Null on the last page.
    pub next: Option<String>,
}

impl AccountAccess {
    /// From all of its licenses.
    pub fn of(account: &str, licenses: &[License]) -> Self {
        let entitled = || licenses.iter().filter(|license| license.entitled);
        let ends = entitled().map(|license| license.entitled_until).collect::<Option<Vec<_>>>();
        Self {
            account: account.to_owned(),
            entitled: entitled().next().is_some(),
            entitled_until: ends.and_then(|ends| ends.into_iter().max()),
            stale: licenses.iter().any(|license| license.stale),
            entitlements: entitled().map(|license| license.entitlements.clone()).collect(),
            entitlements_cut: false,
        }
    }
}

//! The types that describe an account's access and history. An account is the backend's own name for a customer.

use super::{Cause, License};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// An account's access, summed up over all its licenses. This is a row of the view `entitled.accounts`.
#[derive(Serialize, ToSchema)]
pub struct AccountAccess {
    pub account: String,
    /// Whether any of the account's licenses gives access. Use this field to decide whether to let the customer in.
    pub entitled: bool,
    /// When the account's access would end if its stores stopped answering now. Null if the account has no access, or
    /// if its access would never end because `grace` is `forever`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub entitled_until: Option<Timestamp>,
    /// Whether any of the account's licenses is stale.
    pub stale: bool,
    /// One element for each license that gives access: that license's entitlements.
    pub entitlements: Vec<super::StoredJson>,
    /// True if the entitlements total over 8 MiB. The list `entitlements` is then empty, so page through `licenses` and
    /// read each license's entitlements instead.
    pub entitlements_cut: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Account {
    #[serde(flatten)]
    pub access: AccountAccess,
    /// One page of the account's licenses, oldest first.
    pub licenses: Vec<License>,
    /// The cursor to pass as `after` for more licenses. Null on the last page.
    pub next: Option<String>,
}

/// A row of `entitled.account_history`: a time in which an account had access with the same entitlements and products.
#[derive(Serialize, ToSchema)]
pub struct Period {
    pub account: String,
    #[schema(value_type = String, format = DateTime)]
    pub began_at: Timestamp,
    /// Null while the period lasts.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    /// The entitlements of each license that gave access. Empty if they were over 8 MiB together.
    pub entitlements: Vec<super::StoredJson>,
    pub products: Vec<String>,
    /// What ended the period.
    pub cause: Option<Cause>,
}

#[derive(Default, Deserialize, IntoParams, clap::Args)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryFilter {
    /// Only the period, if any, that includes this time: a UTC date, a full time, or an age like 30d
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// The cursor that the previous page gave
    #[arg(long, value_name = "CURSOR")]
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    pub after: Option<i64>,
    /// How many periods to return, from 1 to 1000 [default: 100]
    #[arg(long)]
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<i64>,
}

impl AccountAccess {
    /// Computes an account's access from its licenses. `licenses` must be all of the account's licenses, not just one
    /// page.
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

//! Reading and erasing accounts.

use super::statement::field;
use super::{Db, Result, Rows};
use crate::model::{AccountAccess, License, LicenseNumber};
use tokio_postgres::types::Json;

from_row!(AccountAccess { account, entitled, entitled_until, stale, entitlements_cut; |row| entitlements: field::<Json<_>>(row, "entitlements")?.0 });

impl Db {
    /// Up to `limit` of each.
    pub async fn licenses_of_accounts(
        &self,
        accounts: &[String],
        after: LicenseNumber,
        limit: i64,
    ) -> Result<Rows<License>> {
        self.page(sql!(Alone, "accounts/licenses", accounts = Vec::from_iter(accounts), after, limit)).await
    }

    pub async fn account_access(&self, account: &str) -> Result<Option<AccountAccess>> {
        self.first(sql!(Request, "accounts/summary", account)).await
    }

    pub async fn erase_account(&self, account: &str) -> Result<i64> {
        self.value(sql!(Request, "accounts/erase", account)).await
    }
}

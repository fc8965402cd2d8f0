//! Reading and erasing accounts.

use super::statement::{Only, field};
use super::{Db, Result, Rows};
use crate::model::{AccountAccess, License, LicenseNumber};
use tokio_postgres::types::Json;

from_row!(AccountAccess { account, entitled, entitled_until, stale, entitlements_cut; |row| entitlements: field::<Json<_>>(row, "entitlements")?.0 });

pub struct Customers {
    pub count: i64,
    pub entitled: i64,
}

from_row!(Customers { count, entitled });

impl Db {
    pub async fn count_customers(&self) -> Result<Customers> {
        self.one(sql!(Request, "accounts/count")).await
    }

    /// `capitals` is `small`, letter for letter.
    pub async fn accounts_in_any_case(&self, small: &str, capitals: &str, limit: i64) -> Result<Vec<String>> {
        let found = self.all(sql!(Request, "accounts/find_in_any_case", small, capitals, limit)).await?;
        Ok(found.into_iter().map(|Only(account)| account).collect())
    }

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

    pub async fn merge_accounts(&self, from: &str, into: &str) -> Result<i64> {
        self.value(sql!(Request, "accounts/merge", from, into)).await
    }

    pub async fn erase_account(&self, account: &str) -> Result<i64> {
        self.value(sql!(Request, "accounts/erase", account)).await
    }
}

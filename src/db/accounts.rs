//! Reading and erasing accounts.

use super::statement::{Only, column, field};
use super::{Db, Result, Rows};
use crate::model::{AccountAccess, License, OurLicenseId, Period};
use jiff::Timestamp;
use tokio_postgres::types::Json;

from_row!(AccountAccess { account, entitled, entitled_until, stale, entitlements_cut; |row| entitlements: field::<Json<_>>(row, "entitlements")?.0 });

from_row!(Period {
    account, began_at, ended_at, products, cause;
    |row| entitlements: field::<Json<_>>(row, "entitlements")?.0
});

const LICENSES_READ_WHOLE: i64 = 50_000;

pub struct Customers {
    pub count: i64,
    pub entitled: i64,
}

from_row!(Customers { count, entitled });

impl Db {
    pub async fn count_customers(&self) -> Result<Customers> {
        self.one(sql!(Request, "accounts/count")).await
    }

    /// Without regard to the case of ASCII letters.
    pub async fn accounts_named(&self, names: &[&str], limit: i64) -> Result<Vec<String>> {
        let names = column(names, |name| name.to_ascii_lowercase());
        Ok(column(self.all(sql!(Unflushed, "accounts/named", names, limit)).await?, |Only(account)| account))
    }

    /// In any letter case.
    pub async fn accounts_containing(&self, part: &str, limit: i64) -> Result<Vec<String>> {
        let part = part.to_lowercase();
        let cased = part.chars().filter(|letter| !letter.is_ascii() && letter.to_uppercase().len() == 1);
        let (capitals, smalls): (String, String) = cased.flat_map(|letter| letter.to_uppercase().zip([letter])).unzip();
        let (words, newest) = (text_search_query(&part), LICENSES_READ_WHOLE);
        let found =
            self.all(sql!(Request, "accounts/containing", part, capitals, smalls, words, newest, limit)).await?;
        Ok(column(found, |Only(account)| account))
    }

    /// Up to `limit` of each.
    pub async fn licenses_of_accounts(
        &self,
        accounts: &[String],
        after: OurLicenseId,
        limit: i64,
    ) -> Result<Rows<License>> {
        self.page(sql!(Alone, "accounts/licenses", accounts = Vec::from_iter(accounts), after, limit)).await
    }

    pub async fn account_access(&self, account: &str) -> Result<Option<AccountAccess>> {
        self.first(sql!(Request, "accounts/summary", account)).await
    }

    /// Newest first: the periods that began `before`, or the one `at` a time.
    pub async fn history(
        &self,
        account: &str,
        at: Option<Timestamp>,
        before: Option<Timestamp>,
        limit: i64,
    ) -> Result<Rows<Period>> {
        self.page(sql!(Alone, "accounts/history", account, at, before, limit)).await
    }

    pub async fn forget_history(&self) -> Result<()> {
        self.run(sql!(Request, "accounts/forget_history")).await
    }

    pub async fn merge_accounts(&self, from: &str, into: &str) -> Result<i64> {
        self.value(sql!(Request, "accounts/merge", from, into)).await
    }

    pub async fn erase_account(&self, account: &str) -> Result<i64> {
        self.value(sql!(Request, "accounts/erase", account)).await
    }
}

/// The last word may be cut short. After an `@` it is left out, since the start of a domain is common to very many.
fn text_search_query(part: &str) -> String {
    let mut words = Vec::from_iter(part.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    if part.contains('@') && words.len() > 1 {
        words.pop();
        return words.join(" & ");
    }
    if words.is_empty() { String::new() } else { words.join(" & ") + ":*" }
}

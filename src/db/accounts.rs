//! The database queries that find, read, merge and erase accounts.

use super::statement::{Only, column, field};
use super::{Db, Result, Rows};
use crate::model::{AccountAccess, License, OurLicenseId, Period, StoredJson};
use jiff::Timestamp;
use tokio_postgres::types::Json;

from_row!(AccountAccess { account, entitled, entitled_until, stale, entitlements_cut; |row| entitlements: field::<Json<_>>(row, "entitlements")?.0 });

from_row!(Period {
    account, began_at, ended_at, products, cause;
    |row| entitlements: field::<Json<_>>(row, "entitlements")?.0
});

/// A search by account name scans this many of the newest licenses, and finds the search text anywhere in their
/// accounts' names. Older licenses are searched through an index, which finds only a whole word of a name or the start
/// of a word.
const LICENSES_READ_WHOLE: i64 = 50_000;

pub struct Customers {
    pub count: i64,
    pub entitled: i64,
}

pub struct MatchingAccount {
    pub account: String,
    pub entitled: bool,
    /// How many accounts match, on all pages together. The count stops at the `most` that the caller gave.
    pub total: i64,
}

/// A license that an override would apply to, with the entitlements that the license gave earlier. If a whole account
/// is overridden, the entitlements come from the account's last period of access, and are empty if the license was not
/// part of that period. If a single license is overridden, they are its `last_valid_entitlements`. If that field is
/// `None`, they come from the customer's latest period that included the license (see `Operations::with_last_given`).
/// The entitlements are `None` if they are not known, for example because there is no history.
pub struct LastPeriodLicense {
    pub license: License,
    pub entitlements_then: Option<StoredJson>,
}

from_row!(Customers { count, entitled });
from_row!(MatchingAccount { account, entitled, total });
from_row!(LastPeriodLicense { entitlements_then; |row| license: License::from_row(row)? });

impl Db {
    pub async fn count_customers(&self) -> Result<Customers> {
        self.one(sql!(Request, "accounts/count")).await
    }

    /// Returns the names of up to `limit` accounts whose name is one of `names`, ignoring the case of ASCII letters.
    /// The order is arbitrary.
    pub async fn accounts_named(&self, names: &[&str], limit: i64) -> Result<Vec<String>> {
        let names = column(names, |name| name.to_ascii_lowercase());
        Ok(column(self.all(sql!(Unflushed, "accounts/named", names, limit)).await?, |Only(account)| account))
    }

    /// Returns a page of up to `limit` accounts whose name contains each word of `name`, in any letter case. The page
    /// skips the first `before` matches, and at most `most` matches are counted. Only the newest licenses are scanned
    /// in full (see `LICENSES_READ_WHOLE`). An account with only older licenses is found through an index, which
    /// matches the start of a word: `acm` finds `acme`, but `cme` does not.
    pub async fn accounts_containing(
        &self,
        name: &str,
        before: i64,
        limit: i64,
        most: i64,
    ) -> Result<Vec<MatchingAccount>> {
        let name = name.to_lowercase();
        let cased = name.chars().filter(|letter| !letter.is_ascii() && letter.to_uppercase().len() == 1);
        let (capitals, smalls): (String, String) = cased.flat_map(|letter| letter.to_uppercase().zip([letter])).unzip();
        let literal = name.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
        let patterns = column(literal.split_whitespace(), |part| format!("%{part}%"));
        let (words, newest) = (text_search_query(&name), LICENSES_READ_WHOLE);
        self.all(sql!(Request, "accounts/containing", patterns, capitals, smalls, words, newest, before, limit, most))
            .await
    }

    /// Returns the licenses that an override of the account would apply to. These are the licenses that last gave the
    /// account access. If the account has no such license, one of its other licenses is returned instead. The result
    /// has up to `limit` licenses, or fewer if their size reaches `PAGE_BYTES`.
    pub async fn last_period(&self, account: &str, limit: i64) -> Result<Vec<LastPeriodLicense>> {
        Ok(self.page(sql!(Request, "accounts/last_period", account, limit)).await?.rows)
    }

    /// Returns the entitlements that a license last gave its customer, or `None` if the history does not know them.
    pub async fn last_given(&self, license: OurLicenseId) -> Result<Option<StoredJson>> {
        self.value(sql!(Request, "licenses/last_given", license)).await
    }

    /// Returns, for each account, up to `limit` licenses whose id is greater than `after`. The result as a whole is cut
    /// short if its size reaches `PAGE_BYTES`.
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

    /// Returns up to `limit` of an account's periods of access, newest first, or fewer if their size reaches
    /// `PAGE_BYTES`. If `before` is given, only the periods that began before that time are returned. If `at` is given,
    /// only the period that covers `at` is returned.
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

/// Builds a `tsquery` for the words of the search text `name`. The last word may be incomplete, so it matches as a
/// prefix. If `name` is an e-mail address, its last word is left out instead. That word is usually something like
/// `com`, which as a prefix would match very many accounts.
fn text_search_query(name: &str) -> String {
    let mut words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    if name.find('@').is_some_and(|at| at > 0) && words.len() > 1 {
        words.pop();
        return words.join(" & ");
    }
    if words.is_empty() { String::new() } else { words.join(" & ") + ":*" }
}

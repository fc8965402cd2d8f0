//! The operations on a whole account: reading its access and history, checking its licenses, merging it into another
//! account, and erasing it.

use super::registration::MAX_TEXT_BYTES;
use super::waiting::WaitLimit;
use super::{Operations, Page, Refusal, Result, invalid, line_of_text, moment, page_size};
use crate::db::LICENSES_PER_ACCOUNT as PAGE;
use crate::db::selections::CheckRequest;
use crate::model::{Account, AccountAccess, Action, Code, HistoryFilter, OurLicenseId, Period, Selection, Source};
use jiff::Timestamp;

pub const NO_SUCH_ACCOUNT: Refusal =
    Refusal::Missing(Code::AccountNotFound, "no license is registered for this account");

/// Returns an account's name as a registration would have stored it, or `None` if the name is blank, too long or not
/// one line of text.
pub fn stored_name(given: &str) -> Option<String> {
    line_of_text("account", Some(given), MAX_TEXT_BYTES).ok().flatten()
}

/// Returns whether `name` is a placeholder, such as `null`, that programs and spreadsheets write for a missing value.
/// If such a name were accepted, unrelated customers would share one account and its access.
pub(super) fn is_nobody(name: &str) -> bool {
    const NOBODY: [&str; 16] = [
        "0",
        "-1",
        "-",
        "null",
        "(null)",
        "nil",
        "<nil>",
        "none",
        "undefined",
        "nan",
        "false",
        "n/a",
        "#n/a",
        "\\n",
        "[object object]",
        "array",
    ];
    NOBODY.contains(&name.to_ascii_lowercase().as_str())
}

/// Validates the name of an account that is to be given licenses.
pub(super) fn new_name(field: &str, given: &str) -> Result<String> {
    match line_of_text(field, Some(given), MAX_TEXT_BYTES)? {
        None => Err(invalid(field, "is blank; name the customer")),
        Some(name) if is_nobody(&name) => Err(invalid(field, "is what programs write for nobody; name the customer")),
        Some(name) => Ok(name),
    }
}

impl Operations {
    /// Returns an account's access and one page of its licenses. An unknown account is not an error: it is returned
    /// without licenses and without access.
    pub async fn account(&self, given: &str, after: Option<OurLicenseId>) -> Result<Account> {
        let without_licenses = || AccountAccess::of(given, &[]);
        let Some(name) = stored_name(given) else {
            return Ok(Account { access: without_licenses(), licenses: Vec::new(), next: None });
        };
        let licenses = match after {
            None => self.reads.account(name.clone()).await?,
            Some(after) => self.db.licenses_of_accounts(std::slice::from_ref(&name), after, PAGE + 1).await?,
        };
        let Page { data: licenses, next } = Page::new(licenses, PAGE, |license| license.id);
        let access = match (after, &next) {
            (None, None) => AccountAccess::of(&name, &licenses),
            _ => {
                let (db, _permit) = self.reads.for_large_read().await;
                db.account_access(&name).await?.unwrap_or_else(without_licenses)
            }
        };
        Ok(Account { access, licenses, next })
    }

    /// Returns one page of an account's periods of access, newest first. A period's cursor is the time at which the
    /// period began.
    pub async fn history(&self, given: &str, filter: &HistoryFilter) -> Result<Page<Period>> {
        let (size, at) = (page_size(filter.limit)?, moment("at", filter.at.as_deref())?);
        let before = filter.after.map(|cursor| Timestamp::from_microsecond(cursor).ok().filter(|_| cursor >= 0));
        let not_a_cursor = || invalid("after", "is not a cursor; pass the `next` of an earlier reply");
        let before = before.map(|time| time.ok_or_else(not_a_cursor)).transpose()?;
        let Some(name) = stored_name(given) else { return Ok(Page { data: Vec::new(), next: None }) };
        self.publish().await;
        Ok(Page::new(self.db.history(&name, at, before, size + 1).await?, size, |period| {
            period.began_at.as_microsecond()
        }))
    }

    /// Requests a check of each of an account's licenses. Returns the number of licenses, and when the checks were
    /// requested.
    pub async fn check_account(&self, given: &str, dry_run: bool) -> Result<(i64, Option<Timestamp>)> {
        let account = self.account(given, None).await?;
        if account.licenses.is_empty() {
            return Ok((0, None));
        }
        let selection = Selection { account: Some(&account.access.account), dry_run, ..Selection::default() };
        let request =
            CheckRequest { source: Source::Manual, background: account.next.is_some(), force: false, activate: false };
        let requested = self.request_checks(&selection, request).await?;
        Ok((requested.count, requested.at))
    }

    /// Waits until each license on the first page of the account's licenses has a verdict newer than `since`. Returns
    /// the account, and whether all those verdicts came before `wait_limit` ran out.
    pub async fn await_account(
        &self,
        name: &str,
        since: Option<Timestamp>,
        wait_limit: &mut WaitLimit<'_>,
    ) -> Result<(Account, bool)> {
        let answered = |account: &Account| account.licenses.iter().all(|license| license.is_answered(since));
        wait_limit.poll_until(|| self.account(name, None), answered).await
    }

    /// Moves all licenses of the account `from` to the account `into`, which may be a new name. Returns the number of
    /// licenses moved.
    pub async fn merge_accounts(&self, from: &str, into: &str, dry_run: bool) -> Result<i64> {
        let into = new_name("into", into)?;
        match stored_name(from) {
            Some(from) if from == into => {
                Err(invalid("into", "is the account itself; name the one that is to get its licenses"))
            }
            Some(from) if !dry_run => {
                let count = self.db.merge_accounts(&from, &into).await?;
                self.tell_of_selection(Action::Merged, &Selection::default(), count);
                Ok(count)
            }
            _ => Ok(self.check_account(from, true).await?.0),
        }
    }

    /// Erases an account, and returns how many licenses the account had. Even if the account has no licenses left, its
    /// history is erased, and so is its name in the audit trail and the feed. With `dry_run`, nothing is erased.
    pub async fn erase_account(&self, given: &str, dry_run: bool) -> Result<i64> {
        match stored_name(given) {
            Some(name) if !dry_run => {
                let count = self.db.erase_account(&name).await?;
                self.tell(
                    Action::Erased,
                    None,
                    None,
                    format_args!("an account with {}", crate::time::words::counted(count, "license")),
                );
                Ok(count)
            }
            _ => Ok(self.check_account(given, true).await?.0),
        }
    }
}

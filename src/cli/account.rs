use super::license::{self, Wait};
use super::output::{self, Format, cell, one_line};
use super::overrides::OverrideChange;
use crate::model::{Account, HistoryFilter, OurLicenseId, Period, Selection};
use crate::operations::{Operations, moment};
use crate::time::words::{counted, time};
use anyhow::Result;
use serde_json::json;
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say whether an account has access, and list its licenses
    Show {
        account: String,
        /// Show the next page of licenses; give the cursor that was printed with the previous page
        #[arg(long, value_name = "CURSOR")]
        after: Option<OurLicenseId>,
        #[command(flatten)]
        format: Format,
    },
    /// List the periods in which an account had access, newest first
    History {
        account: String,
        #[command(flatten)]
        filter: HistoryFilter,
        #[command(flatten)]
        format: Format,
    },
    /// Ask the stores about all of an account's licenses now
    Check {
        account: String,
        /// Count the account's licenses and check none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Let an account in for a limited time, whatever the store says. The override applies to the licenses that last
    /// gave the account access. If the account has no such license, one of its licenses is chosen
    Override {
        account: String,
        #[command(flatten)]
        change: OverrideChange,
    },
    /// Give all of an account's licenses to another account, or to a new name
    Merge {
        from: String,
        into: String,
        /// Count the account's licenses and move none
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Delete an account's licenses, keys and history, and remove its name and notes from the audit trail and past
    /// changes
    Erase {
        account: String,
        /// Count the account's licenses and erase nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(operations: &Operations, command: Command) -> Result<()> {
    match command {
        Command::Show { account, after, format } => format.print(&operations.account(&account, after).await?, show),
        Command::History { account, filter, format } => {
            let when = moment("--at", filter.at.as_deref())?.map_or("any time".to_owned(), time);
            let none = format!("No access of {} is on record at {when}.", one_line(&account));
            format.print_page(&operations.history(&account, &filter).await?, &none, periods)
        }
        Command::Check { account, dry_run, wait } => {
            let (count, since) = operations.check_account(&account, dry_run).await?;
            if dry_run {
                return wait
                    .format
                    .print(&json!({"count": count}), |_| say!("Would check {}.", counted(count, "license")));
            }
            let (account, answered) = operations.await_account(&account, since, &mut wait.wait_limit()).await?;
            wait.format.print(&account, |account| {
                show(account)?;
                if answered { Ok(()) } else { say!("Its checks are queued.") }
            })
        }
        Command::Override { account, change } => {
            change.apply(operations, Selection { account: Some(account.trim()), ..Selection::default() }).await
        }
        Command::Merge { from, into, dry_run, format } => {
            let count = operations.merge_accounts(&from, &into, dry_run).await?;
            let (done, licenses) = (if dry_run { "Would move" } else { "Moved" }, counted(count, "license"));
            format.print(&json!({"count": count}), |_| {
                say!("{done} {licenses} from {} to {}.", one_line(&from), one_line(&into))
            })
        }
        Command::Erase { account, dry_run, format } => {
            let count = operations.erase_account(&account, dry_run).await?;
            let done = if dry_run { "Would erase" } else { "Erased" };
            format.print(&json!({"count": count}), |_| {
                say!("{done} {}, with {}.", one_line(&account), counted(count, "license"))
            })
        }
    }
}

fn show(Account { access, licenses, next }: &Account) -> io::Result<()> {
    let name = one_line(&access.account);
    if licenses.is_empty() && !access.entitled {
        return say!("{name} has no access, because no license is registered for it.");
    }
    say!("{name} has {}.\n", if access.entitled { "access" } else { "no access" })?;
    license::table(licenses)?;
    output::more(next.as_deref())
}

fn periods(periods: &[Period]) -> io::Result<()> {
    let rows = periods.iter().map(|period| {
        let entitlements = Vec::from_iter(period.entitlements.iter().map(ToString::to_string));
        [
            time(period.began_at),
            period.ended_at.map_or("now".to_owned(), time),
            cell(period.cause),
            period.products.join(", "),
            entitlements.join(", "),
        ]
    });
    output::table(Some(["FROM", "UNTIL", "ENDED_BY", "PRODUCTS", "ENTITLEMENTS"]), rows)
}

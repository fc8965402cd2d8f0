//! The `license override` command, and the options that it shares with `account override`.

use super::output::{Format, one_line};
use crate::model::{OurLicenseId, Reason, Selection};
use crate::operations::{Operations, moment, overrides};
use anyhow::Result;
use clap::{ArgGroup, Args};
use serde_json::{Value, json};

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "store"])))]
pub struct Options {
    /// The license's id, as `license list` shows it in the column ID
    id: Option<OurLicenseId>,
    /// Select among this store's licenses. A license is skipped if it already has an override that ends later than the
    /// new one would
    #[arg(long)]
    store: Option<String>,
    /// Select the licenses whose current reason for having or lacking access is this one, such as grace_expired
    #[arg(long, conflicts_with_all = ["id", "clear"])]
    reason: Option<Reason>,
    /// Select the licenses of customers who have lost access, or all their entitlements, since this time and have not
    /// got them back; give an age like 2h, or a date. Customers who lost access because their grace ran out are not
    /// selected. Licenses that have an override are selected only if you also give `--reason override`
    #[arg(long, value_name = "TIME", conflicts_with_all = ["id", "clear"])]
    denied_since: Option<String>,
    /// Select the licenses for which the store last gave this status, such as expired
    #[arg(long, value_name = "STATUS", conflicts_with = "id")]
    store_status: Option<String>,
    #[command(flatten)]
    change: OverrideChange,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).args(["length", "clear"])))]
pub struct OverrideChange {
    /// How long the override lasts, such as 7d; at most 366d. If you use `license override --store` without
    /// --entitlements, each override normally ends as soon as the store gives the license its access back
    #[arg(long = "for", value_name = "DURATION", requires = "note")]
    length: Option<String>,
    /// The reason for the override, for the audit trail. When --clear is used on a whole store or account, only the
    /// overrides that have this note are cleared
    #[arg(long)]
    note: Option<String>,
    /// The entitlements to give, as JSON. Without this option, the first of these rules that fits a license decides. A
    /// license that already has an override keeps that override's entitlements. A valid license normally keeps what the
    /// store gives it. If you override a whole account, a license gets what it had when the account last had access.
    /// Any other license gets what it last had
    #[arg(long, value_name = "JSON", conflicts_with = "clear", value_parser = str::parse::<Value>)]
    entitlements: Option<Value>,
    /// End the override now
    #[arg(long)]
    clear: bool,
    /// Count the licenses and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(operations: &Operations, options: &Options) -> Result<()> {
    let selection = Selection {
        id: options.id,
        store: options.store.as_deref(),
        reason: options.reason,
        denied_since: moment("--denied-since", options.denied_since.as_deref())?,
        store_status: options.store_status.as_deref().map(str::trim),
        ..Selection::default()
    };
    options.change.apply(operations, selection).await
}

impl OverrideChange {
    pub async fn apply(&self, operations: &Operations, selection: Selection<'_>) -> Result<()> {
        let selection = Selection { dry_run: self.dry_run, ..selection };
        let would = if self.dry_run { " that would be" } else { "" };
        let (count, done) = match self.length.as_ref().zip(self.note.as_ref()) {
            Some((length, note)) => {
                let grant = overrides::grant(length, note, self.entitlements.as_ref())?;
                (operations.set_override(&selection, &grant).await?, format!("Licenses{would} allowed for {length}"))
            }
            None => {
                let note = self.note.as_deref().filter(|_| selection.id.is_none()).map(str::trim);
                (
                    operations.clear_override(&Selection { note, ..selection }).await?,
                    format!("Overrides{would} cleared"),
                )
            }
        };
        let license = match selection.id {
            Some(id) => Some(operations.license(id).await?),
            None => None,
        };
        let mut result = json!({"count": count});
        if let Some(license) = &license {
            result["license"] = json!(license);
        }
        self.format.print(&result, |_| {
            say!("{done}: {count}")?;
            license.iter().try_for_each(|license| say!("That is {}.", one_line(&license.name())))
        })
    }
}

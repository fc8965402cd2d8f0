use super::output::{self, Format, cell, one_line, text};
use super::transfer;
use crate::config::duration;
use crate::model::{License, LicenseFilter, LicenseNumber, Reason, Selection};
use crate::operations::licenses::{LicenseStory, NO_SUCH_LICENSE};
use crate::operations::registration::{Awaited, Registration};
use crate::operations::{Operations, invalid};
use crate::words::{ago, time};
use anyhow::{Context, Result};
use clap::{ArgGroup, Args, Subcommand};
use serde_json::json;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::{future, time::Duration};

#[derive(Subcommand)]
pub enum Command {
    /// Register or update a license; its key comes from standard input or a file
    Add(Add),
    /// Register a CSV or TSV file of licenses, all or nothing
    Import(transfer::Import),
    /// Print licenses as CSV
    Export(transfer::Export),
    /// List licenses, oldest first
    List {
        #[command(flatten)]
        filter: LicenseFilter,
        #[command(flatten)]
        format: Format,
    },
    /// Tell one license's story
    Show(Show),
    /// Ask the store about a license now
    Check(Check),
    /// Allow licenses for a while, whatever the store says
    Override(Override),
    /// Remove a license and its key
    Remove {
        /// The license's id, as listed
        id: LicenseNumber,
    },
}

#[derive(Args)]
pub struct Add {
    /// [default: the only store]
    #[arg(long)]
    store: Option<String>,
    /// A file that holds the key
    #[arg(long, value_name = "FILE", default_value = "-")]
    key_file: PathBuf,
    /// The store's id of the license, which lets webhooks reach it
    #[arg(long)]
    license_id: Option<i64>,
    /// The store's id of its subscription
    #[arg(long)]
    subscription_id: Option<i64>,
    /// False for a lifetime license, which spares it checks
    #[arg(long)]
    has_subscription: Option<bool>,
    /// Your own name for the customer
    #[arg(long)]
    account: Option<String>,
    /// In place of the store's client_domain
    #[arg(long)]
    client_domain: Option<String>,
    /// In place of the store's installation_id
    #[arg(long)]
    installation_id: Option<String>,
    /// Take the license from the account that has it
    #[arg(long)]
    transfer: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Args)]
struct Wait {
    /// How long to wait for the verdict, such as 5s
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    wait: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "key_file"])))]
pub struct Show {
    /// The license's id, as listed
    id: Option<LicenseNumber>,
    /// Find it by the key in this file; - is standard input
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The store to look for the key in
    #[arg(long, conflicts_with = "id")]
    store: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "store"])))]
pub struct Check {
    /// The license's id, as listed
    id: Option<LicenseNumber>,
    /// Check every stale license of this store
    #[arg(long, conflicts_with = "wait")]
    store: Option<String>,
    /// Believe a bare denial without a control check
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "store"])))]
#[command(group(ArgGroup::new("what").required(true).args(["length", "clear"])))]
pub struct Override {
    /// The license's id, as listed
    id: Option<LicenseNumber>,
    /// Select among this store's licenses
    #[arg(long)]
    store: Option<String>,
    /// Those that have this reason now, such as grace_expired
    #[arg(long, conflicts_with_all = ["id", "clear"])]
    reason: Option<Reason>,
    /// How long it lasts, such as 7d; at most 366d
    #[arg(long = "for", value_name = "DURATION", requires = "note")]
    length: Option<String>,
    /// Why, for the audit trail
    #[arg(long)]
    note: Option<String>,
    /// End the override now
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    format: Format,
}

pub async fn run(operations: &Operations, command: Command) -> Result<()> {
    match command {
        Command::Add(options) => add(operations, options).await,
        Command::Import(options) => transfer::import(operations, &options).await,
        Command::Export(options) => transfer::export(operations, &options).await,
        Command::List { filter, format } => {
            format.print_page(&operations.list_licenses(&filter).await?, "No license matches.", table)
        }
        Command::Show(options) => {
            options.format.print(&operations.license_story(find(operations, &options).await?).await?, story)
        }
        Command::Check(Check { id: Some(id), force, wait, .. }) => {
            verdict(operations, operations.check(id, force).await?, &wait).await
        }
        Command::Check(Check { store, force, wait, .. }) => {
            let count = operations.check_stale(&store.unwrap_or_default(), force).await?;
            wait.format.print(&json!({"count": count}), |_| say!("Queued checks of {count} stale licenses."))
        }
        Command::Override(options) => change_overrides(operations, &options).await,
        Command::Remove { id } => {
            operations.remove_license(id).await?;
            Ok(say!("Removed license {id}.")?)
        }
    }
}

async fn add(operations: &Operations, options: Add) -> Result<()> {
    let store = options.store.as_deref().or(operations.config.only_store());
    let given = Registration {
        store: store.ok_or_else(|| invalid("--store", "is missing; name the store that issued the key"))?.to_owned(),
        license_key: read_key(&options.key_file)?,
        license_id: options.license_id.into(),
        subscription_id: options.subscription_id.into(),
        has_subscription: options.has_subscription,
        account: options.account,
        client_domain: options.client_domain,
        installation_id: options.installation_id,
        transfer: options.transfer,
    };
    verdict(operations, operations.register(&given, options.wait.wait.is_some()).await?, &options.wait).await
}

/// Never from an argument, which `ps` and the shell's history would show.
fn read_key(path: &Path) -> Result<String> {
    let mut key = String::new();
    if path == "-" && io::stdin().is_terminal() {
        eprint!("License key: ");
        io::stdin().read_line(&mut key)?;
    } else {
        let (file, _) = transfer::open(path)?;
        encoding_rs_io::DecodeReaderBytes::new(file)
            .take(4096)
            .read_to_string(&mut key)
            .context("cannot read the key as UTF-8 text")?;
    }
    Ok(key)
}

async fn find(operations: &Operations, options: &Show) -> Result<LicenseNumber> {
    let Some(path) = &options.key_file else { return Ok(options.id.ok_or(NO_SUCH_LICENSE)?) };
    match &operations.licenses_with_key(options.store.as_deref(), &read_key(path)?).await?[..] {
        [] => Err(NO_SUCH_LICENSE.into()),
        [license] => Ok(license.id),
        _ => Err(invalid("--store", "is missing, and several stores have this key; name one").into()),
    }
}

async fn verdict(operations: &Operations, awaited: Awaited, options: &Wait) -> Result<()> {
    let (license, answered) =
        operations.await_verdict(awaited, options.wait.unwrap_or_default(), future::pending::<()>()).await?;
    options.format.print(&license, |license| {
        table(std::slice::from_ref(license))?;
        if answered {
            Ok(())
        } else {
            say!("Its check is queued. Follow it with: entitled license show {}", license.id)
        }
    })
}

async fn change_overrides(operations: &Operations, options: &Override) -> Result<()> {
    let selection = Selection { id: options.id, store: options.store.as_deref(), reason: options.reason };
    let (count, done) = match options.length.as_ref().zip(options.note.as_ref()) {
        Some((length, note)) => {
            (operations.set_override(&selection, length, note).await?, format!("Licenses allowed for {length}"))
        }
        None => (operations.clear_override(&selection).await?, "Overrides cleared".to_owned()),
    };
    options.format.print(&json!({"count": count}), |_| say!("{done}: {count}"))
}

pub fn table(licenses: &[License]) -> io::Result<()> {
    let rows = licenses.iter().map(|license| {
        let notes = [
            (license.store_disagrees, "store disagrees"),
            (license.stale, "stale"),
            (!license.reachable_by_webhook, "webhooks cannot reach it"),
        ];
        [
            license.id.to_string(),
            license.store.clone(),
            cell(license.license_id),
            cell(license.subscription_id),
            cell(license.account.as_ref()),
            if license.entitled { "yes" } else { "no" }.to_owned(),
            license.reason.to_string(),
            cell(license.store_status.as_ref()),
            ago(license.verified_at),
            Vec::from_iter(notes.into_iter().filter_map(|(applies, note)| applies.then_some(note))).join(", "),
        ]
    });
    let header = [
        "ID",
        "STORE",
        "LICENSE_ID",
        "SUBSCRIPTION_ID",
        "ACCOUNT",
        "ENTITLED",
        "REASON",
        "STORE_STATUS",
        "VERIFIED",
        "NOTE",
    ];
    output::table(Some(header), rows)
}

fn story(LicenseStory { license, details, explanation, timeline }: &LicenseStory) -> io::Result<()> {
    say!("{}\n", one_line(explanation))?;
    output::fields([
        ("id", text(Some(license.id))),
        ("store", Some(license.store.clone())),
        ("license_id", text(license.license_id)),
        ("subscription_id", text(license.subscription_id)),
        ("account", license.account.clone()),
        ("client_domain", details.client_domain.clone()),
        ("installation_id", details.installation_id.clone()),
        ("entitled", text(Some(license.entitled))),
        ("reason", text(Some(license.reason))),
        ("entitled_until", license.entitled_until.map(time)),
        ("override_until", license.override_until.map(time)),
        ("override_note", license.override_note.clone()),
        ("store_status", license.store_status.clone()),
        ("expires_at", license.expires_at.map(time)),
        ("entitlements", text(Some(&license.entitlements))),
        ("created_at", Some(time(details.created_at))),
        ("verified_at", license.verified_at.map(time)),
        ("due_at", Some(time(details.due_at))),
        ("last_error", details.last_error.clone()),
        ("last_answer", details.last_answer.clone()),
    ])?;
    output::timeline(timeline)
}

use super::output::{self, Format, cell, one_line, text};
use super::{overrides, transfer};
use crate::model::{License, LicenseFilter, LossCount, NewKey, OurLicenseId};
use crate::operations::licenses::{LicensePage, LicenseStory, NO_SUCH_LICENSE, StoreCheck};
use crate::operations::registration::{Awaited, Registration};
use crate::operations::{Operations, invalid, waiting::WaitLimit};
use crate::time::duration;
use crate::time::words::{ago, counted, time};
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
    /// Register a CSV or TSV file of licenses; all or nothing, unless --skip-conflicts is given
    Import(transfer::ImportArguments),
    /// Print licenses as CSV
    Export(transfer::ExportArguments),
    /// List licenses, oldest first
    List {
        #[command(flatten)]
        filter: LicenseFilter,
        /// List every license that matches, not only one page
        #[arg(long, conflicts_with = "limit")]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show one license's state, the reason for it, and its timeline
    Show(Show),
    /// Ask the store about a license now
    Check(Check),
    /// Give licenses access for a limited time, whatever the store says
    Override(overrides::Options),
    /// Remove a license and its key
    Remove {
        /// The license's id, as `license list` shows it in the column ID
        id: OurLicenseId,
    },
}

#[derive(Args)]
pub struct Add {
    /// The store that issued the key [default: the only store]
    #[arg(long)]
    store: Option<String>,
    /// A file that holds the key; - is standard input
    #[arg(long, value_name = "FILE", default_value = "-")]
    key_file: PathBuf,
    /// The id that the store uses for the license; webhooks name the license by this id. It does not replace an id that
    /// the store or an import has confirmed
    #[arg(long)]
    license_id: Option<i64>,
    /// The id that the store uses for the license's subscription
    #[arg(long)]
    subscription_id: Option<i64>,
    /// Whether the license has a subscription. Give false for a lifetime license, to leave it out of the checks that
    /// follow a webhook about an unknown subscription
    #[arg(long)]
    has_subscription: Option<bool>,
    /// Your own name for the customer
    #[arg(long)]
    account: Option<String>,
    /// The domain to send to the store when checking this license, in place of the configured client_domain. A license
    /// that has ever been valid keeps its old domain until the store calls the license valid with the new one
    #[arg(long)]
    client_domain: Option<String>,
    /// The installation id to send to the store when checking this license, in place of the configured installation_id.
    /// A license that has ever been valid keeps its old id until the store calls the license valid with the new one
    #[arg(long)]
    installation_id: Option<String>,
    /// Move the license to --account, even if another account has the license
    #[arg(long)]
    transfer: bool,
    /// Replace the key of the license that has this --license-id and --account; the old key stays until the store calls
    /// the new key valid
    #[arg(long)]
    replace_key: bool,
    /// Activate the key if the store's answer shows that the key may need activating
    #[arg(long)]
    activate: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Args)]
pub struct Wait {
    /// How long to wait for the verdict, such as 5s [default: no wait]
    #[arg(long, value_parser = duration::parse, value_name = "DURATION")]
    wait: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}

impl Wait {
    pub fn wait_limit(&self) -> WaitLimit<'static> {
        WaitLimit::new(self.wait.unwrap_or_default(), future::pending())
    }
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").required(true).args(["id", "key_file"])))]
pub struct Show {
    /// The license's id, as `license list` shows it in the column ID
    id: Option<OurLicenseId>,
    /// Find the license by the key in this file; - is standard input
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
    /// The license's id, as `license list` shows it in the column ID
    id: Option<OurLicenseId>,
    /// Check this store's stale and due licenses, or the licenses that --all, --reason or --store-status selects
    #[arg(long, conflicts_with = "wait")]
    store: Option<String>,
    #[command(flatten)]
    how: StoreCheck,
    #[command(flatten)]
    wait: Wait,
}

pub async fn run(operations: &Operations, command: Command) -> Result<()> {
    match command {
        Command::Add(options) => add(operations, options).await,
        Command::Import(options) => transfer::import(operations, &options).await,
        Command::Export(options) => transfer::export(operations, &options).await,
        Command::List { filter, all: true, format } => list_all(operations, filter, format).await,
        Command::List { filter, format, .. } => {
            let page = operations.list_licenses(&filter).await?;
            if format.json {
                format.print(&page, |_| Ok(()))?;
                return Ok(output::more(page.licenses.next.as_deref())?);
            }
            format.print_page(&page.licenses, "No license matches.", table)?;
            Ok(losses_table(page.losses.as_deref().unwrap_or_default())?)
        }
        Command::Show(options) => {
            options.format.print(&operations.license_story(find(operations, &options).await?).await?, story)
        }
        Command::Check(Check { id: Some(id), how, wait, .. }) => {
            verdict(operations, operations.check(id, how.how()).await?, &wait).await
        }
        Command::Check(Check { store, how, wait, .. }) => {
            let count = operations.check_store(&store.unwrap_or_default(), &how).await?;
            let licenses = counted(count, if how.is_of_the_stale() { "stale license" } else { "license" });
            let queued = if how.dry_run { "Would queue" } else { "Queued" };
            let activating = if how.activate { ", to activate those that need it" } else { "" };
            wait.format.print(&json!({"count": count}), |_| say!("{queued} checks of {licenses}{activating}."))
        }
        Command::Override(options) => overrides::run(operations, &options).await,
        Command::Remove { id } => Ok(say!("Removed {}.", one_line(&operations.remove_license(id).await?.name()))?),
    }
}

/// Prints every matching license, and holds only one page in memory at a time. With `--json`, the output is one JSON
/// object that has the form of a page and holds all the licenses.
async fn list_all(operations: &Operations, filter: LicenseFilter, format: Format) -> Result<()> {
    let (mut filter, mut listed) = (LicenseFilter { limit: Some(1000), ..filter }, 0);
    let mut losses = None;
    loop {
        let LicensePage { licenses: page, losses: of_first_page } = operations.list_licenses(&filter).await?;
        losses = losses.or(of_first_page);
        if format.json {
            for (place, license) in (listed..).zip(&page.data) {
                say!("{}{}", if place == 0 { "{\"data\": [\n " } else { "," }, serde_json::to_string(license)?)?;
            }
        } else if !page.data.is_empty() {
            table(&page.data)?;
        }
        listed += page.data.len() as i64;
        match page.next {
            Some(next) => filter.after = Some(next.parse()?),
            None if !format.json => {
                say!("{}.", counted(listed, "license"))?;
                return Ok(losses_table(losses.as_deref().unwrap_or_default())?);
            }
            None => {
                let start = if listed == 0 { "{\"data\": [" } else { "" };
                return Ok(say!("{start}], \"next\": null, \"losses\": {}}}", json!(losses))?);
            }
        }
    }
}

fn losses_table(losses: &[LossCount]) -> io::Result<()> {
    if losses.is_empty() {
        return Ok(());
    }
    say!("\nWhen they were lost. To narrow the list, give one of these to --denied-since or --store-status.")?;
    let rows = losses.iter().map(|loss| {
        [loss.since.strftime("%FT%TZ").to_string(), cell(loss.store_status.as_ref()), loss.licenses.to_string()]
    });
    output::table(Some(["SINCE", "STORE_STATUS", "LICENSES"]), rows)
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
        replace_key: options.replace_key,
        activate: options.activate,
        ..Registration::default()
    };
    verdict(operations, operations.register(&given, options.wait.wait.is_some()).await?, &options.wait).await
}

/// Reads a key from a file or standard input. A key is never taken from an argument, because `ps` and the shell's
/// history would show it.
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

async fn find(operations: &Operations, options: &Show) -> Result<OurLicenseId> {
    let Some(path) = &options.key_file else { return Ok(options.id.ok_or(NO_SUCH_LICENSE)?) };
    match &operations.licenses_with_key(options.store.as_deref(), &read_key(path)?).await?[..] {
        [] => Err(NO_SUCH_LICENSE.into()),
        [license] => Ok(license.id),
        _ => Err(invalid("--store", "is missing, and several stores have this key; name one").into()),
    }
}

async fn verdict(operations: &Operations, awaited: Awaited, options: &Wait) -> Result<()> {
    let (license, answered) = operations.await_verdict(awaited, &mut options.wait_limit()).await?;
    options.format.print(&license, |license| {
        table(std::slice::from_ref(license))?;
        if let Some(activation) = license.activation.as_ref().filter(|_| awaited.activates) {
            say!("Activation: {}", one_line(&activation.to_string()))?;
            activation.oauth_redirect.iter().try_for_each(|address| say!("Approve it at {}", one_line(address)))?;
        }
        if answered {
            Ok(())
        } else {
            say!("Its check is queued. Follow it with: entitled license show {}", license.id)
        }
    })
}

pub fn table(licenses: &[License]) -> io::Result<()> {
    let rows = licenses.iter().map(|license| {
        let notes = [
            (license.store_disagrees, "store disagrees"),
            (license.stale, "stale"),
            (license.new_key == Some(NewKey::Pending), "new key pending"),
            (license.new_key == Some(NewKey::Refused), "new key refused"),
            (license.identity_refused && license.new_key.is_none(), "new identity refused"),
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
    let claimed = |confirmed| if confirmed { "" } else { " (claimed)" };
    say!("{}\n", one_line(explanation))?;
    output::fields([
        ("id", text(Some(license.id))),
        ("store", Some(license.store.clone())),
        ("license_id", text(license.license_id).map(|id| id + claimed(details.license_id_confirmed))),
        ("subscription_id", text(license.subscription_id).map(|id| id + claimed(details.subscription_id_confirmed))),
        ("account", license.account.clone()),
        ("client_domain", details.client_domain.clone()),
        ("installation_id", details.installation_id.clone()),
        ("entitled", text(Some(license.entitled))),
        ("reason", text(Some(license.reason))),
        ("entitled_until", license.entitled_until.map(time)),
        ("override_until", license.override_until.map(time)),
        ("override_note", license.override_note.clone()),
        ("store_status", license.store_status.clone()),
        ("store_message", license.store_message.clone()),
        ("product", license.product.clone()),
        ("expires_at", license.expires_at.map(time)),
        ("entitlements", text(Some(&license.entitlements))),
        ("denied_since", license.denied_since.map(time)),
        ("last_valid_entitlements", text(license.last_valid_entitlements.as_ref())),
        ("created_at", Some(time(details.created_at))),
        ("verified_at", license.verified_at.map(time)),
        ("due_at", Some(time(details.due_at))),
        ("activation", text(license.activation.as_ref())),
        ("last_error", details.last_error.clone()),
        ("last_answer", details.last_answer.clone()),
    ])?;
    super::audit::timeline(timeline)
}

use super::output::{self, Format, cell, text};
use crate::model::{OurLicenseId, Reading, StoreData, Word};
use crate::operations::probe::{Probe, ReadAnswer};
use crate::operations::stores::StoreReport;
use crate::operations::{Operations, Page};
use crate::time::words::{counted, time};
use anyhow::{Result, ensure};
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List stores, with the webhook URL to set in each store's WordPress
    List(Format),
    /// Pause a store's checks on every instance; its webhooks are still accepted
    Pause { store: String },
    /// Resume a store's checks; a store that is down is probed at once
    Resume { store: String },
    /// End a store's loss alarm, which warns that many customers have lost access. Use this once you know that the
    /// losses are correct
    Acknowledge { store: String },
    /// Call a store once, and show how its answer is read. Propose other settings if they seem to fit the answer
    /// better. If the answer shows that the store works, the store is no longer marked down. Exit 1 if there is no
    /// verdict
    Probe {
        store: String,
        /// The id of the license to ask about [default: a valid one, else any, else a made-up key]
        #[arg(long, value_name = "ID")]
        license: Option<OurLicenseId>,
        #[command(flatten)]
        format: Format,
    },
    /// Delete the data of a store that is no longer configured
    Remove {
        store: String,
        /// Count the data and delete nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(operations: &Operations, command: Command) -> Result<()> {
    match command {
        Command::List(format) => format.print_page(
            &Page { data: operations.status().await?.stores, next: None },
            "No store is configured.",
            table,
        ),
        Command::Pause { store } => {
            operations.pause(&store, "").await?;
            Ok(say!("Paused {store}. Deliveries go on and wait, and grace runs for licenses that fall due.")?)
        }
        Command::Resume { store } => {
            operations.resume(&store).await?;
            Ok(say!("Resumed {store}.")?)
        }
        Command::Acknowledge { store } => Ok(match operations.acknowledge(&store).await? {
            0 => say!("{store} has no loss alarm."),
            count => {
                say!("Acknowledged the loss of {} at {store}. Only later losses count now.", counted(count, "customer"))
            }
        }?),
        Command::Probe { store, license, format } => {
            let probed = operations.probe(&store, license).await?;
            format.print(&probed, probe)?;
            ensure!(probed.read.reading != Reading::NoVerdict, "the store gave no verdict");
            Ok(())
        }
        Command::Remove { store, dry_run, format } => {
            format.print(&operations.remove_store(&store, dry_run).await?, |data| {
                let StoreData { licenses, events, audit_rows } = data;
                say!(
                    "{} {store}: {}, {}, {}.",
                    if dry_run { "Would remove" } else { "Removed" },
                    counted(*licenses, "license"),
                    counted(*events, "event"),
                    counted(*audit_rows, "audit row")
                )
            })
        }
    }
}

fn table(stores: &[StoreReport]) -> io::Result<()> {
    let rows = stores.iter().map(|store| {
        [
            store.status.store.clone(),
            store.health.word().into(),
            store.status.checks().into(),
            cell(store.webhook_url.as_ref()),
        ]
    });
    output::table(Some(["STORE", "HEALTH", "CHECKS", "WEBHOOK_URL"]), rows)
}

fn probe(probe: &Probe) -> io::Result<()> {
    let asked_about =
        probe.license.map_or("a made-up key, since the store has no license here".into(), |id| format!("license {id}"));
    output::fields([("asked about", Some(asked_about)), ("answer", probe.answer.clone())])?;
    say!("")?;
    reading(&probe.read)?;
    let Some(proposal) = &probe.proposal else { return Ok(()) };
    say!(
        "\nThese settings seem to fit. Paste them in place of any such table, reload, and probe a revoked license too:\n"
    )?;
    say!("{}\nWith them, the answer reads:\n", proposal.toml)?;
    reading(&proposal.read)
}

fn reading(read: &ReadAnswer) -> io::Result<()> {
    output::fields([
        ("reading", Some(read.reading.to_string().replace('_', " "))),
        ("cause", read.cause.clone()),
        (
            "bare",
            read.bare.then(|| "yes: it takes access away only once the store has found another license".to_owned()),
        ),
        ("store_status", read.store_status.clone()),
        ("store_message", read.store_message.clone()),
        ("product", read.product.clone()),
        ("expires_at", read.expires_at.map(time)),
        ("entitlements", text(Some(&read.entitlements).filter(|entitlements| !entitlements.is_null()))),
        ("license_id", text(read.license_id)),
        ("subscription_id", text(read.subscription_id)),
    ])
}

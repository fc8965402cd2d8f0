use super::output::{self, Format, cell, text};
use crate::model::{LicenseNumber, StoreData, Word};
use crate::operations::stores::{Probe, StoreReport};
use crate::operations::{Operations, Page};
use crate::words::{counted, time};
use anyhow::Result;
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List stores, with the webhook URL to set in each
    List(Format),
    /// Hold a store's checks on every instance; deliveries go on
    Pause { store: String },
    /// Let a store's checks go on, also if its breaker is open
    Resume { store: String },
    /// End a store's loss alarm, because the losses are right
    Acknowledge { store: String },
    /// Call a store once, and show its answer and how it was read
    Probe {
        store: String,
        /// The id of the license to ask about [default: a valid one]
        #[arg(long, value_name = "ID")]
        license: Option<LicenseNumber>,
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
            operations.set_paused(&store, true).await?;
            Ok(say!("Paused {store}. Deliveries go on and wait, and grace runs for licenses that fall due.")?)
        }
        Command::Resume { store } => {
            operations.set_paused(&store, false).await?;
            Ok(say!("Resumed {store}.")?)
        }
        Command::Acknowledge { store } => Ok(match operations.acknowledge(&store).await? {
            0 => say!("{store} has no loss alarm."),
            count => {
                say!("Acknowledged the loss of {} at {store}. Only later losses count now.", counted(count, "license"))
            }
        }?),
        Command::Probe { store, license, format } => format.print(&operations.probe(&store, license).await?, probe),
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
    output::fields([
        (
            "asked about",
            Some(
                probe
                    .license
                    .map_or("a made-up key, since the store has no license here".into(), |id| format!("license {id}")),
            ),
        ),
        ("answer", probe.answer.clone()),
        ("reading", Some(probe.reading.to_string().replace('_', " "))),
        ("cause", probe.cause.clone()),
        ("bare", probe.bare.then(|| "yes: it would need a control check to take access away".to_owned())),
        ("store_status", probe.store_status.clone()),
        ("expires_at", probe.expires_at.map(time)),
        ("entitlements", text(Some(&probe.entitlements).filter(|entitlements| !entitlements.is_null()))),
        ("license_id", text(probe.license_id)),
        ("subscription_id", text(probe.subscription_id)),
    ])
}

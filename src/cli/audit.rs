use super::output::{self, Format, cell};
use crate::model::{AuditEntry, AuditFilter};
use crate::operations::Operations;
use crate::time::words::time;
use anyhow::Result;
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what was done and by whom, newest first
    List {
        #[command(flatten)]
        filter: AuditFilter,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(operations: &Operations, Command::List { filter, format }: Command) -> Result<()> {
    format.print_page(&operations.list_audit(&filter).await?, "No entry matches.", table)
}

pub fn table(entries: &[AuditEntry]) -> io::Result<()> {
    let rows = entries.iter().map(|entry| {
        let event = entry.event.map(|id| format!("{id} {}", entry.event_type.as_deref().unwrap_or_default()));
        let AuditEntry { at, action, actor, store, license, detail, .. } = entry;
        [
            time(*at),
            action.to_string(),
            cell(actor.as_ref()),
            cell(store.as_ref()),
            cell(*license),
            cell(event),
            cell(detail.as_ref()),
        ]
    });
    output::table(Some(["TIME", "WHAT", "ACTOR", "STORE", "LICENSE", "EVENT", "DETAIL"]), rows)
}

/// Prints audit entries below the details that `license show` or `event show` has printed.
pub fn timeline(entries: &[AuditEntry]) -> io::Result<()> {
    if entries.is_empty() { Ok(()) } else { say!("").and_then(|()| table(entries)) }
}

use super::output::{self, Format, cell, text};
use crate::model::{Event, EventFilter, Source};
use crate::operations::Operations;
use crate::operations::events::{EventStory, RetrySelection};
use crate::time::words::time;
use anyhow::Result;
use std::io;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List events, newest first
    List {
        #[command(flatten)]
        filter: EventFilter,
        #[command(flatten)]
        format: Format,
    },
    /// Show one event and its timeline, from delivery to verdict
    Show {
        /// The event's id as listed, or the store's event_id
        id: String,
        /// The event's store, which is needed if two stores have used the same event_id
        #[arg(long)]
        store: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Retry one event or many now, with the count of attempts set back to zero; events in progress and finished
    /// background checks are skipped
    Retry {
        /// The ID that `event list` shows, or the store's event_id; without an id, the options select the events, by
        /// default the failed ones
        id: Option<String>,
        #[command(flatten)]
        selection: RetrySelection,
        #[command(flatten)]
        format: Format,
    },
}

pub async fn run(operations: &Operations, command: Command) -> Result<()> {
    match command {
        Command::List { filter, format } => {
            format.print_page(&operations.list_events(&filter).await?, "No event matches.", table)
        }
        Command::Show { id, store, format } => {
            format.print(&operations.event_story(&id, store.as_deref()).await?, story)
        }
        Command::Retry { id, selection, format } => {
            let count = operations.retry_events(id.as_deref(), &selection).await?;
            let done = if selection.dry_run { "Events that would be retried" } else { "Events retried" };
            format.print(&serde_json::json!({"count": count}), |_| say!("{done}: {count}"))
        }
    }
}

fn table(events: &[Event]) -> io::Result<()> {
    let rows = events.iter().map(|event| {
        [
            event.id.to_string(),
            time(event.created_at),
            event.store.clone(),
            event.event_id.to_string(),
            event.event_type.clone(),
            cell(event.target()),
            event.status.to_string(),
            event.attempts.to_string(),
            cell(event.result()),
        ]
    });
    output::table(Some(["ID", "CREATED", "STORE", "EVENT_ID", "TYPE", "ABOUT", "STATUS", "ATTEMPTS", "RESULT"]), rows)
}

fn story(EventStory { event, licenses, timeline }: &EventStory) -> io::Result<()> {
    output::fields([
        ("id", text(Some(event.id))),
        ("store", Some(event.store.clone())),
        ("event_id", text(Some(event.event_id))),
        ("reused_event_id", text(event.reused_event_id)),
        ("event_type", Some(event.event_type.clone())),
        ("source", text(Some(event.source))),
        ("about", event.target()),
        ("status", text(Some(event.status))),
        ("outcome", text(event.outcome)),
        ("attempts", text(Some(event.attempts))),
        ("created_at", Some(time(event.created_at))),
        ("next_attempt_at", event.next_attempt_at.map(time)),
        ("processed_at", event.processed_at.map(time)),
        ("last_error", event.last_error.clone()),
        ("payload", text(Some(&event.payload).filter(|_| event.source == Source::Webhook))),
    ])?;
    super::audit::timeline(timeline)?;
    if licenses.is_empty() {
        return Ok(());
    }
    say!("")?;
    super::license::table(licenses)
}

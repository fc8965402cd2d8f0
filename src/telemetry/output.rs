//! Chooses where log entries go. The daemon writes to the journal if the log format is `auto` and standard error is
//! connected to the journal. Otherwise the daemon writes to standard error.

use crate::config::{Log, LogFormat};
use std::os::unix::fs::MetadataExt;
use std::{env, fs, io};
use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

pub fn init(log: Log) {
    let output = match (log.format == LogFormat::Auto && stderr_is_the_journal()).then(journal) {
        Some(Ok(journal)) => journal.boxed(),
        _ if log.format == LogFormat::Json => {
            fmt::layer().json().flatten_event(true).with_target(false).with_writer(io::stderr).boxed()
        }
        _ => fmt::layer().with_target(false).with_writer(io::stderr).boxed(),
    };
    tracing_subscriber::registry().with(output).with(only_ours(log.level())).init();
}

/// Sets up logging for a command-line command other than the daemon. Log entries go to the systemd journal, or nowhere
/// if there is no journal. They are kept off the terminal, so that the user sees only the command's own output.
pub fn init_for_command() {
    tracing_subscriber::registry().with(journal().ok()).with(only_ours(Level::INFO)).init();
}

fn journal() -> io::Result<tracing_journald::Layer> {
    let priorities =
        PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
    Ok(tracing_journald::layer()?.with_field_prefix(None).with_priority_mappings(priorities))
}

/// Returns a filter that passes only this crate's log entries, at `level` or more severe. Libraries are silenced
/// because nothing masks license keys or other secrets in their entries.
fn only_ours(level: Level) -> Targets {
    Targets::new().with_target(env!("CARGO_CRATE_NAME"), level)
}

/// Returns whether standard error is connected to the journal. It is not enough that `JOURNAL_STREAM` is set, because a
/// child process inherits the variable even when its output goes elsewhere.
pub fn stderr_is_the_journal() -> bool {
    let ours = fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    ours.is_ok_and(|ours| env::var("JOURNAL_STREAM").is_ok_and(|journal| journal == ours))
}

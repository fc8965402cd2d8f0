//! Where log entries go: the journal under systemd, else standard error.

use crate::config::{Log, LogFormat};
use std::os::unix::fs::MetadataExt;
use std::{env, fs, io};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

pub fn init(log: Log) {
    let journal = (log.format == LogFormat::Auto && stderr_is_the_journal()).then(tracing_journald::layer);
    let output = match journal {
        Some(Ok(journal)) => {
            let priorities =
                PriorityMappings { info: Priority::Informational, debug: Priority::Debug, ..PriorityMappings::new() };
            journal.with_field_prefix(None).with_priority_mappings(priorities).boxed()
        }
        _ if log.format == LogFormat::Json => {
            fmt::layer().json().flatten_event(true).with_target(false).with_writer(io::stderr).boxed()
        }
        _ => fmt::layer().with_target(false).with_writer(io::stderr).boxed(),
    };
    // Libraries stay silent at every level: the Postgres driver would log bound parameters, keys included.
    let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), log.level());
    tracing_subscriber::registry().with(output).with(only_ours).init();
}

/// The variable alone is not enough, since a child whose output goes elsewhere inherits it.
pub fn stderr_is_the_journal() -> bool {
    let ours = fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    ours.is_ok_and(|ours| env::var("JOURNAL_STREAM").is_ok_and(|journal| journal == ours))
}

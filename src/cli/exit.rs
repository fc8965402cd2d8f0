//! Prints a failed command's error, and chooses its exit code. The codes follow `sysexits.h`, and an error that fits
//! none of them gets the code 1.

use super::output::one_line;
use crate::config::ConfigError;
use crate::daemon::ActorDied;
use crate::db::DbError;
use crate::operations::{Refusal, import::BadFile};
use std::io::{self, Write};
use std::process::ExitCode;

pub const BAD_INPUT: u8 = 65;
pub const UNAVAILABLE: u8 = 69;
pub const SOFTWARE: u8 = 70;
pub const CONFIG: u8 = 78;

pub fn report(error: &anyhow::Error) -> ExitCode {
    // A broken pipe is not a failure. It only means that the reader, such as `head`, has read all that it wants.
    let written = error.downcast_ref::<io::Error>().or_else(|| match error.downcast_ref::<csv::Error>()?.kind() {
        csv::ErrorKind::Io(error) => Some(error),
        _ => None,
    });
    if written.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let lines: Vec<_> = format!("{error:#}").lines().map(one_line).collect();
    // systemd's journal reads the prefix `<3>` as the priority "error".
    let priority = if crate::telemetry::output::stderr_is_the_journal() { "<3>" } else { "" };
    writeln!(io::stderr(), "{priority}entitled: {}", lines.join("\n")).ok();
    ExitCode::from(code(error))
}

pub fn code(error: &anyhow::Error) -> u8 {
    let database = match error.downcast_ref::<Refusal>() {
        Some(Refusal::Database(database)) => Some(database),
        Some(_) => return BAD_INPUT,
        None => error.downcast_ref::<DbError>(),
    };
    match database {
        Some(DbError::Unavailable(_) | DbError::Locked(_) | DbError::Raced(_)) => UNAVAILABLE,
        Some(DbError::Login(_) | DbError::Denied(_) | DbError::Schema(_)) => CONFIG,
        Some(DbError::Refused(_)) => SOFTWARE,
        None if error.is::<ConfigError>() => CONFIG,
        None if error.is::<BadFile>() => BAD_INPUT,
        None if error.is::<ActorDied>() => SOFTWARE,
        None => 1,
    }
}

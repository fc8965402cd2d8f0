use super::{CommandContext, exit};
use crate::config::Config;
use crate::daemon::{Daemon, Listeners};
use crate::db::{DbError, migrate::KNOWN_VERSION};
use crate::telemetry;
use anyhow::Result;
use std::{future, panic, path::Path, process};

#[derive(clap::Args)]
pub struct Options {
    /// Only read the configuration and its secrets, and exit 78 if they are wrong
    #[arg(long)]
    check: bool,
}

pub async fn run(path: &Path, options: &Options) -> Result<()> {
    let config = Config::load(path)?;
    if options.check {
        return Ok(config.check_credentials()?);
    }
    telemetry::output::init(config.log);
    end_process_on_panic();
    let listeners = Listeners::open(&config)?;
    Daemon::start(config, listeners, None).await?.run(future::pending()).await
}

/// Makes any panic end the whole process. Otherwise a panic would end only one task or thread, and the process would
/// keep running without that task or thread.
fn end_process_on_panic() {
    panic::set_hook(Box::new(|panic| {
        tracing::error!("entitled has hit a bug and is ending: {panic}");
        process::exit(exit::SOFTWARE.into());
    }));
}

pub async fn migrate(path: &Path) -> Result<()> {
    let context = CommandContext::unchecked(Config::load(path)?, super::COMMAND_TIMEOUT)?;
    let found = loop {
        match context.operations.db.migrate().await {
            Err(error @ DbError::Locked(_)) => say!("{}", super::output::one_line(&error.to_string()))?,
            found => break found?,
        }
    };
    match found {
        found if found < KNOWN_VERSION => say!("Migrated the schema from version {found} to {KNOWN_VERSION}.")?,
        found => say!("The schema is at version {found}; there is nothing to do.")?,
    }
    Ok(())
}

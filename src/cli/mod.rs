//! Defines the command line, and runs the command that was given.

#[macro_use]
mod output;

mod account;
mod audit;
mod demo;
mod dev;
mod doctor;
mod event;
mod exit;
mod init;
mod license;
mod overrides;
mod reference;
mod restore;
mod sandbox;
mod serve;
mod status;
mod store;
mod transfer;

use crate::config::{self, Config};
use crate::db::cluster::{self, Cluster};
use crate::db::{DbError, Postgres, SharedReads, migrate::KNOWN_VERSION};
use crate::model::{Caller, Role};
use crate::operations::Operations;
use anyhow::Result;
use clap::{Parser, Subcommand};
use nix::unistd::{Uid, User};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// The usual time limit for an SQL statement that a command runs. It is long, because a command may have to go through
/// every license.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(3600);
/// The time limit for each SQL statement of `status` and `doctor`. It is short, so that these commands report a hanging
/// database instead of hanging too.
const REPORT_TIMEOUT: Duration = Duration::from_secs(15);

/// Tells a SaaS backend which customers have a valid WooNooW license
#[derive(Parser)]
#[command(name = "entitled", version)]
struct Cli {
    /// The configuration file [default: ./entitled.toml, else /etc/entitled/entitled.toml; for init, ./entitled.toml]
    #[arg(long, global = true, env = "ENTITLED_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a configuration with a fresh secret and tokens
    Init(init::Options),
    /// Take webhooks, check licenses and serve the API
    Serve(serve::Options),
    /// Show the daemon at work against a simulated store
    Demo(demo::Options),
    /// Run a throwaway daemon with a store that your tests can script
    Dev(dev::Options),
    /// Bring the database's schema up to date, as serve does
    Migrate,
    /// Replace entitled's data with the data of a backup, and keep the SQL views and grants that you have added
    Restore(restore::Options),
    /// Check the configuration, the database and each store
    Doctor(output::Format),
    /// Show what is wrong with each store, and what to do
    Status(status::Options),
    /// Inspect, check, override, merge and erase a customer as a whole
    #[command(subcommand)]
    Account(account::Command),
    /// Register, inspect and override licenses
    #[command(subcommand)]
    License(license::Command),
    /// Inspect and retry the inbox's events
    #[command(subcommand)]
    Event(event::Command),
    /// See who did what
    #[command(subcommand)]
    Audit(audit::Command),
    /// Pause, probe and remove stores
    #[command(subcommand)]
    Store(store::Command),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man,
}

pub fn run() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // If the command line is wrong and has `--nagios`, exit with 3, which Nagios reads as UNKNOWN. clap would exit
        // with 2, which Nagios reads as CRITICAL.
        Err(error) if error.use_stderr() && std::env::args_os().any(|argument| argument == "--nagios") => {
            say!("ENTITLED UNKNOWN - {error}").ok();
            return status::NAGIOS_UNKNOWN.into();
        }
        Err(error) => error.exit(),
    };
    crate::tls::install_provider();
    actix::System::new().block_on(dispatch(cli)).unwrap_or_else(|error| exit::report(&error))
}

async fn dispatch(Cli { config, command }: Cli) -> Result<ExitCode> {
    let path = config.clone().unwrap_or_else(config::default_path);
    match command {
        Command::Init(options) => init::run(config.as_deref().unwrap_or(config::LOCAL_FILE.as_ref()), &options)?,
        Command::Serve(options) => serve::run(&path, &options).await?,
        Command::Demo(options) => demo::run(&options).await?,
        Command::Dev(options) => dev::run(&options).await?,
        Command::Account(command) => account::run(&CommandContext::open(&path).await?.operations, command).await?,
        Command::Audit(command) => audit::run(&CommandContext::open(&path).await?.operations, command).await?,
        Command::Migrate => serve::migrate(&path).await?,
        Command::Restore(options) => restore::run(&path, &options).await?,
        Command::Doctor(format) => return doctor::run(&path, format).await,
        Command::Status(options) => return status::run(&path, &options).await,
        Command::License(command) => license::run(&CommandContext::open(&path).await?.operations, command).await?,
        Command::Event(command) => event::run(&CommandContext::open(&path).await?.operations, command).await?,
        Command::Store(command) => store::run(&CommandContext::open(&path).await?.operations, command).await?,
        Command::Completions { shell } => reference::completions(shell)?,
        Command::Man => reference::man_page()?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A command's configuration and database connections. Commands talk to the database and not to the daemon, so they
/// work while the daemon is stopped.
struct CommandContext {
    operations: Operations,
    /// If the configuration uses the private (embedded) Postgres, this handle keeps that Postgres running until the
    /// command ends.
    _cluster: Option<Cluster>,
}

impl CommandContext {
    fn unchecked(config: Config, timeout: Duration) -> Result<Self> {
        let (server, cluster) = cluster::reach(&config.database)?;
        let db = Postgres::new(server).pool(2, timeout);
        let reads = SharedReads::new(db.clone());
        Ok(Self { operations: Operations::new(&db, reads, config.into(), system_user()), _cluster: cluster })
    }

    async fn open(path: &Path) -> Result<Self> {
        crate::telemetry::output::init_for_command();
        Self::with(Config::load(path)?, COMMAND_TIMEOUT).await
    }

    /// Connects to the database, and creates the schema if there is none. Fails if the schema is outdated, because
    /// upgrades are left to `serve` and `migrate`.
    async fn with(config: Config, timeout: Duration) -> Result<Self> {
        let context = Self::unchecked(config, timeout)?;
        match context.operations.db.schema_version().await? {
            0 => drop(context.operations.db.migrate().await?),
            version if version < KNOWN_VERSION => {
                Err(DbError::Schema(format!(
                    "the database's schema is version {version}, not {KNOWN_VERSION}; run `entitled migrate`"
                )))?;
            }
            _ => {}
        }
        Ok(context)
    }
}

/// Returns the system user who runs the command, as a caller with the admin role. Under `sudo`, that is the user who
/// ran `sudo`. Whoever can run a command can also reach the database directly, so a lesser role would protect nothing.
fn system_user() -> Caller {
    let behind_sudo = std::env::var("SUDO_USER").ok().filter(|name| !name.is_empty());
    let name = behind_sudo.or_else(|| Some(User::from_uid(Uid::current()).ok()??.name));
    Caller { name: output::one_line(&name.unwrap_or_else(|| Uid::current().to_string())).into(), role: Role::Admin }
}

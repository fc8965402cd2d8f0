//! The `demo` command. It starts a daemon and a simulated store, and plays a script of license events and a store
//! outage against them.

mod script;

use super::sandbox::{ANY_PORT, Sandbox};
use anyhow::Result;
use script::Script;
use std::{env, future};

#[derive(clap::Args)]
pub struct Options {
    /// Exit after the steps, with a failure code if one went wrong
    #[arg(long)]
    once: bool,
}

pub async fn run(options: &Options) -> Result<()> {
    say!("Starting entitled with a private Postgres and a simulated HTTPS store.\n")?;
    let (sandbox, daemon) = Sandbox::start(ANY_PORT.parse()?, None, &[], "max_attempts = 1").await?;
    let script =
        Script { shop: sandbox.shop.clone(), token: sandbox.token.clone(), api: format!("http://{}", daemon.api) };
    let show = async {
        script.play().await?;
        if options.once {
            return Ok(say!("\nEvery step went as it should.")?);
        }
        script.suggest(&format!("{} --config {}", env::current_exe()?.display(), sandbox.config.display()))?;
        future::pending().await
    };
    daemon.run(show).await
}

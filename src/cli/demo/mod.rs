//! The real daemon, with a private Postgres in a temporary directory, against a simulated store.

mod script;

use super::init::random_text;
use crate::config::Config;
use crate::daemon::{Daemon, Listeners};
use crate::simulator::{Ledger, SimulatedStore};
use actix_web::HttpResponse;
use anyhow::Result;
use script::Script;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs, future};

#[derive(clap::Args)]
pub struct Options {
    /// Exit after the steps, with a failure code if one went wrong
    #[arg(long)]
    once: bool,
}

/// The store's side, which the script changes.
#[derive(Default)]
struct Shop {
    ledger: Ledger,
    down: AtomicBool,
}

pub async fn run(options: &Options) -> Result<()> {
    let shop = Arc::new(Shop::default());
    let answering = shop.clone();
    let store = SimulatedStore::start(move |_, call| {
        let down = answering.down.load(Ordering::Relaxed);
        future::ready(if down { HttpResponse::BadGateway().finish() } else { answering.ledger.answer(&call) })
    })?;

    let directory = tempfile::Builder::new().prefix("entitled-demo-").tempdir()?;
    let (secret, token, path) = (random_text()?, random_text()?, directory.path().join("entitled.toml"));
    let settings = format!(include_str!("demo.toml"), validate_url = store.validate_url);
    for (name, text) in [
        ("shop.secret", &secret),
        ("admin.token", &token),
        ("store-ca.pem", &store.authority),
        ("entitled.toml", &settings),
    ] {
        fs::write(directory.path().join(name), text)?;
    }

    say!("Starting entitled with a private Postgres and a simulated HTTPS store.\n")?;
    let config = Config::load(&path)?;
    let listeners = Listeners::open(&config)?;
    let daemon = Daemon::start(config, listeners).await?;
    let script = Script::new(shop, secret, token, daemon.webhooks, daemon.api)?;
    let show = async {
        script.play().await?;
        if options.once {
            return Ok(say!("\nEvery step went as it should.")?);
        }
        script.suggest(&format!("{} --config {}", env::current_exe()?.display(), path.display()))?;
        future::pending().await
    };
    daemon.run(show).await
}

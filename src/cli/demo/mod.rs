//! The real daemon, with a private Postgres in a temporary directory, against a simulated store.

mod script;

use super::init::random_text;
use crate::config::Config;
use crate::daemon::{Daemon, Listeners};
use crate::simulator::{Ledger, SimulatedStore};
use actix_web::HttpResponse;
use anyhow::Result;
use script::Script;
use std::net::TcpListener;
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
    let any_port = || TcpListener::bind("127.0.0.1:0");
    let listeners = Listeners { webhooks: any_port()?, api: any_port()? };
    let settings = format!(
        include_str!("demo.toml"),
        webhooks = listeners.webhooks.local_addr()?,
        api = listeners.api.local_addr()?,
        validate_url = store.validate_url
    );
    for (name, text) in [
        ("shop.secret", &secret),
        ("admin.token", &token),
        ("store-ca.pem", &store.authority),
        ("entitled.toml", &settings),
    ] {
        fs::write(directory.path().join(name), text)?;
    }

    say!("Starting entitled with a private Postgres and a simulated HTTPS store.\n")?;
    let daemon = Daemon::start(Config::load(&path)?, listeners).await?;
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

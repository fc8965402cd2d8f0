//! The sandbox that `demo` and `dev` use. It runs the real daemon against a simulated store, with a private Postgres in
//! a temporary directory.

use super::init::{random_text, write_private};
use crate::config::Config;
use crate::daemon::{Daemon, Listeners};
use crate::sandbox::shop::Shop;
use anyhow::{Context, Result};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use tempfile::TempDir;

pub const ANY_PORT: &str = "127.0.0.1:0";

/// A shell script that waits for its standard input to close, which happens when this process ends, even by SIGKILL.
/// The script then stops any Postgres that is left, and deletes the data.
const CLEAN_UP: &str = r#"read -r _; file="$1/data/cluster/postmaster.pid"
kill -QUIT "$(head -n 1 "$file")" && for _ in $(seq 50); do [ -e "$file" ] && sleep 0.1; done; rm -rf "$1""#;

/// The simulated store and the temporary files that a sandboxed daemon uses. Keep the `Sandbox` until the daemon has
/// ended, because dropping the `Sandbox` deletes all data.
pub struct Sandbox {
    pub shop: Arc<Shop>,
    pub token: String,
    pub config: PathBuf,
    pub directory: TempDir,
    _cleaner: Child,
}

impl Sandbox {
    /// Starts a simulated store, and a daemon that checks licenses against it. `checks` holds further lines for the
    /// `[checks]` table of the daemon's configuration.
    pub async fn start(
        api: SocketAddr,
        token: Option<String>,
        products: &[String],
        checks: &str,
    ) -> Result<(Self, Daemon)> {
        let api = TcpListener::bind(api).with_context(|| format!("cannot listen on {api}; choose another address"))?;
        let webhooks = TcpListener::bind(ANY_PORT)?;
        let (webhooks, api, listeners) =
            (webhooks.local_addr()?, api.local_addr()?, Listeners { webhooks: vec![webhooks], api: vec![api] });
        let shop = Arc::new(Shop::open(format!("http://{webhooks}/webhooks/shop"), random_text()?)?);
        let token = token.map_or_else(random_text, Ok)?;
        let validate_url = &shop.server.validate_url;
        let settings = format!(
            include_str!("sandbox.toml"),
            webhooks = webhooks,
            api = api,
            checks = checks,
            products = if products.is_empty() { toml::Value::from("all") } else { products.to_vec().into() },
            validate_url = validate_url
        );

        let directory = tempfile::Builder::new().prefix("entitled-").tempdir()?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEAN_UP, "sh"]).arg(directory.path()).process_group(0);
        let cleaner = cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        for (name, text) in [
            ("shop.secret", &shop.secret),
            ("admin.token", &token),
            ("store-ca.pem", &shop.server.authority),
            ("entitled.toml", &settings),
        ] {
            write_private(&directory.path().join(name), text)?;
        }
        let config = directory.path().join("entitled.toml");
        let daemon = Daemon::start(Config::load(&config)?, listeners, Some(shop.clone())).await?;
        Ok((Self { shop, token, config, directory, _cleaner: cleaner }, daemon))
    }
}

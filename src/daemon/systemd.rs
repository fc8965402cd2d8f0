//! Takes sockets from systemd, and sends notifications to systemd. Without systemd, the daemon binds its own sockets
//! and the notifications do nothing.

use crate::config::{Config, ConfigError};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use std::net::{SocketAddr, TcpListener};
use std::{env, fs, path::PathBuf, time::Duration};

pub struct Listeners {
    pub webhooks: Vec<TcpListener>,
    pub api: Vec<TcpListener>,
}

impl Listeners {
    /// Opens the listeners. A socket from systemd serves the API if its name is `api`, and takes webhooks otherwise. A
    /// listener that gets no socket from systemd binds its configured address.
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let (names, mut passed) = (env::var("LISTEN_FDNAMES").unwrap_or_default(), ListenFd::from_env());
        let (mut webhooks, mut api) = (Vec::new(), Vec::new());
        for place in 0..passed.len() {
            let listeners = if names.split(':').nth(place) == Some("api") { &mut api } else { &mut webhooks };
            listeners.extend(passed.take_tcp_listener(place)?);
        }
        let or_bind = |passed: Vec<TcpListener>, key: &str, address: SocketAddr| {
            if passed.is_empty() {
                return bind(address).map(|listener| vec![listener]).map_err(|error| {
                    let fix = "choose another address, or stop what uses this one";
                    ConfigError {
                        file: config.path.clone(),
                        problem: format!("{key}: cannot listen on {address}: {error}; {fix}"),
                    }
                });
            }
            let addresses = Vec::from_iter(passed.iter().flat_map(TcpListener::local_addr));
            if !addresses.contains(&address) {
                tracing::warn!("{key} is {address}, but the socket unit decides, and it says {addresses:?}");
            }
            Ok(passed)
        };
        Ok(Self {
            webhooks: or_bind(webhooks, "webhooks.listen", config.webhooks.listen)?,
            api: or_bind(api, "api.listen", config.api.listen)?,
        })
    }
}

/// Binds with a backlog of 4096, because the standard library's backlog of 128 would drop connections in a burst.
fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)?.into_std()
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

/// Resets systemd's watchdog timer, and sets the line that `systemctl status` shows. Call this only when every actor
/// has answered a ping, so that systemd notices a daemon that is stuck.
pub fn alive(status: &str) {
    notify(&[NotifyState::Watchdog, NotifyState::Status(&status.replace(char::is_control, " "))]);
}

pub fn reloading() {
    notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

/// Reports that a reload has ended, and writes its error (empty on success) to a file. The unit's `ExecReload=` command
/// reads that file to tell the operator whether the reload worked. The command cannot check the configuration itself,
/// because systemd 257 does not give it the service's secret files.
pub fn reloaded(problem: &str) {
    if let Some(directory) = env::var_os("RUNTIME_DIRECTORY").map(PathBuf::from) {
        let draft = directory.join("reloading");
        fs::write(&draft, problem).and_then(|()| fs::rename(&draft, directory.join("reloaded"))).ok();
    }
    ready();
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("Draining")]);
}

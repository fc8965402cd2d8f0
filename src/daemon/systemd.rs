//! Sockets from systemd, and notifications to it. Off systemd these bind, and do nothing.

use crate::config::{Config, ConfigError};
use listenfd::ListenFd;
use sd_notify::NotifyState;
use std::net::{SocketAddr, TcpListener};
use std::{env, time::Duration};

pub struct Listeners {
    pub webhooks: TcpListener,
    pub api: TcpListener,
}

impl Listeners {
    /// A passed socket is the API's if it is named `api`, and the first other one takes webhooks.
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
        let api_place = names.split(':').position(|name| name == "api");
        let mut passed = ListenFd::from_env();
        let mut open = |place: Option<usize>, key: &str, address: SocketAddr| -> anyhow::Result<TcpListener> {
            if let Some(listener) = place.map(|place| passed.take_tcp_listener(place)).transpose()?.flatten() {
                let passed = listener.local_addr()?;
                if passed != address {
                    tracing::warn!("{key} is {address}, but the socket unit decides, and it says {passed}");
                }
                return Ok(listener);
            }
            bind(address).map_err(|error| {
                let problem = format!(
                    "{key}: cannot listen on {address}: {error}; choose another address, or stop what uses this one"
                );
                ConfigError { file: config.path.clone(), problem }.into()
            })
        };
        Ok(Self {
            webhooks: open(Some(usize::from(api_place == Some(0))), "webhooks.listen", config.webhooks.listen)?,
            api: open(api_place, "api.listen", config.api.listen)?,
        })
    }
}

/// The standard library's queue of 128 would drop connections in a burst.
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

/// Feeds the watchdog, so call it only when every actor has answered.
pub fn alive(status: &str) {
    notify(&[NotifyState::Watchdog, NotifyState::Status(&status.replace(char::is_control, " "))]);
}

pub fn reloading() {
    notify(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

pub fn stopping() {
    notify(&[NotifyState::Stopping, NotifyState::Status("Draining")]);
}

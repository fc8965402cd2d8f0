//! Runs one instance: starts it, reloads its configuration, watches that its actors are alive, and shuts it down.

mod systemd;

pub use systemd::Listeners;

use crate::actors::{Actors, claimer, scheduler::PollSoon};
use crate::config::{Config, ConfigError};
use crate::db::cluster::{self, Cluster};
use crate::db::{Db, DbError, Postgres, SharedReads};
use crate::http;
use crate::sandbox::shop::Shop;
use crate::telemetry::journal::{self, About, Topic};
use actix::MailboxError;
use actix_web::dev::ServerHandle;
use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{MissedTickBehavior, sleep, timeout};

const HEARTBEAT: Duration = Duration::from_secs(1);
const API_TIMEOUT: Duration = Duration::from_secs(20);
/// At shutdown, how long an HTTP server keeps running after it has stopped accepting connections. This gives clients
/// that have just connected the time to send their request.
const AFTER_LAST_ACCEPT: Duration = Duration::from_millis(200);
/// The longest time that a shutdown waits for the validators after the time in the `drain` setting has run out. In this
/// extra time the validators put their unfinished rows back in the inbox.
const HAND_BACK_WITHIN: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("an actor has died, so the process ends rather than run without it")]
pub struct ActorDied(#[from] MailboxError);

pub struct Daemon {
    pub api: SocketAddr,
    config: watch::Sender<Arc<Config>>,
    stopping: watch::Sender<bool>,
    actors: Actors,
    servers: [ServerHandle; 2],
    signals: Signals,
    cluster: Option<Arc<Cluster>>,
    cluster_restart: Option<JoinHandle<()>>,
    /// The API's connection pool. After the API has stopped, the shutdown uses this pool to record in the database that
    /// this instance no longer works for its stores.
    db: Db,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    reload: Signal,
}

impl Daemon {
    /// Starts the actors and the HTTP servers. The start succeeds even if Postgres is down, and the scheduler then
    /// migrates the schema once Postgres is back. The start does fail on a database error that will not go away by
    /// itself, such as a refused login. It also fails if an embedded Postgres cannot be started.
    pub async fn start(config: Config, listeners: Listeners, shop: Option<Arc<Shop>>) -> Result<Self> {
        let signals = Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reload: signal(SignalKind::hangup())?,
        };
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;

        let (server, cluster) = cluster::reach(&config.database)?;
        let postgres = Postgres::new(server);
        let first = postgres.pool(1, API_TIMEOUT);
        match first.start_serving(&config).await {
            Ok(()) => {}
            Err(error) if error.may_pass() => {}
            Err(error) => return Err(error.into()),
        }
        drop(first);
        let (webhooks, api) = (listeners.webhooks[0].local_addr()?, listeners.api[0].local_addr()?);
        let (stores, connections) = (config.stores.len(), config.connections);
        let (config, live) = watch::channel(Arc::new(config));
        let (stopping, stopped) = watch::channel(false);
        let actors = Actors::start(&postgres, &live);
        let db = postgres.pool(connections.requests, API_TIMEOUT);
        let reads = SharedReads::new(postgres.pool(connections.gate, API_TIMEOUT));
        let state =
            http::State { db: db.clone(), reads, config: live.clone(), actors: actors.clone(), stopping: stopped };
        let servers = [
            http::serve_webhooks(listeners.webhooks, live, actors.ingest.clone())?,
            http::serve_api(listeners.api, state, shop)?,
        ];
        let servers = servers.map(|server| {
            let handle = server.handle();
            actix::spawn(server);
            handle
        });
        tracing::info!(%webhooks, %api, stores, "entitled {} is listening", env!("CARGO_PKG_VERSION"));
        warn_of_missing_tokens(&config.borrow());
        systemd::ready();
        Ok(Self {
            api,
            config,
            stopping,
            actors,
            servers,
            signals,
            cluster: cluster.map(Arc::new),
            cluster_restart: None,
            db,
        })
    }

    /// Runs until SIGTERM or SIGINT comes, something fatal happens, or `until` ends, and then shuts the daemon down.
    /// SIGHUP only reloads the configuration.
    pub async fn run(mut self, until: impl Future<Output = Result<()>>) -> Result<()> {
        let mut until = pin!(until);
        let mut heartbeat =
            tokio::time::interval(systemd::watchdog_interval().map_or(HEARTBEAT, |interval| interval.min(HEARTBEAT)));
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let result = loop {
            tokio::select! {
                _ = heartbeat.tick() => if let Err(error) = self.supervise().await { break Err(error) },
                _ = self.signals.reload.recv() => self.reload(),
                _ = self.signals.terminate.recv() => break Ok(()),
                _ = self.signals.interrupt.recv() => break Ok(()),
                result = &mut until => break result,
            }
        };
        self.shut_down().await;
        result
    }

    async fn supervise(&mut self) -> Result<()> {
        if let Err(error) = std::fs::File::open("/dev/null") {
            let message = format_args!(
                "no file or connection can be opened, so deliveries wait ({error}); raise LimitNOFILE, or find who holds them"
            );
            Topic::OutOfFiles.say(About::default(), message);
        }
        journal::summarise_floods(false);
        // End the process if Postgres has refused our credentials or the database name, for example because the
        // password was changed. If the daemon kept running, its open connections would hide the problem for a while. A
        // restart reads the password again, which may fix the problem.
        self.db.refused_login().map_or(Ok(()), Err)?;
        let Ok(answered) = timeout(HEARTBEAT, self.actors.ping()).await else { return Ok(()) };
        answered.map_err(ActorDied)?;
        let latest = self.actors.latest.borrow().clone();
        match latest.database_error {
            Some(error @ DbError::Schema(_)) => return Err(error.into()),
            Some(error) => {
                systemd::alive(&format!("Refusing deliveries: {error}"));
                if self.cluster_restart.as_ref().is_none_or(JoinHandle::is_finished) {
                    self.cluster_restart =
                        self.cluster.clone().map(|cluster| spawn_blocking(move || restart(&cluster)));
                }
            }
            None => systemd::alive(&format!("Running: {}", latest.summary)),
        }
        Ok(())
    }

    fn reload(&self) {
        systemd::reloading();
        let running = self.config.borrow().clone();
        match Config::load(&running.path).and_then(|loaded| reloadable(&running, loaded)) {
            Ok(loaded) => {
                let loaded = Arc::new(loaded);
                self.config.send_replace(loaded.clone());
                self.actors.claimer.do_send(claimer::Reload);
                self.actors.scheduler.do_send(PollSoon);
                // Log the reload only after the new configuration has been handed to the rest of the daemon. Whoever
                // sees this log line can then be sure that new requests use the new settings.
                tracing::info!(stores = loaded.stores.len(), "reloaded {}", loaded.path.display());
                warn_of_missing_tokens(&loaded);
                systemd::reloaded("");
            }
            Err(error) => {
                let cause = error.to_string();
                Topic::ReloadFailed.say(
                    About::default().because(&cause),
                    format_args!("the reload failed, and the old settings keep running: {cause}"),
                );
                systemd::reloaded(&cause);
            }
        }
    }

    /// Stops the daemon. The HTTP servers finish the requests in flight. Meanwhile the validators finish their checks,
    /// or put the unfinished rows back in the inbox.
    async fn shut_down(self) {
        systemd::stopping();
        self.stopping.send_replace(true);
        let (drained, checks_ended) = tokio::sync::oneshot::channel();
        self.actors.claimer.do_send(claimer::Shutdown(drained));
        let drain = timeout(self.config.borrow().checks.drain + HAND_BACK_WITHIN, checks_ended);
        let stop = |server: ServerHandle| async move {
            server.pause().await;
            sleep(AFTER_LAST_ACCEPT).await;
            server.stop(true).await;
        };
        self.actors.scheduler.do_send(PollSoon);
        let [webhooks, api] = self.servers.map(stop);
        if tokio::join!(drain, webhooks, api).0.is_err() {
            tracing::warn!("some leases could not be handed back; they will run out and be claimed again");
        }
        timeout(HEARTBEAT, self.db.stop_serving()).await.ok();
        journal::summarise_floods(true);
        tracing::info!("entitled has stopped");
    }
}

fn warn_of_missing_tokens(config: &Config) {
    for path in &config.missing_token_files {
        tracing::warn!(
            "{} is gone, so it admits nobody; restore it, or take its token out of the settings",
            path.display()
        );
    }
}

/// Restarts the embedded Postgres if it has stopped, and logs the error if the restart fails. `supervise` keeps calling
/// this while the database is unusable, because the cause, such as a full disk, may be fixed in the meantime.
fn restart(cluster: &Cluster) {
    if let Err(error) = cluster.restart_if_stopped() {
        Topic::WorkFailed.say(About::default(), format_args!("{error:#}"));
    }
}

fn reloadable(running: &Config, loaded: Config) -> Result<Config, ConfigError> {
    let fixed = [
        ("database", running.database != loaded.database || running.connections != loaded.connections),
        ("webhooks.listen", running.webhooks.listen != loaded.webhooks.listen),
        ("webhooks.tls_cert_file", running.webhooks.tls.is_some() != loaded.webhooks.tls.is_some()),
        ("api.listen", running.api.listen != loaded.api.listen),
        ("api.tls_cert_file", running.api.tls.is_some() != loaded.api.tls.is_some()),
        ("log", running.log != loaded.log),
    ];
    match fixed.into_iter().find(|(_, changed)| *changed) {
        Some((key, _)) => {
            Err(ConfigError { file: loaded.path, problem: format!("{key}: changes only at a start; restart entitled") })
        }
        None => Ok(loaded),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use actix::AsyncContext;
    use std::{fs, future};

    /// The test cannot make an actor die by sending it a request. It simulates each actor's death in turn, by replacing
    /// the actor's address with an address whose mailbox is closed.
    #[test]
    fn a_dead_actor_ends_the_daemon_with_an_error() {
        crate::tls::install_provider();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("entitled.toml");
        let no_database = format!("database.url = 'postgres:///?host={}'", directory.path().display());
        fs::write(&path, no_database + "\nwebhooks.listen = '127.0.0.1:0'\napi.listen = '127.0.0.1:0'").unwrap();
        let kills: [fn(&mut Actors); 3] = [
            |actors| actors.ingest = actix::Context::new().address(),
            |actors| actors.claimer = actix::Context::new().address(),
            |actors| actors.scheduler = actix::Context::new().address(),
        ];
        for kill in kills {
            let ended = actix::System::new().block_on(async {
                let config = Config::load(&path)?;
                let listeners = Listeners::open(&config)?;
                let mut daemon = Daemon::start(config, listeners, None).await?;
                daemon.supervise().await.expect("an outage of the database is no death");
                kill(&mut daemon.actors);
                timeout(Duration::from_secs(60), daemon.run(future::pending())).await?
            });
            assert!(ended.is_err_and(|error| error.is::<ActorDied>()));
        }
    }
}

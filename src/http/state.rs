//! Defines the state that the handlers of the API, the dashboard and the monitoring routes share.

use crate::actors::{Actors, claimer::Wake, scheduler::PollSoon};
use crate::config::Live;
use crate::db::{Db, SharedReads};
use crate::model::Caller;
use crate::operations::{Operations, waiting::WaitLimit};
use std::time::Duration;
use tokio::sync::watch;

pub struct State {
    pub db: Db,
    pub reads: SharedReads,
    pub config: Live,
    pub actors: Actors,
    pub stopping: watch::Receiver<bool>,
}

impl State {
    pub fn operations(&self, caller: Caller) -> Operations {
        Operations::new(&self.db, self.reads.clone(), self.config.borrow().clone(), caller)
    }

    /// Tells the scheduler to poll the database soon and, if `store` is given, tells the claimer to look for that
    /// store's events. Work that a request has just queued then starts without waiting for the next regular poll.
    pub fn wake(&self, store: Option<&str>) {
        self.actors.scheduler.do_send(PollSoon);
        if let Some(store) = store {
            self.actors.claimer.do_send(Wake(store.into()));
        }
    }

    pub fn wait_limit(&self, wait: Duration) -> WaitLimit<'_> {
        WaitLimit::new(wait, self.stopped())
    }

    /// Resolves when the daemon begins to stop, so that a waiting request can end early.
    pub async fn stopped(&self) {
        self.stopping.clone().wait_for(|&stopping| stopping).await.ok();
    }
}

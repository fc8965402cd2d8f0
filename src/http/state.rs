//! What the private listener's handlers share.

use crate::actors::{Actors, claimer::Wake, scheduler::PollSoon};
use crate::config::Live;
use crate::db::{Db, SharedReads};
use crate::model::Caller;
use crate::operations::{Operations, waiting::Patience};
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

    /// Spares a request's work the wait for the next poll.
    pub fn wake(&self, store: Option<&str>) {
        self.actors.scheduler.do_send(PollSoon);
        if let Some(store) = store {
            self.actors.claimer.do_send(Wake(store.into()));
        }
    }

    pub fn patience(&self, wait: Duration) -> Patience<'_> {
        Patience::new(wait, self.stopped())
    }

    /// Ends a request's waiting when the daemon stops.
    pub async fn stopped(&self) {
        self.stopping.clone().wait_for(|&stopping| stopping).await.ok();
    }
}

//! What the private listener's handlers share.

use crate::actors::{Actors, claimer::Wake, scheduler::Nudge};
use crate::config::Live;
use crate::db::{Db, SharedReads};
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Admin,
}

impl State {
    pub fn operations(&self) -> Operations {
        Operations { db: self.db.clone(), reads: self.reads.clone(), config: self.config.borrow().clone() }
    }

    pub fn role(&self, token: &[u8]) -> Option<Role> {
        let api = &self.config.borrow().api;
        let (admin, read) = (api.admin_tokens.admit(token), api.read_tokens.admit(token));
        admin.then_some(Role::Admin).or(read.then_some(Role::Read))
    }

    /// Spares a request's work the wait for the next poll.
    pub fn wake(&self, store: Option<&str>) {
        self.actors.scheduler.do_send(Nudge);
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

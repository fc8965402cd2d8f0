//! Waiting for what another instance may do, by looking in the database and holding no connection between looks.

use super::Result;
use futures_util::future::{FutureExt, LocalBoxFuture};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const FIRST_LOOK: Duration = Duration::from_millis(10);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);

pub struct Patience<'a> {
    deadline: Instant,
    give_up: LocalBoxFuture<'a, ()>,
}

impl<'a> Patience<'a> {
    pub fn new(wait: Duration, give_up: impl Future<Output = ()> + 'a) -> Self {
        Self { deadline: Instant::now() + wait, give_up: give_up.fuse().boxed_local() }
    }

    /// False once it has run out.
    pub async fn pause(&mut self, length: Duration) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::select! {
            () = sleep_until(self.deadline.min(Instant::now() + length)) => {}
            () = &mut self.give_up => self.deadline = Instant::now(),
        }
        true
    }

    /// What was last seen, and whether it is what was awaited.
    pub async fn look_until<T, F>(&mut self, look: impl Fn() -> F, awaited: impl Fn(&T) -> bool) -> Result<(T, bool)>
    where
        F: Future<Output = Result<T>>,
    {
        let mut pause = FIRST_LOOK;
        loop {
            let seen = look().await?;
            let done = awaited(&seen);
            if done || !self.pause(pause).await {
                return Ok((seen, done));
            }
            pause = (pause * 3 / 2).min(SLOWEST_LOOK);
        }
    }
}

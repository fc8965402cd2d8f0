//! Lets a request or a command wait for work that it has queued, such as a check. Any instance may do that work, so the
//! caller learns the result by polling the database. No database connection is held between polls.

use super::Result;
use futures_util::future::{FutureExt, LocalBoxFuture};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct WaitLimit<'a> {
    deadline: Instant,
    give_up: LocalBoxFuture<'a, ()>,
}

impl<'a> WaitLimit<'a> {
    pub fn new(wait: Duration, give_up: impl Future<Output = ()> + 'a) -> Self {
        Self { deadline: Instant::now() + wait, give_up: give_up.fuse().boxed_local() }
    }

    /// Sleeps for `length`, but wakes early if the deadline comes or `give_up` completes. If the deadline had already
    /// passed, returns false without sleeping. Otherwise returns true.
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

    /// Calls `read` until `awaited` accepts its result or the time runs out. Returns the last result, and whether
    /// `awaited` accepted that result.
    pub async fn poll_until<T, F>(&mut self, read: impl Fn() -> F, awaited: impl Fn(&T) -> bool) -> Result<(T, bool)>
    where
        F: Future<Output = Result<T>>,
    {
        let mut pause = FIRST_PAUSE;
        loop {
            let seen = read().await?;
            let done = awaited(&seen);
            if done || !self.pause(pause).await {
                return Ok((seen, done));
            }
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }
}

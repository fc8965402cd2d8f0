//! `Batcher` collects the inputs of concurrent tasks that need the same SQL statement, and runs the statement once for
//! all of those inputs.

use crate::db::{self, DbError};
use std::cell::RefCell;
use tokio::sync::{Mutex, oneshot};

pub struct Batcher<T, R> {
    waiting: RefCell<Vec<(T, oneshot::Sender<db::Result<R>>)>>,
    running: Mutex<()>,
}

impl<T, R> Default for Batcher<T, R> {
    fn default() -> Self {
        Self { waiting: RefCell::default(), running: Mutex::default() }
    }
}

impl<T, R> Batcher<T, R> {
    /// Queues `item` and returns its result. Only one batch runs at a time. When no batch is running, one of the
    /// waiting tasks calls its own `run` with all queued items, and passes the results to the other tasks. `run` must
    /// return one result for each item, in the same order.
    pub async fn submit(&self, item: T, run: impl AsyncFnOnce(&[T]) -> db::Result<Vec<R>>) -> db::Result<R> {
        let (sender, mut result) = oneshot::channel();
        self.waiting.borrow_mut().push((item, sender));
        let result = tokio::select! {
            biased;
            result = &mut result => result,
            _running = self.running.lock() => {
                // Yield first, so that other tasks that are ready to run can add their items to this batch.
                tokio::task::yield_now().await;
                let (items, senders): (Vec<_>, Vec<_>) = self.waiting.take().into_iter().unzip();
                match Box::pin(run(&items)).await {
                    Ok(results) => senders.into_iter().zip(results).for_each(|(to, result)| drop(to.send(Ok(result)))),
                    Err(error) => senders.into_iter().for_each(|to| drop(to.send(Err(error.clone())))),
                }
                result.await
            }
        };
        result.unwrap_or_else(|_| Err(DbError::Unavailable("the statement was abandoned".into())))
    }
}

//! Lets tasks that wait for the same kind of statement share one.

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
    /// The first task whose item has not been taken runs the statement for all that wait. `run` gives a result for
    /// each item, in order.
    pub async fn submit(&self, item: T, run: impl AsyncFnOnce(&[T]) -> db::Result<Vec<R>>) -> db::Result<R> {
        let (sender, mut result) = oneshot::channel();
        self.waiting.borrow_mut().push((item, sender));
        let result = tokio::select! {
            biased;
            result = &mut result => result,
            _running = self.running.lock() => {
                // Tasks that are ready to run join in.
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

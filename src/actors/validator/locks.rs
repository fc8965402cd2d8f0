//! Keeps an in-memory lock for each license or subscription that is being checked. The tasks for inbox rows about the
//! same license therefore run one after another, and a later task can often use an earlier task's verdict without
//! calling the store again.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use tokio::sync::{Mutex, OwnedMutexGuard};

pub struct Locks<K>(RefCell<HashMap<K, Arc<Mutex<()>>>>);

pub struct Guard<'a, K: Eq + Hash> {
    locks: &'a Locks<K>,
    id: K,
    held: OwnedMutexGuard<()>,
}

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<K: Copy + Eq + Hash> Locks<K> {
    pub async fn lock(&self, id: K) -> Guard<'_, K> {
        let lock = self.0.borrow_mut().entry(id).or_default().clone();
        Guard { locks: self, id, held: lock.lock_owned().await }
    }
}

impl<K: Eq + Hash> Drop for Guard<'_, K> {
    fn drop(&mut self) {
        // The map and this guard hold one reference each, and every waiting task holds another. A count of two
        // therefore means that no task is waiting, and the lock can be removed.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.held)) == 2 {
            self.locks.0.borrow_mut().remove(&self.id);
        }
    }
}

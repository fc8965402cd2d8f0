//! A lock for each license that is being checked, so that rows about one license share its check.

use crate::model::OurLicenseId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Locks(RefCell<HashMap<OurLicenseId, Arc<Mutex<()>>>>);

pub struct Guard<'a> {
    locks: &'a Locks,
    license: OurLicenseId,
    held: OwnedMutexGuard<()>,
}

impl Locks {
    pub async fn lock(&self, license: OurLicenseId) -> Guard<'_> {
        let lock = self.0.borrow_mut().entry(license).or_default().clone();
        Guard { locks: self, license, held: lock.lock_owned().await }
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // The map and this guard hold one reference each, and every task that waits holds another.
        if Arc::strong_count(OwnedMutexGuard::mutex(&self.held)) == 2 {
            self.locks.0.borrow_mut().remove(&self.license);
        }
    }
}

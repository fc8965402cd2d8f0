//! Reads by id that arrive together share one statement, which costs far more to start than for a further row.

use super::{Db, Result};
use crate::model::{License, LicenseNumber};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::Semaphore;

/// One runs while the other's answers go out. Reads gather while both are busy; a lone one goes at once.
const STATEMENTS_AT_ONCE: usize = 2;

type Found = Shared<BoxFuture<'static, Result<Arc<HashMap<LicenseNumber, License>>>>>;

#[derive(Clone)]
pub struct SharedReads {
    db: Db,
    turns: Arc<Semaphore>,
    /// Only a statement that is yet to be sent takes more ids, so no read sees a state older than itself.
    unsent: Arc<Mutex<Option<Batch>>>,
}

struct Batch {
    ids: Vec<LicenseNumber>,
    found: Found,
}

impl SharedReads {
    pub fn new(db: Db) -> Self {
        Self { db, turns: Arc::new(Semaphore::new(STATEMENTS_AT_ONCE)), unsent: Arc::default() }
    }

    pub async fn license(&self, id: LicenseNumber) -> Result<Option<License>> {
        Ok(self.join(id).await?.get(&id).cloned())
    }

    fn join(&self, id: LicenseNumber) -> Found {
        let mut unsent = self.unsent();
        let batch =
            unsent.get_or_insert_with(|| Batch { ids: Vec::new(), found: self.clone().send().boxed().shared() });
        batch.ids.push(id);
        batch.found.clone()
    }

    async fn send(self) -> Result<Arc<HashMap<LicenseNumber, License>>> {
        let _turn = self.turns.acquire().await;
        let ids = self.unsent().take().map(|batch| batch.ids).unwrap_or_default();
        let licenses = self.db.licenses_by_id(ids).await?;
        Ok(Arc::new(licenses.into_iter().map(|license| (license.id, license)).collect()))
    }

    fn unsent(&self) -> MutexGuard<'_, Option<Batch>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

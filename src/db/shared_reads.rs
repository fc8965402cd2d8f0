//! Reads that arrive together share one statement, which costs far more to start than for a further row.

use super::{Db, Result};
use crate::model::{License, LicenseNumber};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::Semaphore;

/// One runs while the other's answers go out. Reads gather while both are busy; a lone one goes at once.
const STATEMENTS_AT_ONCE: usize = 2;
pub const LICENSES_OF_AN_ACCOUNT: i64 = 100;

type Found<K> = Arc<HashMap<K, Vec<License>>>;

#[derive(Clone)]
pub struct SharedReads {
    by_id: Arc<Reads<LicenseNumber>>,
    by_account: Arc<Reads<String>>,
}

/// What licenses are read by.
trait Lookup: Clone + Hash + Ord + Send + Sync + 'static {
    fn read(db: &Db, wanted: Vec<Self>) -> impl Future<Output = Result<Vec<License>>> + Send;
    fn of(license: &License) -> Self;
}

struct Reads<K> {
    db: Db,
    turns: Semaphore,
    /// Only a statement that is yet to be sent takes more, so no read sees a state older than itself.
    unsent: Mutex<Option<Batch<K>>>,
}

struct Batch<K> {
    wanted: Vec<K>,
    found: Shared<BoxFuture<'static, Result<Found<K>>>>,
}

impl SharedReads {
    pub fn new(db: Db) -> Self {
        Self { by_id: Reads::new(db.clone()), by_account: Reads::new(db) }
    }

    pub async fn license(&self, id: LicenseNumber) -> Result<Option<License>> {
        Ok(self.by_id.get(id).await?.pop())
    }

    /// Its first page, with one to spare.
    pub async fn account(&self, account: String) -> Result<Vec<License>> {
        self.by_account.get(account).await
    }
}

impl Lookup for LicenseNumber {
    async fn read(db: &Db, wanted: Vec<Self>) -> Result<Vec<License>> {
        db.licenses_by_id(wanted).await
    }

    fn of(license: &License) -> Self {
        license.id
    }
}

impl Lookup for String {
    async fn read(db: &Db, wanted: Vec<Self>) -> Result<Vec<License>> {
        db.licenses_of_accounts(&wanted, LicenseNumber(0), LICENSES_OF_AN_ACCOUNT + 1).await
    }

    fn of(license: &License) -> Self {
        license.account.clone().unwrap_or_default()
    }
}

impl<K: Lookup> Reads<K> {
    fn new(db: Db) -> Arc<Self> {
        Arc::new(Self { db, turns: Semaphore::new(STATEMENTS_AT_ONCE), unsent: Mutex::default() })
    }

    async fn get(self: &Arc<Self>, key: K) -> Result<Vec<License>> {
        let found = {
            let mut unsent = self.unsent();
            let batch =
                unsent.get_or_insert_with(|| Batch { wanted: Vec::new(), found: self.clone().send().boxed().shared() });
            batch.wanted.push(key.clone());
            batch.found.clone()
        };
        Ok(found.await?.get(&key).cloned().unwrap_or_default())
    }

    async fn send(self: Arc<Self>) -> Result<Found<K>> {
        let _turn = self.turns.acquire().await;
        let mut wanted = self.unsent().take().map(|batch| batch.wanted).unwrap_or_default();
        wanted.sort();
        wanted.dedup();
        let mut found = HashMap::<_, Vec<_>>::with_capacity(wanted.len());
        for license in K::read(&self.db, wanted).await? {
            found.entry(K::of(&license)).or_default().push(license);
        }
        Ok(Arc::new(found))
    }

    fn unsent(&self) -> MutexGuard<'_, Option<Batch<K>>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

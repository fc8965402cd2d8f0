//! Reads licenses for requests that ask who has access, on connections that are reserved for these reads. Reads that
//! arrive together share one statement, because starting a statement costs far more than reading a further row.

use super::{Db, Result, Rows};
use crate::model::{License, OurLicenseId};
use futures_util::future::{BoxFuture, FutureExt, WeakShared};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How many batches of one kind of read (by id or by account) may be in progress at once. With two, Postgres can run
/// one batch's statement while the daemon sends out the answers of the other batch. A read that arrives while two
/// batches are in progress waits, and joins the next batch. Otherwise the read is sent at once.
const STATEMENTS_AT_ONCE: usize = 2;
/// The largest number of reads in one statement. Without this limit, under load, the reads of all clients would end up
/// in a single statement. The daemon would then be idle while Postgres ran that statement, and Postgres would be idle
/// while the daemon sent the answers.
const READS_PER_STATEMENT: usize = 24;
pub const LICENSES_PER_ACCOUNT: i64 = 100;

#[derive(Clone)]
pub struct SharedReads(Arc<Gate>);

struct Gate {
    db: Db,
    by_id: Arc<Reads<OurLicenseId>>,
    by_account: Arc<Reads<String>>,
    /// The permit for a large read, such as the summary of an account whose licenses fill several pages. Large reads
    /// run one at a time, so that they leave connections free for the other reads.
    large: Semaphore,
}

/// A value by which licenses are looked up: a license's id or an account's name.
trait ReadKey: Clone + Hash + Ord + Send + Sync + 'static {
    fn read(db: &Db, keys: Vec<Self>) -> impl Future<Output = Result<Rows<License>>> + Send;
    fn of(license: &License) -> Self;
}

struct Reads<K> {
    db: Db,
    permits: Semaphore,
    newest: Mutex<Option<Batch<K>>>,
}

struct Batch<K> {
    /// The license ids or account names to read. A read must not join a statement that is already under way, because
    /// the read could then be given data that is older than the read itself. So the list is emptied when the statement
    /// is sent, and `join` adds nothing to an empty list.
    keys: Arc<Mutex<Vec<K>>>,
    found: WeakShared<BoxFuture<'static, Result<Arc<BatchResult<K>>>>>,
}

struct BatchResult<K> {
    whole: HashMap<K, Vec<License>>,
    /// True if the result was cut short because of its size. An id or account name that is missing from `whole` may
    /// then still have licenses.
    cut: bool,
}

impl SharedReads {
    pub fn new(db: Db) -> Self {
        let (by_id, by_account) = (Reads::new(db.clone()), Reads::new(db.clone()));
        Self(Arc::new(Gate { db, by_id, by_account, large: Semaphore::new(1) }))
    }

    pub fn db(&self) -> &Db {
        &self.0.db
    }

    /// Waits until no other large read is running. The caller must hold the permit for as long as it uses the `Db`.
    pub async fn for_large_read(&self) -> (&Db, Option<SemaphorePermit<'_>>) {
        (&self.0.db, self.0.large.acquire().await.ok())
    }

    pub async fn license(&self, id: OurLicenseId) -> Result<Option<License>> {
        Ok(self.read(&self.0.by_id, id).await?.rows.pop())
    }

    /// Returns the first page of an account's licenses, plus one more license if another page follows. Fewer licenses
    /// are returned if their size reaches `PAGE_BYTES`, and `cut` is then true.
    pub async fn account(&self, account: String) -> Result<Rows<License>> {
        self.read(&self.0.by_account, account).await
    }

    async fn read<K: ReadKey>(&self, reads: &Arc<Reads<K>>, key: K) -> Result<Rows<License>> {
        let shared = reads.join(key.clone()).await?;
        match shared.whole.get(&key) {
            None if shared.cut => drop(shared),
            rows => return Ok(Rows { rows: rows.cloned().unwrap_or_default(), cut: false }),
        }
        let (db, _permit) = self.for_large_read().await;
        K::read(db, vec![key]).await
    }
}

impl ReadKey for OurLicenseId {
    async fn read(db: &Db, keys: Vec<Self>) -> Result<Rows<License>> {
        db.licenses_by_id(keys).await
    }

    fn of(license: &License) -> Self {
        license.id
    }
}

impl ReadKey for String {
    async fn read(db: &Db, keys: Vec<Self>) -> Result<Rows<License>> {
        db.licenses_of_accounts(&keys, OurLicenseId(0), LICENSES_PER_ACCOUNT + 1).await
    }

    fn of(license: &License) -> Self {
        license.account.clone().unwrap_or_default()
    }
}

impl<K: ReadKey> Reads<K> {
    fn new(db: Db) -> Arc<Self> {
        Arc::new(Self { db, permits: Semaphore::new(STATEMENTS_AT_ONCE), newest: Mutex::default() })
    }

    fn join(self: &Arc<Self>, key: K) -> impl Future<Output = Result<Arc<BatchResult<K>>>> + use<K> {
        let mut newest = lock(&self.newest);
        if let Some(batch) = &*newest
            && let Some(found) = batch.found.upgrade()
            && let mut keys = lock(&batch.keys)
            && (1..READS_PER_STATEMENT).contains(&keys.len())
        {
            keys.push(key);
            return found;
        }
        let keys = Arc::new(Mutex::new(vec![key]));
        let found = self.clone().send(keys.clone()).boxed().shared();
        *newest = found.downgrade().map(|found| Batch { keys, found });
        found
    }

    async fn send(self: Arc<Self>, keys: Arc<Mutex<Vec<K>>>) -> Result<Arc<BatchResult<K>>> {
        let _permit = self.permits.acquire().await;
        let mut keys = std::mem::take(&mut *lock(&keys));
        keys.sort();
        keys.dedup();
        let mut whole = HashMap::<_, Vec<_>>::with_capacity(keys.len());
        let Rows { rows, cut } = K::read(&self.db, keys).await?;
        let unfinished = rows.last().filter(|_| cut).map(K::of);
        rows.into_iter().for_each(|license| whole.entry(K::of(&license)).or_default().push(license));
        unfinished.map(|key| whole.remove(&key));
        Ok(Arc::new(BatchResult { whole, cut }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Counts traffic in memory until the scheduler writes the counts to the database after its next poll. This keeps the
//! writes off the ingest path, and keeps each unsigned request from causing a write.

use crate::config::StoreId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Stands for every store id that is not configured. No real id can be spelled this way.
pub const UNKNOWN_STORE: &str = "(unknown)";

#[derive(Default)]
pub struct Traffic {
    pub deliveries: i64,
    pub verdicts: i64,
}

#[derive(Default)]
pub struct Activity {
    pub traffic: BTreeMap<StoreId, Traffic>,
    /// Pairs of a store and the label of a secret that has signed a delivery for that store.
    pub signers: BTreeSet<(StoreId, Arc<str>)>,
    pub rejections: BTreeMap<(StoreId, &'static str), i64>,
    /// The latest store id that was named in the URL of a signed delivery but is not configured.
    pub named_store: Option<String>,
}

static UNWRITTEN: Mutex<Activity> = Mutex::new(Activity {
    traffic: BTreeMap::new(),
    signers: BTreeSet::new(),
    rejections: BTreeMap::new(),
    named_store: None,
});

fn unwritten() -> MutexGuard<'static, Activity> {
    UNWRITTEN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn count_deliveries(store: &StoreId, signer: &Arc<str>, count: usize) {
    let mut activity = unwritten();
    activity.traffic.entry(store.clone()).or_default().deliveries += count as i64;
    activity.signers.insert((store.clone(), signer.clone()));
}

pub fn count_verdicts(store: &StoreId, count: usize) {
    unwritten().traffic.entry(store.clone()).or_default().verdicts += count as i64;
}

pub fn count_rejection(store: StoreId, reason: &'static str) {
    *unwritten().rejections.entry((store, reason)).or_default() += 1;
}

pub fn note_unknown_store(id: String) {
    unwritten().named_store = Some(id);
}

/// Returns whether any delivery has been stored since the counts were last taken.
pub fn has_deliveries() -> bool {
    !unwritten().signers.is_empty()
}

pub fn take() -> Option<Activity> {
    Some(std::mem::take(&mut *unwritten())).filter(|taken| !taken.traffic.is_empty() || !taken.rejections.is_empty())
}

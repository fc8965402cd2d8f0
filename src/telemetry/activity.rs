//! Counts deliveries, verdicts and rejected deliveries in memory. The scheduler writes the counts to the database after
//! its next poll. Counting in memory means that a webhook's acknowledgement never waits for these writes. It also means
//! that a flood of unsigned requests cannot cause one database write for each request.

use crate::config::StoreId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The placeholder store id under which rejected deliveries are counted if their URL names a store that is not
/// configured. The placeholder cannot clash with a real store id, because a real id cannot contain parentheses.
pub const UNKNOWN_STORE: &str = "(unknown)";

#[derive(Default)]
pub struct Traffic {
    pub deliveries: i64,
    pub verdicts: i64,
}

#[derive(Default)]
pub struct Activity {
    pub traffic: BTreeMap<StoreId, Traffic>,
    /// The webhook secrets that have signed a delivery. Each entry holds the store's id and the secret's
    /// `SigningSecret::label`.
    pub signers: BTreeSet<(StoreId, Arc<str>)>,
    pub rejections: BTreeMap<(StoreId, &'static str), i64>,
    /// The store id that the latest delivery to an unconfigured store had in its URL. A delivery counts only if it has
    /// a signature header and the id is well formed. The signature is not verified, because there is no secret for such
    /// a store.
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

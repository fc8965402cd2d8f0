//! What this instance's latest calls have shown about a store.

use super::finding::Call;
use crate::model::OurLicenseId;
use jiff::Timestamp;
use std::cell::Cell;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// Each throttled key adds this much to `throttle_score`, and each answer in which the store finds the license
/// subtracts 1.
const THROTTLE_SCORE: u32 = 4;
/// The store's call rate is halved when `throttle_score` reaches this number. A store that steadily throttles over a
/// fifth of its calls reaches the number, but an occasional throttled call does not.
const SCORE_TO_SLOW_DOWN: u32 = 12;

/// A call in which the store found the license that it was asked about.
#[derive(Clone, Copy)]
pub struct Found {
    pub sent: Instant,
    /// When the call began, by the database's clock. The schedule of checks uses that clock too.
    pub began: Timestamp,
    pub license: OurLicenseId,
}

#[derive(Default)]
pub struct Evidence {
    last_found: Cell<Option<Found>>,
    throttle_score: Cell<u32>,
    probing: Mutex<()>,
}

impl Evidence {
    pub fn record_found(&self, answer: &Call, license: OurLicenseId) {
        if self.last_found().is_none_or(|last| last.sent <= answer.sent) {
            self.last_found.set(Some(Found { sent: answer.sent, began: answer.began, license }));
        }
        self.throttle_score.set(self.throttle_score.get().saturating_sub(1));
    }

    /// Records a key that was throttled while the store answered about other keys. Returns true if so many keys were
    /// throttled in so few calls that the rate must be the cause.
    pub fn record_throttled_key(&self) -> bool {
        let score = self.throttle_score.get() + THROTTLE_SCORE;
        let too_many = score >= SCORE_TO_SLOW_DOWN;
        self.throttle_score.set(if too_many { 0 } else { score });
        too_many
    }

    pub fn last_found(&self) -> Option<Found> {
        self.last_found.get()
    }

    /// Waits until no other check is probing. Checks that need a probe at the same time take turns, so that one
    /// successful probe can serve them all.
    pub async fn turn_to_probe(&self) -> MutexGuard<'_, ()> {
        self.probing.lock().await
    }
}

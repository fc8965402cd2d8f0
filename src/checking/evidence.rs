//! Keeps, in memory, what this instance's latest calls have shown about a store: when the store last found a license,
//! and how often it throttles calls.

use super::finding::Call;
use crate::model::OurLicenseId;
use jiff::Timestamp;
use std::cell::Cell;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

/// `throttle_score` rises by this much with each throttled call that `record_throttled_key` records. The score falls by
/// 1 with each answer in which the store finds the license.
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

    /// Records that the store throttled the call for one key while it answered calls for other keys. Returns true if
    /// this has lately happened so often that we must be calling the store too fast.
    pub fn record_throttled_key(&self) -> bool {
        let score = self.throttle_score.get() + THROTTLE_SCORE;
        let too_many = score >= SCORE_TO_SLOW_DOWN;
        self.throttle_score.set(if too_many { 0 } else { score });
        too_many
    }

    pub fn last_found(&self) -> Option<Found> {
        self.last_found.get()
    }

    /// Waits until no other check is probing this store. If several checks need a probe at once and the first probe
    /// succeeds, the checks that waited use its result and make no probe of their own.
    pub async fn turn_to_probe(&self) -> MutexGuard<'_, ()> {
        self.probing.lock().await
    }
}

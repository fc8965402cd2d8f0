//! Contains helpers for times and durations: arithmetic that cannot fail, and conversion from and to text for people.

pub mod duration;
pub mod words;

use jiff::Timestamp;
use std::time::Duration;

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}

/// Returns the time from `from` until `to`, or zero if `to` is not after `from`.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    from.duration_until(to).try_into().unwrap_or_default()
}

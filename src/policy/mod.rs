//! Decisions about time, free of I/O.

pub mod backoff;
pub mod breaker;
pub mod schedule;

use jiff::Timestamp;
use std::time::Duration;

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}

/// Zero when `to` is not after `from`.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    from.duration_until(to).try_into().unwrap_or_default()
}

fn doubled(base: Duration, times: i32) -> Duration {
    base.saturating_mul(2u32.saturating_pow(times.unsigned_abs()))
}

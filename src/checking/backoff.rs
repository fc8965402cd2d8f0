//! What becomes of an inbox row whose attempt gave no verdict.

use super::finding::RetryAfter;
use super::row::Lease;
use crate::config::Checks;
use crate::model::Source;
use jiff::Timestamp;
use std::time::Duration;

const JITTER: f64 = 0.1;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, PartialEq)]
pub struct Retry {
    pub delay: Duration,
    pub not_before: Timestamp,
    /// The row fails instead.
    pub last: bool,
}

/// `chance` is in `0.0..1.0`.
pub fn retry(checks: &Checks, lease: &Lease, after: RetryAfter, chance: f64) -> Retry {
    let attempts = lease.attempts.saturating_add(1);
    // Only a row that follows from a webhook or a person's request can fail. The others are all that a license has.
    let can_fail = !lease.background || lease.source == Source::Settle;
    let longest = if lease.background { checks.sweep_interval } else { checks.sweep_interval.max(DAY) };
    let doubled = checks.backoff_base.saturating_mul(2u32.saturating_pow(attempts.unsigned_abs()));
    match after {
        RetryAfter::Backoff { not_before } => Retry {
            delay: doubled.min(longest).mul_f64(1.0 + JITTER * chance).min(longest),
            not_before,
            last: can_fail && attempts >= checks.max_attempts,
        },
        RetryAfter::Settle { at } => Retry { delay: Duration::ZERO, not_before: at, last: false },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(attempts: i32, source: Source, chance: f64) -> (u64, bool) {
        let background = source != Source::Webhook;
        let lease = Lease { event: Default::default(), token: Default::default(), attempts, background, source };
        let retry = retry(&Checks::default(), &lease, RetryAfter::Backoff { not_before: Timestamp::MIN }, chance);
        (retry.delay.as_secs(), retry.last)
    }

    #[test]
    fn events_double_their_wait_and_fail_at_the_fifth_attempt() {
        let steps = [0, 1, 2, 3, 4].map(|attempts| after(attempts, Source::Webhook, 0.0));
        assert_eq!(steps, [(60, false), (120, false), (240, false), (480, false), (960, true)]);
        assert_eq!(after(0, Source::Webhook, 1.0), (66, false));
    }

    #[test]
    fn sweeps_back_off_to_the_interval_and_never_fail() {
        assert_eq!(after(i32::MAX, Source::Sweep, 1.0), (86_400, false));
    }
}

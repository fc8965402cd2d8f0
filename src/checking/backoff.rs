//! Decides whether and when to retry an inbox row whose attempt gave no verdict.

use super::row::Lease;
use crate::config::Checks;
use std::time::Duration;

const JITTER: f64 = 0.1;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Debug, PartialEq)]
pub struct Retry {
    pub delay: Duration,
    /// The row has used up its attempts, so the row fails and is not retried. The exception is a row whose store
    /// currently calls every key unknown, which `spend_attempts.sql` keeps waiting.
    pub last: bool,
}

/// Returns how long an inbox row waits after a failed attempt, and whether that attempt was its last. `chance` is a
/// random number in `0.0..1.0` that sets the jitter. For a background row, such as a sweep, this function is called
/// only after the row's lease has expired. A background row never runs out of attempts, because normally no webhook or
/// person is waiting for its result.
pub fn retry(checks: &Checks, lease: &Lease, chance: f64) -> Retry {
    let attempts = lease.attempts.saturating_add(1);
    let longest = if lease.background { checks.sweep_interval } else { checks.sweep_interval.max(DAY) };
    let doubled = checks.backoff_base.saturating_mul(2u32.saturating_pow(attempts.unsigned_abs()));
    Retry {
        delay: doubled.min(longest).mul_f64(1.0 + JITTER * chance).min(longest),
        last: !lease.background && attempts >= checks.max_attempts,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Source;

    fn after(attempts: i32, source: Source, chance: f64) -> (u64, bool) {
        let background = source != Source::Webhook;
        let lease = Lease { event: Default::default(), token: Default::default(), attempts, background, source };
        let retry = retry(&Checks::default(), &lease, chance);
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

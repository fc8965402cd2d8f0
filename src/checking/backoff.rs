//! What becomes of an inbox row whose attempt gave no verdict.

use super::check::NoVerdict;
use super::turn::Lease;
use std::time::Duration;

const JITTER: f64 = 0.1;

pub struct Backoff {
    pub max_attempts: i32,
    pub base: Duration,
    /// No row waits longer than a sweep would take to come round.
    pub sweep_interval: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Retry {
    /// Until the next attempt; or, after the last, until the sweep that takes over.
    pub delay: Duration,
    pub last: bool,
}

impl Backoff {
    /// `chance` is in `0.0..1.0`.
    pub fn retry(&self, lease: &Lease, fault: &NoVerdict, chance: f64) -> Retry {
        let retry = self.after(lease.attempts.saturating_add(1), !lease.lane.is_urgent(), chance);
        Retry { delay: fault.again_in.unwrap_or(retry.delay), ..retry }
    }

    /// `attempts` includes the one just spent.
    fn after(&self, attempts: i32, background: bool, chance: f64) -> Retry {
        let last = !background && attempts >= self.max_attempts;
        let longest =
            if background || last { self.sweep_interval } else { self.sweep_interval.max(Duration::from_secs(86_400)) };
        let delay = super::doubled(self.base, attempts).min(longest).mul_f64(1.0 + JITTER * chance).min(longest);
        Retry { delay, last }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);
    const DEFAULTS: Backoff = Backoff { max_attempts: 5, base: Duration::from_secs(30), sweep_interval: DAY };

    #[test]
    fn events_double_their_wait_and_fail_at_the_fifth_attempt() {
        let steps = (1..=5).map(|attempts| DEFAULTS.after(attempts, false, 0.0));
        let steps: Vec<_> = steps.map(|retry| (retry.delay.as_secs(), retry.last)).collect();
        assert_eq!(steps, [(60, false), (120, false), (240, false), (480, false), (960, true)]);
        assert_eq!(DEFAULTS.after(1, false, 1.0).delay.as_secs(), 66);
    }

    #[test]
    fn sweeps_back_off_to_the_interval_and_never_fail() {
        assert_eq!(DEFAULTS.after(i32::MAX, true, 1.0), Retry { delay: DAY, last: false });
    }
}

//! When a license that has just had a verdict is due again.

use super::{between, later};
use crate::model::Source;
use jiff::Timestamp;
use std::time::Duration;

/// A sweep comes up to this share of the interval early, so that licenses checked together drift apart.
pub const SPREAD: f64 = 0.25;
const FIRST_RECHECK: Duration = Duration::from_secs(120);
/// The store's clock counts whole seconds.
const PAST_EXPIRY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct LastVerdict {
    pub valid: Option<bool>,
    pub expires_at: Option<Timestamp>,
    /// Since when it has been denied, or valid at or past its expiry.
    pub doubtful_since: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct NextCheck {
    pub at: Timestamp,
    pub source: Source,
    pub doubtful_since: Option<Timestamp>,
}

/// `chance` is in `0.0..1.0`.
pub fn next_check(
    before: LastVerdict,
    valid: bool,
    expires_at: Option<Timestamp>,
    began: Timestamp,
    sweep_interval: Duration,
    chance: f64,
) -> NextCheck {
    let doubtful = !valid || expires_at.is_some_and(|expiry| expiry < later(began, FIRST_RECHECK));
    let earlier_doubt = before.doubtful_since.filter(|_| doubtful && before.valid == Some(valid));
    let doubtful_since = doubtful.then(|| earlier_doubt.unwrap_or(began));

    // Waiting as long again as the doubt has lasted doubles the pause, whatever checks intervene.
    let recheck = doubtful_since.map_or(Duration::MAX, |since| between(since, began).max(FIRST_RECHECK));
    let sweep = later(began, sweep_interval.mul_f64(1.0 - SPREAD * chance).min(recheck));

    // An expiry that moves on by seconds at every check would otherwise be chased in a loop.
    let receding = earlier_doubt.is_some() && expires_at != before.expires_at;
    let expiry =
        expires_at.filter(|&expiry| valid && expiry > began && !receding).map(|expiry| later(expiry, PAST_EXPIRY));
    match expiry {
        Some(at) if at < sweep => NextCheck { at, source: Source::Expiry, doubtful_since },
        _ => NextCheck { at: sweep, source: Source::Sweep, doubtful_since },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    /// The seconds at which a license is checked, when the store answers as told.
    fn check_times(valid: bool, expiry_at: impl Fn(i64) -> Option<i64>, chance: f64) -> [i64; 6] {
        let time = |second| Timestamp::from_second(second).unwrap();
        let (mut last, mut now) = (LastVerdict::default(), 0);
        [(); 6].map(|()| {
            let expires_at = expiry_at(now).map(time);
            let next = next_check(last, valid, expires_at, time(now), Duration::from_secs(DAY as u64), chance);
            last = LastVerdict { valid: Some(valid), expires_at, doubtful_since: next.doubtful_since };
            now = next.at.as_second();
            now
        })
    }

    #[test]
    fn a_valid_license_is_swept_within_the_interval() {
        assert_eq!(check_times(true, |_| None, 0.0)[0], DAY);
        assert_eq!(check_times(true, |_| Some(99 * DAY), 1.0)[0], DAY * 3 / 4);
    }

    #[test]
    fn a_denial_is_rechecked_after_minutes_then_ever_more_rarely() {
        assert_eq!(check_times(false, |_| None, 0.0), [120, 240, 480, 960, 1920, 3840]);
    }

    #[test]
    fn an_expiry_is_checked_once_and_then_backs_off() {
        assert_eq!(check_times(true, |_| Some(999), 0.0), [1000, 1120, 1240, 1480, 1960, 2920]);
        assert_eq!(check_times(true, |_| Some(-DAY), 0.0), [120, 240, 480, 960, 1920, 3840]);
    }

    #[test]
    fn a_receding_expiry_is_not_chased() {
        assert_eq!(check_times(true, |now| Some(now + 1), 0.0), [2, 122, 244, 488, 976, 1952]);
    }
}

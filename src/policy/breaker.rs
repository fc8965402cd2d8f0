//! When a store is left alone. The fleet shares one of these in the store's row.

use super::{doubled, later};
use crate::woonoow::fault::Fault;
use jiff::Timestamp;
use std::time::Duration;

const FAULTS_TO_OPEN: i32 = 5;
const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breaker {
    /// Calls in a row without a verdict.
    pub faults: i32,
    /// Set while all of those were about one license.
    pub only_failing_license: Option<i64>,
    pub last_fault: Option<String>,
    pub down_since: Option<Timestamp>,
    pub probe_at: Option<Timestamp>,
    pub probes: i32,
    /// A control check failed, and the store has called no license valid since.
    pub denials_unconfirmed: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub license: i64,
    pub began: Timestamp,
    pub probe: bool,
    pub result: CallResult,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallResult {
    Valid,
    Denied,
    /// The store answered, but denied the controls too.
    Unconfirmed,
    Fault(Fault),
}

impl CallResult {
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(_))
    }
}

pub struct Circumstances {
    pub now: Timestamp,
    pub backoff_base: Duration,
    pub has_two_licenses: bool,
}

impl Breaker {
    pub fn observe(&mut self, call: &Call, given: &Circumstances) {
        match &call.result {
            CallResult::Fault(fault) => self.count(call, fault, given),
            // An answer that was already on its way must not cancel a `Retry-After`.
            _ if self.down_since.is_some_and(|since| call.began <= since) => {}
            answered => {
                let denials_unconfirmed = match answered {
                    CallResult::Denied => self.denials_unconfirmed,
                    other => *other == CallResult::Unconfirmed,
                };
                *self = Self { denials_unconfirmed, ..Self::default() };
            }
        }
    }

    fn count(&mut self, call: &Call, fault: &Fault, given: &Circumstances) {
        let same_license = self.faults == 0 || self.only_failing_license == Some(call.license);
        self.only_failing_license = same_license.then_some(call.license);
        self.faults = self.faults.saturating_add(1);
        self.last_fault = Some(fault.to_string());

        let store_is_at_fault = self.faults >= FAULTS_TO_OPEN && !(same_license && given.has_two_licenses);
        let opens = self.down_since.is_none() && (store_is_at_fault || fault.retry_after.is_some());
        let probe_failed = self.down_since.is_some() && call.probe;
        if opens {
            self.down_since = Some(given.now);
        }
        if probe_failed {
            self.probes = self.probes.saturating_add(1);
        }
        let asked_for = fault.retry_after.map(|wait| later(given.now, wait));
        let pause = doubled(given.backoff_base, self.probes).min(LONGEST_PROBE_PAUSE);
        self.probe_at = match asked_for {
            // The store's own word stands in for the first pause.
            Some(_) if opens => asked_for,
            _ if opens || probe_failed => asked_for.max(Some(later(given.now, pause))),
            _ => self.probe_at.max(asked_for),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::woonoow::fault::Cause;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn fault(retry_after: Option<u64>) -> CallResult {
        CallResult::Fault(Fault { retry_after: retry_after.map(Duration::from_secs), ..Cause::Timeout.because("test") })
    }

    fn observe(breaker: &mut Breaker, license: i64, began: i64, result: CallResult) {
        let call =
            Call { license, began: at(began), probe: breaker.probe_at.is_some_and(|due| due <= at(began)), result };
        let given = Circumstances { now: at(began), backoff_base: Duration::from_secs(30), has_two_licenses: true };
        breaker.observe(&call, &given);
    }

    #[test]
    fn one_failing_license_does_not_open_it_but_a_second_does() {
        let mut breaker = Breaker::default();
        (0..20).for_each(|second| observe(&mut breaker, 1, second, fault(None)));
        assert_eq!(breaker.down_since, None);
        observe(&mut breaker, 2, 20, fault(None));
        assert_eq!((breaker.down_since, breaker.probe_at), (Some(at(20)), Some(at(50))));
    }

    #[test]
    fn a_stores_only_license_opens_it_at_the_fifth_fault() {
        let mut breaker = Breaker::default();
        let given = Circumstances { now: at(0), backoff_base: Duration::from_secs(30), has_two_licenses: false };
        let opened = [(); 5].map(|()| {
            breaker.observe(&Call { license: 1, began: at(0), probe: false, result: fault(None) }, &given);
            breaker.down_since.is_some()
        });
        assert_eq!(opened, [false, false, false, false, true]);
    }

    #[test]
    fn a_verdict_resets_the_count() {
        let mut breaker = Breaker::default();
        for license in 0..20 {
            observe(&mut breaker, license, 0, if license % 5 == 4 { CallResult::Denied } else { fault(None) });
            assert_eq!(breaker.down_since, None);
        }
    }

    #[test]
    fn probes_back_off_to_five_minutes_until_one_succeeds() {
        let mut breaker = Breaker::default();
        (0..5).for_each(|license| observe(&mut breaker, license, 0, fault(None)));
        let times = [(); 6].map(|()| {
            let due = breaker.probe_at.unwrap().as_second();
            observe(&mut breaker, 1, due, fault(None));
            due
        });
        assert_eq!(times, [30, 90, 210, 450, 750, 1050]);
        observe(&mut breaker, 1, 1350, CallResult::Valid);
        assert_eq!(breaker, Breaker::default());
    }

    #[test]
    fn retry_after_opens_it_and_outlasts_answers_in_flight() {
        let mut breaker = Breaker::default();
        observe(&mut breaker, 1, 10, fault(Some(600)));
        observe(&mut breaker, 2, 9, CallResult::Valid);
        observe(&mut breaker, 3, 9, fault(None));
        assert_eq!(breaker.probe_at, Some(at(610)));
    }

    #[test]
    fn unconfirmed_denials_never_open_it_and_last_until_a_valid_answer() {
        let mut breaker = Breaker::default();
        (0..9).for_each(|license| observe(&mut breaker, license, 0, CallResult::Unconfirmed));
        observe(&mut breaker, 1, 1, CallResult::Denied);
        assert!(breaker.denials_unconfirmed && breaker.down_since.is_none());
        observe(&mut breaker, 1, 2, CallResult::Valid);
        assert!(!breaker.denials_unconfirmed);
    }
}

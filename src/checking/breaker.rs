//! When a store is left alone, and when it is not believed. The fleet shares one of these in the store's row.

use super::{Rules, doubled, later};
use crate::model::LicenseNumber;
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use std::time::Duration;

pub const FAULTS_TO_OPEN: i32 = 5;
pub const LONGEST_PROBE_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Breaker {
    /// Calls in a row without a verdict.
    pub faults: i32,
    /// Set while all of those were about one license.
    pub only_failing_license: Option<LicenseNumber>,
    pub last_fault: Option<String>,
    pub down_since: Option<Timestamp>,
    pub probe_at: Option<Timestamp>,
    pub probes: i32,
    /// A control check failed, and the store has found no license since.
    pub denials_unconfirmed: bool,
    pub distrusted_until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub license: LicenseNumber,
    pub began: Timestamp,
    pub probe: bool,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// Valid, or denied with a lifecycle status.
    Found,
    /// A bare denial.
    Denied,
    /// The store answered, but denied the controls too.
    Unconfirmed,
    /// It called a valid license unknown, and then valid.
    Contradiction,
    Fault {
        fault: Fault,
        failed_before: bool,
    },
}

pub struct Circumstances {
    pub now: Timestamp,
    pub has_two_licenses: bool,
}

impl Evidence {
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault { .. })
    }
}

impl Call {
    /// Whether it could change a breaker that has nothing to reset.
    pub fn is_notable(&self) -> bool {
        self.probe || !matches!(self.evidence, Evidence::Found | Evidence::Denied)
    }
}

impl Breaker {
    pub fn is_troubled(&self) -> bool {
        self.faults > 0 || self.down_since.is_some() || self.denials_unconfirmed
    }

    pub fn observe(&mut self, call: &Call, rules: &Rules, given: &Circumstances) {
        match &call.evidence {
            // A key that is known to fail says nothing about the store, unless others have begun to.
            Evidence::Fault { fault, failed_before: true } if self.faults == 0 && fault.retry_after.is_none() => {}
            Evidence::Fault { fault, .. } => self.count(call, fault, rules, given),
            Evidence::Contradiction => self.distrusted_until = Some(later(given.now, rules.spell())),
            // An answer that was already on its way must not cancel a `Retry-After`.
            _ if !call.probe && self.down_since.is_some_and(|since| call.began <= since) => {}
            answered => {
                self.close();
                if *answered != Evidence::Denied {
                    self.denials_unconfirmed = *answered == Evidence::Unconfirmed;
                }
            }
        }
    }

    pub fn close(&mut self) {
        let Self { denials_unconfirmed, distrusted_until, .. } = *self;
        *self = Self { denials_unconfirmed, distrusted_until, ..Self::default() };
    }

    /// On a person's word. Should the store still be down, keys that are known to fail can show it.
    pub fn close_on_trial(&mut self) {
        if self.down_since.is_some() {
            self.close();
            self.faults = 1;
        }
    }

    fn count(&mut self, call: &Call, fault: &Fault, rules: &Rules, given: &Circumstances) {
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
        // WordPress asks for ten minutes during an update that takes seconds.
        let longest = if fault.kind == FaultKind::Maintenance { LONGEST_PROBE_PAUSE } else { Duration::MAX };
        let asked_for = fault.retry_after.map(|wait| later(given.now, wait.min(longest)));
        let pause = doubled(rules.backoff_base, self.probes).min(LONGEST_PROBE_PAUSE);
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

    const RULES: Rules = Rules {
        calls_per_second: 5.0,
        concurrency: 4,
        backoff_base: Duration::from_secs(30),
        settle: Duration::from_secs(30),
        sweep_interval: Duration::from_secs(86_400),
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn told_to_wait(kind: FaultKind, seconds: u64) -> Evidence {
        let fault = Fault { retry_after: Some(Duration::from_secs(seconds)), ..kind.because("test") };
        Evidence::Fault { fault, failed_before: false }
    }

    fn timeout(failed_before: bool) -> Evidence {
        Evidence::Fault { fault: FaultKind::Timeout.because("test"), failed_before }
    }

    fn observe(breaker: &mut Breaker, license: i64, began: i64, evidence: Evidence) {
        let probe = breaker.probe_at.is_some_and(|due| due <= at(began));
        let call = Call { license: LicenseNumber(license), began: at(began), probe, evidence };
        breaker.observe(&call, &RULES, &Circumstances { now: at(began), has_two_licenses: true });
    }

    #[test]
    fn one_failing_license_does_not_open_it_but_a_second_does() {
        let mut breaker = Breaker::default();
        (0..20).for_each(|second| observe(&mut breaker, 1, second, timeout(second > 0)));
        assert_eq!(breaker.down_since, None);
        observe(&mut breaker, 2, 20, timeout(false));
        assert_eq!((breaker.down_since, breaker.probe_at), (Some(at(20)), Some(at(50))));
    }

    #[test]
    fn a_stores_only_license_opens_it_at_the_fifth_fault() {
        let mut breaker = Breaker::default();
        let opened = [0, 1, 2, 3, 4].map(|before| {
            let call = Call { license: LicenseNumber(1), began: at(0), probe: false, evidence: timeout(before > 0) };
            breaker.observe(&call, &RULES, &Circumstances { now: at(0), has_two_licenses: false });
            breaker.down_since.is_some()
        });
        assert_eq!(opened, [false, false, false, false, true]);
    }

    #[test]
    fn keys_that_are_known_to_fail_do_not_open_it_again() {
        let mut breaker = Breaker::default();
        (0..20).for_each(|license| observe(&mut breaker, license, 0, timeout(true)));
        assert_eq!(breaker, Breaker::default());
    }

    #[test]
    fn a_verdict_resets_the_count() {
        let mut breaker = Breaker::default();
        for license in 0..20 {
            observe(&mut breaker, license, 0, if license % 5 == 4 { Evidence::Denied } else { timeout(false) });
            assert_eq!(breaker.down_since, None);
        }
    }

    #[test]
    fn probes_back_off_to_five_minutes_until_one_succeeds() {
        let mut breaker = Breaker::default();
        (0..5).for_each(|license| observe(&mut breaker, license, 0, timeout(false)));
        let times = [(); 6].map(|()| {
            let due = breaker.probe_at.unwrap().as_second();
            observe(&mut breaker, 1, due, timeout(true));
            due
        });
        assert_eq!(times, [30, 90, 210, 450, 750, 1050]);
        observe(&mut breaker, 1, 1350, Evidence::Found);
        assert_eq!(breaker, Breaker::default());
    }

    #[test]
    fn retry_after_opens_it_and_outlasts_answers_in_flight_but_maintenance_gets_five_minutes() {
        for (kind, probe_at) in [(FaultKind::Throttled, 610), (FaultKind::Maintenance, 310)] {
            let mut breaker = Breaker::default();
            observe(&mut breaker, 1, 10, told_to_wait(kind, 600));
            observe(&mut breaker, 2, 9, Evidence::Found);
            observe(&mut breaker, 3, 9, timeout(false));
            assert_eq!(breaker.probe_at, Some(at(probe_at)));
        }
    }

    #[test]
    fn unconfirmed_denials_never_open_it_and_last_until_a_license_is_found() {
        let mut breaker = Breaker::default();
        (0..9).for_each(|license| observe(&mut breaker, license, 0, Evidence::Unconfirmed));
        observe(&mut breaker, 1, 1, Evidence::Denied);
        assert!(breaker.denials_unconfirmed && breaker.down_since.is_none());
        observe(&mut breaker, 1, 2, Evidence::Found);
        assert!(!breaker.denials_unconfirmed);
    }
}

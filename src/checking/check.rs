//! One check of one license: a call, and what it takes before a bare denial is believed.
//!
//! A WordPress database error reads as "no such key" for every key, and a flaky store says so now and then.
//! So the store must first show that it can find another license, and then deny this one again.

use super::batch::NewKeyAnswer;
use super::breaker::Evidence;
use super::schedule::LastVerdict;
use super::turn::Progress;
use super::{Rules, between, later};
use crate::model::{LicenseId, LicenseNumber, SubscriptionId};
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Question;
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use std::collections::VecDeque;
use std::time::Duration;

pub const MAX_CONTROLS: i64 = 3;

#[derive(Clone, Default)]
pub struct LicenseToCheck {
    pub id: LicenseNumber,
    pub generation: i32,
    pub ids_version: i32,
    pub question: Question,
    /// Asked about first, since the old key may well be dead.
    pub new_key: Option<Question>,
    pub license_id: Option<LicenseId>,
    pub subscription_id: Option<SubscriptionId>,
    pub last: LastVerdict,
    /// Empty, too, for a verdict from the future.
    pub verified_at: Option<Timestamp>,
    pub webhook_at: Option<Timestamp>,
    pub first_denied_at: Option<Timestamp>,
    /// Its last check gave no verdict.
    pub failing: bool,
}

/// Why a check is made, as far as that bears on believing a denial.
#[derive(Clone, Copy, Default)]
pub struct Prompt {
    /// By `license.revoked` or `--force`.
    pub expected: bool,
    pub whole_subscription: bool,
    pub urgent: bool,
    /// Some row wants the license's verdict, also if its new key is refused.
    pub beyond_new_key: bool,
    /// The latest webhook or registration, after which the store may well answer otherwise.
    pub news_at: Option<Timestamp>,
}

/// What the database says when a bare denial comes.
#[derive(Default)]
pub struct Controls {
    pub was_valid: bool,
    pub first_denied_at: Option<Timestamp>,
    pub distrusted_until: Option<Timestamp>,
    /// Valid licenses, those of other subscriptions first.
    pub licenses: Vec<LicenseToCheck>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NoVerdict {
    pub cause: String,
    /// In place of the usual backoff.
    pub again_in: Option<Duration>,
    /// Set for a bare denial that counts as said once.
    pub denied_at: Option<Timestamp>,
    pub may_need_activation: bool,
}

/// One call, made.
pub struct Answered {
    pub began: Timestamp,
    pub took: Duration,
    pub reading: Result<Verdict, Fault>,
    pub answer: Option<String>,
}

/// What one store's checks have in common.
#[derive(Default)]
pub struct Trust {
    /// Controls are taken from here on. It rests on one that passes.
    pub controls_from: LicenseNumber,
    /// Ahead of the fleet's, which hears of a contradiction only with the next batch.
    pub distrusted_until: Option<Timestamp>,
}

pub struct Check {
    pub license: LicenseToCheck,
    /// When its first call began.
    pub began: Timestamp,
    doubt: Option<Doubt>,
    /// The call about its new key, if that met a fault.
    new_key_fault: Option<Answered>,
}

/// A bare denial that is not believed yet.
struct Doubt {
    denial: Answered,
    /// Those still to ask. None once one has passed.
    controls: VecDeque<LicenseToCheck>,
    control_fault: Option<Fault>,
    denied_before_at: Option<Timestamp>,
}

pub enum Step {
    Call,
    FindControls,
    /// With the call that decided it.
    End(Answered, Option<NoVerdict>),
    /// Ends it without a verdict, and without a fault.
    Leave(Progress),
}

/// What a step brings besides.
pub enum Aside {
    Evidence(LicenseNumber, Timestamp, Evidence),
    ControlVerdict(Box<LicenseToCheck>, Answered),
    NewKey(NewKeyAnswer),
}

pub struct Setting<'a> {
    pub rules: &'a Rules,
    pub prompt: Prompt,
    pub trust: &'a mut Trust,
    pub asides: &'a mut Vec<Aside>,
}

impl Prompt {
    pub fn and(self, other: Self) -> Self {
        Self {
            expected: self.expected || other.expected,
            whole_subscription: self.whole_subscription || other.whole_subscription,
            urgent: self.urgent || other.urgent,
            beyond_new_key: self.beyond_new_key || other.beyond_new_key,
            news_at: self.news_at.max(other.news_at),
        }
    }
}

impl NoVerdict {
    pub fn because(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), again_in: None, denied_at: None, may_need_activation: false }
    }

    fn unconfirmed(detail: impl Into<String>) -> Self {
        Self::because(FaultKind::DenialUnconfirmed.because(detail))
    }
}

impl Answered {
    fn is_bare_denial(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| verdict.bare)
    }

    /// Valid, or denied with a lifecycle status.
    pub fn found_the_license(&self) -> bool {
        self.reading.as_ref().is_ok_and(|verdict| !verdict.bare)
    }

    fn may_need_activation(&self) -> bool {
        self.reading.as_ref().map_or_else(|fault| fault.kind == FaultKind::Unsuccessful, Verdict::may_need_activation)
    }

    fn end(self) -> Step {
        let may_need_activation = self.may_need_activation();
        let no_verdict =
            self.reading.as_ref().err().map(|fault| NoVerdict { may_need_activation, ..NoVerdict::because(fault) });
        Step::End(self, no_verdict)
    }

    pub fn evidence(&self, license: &LicenseToCheck) -> Evidence {
        match &self.reading {
            Ok(verdict) if verdict.bare => Evidence::Denied,
            Ok(_) => Evidence::Found,
            // The plugin's own word about one key, such as one that is not activated.
            Err(fault) if fault.kind == FaultKind::Unsuccessful => Evidence::Denied,
            Err(fault) => Evidence::Fault { fault: fault.clone(), failed_before: license.failing },
        }
    }
}

impl Check {
    pub fn new(license: LicenseToCheck, began: Timestamp) -> Self {
        Self { license, began, doubt: None, new_key_fault: None }
    }

    pub fn next_question(&self) -> &Question {
        let control = self.doubt.as_ref().and_then(|doubt| doubt.controls.front());
        control.map(|control| &control.question).or(self.license.new_key.as_ref()).unwrap_or(&self.license.question)
    }

    pub fn answered(&mut self, call: Answered, setting: &mut Setting) -> Step {
        if self.license.new_key.take().is_some() {
            return self.new_key_answered(call, setting);
        }
        // The old key may be denied only because it has been replaced.
        if let Some(fault) = self.new_key_fault.take().filter(|_| call.is_bare_denial() && !setting.prompt.expected) {
            return fault.end();
        }
        let Some(mut doubt) = self.doubt.take() else {
            if call.is_bare_denial() && !setting.prompt.expected {
                self.doubt = Some(Doubt {
                    denial: call,
                    controls: VecDeque::new(),
                    control_fault: None,
                    denied_before_at: None,
                });
                return Step::FindControls;
            }
            return self.end(call, self.license.first_denied_at, setting);
        };
        match doubt.controls.pop_front() {
            Some(control) => self.control_answered(doubt, control, call, setting),
            None if call.is_bare_denial() => self.confirmed(call, doubt.denied_before_at, setting),
            None => self.end(call, Some(doubt.denial.began), setting),
        }
    }

    fn new_key_answered(&mut self, call: Answered, setting: &mut Setting) -> Step {
        let evidence = call.evidence(&self.license);
        let (is_fault, goes_on) = (evidence.is_fault(), setting.prompt.beyond_new_key);
        setting.asides.push(Aside::Evidence(self.license.id, call.began, evidence));
        if is_fault && goes_on {
            self.new_key_fault = Some(call);
            return Step::Call;
        } else if is_fault {
            return call.end();
        }
        let is_this_license =
            |verdict: &Verdict| verdict.license_id.is_none_or(|id| Some(id) == self.license.license_id);
        let accepted = call.reading.as_ref().is_ok_and(|verdict| verdict.valid && is_this_license(verdict));
        let (generation, may_need_activation) = (self.license.generation, call.may_need_activation());
        setting.asides.push(Aside::NewKey(NewKeyAnswer {
            generation,
            began: call.began,
            accepted,
            may_need_activation,
        }));
        match (accepted, goes_on) {
            // Its rows come again once the key has been swapped.
            (true, _) => Step::Leave(Progress::Skipped),
            (false, true) => Step::Call,
            (false, false) => Step::Leave(Progress::Satisfied),
        }
    }

    pub fn controls_found(&mut self, found: Result<Controls, String>, setting: &mut Setting) -> Step {
        let Some(mut doubt) = self.doubt.take() else { return Step::Call };
        let controls = match found {
            Ok(controls) if !controls.was_valid => return self.end(doubt.denial, None, setting),
            Ok(controls) => controls,
            Err(error) => return Step::End(doubt.denial, Some(NoVerdict::unconfirmed(error))),
        };
        setting.trust.distrusted_until = setting.trust.distrusted_until.max(controls.distrusted_until);
        let stranger = |control: &LicenseToCheck| {
            control.subscription_id.is_none() || control.subscription_id != self.license.subscription_id
        };
        // The seats of a subscription that has ended are all denied, and prove nothing about the store.
        let comparable =
            controls.licenses.iter().any(|control| !setting.prompt.whole_subscription || stranger(control));
        if !comparable || is_distrusted(doubt.denial.began, setting) {
            return self.confirmed(doubt.denial, controls.first_denied_at, setting);
        }
        (doubt.controls, doubt.denied_before_at) = (controls.licenses.into(), controls.first_denied_at);
        self.doubt = Some(doubt);
        Step::Call
    }

    fn control_answered(
        &mut self,
        mut doubt: Doubt,
        control: LicenseToCheck,
        call: Answered,
        setting: &mut Setting,
    ) -> Step {
        let passed = call.found_the_license();
        setting.trust.controls_from = LicenseNumber(control.id.0 + i64::from(!passed));
        if !call.is_bare_denial() {
            setting.asides.push(Aside::Evidence(control.id, call.began, call.evidence(&control)));
        }
        let told_to_wait = call.reading.as_ref().is_err_and(|fault| fault.retry_after.is_some());
        if passed {
            (doubt.controls, doubt.control_fault) = (VecDeque::new(), None);
            setting.asides.push(Aside::ControlVerdict(control.into(), call));
        } else if let Err(fault) = call.reading {
            doubt.control_fault = Some(fault);
        }
        if passed || !doubt.controls.is_empty() && !told_to_wait {
            self.doubt = Some(doubt);
            return Step::Call;
        }
        let no_verdict = doubt.control_fault.map(NoVerdict::because).unwrap_or_else(|| {
            setting.asides.push(Aside::Evidence(self.license.id, doubt.denial.began, Evidence::Unconfirmed));
            NoVerdict::unconfirmed("the store finds no other license either")
        });
        Step::End(doubt.denial, Some(no_verdict))
    }

    /// The controls have nothing against this denial of a valid license.
    fn confirmed(&self, denial: Answered, denied_before_at: Option<Timestamp>, setting: &mut Setting) -> Step {
        setting.asides.push(Aside::Evidence(self.license.id, denial.began, Evidence::Denied));
        let said_for = denied_before_at.map_or(Duration::ZERO, |at| between(at, denial.began));
        let no_verdict = if is_distrusted(denial.began, setting) {
            NoVerdict::because(FaultKind::Distrusted.because("it has called a valid license unknown"))
        } else if !setting.prompt.urgent && said_for < setting.rules.settle {
            let once = NoVerdict::unconfirmed("no webhook came, so the store will be asked once more");
            NoVerdict { again_in: Some(setting.rules.settle - said_for), ..once }
        } else {
            return Step::End(denial, None);
        };
        let denied_at = Some(denial.began);
        Step::End(denial, Some(NoVerdict { denied_at, ..no_verdict }))
    }

    /// `denied_at` is when the store called this license unknown, if it has since its last verdict.
    fn end(&self, call: Answered, denied_at: Option<Timestamp>, setting: &mut Setting) -> Step {
        setting.asides.push(Aside::Evidence(self.license.id, call.began, call.evidence(&self.license)));
        let unexplained = denied_at.is_some() && denied_at > setting.prompt.news_at.max(self.license.webhook_at);
        if unexplained && call.reading.as_ref().is_ok_and(|verdict| verdict.valid) {
            setting.trust.distrusted_until = Some(later(call.began, setting.rules.spell()));
            setting.asides.push(Aside::Evidence(self.license.id, call.began, Evidence::Contradiction));
        }
        call.end()
    }

    /// For a check that gets no further permit. It has an end of its own only if it has met a fault.
    pub fn abandon(&mut self) -> Option<Step> {
        if let Some(fault) = self.new_key_fault.take() {
            return Some(fault.end());
        }
        let Doubt { denial, control_fault, .. } = self.doubt.take()?;
        Some(Step::End(denial, Some(NoVerdict::because(control_fault?))))
    }
}

fn is_distrusted(at: Timestamp, setting: &Setting) -> bool {
    setting.trust.distrusted_until.is_some_and(|until| at < until)
}

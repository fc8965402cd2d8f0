//! One check of one license: a call, and the control check when a denial needs one.

use crate::config::Store;
use crate::db::{self, Db, verdicts::Subject};
use crate::policy::breaker::{Call, CallResult};
use crate::telemetry::metrics::{ByResult, METRICS};
use crate::woonoow::answer::Verdict;
use crate::woonoow::client::Reply;
use crate::woonoow::fault::{Cause, Fault};
use jiff::Timestamp;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_CONTROLS: i64 = 3;

pub struct Checker {
    pub db: Db,
    pub store: Arc<Store>,
}

#[derive(actix::Message)]
#[rtype(result = "()")]
pub struct Checked {
    pub license: Subject,
    pub probe: bool,
    /// When the call that decided it began, and how long that took.
    pub began: Timestamp,
    pub took: Duration,
    /// `None` when it was left undecided at no fault of the license's, as by a pause.
    pub reading: Option<Result<Verdict, Fault>>,
    pub answer: Option<String>,
    /// What the breaker is to hear.
    pub calls: Vec<Call>,
}

enum Control {
    NotNeeded,
    Passed(Timestamp),
    Failed,
    Interrupted(Option<Call>),
}

impl Checker {
    pub async fn check(self, license: Subject, began: Timestamp) -> Checked {
        let first = self.ask(license, began, false).await;
        // Boxed, because every check would otherwise copy the rare path's large future as it starts.
        if is_bare_denial(&first) { Box::pin(self.confirm(first)).await } else { first }
    }

    async fn confirm(&self, first: Checked) -> Checked {
        let began = first.began;
        let unconfirmed = |detail: String| Some(Err(Cause::DenialUnconfirmed.because(detail)));
        match self.control(&first).await {
            Ok(Control::NotNeeded) => first,
            Ok(Control::Passed(began)) => {
                let mut second = self.ask(first.license, began, false).await;
                second
                    .calls
                    .insert(0, Call { license: second.license.id, began, probe: false, result: CallResult::Valid });
                second
            }
            Ok(Control::Failed) => {
                let calls =
                    vec![Call { license: first.license.id, began, probe: false, result: CallResult::Unconfirmed }];
                Checked { reading: unconfirmed("the store calls no other license valid either".into()), calls, ..first }
            }
            Ok(Control::Interrupted(call)) => Checked { reading: None, calls: Vec::from_iter(call), ..first },
            Err(error) => Checked { reading: unconfirmed(error.to_string()), ..first },
        }
    }

    /// A WordPress database error reads as "no such key" for every key, so before a bare denial
    /// takes access away the store has to show that it can still call a license valid.
    async fn control(&self, denied: &Checked) -> db::Result<Control> {
        let controls = self.db.take_controls(&self.store.id, denied.license.id, denied.began, MAX_CONTROLS).await?;
        if controls.is_empty() {
            return Ok(Control::NotNeeded);
        }
        for control in controls {
            let Some(began) = self.db.await_permit(&self.store, false).await? else {
                return Ok(Control::Interrupted(None));
            };
            let mut checked = self.ask(control, began, false).await;
            match checked.reading {
                Some(Ok(verdict)) if verdict.valid => {
                    return Ok(self
                        .db
                        .await_permit(&self.store, false)
                        .await?
                        .map_or(Control::Interrupted(None), Control::Passed));
                }
                Some(Err(fault)) if fault.retry_after.is_some() => {
                    return Ok(Control::Interrupted(checked.calls.pop()));
                }
                _ => {}
            }
        }
        Ok(Control::Failed)
    }

    /// Asks about the next license in turn, if a probe is due and no other instance has taken it.
    pub async fn probe(self, timeout: Duration) -> db::Result<Option<Checked>> {
        let lease = 2 * timeout + Duration::from_secs_f64(1.0 / self.store.calls_per_second);
        let Some(license) = self.db.take_probe(&self.store.id, lease).await? else { return Ok(None) };
        let Some(began) = self.db.await_permit(&self.store, true).await? else { return Ok(None) };
        let probed = self.ask(license, began, true).await;
        // It shows that the store answers. Whether to believe it is for the license's own check.
        Ok(Some(if is_bare_denial(&probed) { Checked { reading: None, ..probed } } else { probed }))
    }

    async fn ask(&self, license: Subject, began: Timestamp, probe: bool) -> Checked {
        let started = Instant::now();
        let Reply { reading, answer } = self.store.client.validate(&license.question).await;
        let (result, word) = match &reading {
            Ok(verdict) if verdict.valid => (CallResult::Valid, "valid"),
            Ok(_) => (CallResult::Denied, "denied"),
            Err(fault) => (CallResult::Fault(fault.clone()), "no_verdict"),
        };
        METRICS.calls.get_or_create(&ByResult { store: self.store.id.clone(), result: word }).inc();
        tracing::debug!(store = &*self.store.id, license = license.id, answer, "called the store: {word}");
        let calls = vec![Call { license: license.id, began, probe, result }];
        Checked { license, probe, began, took: started.elapsed(), reading: Some(reading), answer, calls }
    }
}

fn is_bare_denial(checked: &Checked) -> bool {
    matches!(&checked.reading, Some(Ok(verdict)) if verdict.bare)
}

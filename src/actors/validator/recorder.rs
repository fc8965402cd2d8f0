//! Writes a batch of results. Verdicts go first, so no row is done before what it waited for is stored.

use crate::actors::report;
use crate::actors::scheduler::{Failures, Nudge, RetryScheduler};
use crate::config::{Checks, StoreId};
use crate::db::leases::{Failure, Finished, HandedBack, Lease};
use crate::db::verdicts::{Decided, Finding, LearnedIds, Settle, StoredVerdict, Subject};
use crate::db::{self, Db, DbError};
use crate::policy::breaker::{Breaker, Call, CallResult};
use crate::telemetry::activity;
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByStore, METRICS};
use actix::Addr;
use jiff::Timestamp;
use std::collections::BTreeMap;
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The maps are by our id of the license.
#[derive(Default)]
pub struct Results {
    pub verdicts: BTreeMap<i64, Decided>,
    pub faults: BTreeMap<i64, Finding<String>>,
    pub settles: BTreeMap<i64, Settle>,
    pub learned: BTreeMap<i64, LearnedIds>,
    pub calls: Vec<Call>,
    pub finished: Vec<Finished>,
    pub handed_back: Vec<HandedBack>,
    pub failures: Vec<Failure>,
    pub latencies: Vec<Duration>,
    pub bytes: usize,
}

impl Results {
    /// `covered_until` is when the license's latest check began or its next settle will.
    pub fn settle(&mut self, license: i64, wanted: Option<Settle>, covered_until: Option<Timestamp>) {
        if let Some(wanted) = wanted.filter(|wanted| Some(wanted.at) > covered_until) {
            self.settles.entry(license).and_modify(|owed| *owed = wanted.max(*owed)).or_insert(wanted);
        }
    }

    pub fn learn(&mut self, license: &Subject, license_id: Option<i64>, subscription_id: Option<i64>) {
        let license_id = license_id.filter(|_| license.license_id.is_none());
        let subscription_id = subscription_id.filter(|_| license.subscription_id.is_none());
        if license_id.or(subscription_id).is_some() {
            let learned = self.learned.entry(license.id).or_default();
            learned.license_id = learned.license_id.or(license_id);
            learned.subscription_id = learned.subscription_id.or(subscription_id);
        }
    }

    pub fn leases(&self) -> impl Iterator<Item = Lease> {
        let finished = self.finished.iter().map(|row| row.lease);
        finished.chain(self.handed_back.iter().map(|row| row.lease)).chain(self.failures.iter().map(|row| row.lease))
    }

    /// A verdict or a fault always comes with a call.
    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.settles.is_empty() && self.learned.is_empty() && self.leases().next().is_none()
    }
}

pub struct Recorder {
    pub db: Db,
    pub store: StoreId,
    pub checks: Checks,
    pub scheduler: Addr<RetryScheduler>,
    pub breaker_troubled: bool,
}

impl Recorder {
    /// Outlasts an outage of the database. Returns whether the breaker is troubled.
    pub async fn record(mut self, mut results: Results) -> db::Result<bool> {
        loop {
            match self.write(&mut results).await {
                Err(error @ (DbError::Unavailable(_) | DbError::Login(_) | DbError::Raced(_))) => {
                    report("recording checks", Some(&self.store), &error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                written => return written.map(|()| self.breaker_troubled),
            }
        }
    }

    /// Clears each part that it has written, so another try goes on where this one stopped.
    async fn write(&mut self, results: &mut Results) -> db::Result<()> {
        let Self { db, store, checks, .. } = &*self;
        if !results.verdicts.is_empty() {
            let rows: Vec<_> =
                results.verdicts.iter().map(|(id, found)| (found, results.settles.get(id).copied())).collect();
            let stored = db.store_verdicts(store, checks.grace, &rows).await?;
            results.verdicts.clear();
            for verdict in &stored {
                results.settles.remove(&verdict.id);
            }
            results
                .latencies
                .drain(..)
                .for_each(|latency| METRICS.webhook_to_verdict_seconds.observe(latency.as_secs_f64()));
            self.tell_of_verdicts(&stored);
        }
        if !results.faults.is_empty() {
            db.store_faults(store, &Vec::from_iter(results.faults.values())).await?;
            results.faults.clear();
        }
        if !results.settles.is_empty() {
            db.request_settles(&Vec::from_iter(&results.settles)).await?;
            results.settles.clear();
        }
        if !results.learned.is_empty() {
            db.learn_ids(store, &Vec::from_iter(&results.learned)).await?;
            results.learned.clear();
        }
        let matters = |call: &Call| {
            self.breaker_troubled || call.probe || !matches!(call.result, CallResult::Valid | CallResult::Denied)
        };
        if results.calls.iter().any(matters) {
            let (before, after) = db.report_calls(store, &results.calls, checks.backoff_base).await?;
            results.calls.clear();
            self.tell_of_breaker(&before, &after);
            self.breaker_troubled = after != Breaker::default();
        }
        self.end_leases(results).await
    }

    async fn end_leases(&self, results: &mut Results) -> db::Result<()> {
        let Self { db, store, .. } = self;
        if !results.finished.is_empty() {
            db.finish(store, &results.finished).await?;
            for row in results.finished.drain(..).filter(|row| row.outcome == "unmapped") {
                let message = format_args!(
                    "Unmapped store event skipped: no license of store {store} matches event {}",
                    row.lease.id
                );
                Topic::EventUnmapped.say(About::store(store), message);
            }
        }
        if !results.handed_back.is_empty() {
            db.hand_back(&results.handed_back).await?;
            results.handed_back.clear();
        }
        if !results.failures.is_empty() {
            // Without a scheduler the process is ending, and the leases will run out.
            self.scheduler.send(Failures(results.failures.clone())).await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }

    fn tell_of_verdicts(&self, stored: &[StoredVerdict]) {
        let store = &self.store;
        activity::count_verdicts(store, stored.len());
        if stored.iter().any(|verdict| verdict.changed) {
            self.scheduler.do_send(Nudge);
        }
        for verdict in stored.iter().filter(|verdict| verdict.changed) {
            if verdict.had_verdict && verdict.source == "sweep" {
                METRICS.sweep_changes.get_or_create(&ByStore { store: store.clone() }).inc();
            }
            let about = About { license: Some(verdict.id), license_id: verdict.license_id, ..About::store(store) };
            let (word, status) = (
                if verdict.valid { "valid" } else { "denied" },
                verdict.store_status.as_deref().unwrap_or("no status"),
            );
            let message = format_args!("license {} of store {store} is {word} ({status})", verdict.id);
            Topic::LicenseChanged.say(about.because(&verdict.source), message);
        }
    }

    fn tell_of_breaker(&self, before: &Breaker, after: &Breaker) {
        let (store, about) = (&self.store, About::store(&self.store));
        match (before.down_since, after.down_since) {
            (None, Some(_)) => {
                let cause = after.last_fault.as_deref().unwrap_or_default();
                Topic::StoreDown.say(
                    about.because(cause),
                    format_args!("store {store} is down, and valid licenses are in grace: {cause}"),
                );
            }
            (Some(_), None) => Topic::StoreBack.say(about, format_args!("store {store} is back, and checks go on")),
            _ => {}
        }
        if after.denials_unconfirmed && !before.denials_unconfirmed {
            let message = format_args!(
                "store {store} denies licenses that were valid, and its controls too, so nobody is locked out; \
                 if the denials are real, run `entitled license check --force --store {store}`"
            );
            Topic::DenialsUnconfirmed.say(about, message);
        }
    }
}

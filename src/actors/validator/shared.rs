//! `SharedState` holds what all tasks of one store's validator share, such as the rate-limit permits and the license
//! locks. Its methods make those tasks' calls to the store and to the database.

use super::batcher::Batcher;
use super::locks::Locks;
use super::permits::Permits;
use crate::actors::scheduler::{PollSoon, RetryScheduler, SpendAttempts};
use crate::checking::check::{self, Interrupted, Priority, Result};
use crate::checking::evidence::Evidence;
use crate::checking::finding::{Call, Finding, LicenseToCheck, NoVerdict, Report};
use crate::checking::row::{Lease, LeasedRow};
use crate::config::{Checks, Store};
use crate::db::activations::Begun;
use crate::db::verdicts::{Saved, SeatPage};
use crate::db::{self, Db};
use crate::model::{
    Activation, ActivationStep, Cause, OurLicenseId, Outcome, Source, SubscriptionId, Word, WriteResult,
};
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByResult, ByStore, METRICS};
use crate::telemetry::{activity, store_news};
use crate::woonoow::scrub;
use crate::woonoow::{
    answer::Verdict,
    client::{Identity, summary},
    fault::Fault,
};
use actix::Addr;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

const AFTER_DATABASE_ERROR: Duration = Duration::from_millis(250);
/// How long to wait before trying again when another transaction, most likely an import, has locked the license.
const WHILE_BUSY: Duration = Duration::from_millis(100);
/// If a verdict's entitlements exceed this many bytes, the verdict takes up one of the store's `concurrency` slots
/// until it has been saved. That holds back new calls, so large answers cannot pile up in memory while the database is
/// slow.
const LARGE_ENTITLEMENTS: usize = 16 * 1024;

pub struct SharedState {
    pub db: Db,
    pub settings: RefCell<(Arc<Store>, Checks)>,
    pub permits: Permits,
    pub license_locks: Locks<OurLicenseId>,
    pub subscription_locks: Locks<SubscriptionId>,
    /// Set to true when the validator is stopping and its tasks have not finished within the `drain` setting. Work that
    /// runs under `unless_given_up` is then interrupted.
    pub given_up: watch::Sender<bool>,
    scheduler: Addr<RetryScheduler>,
    evidence: Evidence,
    reads: Batcher<OurLicenseId, Option<LicenseToCheck>>,
    reports: Batcher<Rc<Report>, Saved>,
    ends: Batcher<(Lease, Option<Outcome>), ()>,
    attempts: Batcher<(Lease, NoVerdict), ()>,
}

impl SharedState {
    pub fn new(db: Db, store: Arc<Store>, checks: Checks, scheduler: Addr<RetryScheduler>) -> Self {
        Self {
            db,
            settings: RefCell::new((store, checks)),
            permits: Permits::default(),
            license_locks: Locks::default(),
            subscription_locks: Locks::default(),
            given_up: watch::Sender::default(),
            scheduler,
            evidence: Evidence::default(),
            reads: Batcher::default(),
            reports: Batcher::default(),
            ends: Batcher::default(),
            attempts: Batcher::default(),
        }
    }

    pub fn store(&self) -> Arc<Store> {
        self.settings.borrow().0.clone()
    }

    pub fn checks(&self) -> Checks {
        self.settings.borrow().1
    }

    pub async fn unless_given_up<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut given_up = self.given_up.subscribe();
        tokio::select! {
            biased;
            _ = given_up.wait_for(|&given_up| given_up) => Err(Interrupted::NoPermit),
            result = work => result,
        }
    }

    pub async fn read(&self, license: OurLicenseId) -> Result<Option<LicenseToCheck>> {
        let read =
            || self.reads.submit(license, async |licenses| self.db.licenses_to_check(&self.store(), licenses).await);
        self.persist("reading licenses", read).await
    }

    pub async fn seats(&self, subscription: SubscriptionId, after: OurLicenseId) -> Result<SeatPage> {
        let store = self.store();
        self.persist("reading a subscription", || Box::pin(self.db.seats(&store.id, subscription, after))).await
    }

    pub async fn learn_from_renewal(&self, license: OurLicenseId, subscription: Option<SubscriptionId>) -> Result<()> {
        self.once_free("learning ids", || Box::pin(self.db.learn_ids(license, None, subscription, true))).await
    }

    /// Masks license keys in a check's report, saves the report, and waits for the commit. Returns the result of the
    /// write, and the masked report. There is one exception: if the store has accepted a replacement key for the
    /// license, only the change of key is saved. The result is then `Void`, which makes the caller check the license
    /// again.
    pub async fn save(&self, license: &LicenseToCheck, mut report: Report) -> Result<(WriteResult, Rc<Report>)> {
        self.scrub_other_keys(license.id, &mut report.finding).await?;
        let report = Rc::new(report);
        let verdict = report.finding.result.as_ref().ok();
        let _slot = verdict
            .filter(|verdict| verdict.entitlements.len() > LARGE_ENTITLEMENTS)
            .map(|_| self.permits.occupy_slot());
        if report.finding.accepts_wanted && license.wanted.as_ref().is_some_and(|wanted| wanted.has_new_key) {
            self.once_free("storing a new key", || Box::pin(self.db.accept_new_key(license))).await?;
            return Ok((WriteResult::Void, report));
        }
        if let Some(verdict) = verdict {
            let license_id =
                verdict.license_id.filter(|&id| Some(id) != license.license_id || !license.license_id_confirmed);
            let subscription_id = verdict
                .subscription_id
                .filter(|&id| Some(id) != license.subscription_id || !license.subscription_id_confirmed);
            if license_id.is_some() || subscription_id.is_some() {
                let learn = || Box::pin(self.db.learn_ids(license.id, license_id, subscription_id, false));
                self.once_free("learning ids", learn).await?;
            }
        }
        loop {
            match self.try_to_save(license, &report).await? {
                WriteResult::Busy => sleep(WHILE_BUSY).await,
                write_result => return Ok((write_result, report)),
            }
        }
    }

    /// Masks the keys that `places_to_mask` finds in the texts of a check's result, unless the result is a valid
    /// verdict without a message. The HTTP client has already removed the key that it sent, but the store's answer may
    /// contain another key, such as a replacement key.
    async fn scrub_other_keys(&self, license: OurLicenseId, finding: &mut Finding) -> Result<()> {
        let texts = match &mut finding.result {
            Ok(Verdict { valid: true, message: None, .. }) => return Ok(()),
            Ok(verdict) => [finding.answer.as_mut(), verdict.message.as_mut()],
            Err(no_verdict) => [finding.answer.as_mut(), Some(&mut no_verdict.cause)],
        };
        self.mask_keys(license, texts.into_iter().flatten().collect()).await
    }

    async fn mask_keys(&self, license: OurLicenseId, texts: Vec<&mut String>) -> Result<()> {
        let borrowed = Vec::from_iter(texts.iter().map(|text| text.as_str()));
        let find = || Box::pin(self.db.places_to_mask(&borrowed, Some(license)));
        let places = self.persist("looking for keys", find).await?;
        for (text, places) in texts.into_iter().zip(places) {
            *text = scrub::mask(text, places);
        }
        Ok(())
    }

    async fn try_to_save(&self, license: &LicenseToCheck, report: &Rc<Report>) -> Result<WriteResult> {
        let store = self.store();
        let write = async |reports: &[Rc<Report>]| self.db.store_reports(&store.id, &self.checks(), reports).await;
        let saved = self.persist("storing verdicts", || self.reports.submit(report.clone(), write)).await?;
        if let (WriteResult::Stored, Ok(verdict)) = (saved.write_result, &report.finding.result) {
            activity::count_verdicts(&store.id, 1);
            if let Some(webhook_at) = report.webhook_at {
                METRICS.webhook_to_verdict_seconds.observe(crate::time::between(webhook_at, saved.at).as_secs_f64());
            }
            if saved.changed {
                self.tell_of_change(license, verdict, report.cause);
            }
        }
        Ok(saved.write_result)
    }

    fn tell_of_change(&self, license: &LicenseToCheck, verdict: &Verdict, cause: Cause) {
        let store = &self.store().id;
        if license.valid.is_some() && cause == Cause::Sweep {
            METRICS.sweep_changes.get_or_create(&ByStore { store: store.clone() }).inc();
        }
        let about = About { license: Some(license.id), license_id: license.license_id, ..About::store(store) };
        let word = if verdict.valid { "valid" } else { "denied" };
        let status = verdict.store_status.as_deref().unwrap_or("no status");
        let message = format_args!("license {} of store {store} is {word} ({status})", license.id);
        Topic::LicenseChanged.say(about.because(cause.word()), message);
        self.scheduler.do_send(PollSoon);
    }

    /// Returns true if the row is a webhook that cannot be tied to any license with certainty. An unconfirmed id may be
    /// wrong, and the license that the webhook is really about may have no id yet. So a match with an unconfirmed id
    /// counts only if the matched license's verdict changed around the time of the webhook or later.
    pub async fn is_unmapped(&self, row: &LeasedRow) -> bool {
        let is_mapped = || Box::pin(self.db.is_mapped(row.lease.event, self.checks().settle));
        row.lease.source == Source::Webhook
            && !row.reaches_confirmed_id
            && self.persist("mapping an event", is_mapped).await != Ok(true)
    }

    pub async fn finish(&self, lease: Lease, outcome: Outcome) {
        self.end_lease(lease, Some(outcome)).await;
    }

    /// Ends the lease on an inbox row and makes the row pending again, without counting an attempt.
    pub async fn hand_back(&self, lease: Lease) {
        self.end_lease(lease, None).await;
    }

    async fn end_lease(&self, lease: Lease, outcome: Option<Outcome>) {
        let write = async |ends: &[_]| {
            self.db.end_leases(&self.store().id, ends, self.checks().settle).await.map(|()| vec![(); ends.len()])
        };
        self.persist("ending leases", || self.ends.submit((lease, outcome), write)).await.ok();
    }

    pub async fn spend_attempt(&self, lease: Lease, cause: NoVerdict) {
        // If the scheduler is gone, the process is ending. The leases will then expire, which counts the attempts.
        let write = async |spent: &[_]| {
            self.scheduler.send(SpendAttempts(spent.to_vec())).await.unwrap_or(Ok(())).map(|()| vec![(); spent.len()])
        };
        self.persist("spending attempts", || self.attempts.submit((lease, cause.clone()), write)).await.ok();
    }

    /// Runs a statement, and repeats it after each error that may go away by itself, such as a lost connection or a
    /// lock timeout. Any other error returns `DatabaseRefused`.
    pub async fn persist<T, F: Future<Output = db::Result<T>>>(
        &self,
        doing: &str,
        statement: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            let error = match statement().await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            crate::actors::report(doing, Some(&self.store().id), &error);
            if !error.may_pass() {
                return Err(Interrupted::DatabaseRefused);
            }
            sleep(AFTER_DATABASE_ERROR).await;
        }
    }

    /// Repeats a statement until it returns true. The statement must return false while another transaction has locked
    /// the license.
    async fn once_free<F: Future<Output = db::Result<bool>>>(
        &self,
        doing: &str,
        statement: impl Fn() -> F,
    ) -> Result<()> {
        while !self.persist(doing, &statement).await? {
            sleep(WHILE_BUSY).await;
        }
        Ok(())
    }
}

impl check::StoreCalls for SharedState {
    fn settle(&self) -> Duration {
        self.checks().settle
    }

    fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    async fn call(&self, identity: &Identity, priority: Priority) -> Result<Call> {
        let (permit, _slot) = self.permits.take(priority).await?;
        let (store, sent) = (self.store(), Instant::now());
        let reply = Box::pin(store.client.validate(identity)).await;
        let result = summary(&reply.reading).word();
        METRICS.calls.get_or_create(&ByResult { store: store.id.clone(), result }).inc();
        METRICS.call_seconds.get_or_create(&ByStore { store: store.id.clone() }).observe(sent.elapsed().as_secs_f64());
        tracing::debug!(store = &*store.id, answer = reply.answer, "called the store: {result}");
        Ok(Call {
            began: permit.at,
            sent,
            reading: reply.reading,
            text: reply.answer,
            distrusted: permit.distrusted,
            store_finds_no_license: permit.finds_no_license,
            store_is_slowed: permit.slowed,
        })
    }

    async fn licenses_to_probe(&self, suspect: Option<&LicenseToCheck>) -> Result<Vec<LicenseToCheck>> {
        let (store, last_found) = (self.store(), self.evidence.last_found().map(|found| found.license));
        self.persist("choosing a probe", || Box::pin(self.db.licenses_to_probe(&store, suspect, last_found))).await
    }

    async fn activate(&self, license: &LicenseToCheck, priority: Priority) -> Result<Option<Activation>> {
        // Take the permit before `begin_activation`. An activation that is recorded as begun is no longer owed, so it
        // would be lost if the permit were refused afterwards.
        let (permit, _slot) = self.permits.take(priority).await?;
        let (store, lease) = (self.store(), 2 * self.checks().timeout);
        let begin = || Box::pin(self.db.begin_activation(license, permit.at, lease));
        let token = loop {
            match self.persist("beginning an activation", begin).await? {
                Begun { step: ActivationStep::Call, token } => break token,
                Begun { step: ActivationStep::Skip, .. } => return Ok(None),
                Begun { step: ActivationStep::Busy, .. } => sleep(WHILE_BUSY).await,
            }
        };
        let mut activation = Box::pin(store.client.activate(license.identity_to_activate(), token.as_ref())).await;
        self.mask_keys(license.id, Vec::from_iter(activation.message.as_mut())).await?;
        let end = || Box::pin(self.db.end_activation(license.id, permit.at, &activation, token.as_ref()));
        self.once_free("ending an activation", end).await?;
        Ok(Some(activation))
    }

    async fn refuse(&self, license: &LicenseToCheck, answer: &Call) -> Result<()> {
        self.once_free("storing a refusal", || Box::pin(self.db.refuse_identity(license, answer))).await
    }

    async fn mark_down(&self, cause: &Fault) -> Result<()> {
        let (store, checks) = (self.store(), self.checks());
        if self.persist("marking a store down", || Box::pin(self.db.mark_down(&store, cause, &checks))).await? {
            store_news::down(&store.id, cause);
        }
        Ok(())
    }

    async fn slow_down(&self) -> Result<()> {
        let (store, checks) = (self.store(), self.checks());
        self.persist("slowing down", || Box::pin(self.db.slow_down(&store, &checks))).await
    }

    async fn mark_up(&self) -> Result<()> {
        let store = self.store();
        if self.persist("marking a store up", || Box::pin(self.db.mark_up(&store.id))).await? {
            store_news::back(&store.id);
            self.scheduler.do_send(PollSoon);
        }
        Ok(())
    }

    async fn distrust(&self) -> Result<()> {
        let (store, length) = (self.store(), self.checks().distrust());
        if self.persist("distrusting a store", || Box::pin(self.db.distrust(&store.id, length))).await? {
            store_news::distrusted(&store.id);
        }
        Ok(())
    }
}

//! Writes a batch. What was found goes first, so no row is done before what it waited for is stored.

use crate::actors::report;
use crate::actors::scheduler::{Nudge, RetryScheduler, SpendAttempts};
use crate::checking::batch::{Batch, NewVerdict};
use crate::checking::breaker::Breaker;
use crate::checking::checker::Recorded;
use crate::checking::turn::TurnEnd;
use crate::config::{Checks, Store};
use crate::db::verdicts::WrittenVerdict;
use crate::db::{self, Db, DbError};
use crate::model::{Cause, Fate, Outcome, Word};
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::metrics::{ByStore, METRICS};
use crate::telemetry::{activity, breaker_news};
use actix::Addr;
use std::sync::Arc;
use std::time::Duration;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub struct Recorder {
    db: Db,
    store: Arc<Store>,
    checks: Checks,
    scheduler: Addr<RetryScheduler>,
    /// Each part is cleared once it is written, so another try goes on where the last stopped.
    batch: Batch,
    aside: Batch,
    troubled: bool,
}

impl Recorder {
    pub fn new(
        db: Db,
        store: Arc<Store>,
        checks: Checks,
        scheduler: Addr<RetryScheduler>,
        batch: Batch,
        troubled: bool,
    ) -> Self {
        Self { db, store, checks, scheduler, batch, aside: Batch::default(), troubled }
    }

    /// Outlasts an outage of the database.
    pub async fn record(mut self) -> db::Result<Recorded> {
        self.batch.latencies.iter().for_each(|took| METRICS.webhook_to_verdict_seconds.observe(took.as_secs_f64()));
        loop {
            match self.write().await {
                Err(error @ (DbError::Unavailable(_) | DbError::Login(_) | DbError::Raced(_))) => {
                    report("recording checks", Some(&self.store.id), &error);
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                written => return written.map(|()| Recorded { aside: self.aside, troubled: self.troubled }),
            }
        }
    }

    async fn write(&mut self) -> db::Result<()> {
        if !self.batch.verdicts.is_empty() {
            let written = self.db.store_verdicts(&self.store.id, &self.checks, &self.batch).await?;
            self.take_in(&written);
        }
        let Self { db, store, checks, batch, aside, .. } = self;
        if !batch.faults.is_empty() {
            batch.set_aside(&db.store_faults(&store.id, batch).await?, aside);
            batch.faults.clear();
        }
        if !batch.new_keys.is_empty() {
            batch.set_aside(&db.store_new_keys(&store.id, batch).await?, aside);
            batch.new_keys.clear();
        }
        if !batch.webhooks.is_empty() {
            batch.set_aside(&db.schedule_settles(checks.settle, batch).await?, aside);
            batch.webhooks.clear();
        }
        if !batch.named.is_empty() {
            batch.set_aside(&db.learn_ids(&store.id, &batch.named).await?, aside);
            batch.named.clear();
        }
        if batch.calls.iter().any(|call| self.troubled || call.is_notable()) {
            let rules = store.rules(checks);
            let observe = |breaker: &mut Breaker, given: &_| {
                batch.calls.iter().for_each(|call| breaker.observe(call, &rules, given))
            };
            let change = db.change_breaker(&store.id, observe).await?;
            breaker_news::tell(&store.id, &change);
            self.troubled = change.1.is_troubled();
            batch.calls.clear();
        }
        self.end_turns().await
    }

    fn take_in(&mut self, written: &[WrittenVerdict]) {
        let with = |fate| written.iter().filter(move |verdict| verdict.fate == fate);
        with(Fate::Void).for_each(|verdict| self.batch.void(verdict.license));
        self.batch.set_aside(&Vec::from_iter(with(Fate::Busy).map(|verdict| verdict.license)), &mut self.aside);
        let verdicts = std::mem::take(&mut self.batch.verdicts);
        activity::count_verdicts(&self.store.id, with(Fate::Stored).count());
        for stored in with(Fate::Stored) {
            self.batch.webhooks.remove(&stored.license);
            if let Some(new) = verdicts.get(&stored.license).filter(|_| stored.changed) {
                self.tell_of_change(stored, new);
            }
        }
        if with(Fate::Stored).any(|verdict| verdict.changed) {
            self.scheduler.do_send(Nudge);
        }
    }

    fn tell_of_change(&self, stored: &WrittenVerdict, NewVerdict { origin, verdict, license_id, .. }: &NewVerdict) {
        let store = &self.store.id;
        if stored.had_verdict && origin.cause == Cause::Sweep {
            METRICS.sweep_changes.get_or_create(&ByStore { store: store.clone() }).inc();
        }
        let about = About { license: Some(stored.license), license_id: *license_id, ..About::store(store) };
        let word = if verdict.valid { "valid" } else { "denied" };
        let status = verdict.store_status.as_deref().unwrap_or("no status");
        let message = format_args!("license {} of store {store} is {word} ({status})", stored.license);
        Topic::LicenseChanged.say(about.because(origin.cause.word()), message);
    }

    async fn end_turns(&mut self) -> db::Result<()> {
        let Self { db, store, checks, batch, .. } = self;
        let store = &store.id;
        db.finish(store, &batch.turns, checks.sweep_interval).await?;
        for turn in batch.turns.extract_if(.., |turn| matches!(turn.end, TurnEnd::Done { .. })) {
            if matches!(turn.end, TurnEnd::Done { outcome: Outcome::Unmapped, .. }) {
                let event = turn.lease.event;
                let message =
                    format_args!("Unmapped store event skipped: no license of store {store} matches event {event}");
                Topic::EventUnmapped.say(About::store(store), message);
            }
        }
        db.hand_back(&batch.turns).await?;
        let spent = Vec::from_iter(batch.turns.iter().filter_map(|turn| match &turn.end {
            TurnEnd::AttemptSpent(fault) => Some((turn.lease, fault.clone())),
            _ => None,
        }));
        if spent.is_empty() {
            return Ok(());
        }
        // Without a scheduler the process is ending, and the leases will run out.
        self.scheduler.send(SpendAttempts(spent)).await.unwrap_or(Ok(()))
    }
}

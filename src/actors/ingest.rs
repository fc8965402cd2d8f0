//! Stores webhook deliveries in the inbox with a group commit: the deliveries that arrive while one statement runs are
//! stored together by the next statement, up to the size limit of a batch.

use super::Ping;
use super::claimer::{LeaseClaimer, Wake};
use super::scheduler::{RetryScheduler, WriteFailed};
use crate::config::{Live, StoreId};
use crate::db::{self, Db, DbError, inbox::Stored};
use crate::telemetry::journal::{About, Topic};
use crate::telemetry::{activity, metrics::METRICS};
use crate::woonoow::webhook::Webhook;
use actix::prelude::*;
use std::collections::VecDeque;
use std::{sync::Arc, time::Instant};
use tokio::sync::oneshot;

const MAX_BATCH: usize = 512;
const MAX_BATCH_BYTES: usize = 1024 * 1024;
const MAX_BACKLOG_BYTES: usize = 16 * 1024 * 1024;

#[derive(Message)]
#[rtype(result = "()")]
pub struct Deliver {
    pub store: StoreId,
    pub event: Webhook,
    /// The label of the secret that signed the webhook.
    pub signer: Arc<str>,
    pub receipt: oneshot::Sender<Receipt>,
}

pub enum Receipt {
    Committed(Stored),
    BacklogFull,
    NotCommitted,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Commit;

pub struct Ingest {
    db: Db,
    config: Live,
    claimer: Addr<LeaseClaimer>,
    scheduler: Addr<RetryScheduler>,
    backlog: VecDeque<Deliver>,
    backlog_bytes: usize,
    committing: bool,
}

impl Ingest {
    pub fn new(db: Db, config: Live, claimer: Addr<LeaseClaimer>, scheduler: Addr<RetryScheduler>) -> Self {
        Self { db, config, claimer, scheduler, backlog: VecDeque::new(), backlog_bytes: 0, committing: false }
    }

    fn take_batch(&mut self) -> Vec<Deliver> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Some(delivery) = self.backlog.pop_front()
        {
            self.backlog_bytes -= delivery.event.payload.len();
            bytes += delivery.event.payload.len();
            batch.push(delivery);
        }
        batch
    }
}

impl Actor for Ingest {
    type Context = Context<Self>;
}

impl Handler<Deliver> for Ingest {
    type Result = ();

    fn handle(&mut self, delivery: Deliver, ctx: &mut Context<Self>) {
        if self.backlog.len() >= self.config.borrow().webhooks.max_backlog || self.backlog_bytes >= MAX_BACKLOG_BYTES {
            delivery.receipt.send(Receipt::BacklogFull).ok();
            return;
        }
        self.backlog_bytes += delivery.event.payload.len();
        self.backlog.push_back(delivery);
        if !std::mem::replace(&mut self.committing, true) {
            // No timer is needed to collect a batch. Actix handles the waiting messages, up to 256 in a row, before it
            // handles a notification such as `Commit`. The deliveries among those messages join the batch.
            ctx.notify(Commit);
        }
    }
}

impl Handler<Commit> for Ingest {
    type Result = ();

    fn handle(&mut self, _: Commit, ctx: &mut Context<Self>) {
        let batch = self.take_batch();
        self.committing = !batch.is_empty();
        if self.committing {
            let commit = commit(self.db.clone(), self.claimer.clone(), self.scheduler.clone(), batch);
            ctx.spawn(commit.into_actor(self).map(|(), _, ctx| ctx.notify(Commit)));
        }
    }
}

impl Handler<Ping> for Ingest {
    type Result = Result<(), MailboxError>;

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) -> Self::Result {
        Ok(())
    }
}

async fn commit(db: Db, claimer: Addr<LeaseClaimer>, scheduler: Addr<RetryScheduler>, mut batch: Vec<Deliver>) {
    let result = match store(&db, &mut batch).await {
        // Try once more. The database may be working, and only the pooled connection may have been broken.
        Err(DbError::Unavailable(_)) => store(&db, &mut batch).await,
        result => result,
    };
    if result.is_err() {
        scheduler.do_send(WriteFailed);
    }
    match result {
        Err(DbError::Refused(_)) if batch.len() > 1 => {
            // Store each delivery separately, so that one row that Postgres refuses does not fail the whole batch.
            for delivery in batch {
                let mut alone = vec![delivery];
                answer(&claimer, store(&db, &mut alone).await, alone);
            }
        }
        result => answer(&claimer, result, batch),
    }
}

async fn store(db: &Db, batch: &mut [Deliver]) -> db::Result<Vec<Stored>> {
    let texts = Vec::from_iter(batch.iter().flat_map(|delivery| &delivery.event.free_text).map(String::as_str));
    let mut places = db.places_to_mask(&texts, None).await?.into_iter();
    batch.iter_mut().for_each(|delivery| delivery.event.scrub(&mut places));

    let events: Vec<_> = batch.iter().map(|delivery| (&*delivery.store, &delivery.event)).collect();
    let started = Instant::now();
    let stored = db.store_events(&events).await?;
    METRICS.commit_seconds.observe(started.elapsed().as_secs_f64());
    Ok(stored)
}

fn answer(claimer: &Addr<LeaseClaimer>, result: db::Result<Vec<Stored>>, batch: Vec<Deliver>) {
    let stored = match result {
        Ok(stored) => stored,
        Err(error) => {
            super::report("storing deliveries", None, &error);
            return batch.into_iter().for_each(|delivery| drop(delivery.receipt.send(Receipt::NotCommitted)));
        }
    };
    for run in batch.chunk_by(|a, b| a.store == b.store && a.signer == b.signer) {
        activity::count_deliveries(&run[0].store, &run[0].signer, run.len());
        claimer.do_send(Wake(run[0].store.clone()));
    }
    for (Deliver { store, event, receipt, .. }, stored) in batch.into_iter().zip(stored) {
        tracing::debug!(store = &*store, event_id = %event.id, "delivery committed: {stored:?}");
        if stored == Stored::IdReused {
            let message = format_args!(
                "store {store} sent a different event under the id {}; it is checked all the same",
                event.id
            );
            Topic::EventIdReused.say(About { event_id: Some(event.id), ..About::store(&store) }, message);
        }
        receipt.send(Receipt::Committed(stored)).ok();
    }
}

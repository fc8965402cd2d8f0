//! One round of chores. Each does one batch, so that none waits for another to finish.

use super::{Pulse, attempts, reminders};
use crate::actors::claimer::{LeaseClaimer, Wake};
use crate::config::Config;
use crate::db::chores::StoreCount;
use crate::db::{self, Db, DbError, migrate};
use crate::telemetry::activity;
use crate::telemetry::journal::{About, Topic};
use crate::words::counted;
use actix::Addr;
use jiff::Timestamp;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::sync::watch;

const BATCH: i64 = 1000;
const POLLS_A_SURVEY: u32 = 60;
/// Unmapped events bring a store's licenses forward at most once in this many settles: 10 minutes by default.
const SETTLES_OF_REST: u32 = 20;
const BACKGROUND_RETENTION: Duration = Duration::from_secs(3600);

pub struct Rounds {
    db: Db,
    claimer: Addr<LeaseClaimer>,
    pulse: watch::Sender<Pulse>,
    /// When the stores were last surveyed, and under which configuration.
    surveyed: Option<(Instant, Weak<Config>)>,
    pruning: bool,
    /// Rounds look no further back. Each survey clears it, in case a settle has turned up behind it.
    low_water: Timestamp,
}

impl Rounds {
    pub fn new(db: Db, claimer: Addr<LeaseClaimer>, pulse: watch::Sender<Pulse>) -> Self {
        Self { db, claimer, pulse, surveyed: None, pruning: false, low_water: Timestamp::UNIX_EPOCH }
    }

    /// Returns whether work is left.
    pub async fn run_once(&mut self, config: &Arc<Config>) -> db::Result<bool> {
        let (db, checks) = (self.db.clone(), &config.checks);
        if !db.schema_known() {
            db.migrate().await?;
        }
        let unmapped_rest = checks.settle * SETTLES_OF_REST;
        let due = db.chores_due(unmapped_rest, self.low_water).await?;
        self.low_water = due.low_water;
        migrate::refuse_if_breaking(due.last_breaking)?;
        if due.read_only {
            db.reconnect();
            return Err(DbError::Unavailable("it is read-only".into()));
        }
        let mut more = false;
        if due.leases {
            more |= attempts::reclaim_expired(&db, &checks.backoff(), BATCH).await? as i64 == BATCH;
        }
        if due.settles {
            more |= self.wake(config, &db.enqueue_due_settles(BATCH, checks.settle, due.low_water).await?);
        }
        if due.sweeps {
            more |= self.wake(config, &db.enqueue_due_sweeps(BATCH).await?);
        }
        if due.reviews {
            more |= self.review_lapses().await?;
        }
        more |= self.publish(due.head, due.unpublished || due.reviews).await?;
        if due.unmapped {
            db.bring_forward_unmapped(unmapped_rest, BATCH, checks.settle).await?;
            more = true;
        }
        if let Some(activity) = activity::take() {
            db.add_activity(&activity).await?;
        }
        self.survey_if_due(config).await?;
        if self.pruning {
            self.pruning = db.prune(checks.retention, BACKGROUND_RETENTION, BATCH).await? >= BATCH;
        }
        Ok(more || self.pruning)
    }

    fn wake(&self, config: &Config, enqueued: &[StoreCount]) -> bool {
        let served = enqueued.iter().filter_map(|rows| config.stores.get(rows.store.as_str()));
        served.for_each(|store| self.claimer.do_send(Wake(store.id.clone())));
        enqueued.iter().map(|rows| rows.count).sum::<i64>() == BATCH
    }

    async fn review_lapses(&self) -> db::Result<bool> {
        let reviewed = self.db.review_lapses(BATCH).await?;
        for db::chores::Reviewed { store, locked_out, .. } in reviewed.iter().filter(|reviewed| reviewed.locked_out > 0)
        {
            let message = format_args!(
                "grace has ended for {} of store {store}, and customers are locked out",
                counted(*locked_out, "license")
            );
            Topic::GraceEnded.say(About::store(store), message);
        }
        Ok(reviewed.iter().map(|reviewed| reviewed.count).sum::<i64>() == BATCH)
    }

    async fn publish(&self, head: i64, any_unpublished: bool) -> db::Result<bool> {
        let published = if any_unpublished { self.db.publish_changes().await? } else { None };
        let head = published.as_ref().map_or(head, |published| published.head);
        self.pulse.send_if_modified(|pulse| std::mem::replace(&mut pulse.head, head) != head);
        Ok(published.is_some_and(|published| published.more_wait()))
    }

    async fn survey_if_due(&mut self, config: &Arc<Config>) -> db::Result<()> {
        let interval = config.checks.poll_interval() * POLLS_A_SURVEY;
        let under_this_config = self.surveyed.as_ref().filter(|(_, under)| under.as_ptr() == Arc::as_ptr(config));
        if under_this_config.is_some_and(|(at, _)| at.elapsed() < interval) {
            return Ok(());
        }
        self.db.serve_stores(config.store_ids()).await?;
        (self.surveyed, self.pruning) = (Some((Instant::now(), Arc::downgrade(config))), true);
        self.low_water = Timestamp::UNIX_EPOCH;
        // A survey of a huge backlog is slow, and nothing else should wait for it.
        let (db, config, pulse) = (self.db.clone(), config.clone(), self.pulse.clone());
        actix::spawn(async move {
            match reminders::survey(&db, &config).await {
                Ok(summary) => pulse.send_modify(|pulse| pulse.summary = summary),
                Err(error) => crate::actors::report("surveying stores", None, &error),
            }
        });
        Ok(())
    }
}

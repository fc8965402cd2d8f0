//! The state that all instances share: which instances are running, each store's call budget, and whether a store is
//! down or distrusted.

use super::pool::retrying_races;
use super::statement::{Only, field};
use super::types::Interval;
use super::{Db, Result};
use crate::config::{Checks, Config, Store};
use crate::woonoow::fault::{Fault, FaultKind};
use jiff::Timestamp;
use std::sync::LazyLock;
use std::time::Duration;
use uuid::Uuid;

static INSTANCE: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

/// The timeout for recording an instance after a gap. That statement calls `excuse_gap`, which may write every license
/// to give back the grace that the gap used up, so it gets far longer than other statements.
const EXCUSE_GAP_WITHIN: Duration = Duration::from_secs(10 * 60);

/// A time in which no instance has run.
#[derive(Clone, Copy)]
struct Gap {
    began_at: Timestamp,
    /// The grace of at least one license has run out during the gap.
    locks_out: bool,
}

from_row!(Gap { began_at, locks_out });

/// Says which conditions a call may ignore when it asks for a permit.
#[derive(Clone, Copy, PartialEq)]
pub enum Bypass {
    Nothing,
    Outage,
    OutageOrPause,
}

/// The permits that a store's call budget has granted, and the store's state at that moment.
#[derive(Clone, Copy, Default)]
pub struct PermitGrant {
    pub count: usize,
    /// The database's time of the grant. A call that uses one of these permits counts as having begun at this time.
    pub at: Timestamp,
    pub paused: bool,
    /// True if calls are held back because the store is down or has asked for fewer calls.
    pub down: bool,
    pub finds_no_license: bool,
    pub distrusted: bool,
    /// True if the rate of calls is still below `calls_per_second` because the store has asked for fewer calls.
    pub slowed: bool,
    /// How long it takes until the budget has another permit.
    pub next_in: Duration,
}

from_row!(PermitGrant {
    at, paused, down, finds_no_license, distrusted, slowed;
    |row| count: field::<i32>(row, "granted")?.unsigned_abs() as usize,
    next_in: Duration::try_from_secs_f64(field(row, "next_in_seconds")?).unwrap_or_default(),
});

impl Db {
    /// Migrates the schema and records this instance, which gives back the grace that a gap has used up. No read is
    /// answered before this function succeeds, because licenses whose grace ran out during a gap would otherwise read
    /// as locked out.
    pub async fn start_serving(&self, config: &Config) -> Result<()> {
        self.apply_migrations().await?;
        let gap = self.gap().await?;
        let reported = self.report(config, gap).await;
        // A failure to record this instance is ignored unless the gap has ended a license's grace. In every other case,
        // a database that takes no writes can still answer reads correctly.
        if gap.is_some_and(|gap| gap.locks_out) {
            reported?;
        }
        self.trust_schema();
        Ok(())
    }

    pub async fn serve_stores(&self, config: &Config) -> Result<()> {
        self.report(config, self.gap().await?).await
    }

    async fn gap(&self) -> Result<Option<Gap>> {
        Ok(self.all_without_schema(sql!(Alone, "stores/gap")).await?.pop())
    }

    async fn report(&self, config: &Config, gap: Option<Gap>) -> Result<()> {
        let (certificate_setting, certificate_ends_at) =
            config.first_certificate_to_end().map(|it| (it.setting, it.ends_at)).unzip();
        let (instance, stores) = (*INSTANCE, config.store_ids());
        let serve = sql!(Unflushed, "stores/serve", instance, stores, certificate_setting, certificate_ends_at);
        let db = if gap.is_some() { self.within(EXCUSE_GAP_WITHIN) } else { self.clone() };
        retrying_races(|| db.attempt(usize::MAX, serve)).await?;
        if let Some(Gap { began_at, .. }) = gap {
            tracing::info!("no instance has used the database since {began_at:.0}, so grace has stood still");
        }
        Ok(())
    }

    pub async fn stop_serving(&self) -> Result<()> {
        self.run(sql!(Unflushed, "stores/stop_serving", instance = *INSTANCE)).await
    }

    pub async fn is_served(&self, store: &str) -> Result<bool> {
        self.value(sql!(Alone, "stores/is_served", store)).await
    }

    /// Takes up to `requested` permits. A store that no instance has served yet has no budget, and counts as paused.
    pub async fn take_permits(&self, store: &Store, requested: usize, bypass: Bypass) -> Result<PermitGrant> {
        let grant = self
            .first(sql!(
                Unflushed,
                "stores/take_permits",
                store = &*store.id,
                requested = requested as f64,
                calls_per_second = store.calls_per_second,
                burst = f64::from(store.burst),
                despite_outage = bypass != Bypass::Nothing,
                despite_pause = bypass == Bypass::OutageOrPause,
            ))
            .await?;
        Ok(grant.unwrap_or(PermitGrant { paused: true, ..PermitGrant::default() }))
    }

    /// Claims a store's probe if it is due. Returns true if this instance is now to make the probe.
    pub async fn take_probe(&self, store: &str, lease: Duration) -> Result<bool> {
        Ok(!self.rows(sql!(Unflushed, "stores/take_probe_if_due", store, lease = Interval(lease))).await?.is_empty())
    }

    /// Marks a store as down. Like `mark_up` and `distrust`, this function returns true if the store's state has
    /// changed in a way that belongs in the journal. In a fleet, only the instance that made the change gets true, and
    /// that instance writes the journal entry. `mark_up` returns false when only a throttle has ended.
    pub async fn mark_down(&self, store: &Store, cause: &Fault, checks: &Checks) -> Result<bool> {
        // If the store has sent `Retry-After`, that time replaces `backoff_base` as the shortest pause before a probe.
        let shortest_pause = if cause.retry_after.is_some() { Duration::ZERO } else { checks.backoff_base };
        let is_news = self
            .first(sql!(
                Durable,
                "stores/mark_down",
                store = &*store.id,
                throttled = cause.is_throttle(),
                calls_per_second = store.calls_per_second,
                cause = cause.to_string(),
                denials_unconfirmed = cause.kind == FaultKind::DenialUnconfirmed,
                retry_after = cause.retry_after.map(Interval),
                shortest_pause = Interval(shortest_pause),
                longest_pause = Interval(checks.longest_probe_pause()),
                rate_doubles_in = Interval(checks.rate_doubles_in()),
            ))
            .await?;
        Ok(is_news.is_some_and(|Only(is_news)| is_news))
    }

    pub async fn mark_up(&self, store: &str) -> Result<bool> {
        Ok(self
            .first(sql!(Durable, "stores/mark_up_if_down", store))
            .await?
            .is_some_and(|Only(was_throttled): Only<bool>| !was_throttled))
    }

    pub async fn distrust(&self, store: &str, length: Duration) -> Result<bool> {
        let is_news = self.first(sql!(Durable, "stores/distrust", store, length = Interval(length))).await?;
        Ok(is_news.is_some_and(|Only(is_news)| is_news))
    }

    pub async fn slow_down(&self, store: &Store, checks: &Checks) -> Result<()> {
        let (calls_per_second, rate_doubles_in) = (store.calls_per_second, Interval(checks.rate_doubles_in()));
        self.run(sql!(Durable, "stores/slow_down", store = &*store.id, calls_per_second, rate_doubles_in)).await
    }

    /// Asks the scheduler to retry at once the checks that are backing off at these stores, and to probe each of these
    /// stores that is down.
    pub async fn retry_now(&self, stores: Vec<&str>) -> Result<()> {
        self.run(sql!(Durable, "stores/retry_now", stores)).await
    }
}

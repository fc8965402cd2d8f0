//! Reads and writes the state that all instances share: which instances are running, how many calls each store's rate
//! limit still allows (the store's call budget), and whether a store is down or distrusted.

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

/// The timeout of the statement that records this instance as running, when no instance has run for a while (a gap).
/// That statement then calls the SQL function `excuse_gap`, which gives licenses back the grace that the gap used up.
/// The function may have to update every license, so this timeout is far longer than the usual timeout.
const EXCUSE_GAP_WITHIN: Duration = Duration::from_secs(10 * 60);

/// A time of over three minutes in which no instance has run, or none could write to Postgres.
#[derive(Clone, Copy)]
struct Gap {
    began_at: Timestamp,
    /// True if the grace of at least one valid license has run out during the gap.
    locks_out: bool,
}

from_row!(Gap { began_at, locks_out });

/// Says what a call to a store may ignore when it asks the rate limit for a permit. With `Outage`, the call can get a
/// permit while the store is down. With `OutageOrPause`, it can also get one while the store is paused.
#[derive(Clone, Copy, PartialEq)]
pub enum Bypass {
    Nothing,
    Outage,
    OutageOrPause,
}

/// The result of asking a store's rate limit for permits, each of which allows one call to the store. It holds the
/// number of permits granted, and the store's state at that moment.
#[derive(Clone, Copy, Default)]
pub struct PermitGrant {
    pub count: usize,
    /// When the permits were granted, by the database's clock. A call that uses one of these permits counts as having
    /// begun at this time.
    pub at: Timestamp,
    pub paused: bool,
    /// True if calls are held back because the store is down or has asked for fewer calls.
    pub down: bool,
    pub finds_no_license: bool,
    pub distrusted: bool,
    /// True if the rate of calls is still below `calls_per_second` because the store has asked for fewer calls.
    pub slowed: bool,
    /// How long it will be until the store's rate limit allows another call.
    pub next_in: Duration,
}

from_row!(PermitGrant {
    at, paused, down, finds_no_license, distrusted, slowed;
    |row| count: field::<i32>(row, "granted")?.unsigned_abs() as usize,
    next_in: Duration::try_from_secs_f64(field(row, "next_in_seconds")?).unwrap_or_default(),
});

impl Db {
    /// Migrates the schema, and records that this instance is running. If no instance has run for a while (a gap),
    /// making that record also gives licenses back the grace that the gap used up. No read of a license is answered
    /// until this function succeeds. Otherwise a license whose grace ran out during the gap would wrongly be reported
    /// as having no access.
    pub async fn start_serving(&self, config: &Config) -> Result<()> {
        self.apply_migrations().await?;
        let gap = self.gap().await?;
        let reported = self.report(config, gap).await;
        // Fail on an error from `report` only if a license's grace ran out during the gap, because that license wrongly
        // has no access until `report` succeeds. In every other case the stored data already shows correctly who has
        // access, so reads can be answered even by a database that accepts no writes.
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

    /// Takes up to `requested` permits from the store's rate limit. Each permit allows one call. A store that is paused
    /// or whose calls are held back gets no permit, unless `bypass` allows it. If no instance has yet recorded the
    /// store in the database, no permit is granted, and the store is reported as paused.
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

    /// Reserves the store's next probe for this instance, if the time for that probe has come and the store is not
    /// paused. Returns true if the probe was reserved, and the caller must then make the probe.
    pub async fn take_probe(&self, store: &str, lease: Duration) -> Result<bool> {
        Ok(!self.rows(sql!(Unflushed, "stores/take_probe_if_due", store, lease = Interval(lease))).await?.is_empty())
    }

    /// Marks a store as down. Returns true if the store was up before, or was down for a different kind of reason, so
    /// that the caller should log the change. If several instances mark the store at once, only the instance that made
    /// the change gets true, so the change is logged once.
    ///
    /// `mark_up` and `distrust` likewise return true only to the instance that made the change. `mark_up` returns false
    /// if the store had only been asking for fewer calls.
    pub async fn mark_down(&self, store: &Store, cause: &Fault, checks: &Checks) -> Result<bool> {
        // The pause before the next probe is normally at least `backoff_base`. If the store has sent `Retry-After`, the
        // pause is at least that long instead, even if that is shorter than `backoff_base`.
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

    /// Asks the scheduler to end the waiting at these stores. Checks that have failed are retried without waiting for
    /// their backoff, and a store that is down is probed at once. A paused store stays paused.
    pub async fn retry_now(&self, stores: Vec<&str>) -> Result<()> {
        self.run(sql!(Durable, "stores/retry_now", stores)).await
    }
}

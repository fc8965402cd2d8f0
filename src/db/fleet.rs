//! What all instances share in a store's row: the call budget, the breaker and its probes.

use super::statement::{FromRow, Interval, field};
use super::verdicts::Subject;
use super::{Db, Result};
use crate::config::Store;
use crate::policy::breaker::{Breaker, Call, Circumstances};
use jiff::Timestamp;
use std::time::Duration;

#[derive(Default)]
pub struct Permits {
    pub granted: i32,
    /// The database's time, which is when a check made with one of these began.
    pub at: Timestamp,
    /// The store is paused or down.
    pub held: bool,
    pub next_in_seconds: f64,
    /// The breaker has something that a good answer would reset.
    pub troubled: bool,
}

from_row!(Permits { granted, at, held, next_in_seconds, troubled });
from_row!(Breaker { faults, only_failing_license, last_fault, down_since, probe_at, probes, denials_unconfirmed });

impl Permits {
    pub fn next_in(&self) -> Duration {
        Duration::try_from_secs_f64(self.next_in_seconds).unwrap_or_default()
    }
}

impl Db {
    pub async fn serve_stores(&self, stores: Vec<&str>) -> Result<()> {
        self.run(sql!(Repeatable, "serve_stores"), &[&stores]).await
    }

    pub async fn take_permits(&self, store: &Store, wanted: usize, for_probe: bool) -> Result<Permits> {
        let (wanted, burst) = (wanted as f64, f64::from(store.burst));
        let permits = self
            .first(
                sql!(Repeatable, "take_permits"),
                &[&&*store.id, &wanted, &store.calls_per_second, &burst, &for_probe],
            )
            .await?;
        Ok(permits.unwrap_or(Permits { held: true, ..Permits::default() }))
    }

    /// Waits for one permit and returns its time. None comes while the store is held.
    pub async fn await_permit(&self, store: &Store, for_probe: bool) -> Result<Option<Timestamp>> {
        loop {
            let permits = self.take_permits(store, 1, for_probe).await?;
            if permits.held || permits.granted > 0 {
                return Ok((!permits.held).then_some(permits.at));
            }
            tokio::time::sleep(permits.next_in()).await;
        }
    }

    pub async fn take_probe(&self, store: &str, lease: Duration) -> Result<Option<Subject>> {
        self.first(sql!(Repeatable, "take_probe_if_due"), &[&store, &Interval(lease)]).await
    }

    /// Shows the calls to the store's breaker, and returns it as it was and as it is. Of a fleet,
    /// exactly one instance sees each transition.
    pub async fn report_calls(
        &self,
        store: &str,
        calls: &[Call],
        backoff_base: Duration,
    ) -> Result<(Breaker, Breaker)> {
        loop {
            let Some(row) = self.rows(sql!(Repeatable, "read_breaker"), &[&store]).await?.pop() else {
                return Ok(Default::default());
            };
            let given = Circumstances {
                now: field(&row, "now")?,
                backoff_base,
                has_two_licenses: field(&row, "has_two_licenses")?,
            };
            let before = Breaker::from_row(&row)?;
            let mut after = before.clone();
            calls.iter().for_each(|call| after.observe(call, &given));
            if after == before || self.write_breaker(store, field(&row, "breaker_version")?, &after).await? {
                return Ok((before, after));
            }
        }
    }

    async fn write_breaker(&self, store: &str, version: i64, breaker: &Breaker) -> Result<bool> {
        let Breaker { faults, only_failing_license, last_fault, down_since, probe_at, probes, denials_unconfirmed } =
            breaker;
        let written = self
            .rows(
                sql!(Durable, "write_breaker_if_unchanged"),
                &[
                    &store,
                    &version,
                    faults,
                    only_failing_license,
                    last_fault,
                    down_since,
                    probe_at,
                    probes,
                    denials_unconfirmed,
                ],
            )
            .await?;
        Ok(!written.is_empty())
    }
}

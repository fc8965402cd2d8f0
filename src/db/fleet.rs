//! What all instances share in a store's row: the call budget, the breaker and its probes.

use super::statement::{FromRow, field};
use super::types::Interval;
use super::{Db, Result};
use crate::checking::breaker::{Breaker, Circumstances};
use crate::checking::budget::Permits;
use crate::checking::check::LicenseToCheck;
use crate::config::Store;
use jiff::Timestamp;
use std::sync::LazyLock;
use std::time::Duration;
use uuid::Uuid;

static INSTANCE: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);

pub enum ProbeTurn {
    /// None is due, or another instance has it.
    NotOurs,
    NoLicense,
    Ask(Box<LicenseToCheck>),
}

from_row!(Permits { granted, at, held, next_in_seconds, troubled });
from_row!(Circumstances { now, has_two_licenses });
from_row!(Breaker {
    faults,
    only_failing_license,
    last_fault,
    down_since,
    probe_at,
    probes,
    denials_unconfirmed,
    distrusted_until
});

impl Db {
    pub async fn serve_stores(&self, stores: Vec<&str>) -> Result<()> {
        self.run(sql!(Unflushed, "stores/serve", instance = *INSTANCE, stores)).await
    }

    pub async fn is_served(&self, store: &str) -> Result<bool> {
        self.value(sql!(Alone, "stores/is_served", store)).await
    }

    pub async fn take_permits(&self, store: &Store, wanted: usize, for_probe: bool) -> Result<Permits> {
        let permits = self
            .first(sql!(
                Unflushed,
                "stores/take_permits",
                store = &*store.id,
                wanted = wanted as f64,
                calls_per_second = store.calls_per_second,
                burst = f64::from(store.burst),
                for_probe,
            ))
            .await?;
        Ok(permits.unwrap_or(Permits { held: true, ..Permits::default() }))
    }

    /// Waits for one permit, also while the store is paused or down, and returns its time.
    /// None comes for a store that no instance has served.
    pub async fn await_probe_permit(&self, store: &Store) -> Result<Option<Timestamp>> {
        loop {
            let permits = self.take_permits(store, 1, true).await?;
            if permits.held || permits.granted > 0 {
                return Ok((!permits.held).then_some(permits.at));
            }
            tokio::time::sleep(permits.next_in()).await;
        }
    }

    pub async fn take_probe(&self, store: &str, lease: Duration) -> Result<ProbeTurn> {
        let taken = self.rows(sql!(Unflushed, "stores/take_probe_if_due", store, lease = Interval(lease))).await?;
        let Some(row) = taken.first() else { return Ok(ProbeTurn::NotOurs) };
        Ok(LicenseToCheck::if_in(row)?.map_or(ProbeTurn::NoLicense, |license| ProbeTurn::Ask(license.into())))
    }

    /// Returns the breaker as it was and as it is. Of a fleet, exactly one instance sees each transition.
    pub async fn change_breaker(
        &self,
        store: &str,
        change: impl Fn(&mut Breaker, &Circumstances),
    ) -> Result<(Breaker, Breaker)> {
        loop {
            let Some(row) = self.rows(sql!(Unflushed, "stores/read_breaker", store)).await?.pop() else {
                return Ok(Default::default());
            };
            let (before, given) = FromRow::from_row(&row)?;
            let mut after = Breaker::clone(&before);
            change(&mut after, &given);
            if after == before || self.write_breaker(store, field(&row, "breaker_version")?, &after).await? {
                return Ok((before, after));
            }
        }
    }

    async fn write_breaker(&self, store: &str, version: i64, breaker: &Breaker) -> Result<bool> {
        let Breaker {
            faults,
            only_failing_license,
            last_fault,
            down_since,
            probe_at,
            probes,
            denials_unconfirmed,
            distrusted_until,
        } = breaker;
        let written = self
            .rows(sql!(
                Durable,
                "stores/write_breaker_if_unchanged",
                store,
                version,
                faults,
                only_failing_license,
                last_fault,
                down_since,
                probe_at,
                probes,
                denials_unconfirmed,
                distrusted_until
            ))
            .await?;
        Ok(!written.is_empty())
    }
}

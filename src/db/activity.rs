//! Stores and reads the counts of webhooks, verdicts and rejected deliveries that `status` and the dashboard show.

use super::statement::column;
use super::{Db, Result};
use crate::telemetry::activity::Activity;
use jiff::Timestamp;

pub struct Hour {
    pub hour: Timestamp,
    pub deliveries: i64,
    pub verdicts: i64,
    /// `lost` and `gained` count the changes published in this hour in which a license lost or gained access. One
    /// license can be counted several times.
    pub lost: i64,
    pub gained: i64,
}

pub struct SecretUse {
    pub store: String,
    pub secret: String,
    pub last_signed_at: Timestamp,
}

pub struct Rejections {
    pub store: String,
    pub reason: String,
    pub count: i64,
    pub last_at: Timestamp,
    pub named_store: Option<String>,
}

from_row!(Hour { hour, deliveries, verdicts, lost, gained });
from_row!(SecretUse { store, secret, last_signed_at });
from_row!(Rejections { store, reason, count, last_at, named_store });

impl Db {
    pub async fn add_activity(&self, activity: &Activity) -> Result<()> {
        let traffic: Vec<_> = activity.traffic.iter().collect();
        let rejections: Vec<_> = activity.rejections.iter().collect();
        self.run(sql!(
            Unflushed,
            "reports/add_activity",
            stores = column(&traffic, |(store, _)| &***store),
            deliveries = column(&traffic, |(_, traffic)| traffic.deliveries),
            verdicts = column(&traffic, |(_, traffic)| traffic.verdicts),
            signed_stores = column(&activity.signers, |(store, _)| &**store),
            secrets = column(&activity.signers, |(_, secret)| &**secret),
            rejecting_stores = column(&rejections, |((store, _), _)| &**store),
            reasons = column(&rejections, |((_, reason), _)| *reason),
            named_store = activity.named_store,
            counts = column(&rejections, |(_, count)| **count),
        ))
        .await
    }

    /// Returns the counts for the current hour and each of the 23 hours before it, oldest first. Each count is the sum
    /// over all stores.
    pub async fn hourly_activity(&self) -> Result<Vec<Hour>> {
        self.all(sql!(Alone, "reports/list_hourly_activity")).await
    }

    pub async fn secret_uses(&self) -> Result<Vec<SecretUse>> {
        self.all(sql!(Alone, "reports/list_secret_uses")).await
    }

    pub async fn rejections(&self) -> Result<Vec<Rejections>> {
        self.all(sql!(Alone, "reports/list_rejections")).await
    }
}

//! Defines this instance's Prometheus counters and histograms. A label's value is a store id from the configuration or
//! the database, or a fixed word from the code, never text from a request.

use crate::config::StoreId;
use crate::model::{Cause, Reading, Word};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, info::Info};
use prometheus_client::registry::Registry;
use std::sync::LazyLock;

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
pub struct ByStore {
    pub store: StoreId,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
pub struct ByOutcome {
    pub store: StoreId,
    pub outcome: &'static str,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
pub struct ByResult {
    pub store: StoreId,
    pub result: &'static str,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
pub struct ByReason {
    pub store: StoreId,
    pub reason: &'static str,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
struct ByCause {
    store: StoreId,
    cause: &'static str,
}

#[derive(Clone, Debug, EncodeLabelSet, Eq, Hash, PartialEq)]
pub struct ByKind {
    pub store: StoreId,
    pub kind: &'static str,
}

pub struct Metrics {
    access_lost: Family<ByCause, Counter>,
    pub call_seconds: Family<ByStore, Histogram, fn() -> Histogram>,
    pub deliveries: Family<ByOutcome, Counter>,
    pub commit_seconds: Histogram,
    pub calls: Family<ByResult, Counter>,
    pub webhook_to_verdict_seconds: Histogram,
    pub sweep_changes: Family<ByStore, Counter>,
    pub events_failed: Family<ByStore, Counter>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    access_lost: Family::default(),
    call_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.025, 2.0, 10))),
    deliveries: Family::default(),
    commit_seconds: Histogram::new(exponential_buckets(0.0005, 2.0, 14)),
    calls: Family::default(),
    webhook_to_verdict_seconds: Histogram::new(exponential_buckets(0.005, 3.0, 14)),
    sweep_changes: Family::default(),
    events_failed: Family::default(),
});

impl Metrics {
    /// Creates a store's counters with the value zero. Otherwise a counter would first appear with the value 1, and
    /// Prometheus, having no earlier sample to compare with, would miss that first increase.
    pub fn start_at_zero(&self, store: &StoreId) {
        let outcomes = [
            "stored",
            "duplicate",
            "unauthorized",
            "malformed",
            "too_large",
            "incomplete",
            "backlog_full",
            "not_committed",
        ];
        outcomes
            .into_iter()
            .for_each(|outcome| _ = self.deliveries.get_or_create(&ByOutcome { store: store.clone(), outcome }));
        for result in Reading::ALL.iter().map(|reading| reading.word()) {
            _ = self.calls.get_or_create(&ByResult { store: store.clone(), result });
        }
        for cause in Cause::ALL.iter().map(|cause| cause.word()) {
            _ = self.access_lost.get_or_create(&ByCause { store: store.clone(), cause });
        }
        _ = self.sweep_changes.get_or_create(&ByStore { store: store.clone() });
        _ = self.events_failed.get_or_create(&ByStore { store: store.clone() });
    }

    pub fn count_losses(&self, losses: &[(String, Cause, u64)]) {
        for (store, cause, count) in losses {
            self.access_lost
                .get_or_create(&ByCause { store: store.as_str().into(), cause: cause.word() })
                .inc_by(*count);
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
        registry.register("access_lost", "Changes that took a license's access away", self.access_lost.clone());
        registry.register("call_seconds", "Time of one call to a store", self.call_seconds.clone());
        registry.register("deliveries", "Webhook requests by outcome", self.deliveries.clone());
        registry.register("commit_seconds", "Time to commit one batch of deliveries", self.commit_seconds.clone());
        registry.register("calls", "Calls to a store by result", self.calls.clone());
        let latency = self.webhook_to_verdict_seconds.clone();
        registry.register("webhook_to_verdict_seconds", "Time from a stored webhook to the store's verdict", latency);
        registry.register("sweep_changes", "Changes that only a sweep found", self.sweep_changes.clone());
        registry.register("events_failed", "Inbox rows that spent their last attempt", self.events_failed.clone());
    }
}

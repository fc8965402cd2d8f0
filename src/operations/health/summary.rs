//! Writes a few sentences for the status report that say how many licenses have access, and when any will lose access.

use crate::config::Config;
use crate::model::{Reason, StoreStatus, Word};
use crate::time::duration;
use crate::time::words::{Figure, time};
use std::time::Duration;

pub fn access(stores: &[&StoreStatus], config: &Config) -> String {
    let total = |reason| stores.iter().map(|store| store.count(reason)).sum::<i64>();
    let all: i64 = Reason::ALL.iter().copied().map(total).sum();
    let entitled = total(Reason::Valid) + total(Reason::Grace) + total(Reason::Override);
    let have = if all == 1 { "license has" } else { "licenses have" };
    let mut sentences = vec![format!("{} of {} {have} access.", entitled.grouped(), all.grouped())];

    let lost = stores.iter().filter_map(|store| Some(store.loss_alarm.as_ref()?.licenses)).sum();
    for (count, state) in
        [(lost, "Lost lately"), (total(Reason::GraceExpired), "Locked out, though the store never denied them")]
    {
        sentences.extend((count > 0).then(|| format!("{state}: {}.", count.grouped())));
    }
    if let waiting @ 1.. = total(Reason::Unverified) {
        let left = stores.iter().filter_map(|store| time_to_work_off(store, config)).max();
        let left = left.map(|left| format!(", with about {} of checks to go", duration::display(left)));
        sentences.push(format!(
            "Waiting for the store's first answer: {}{}.",
            waiting.grouped(),
            left.unwrap_or_default()
        ));
    }

    // Find the licenses that will lose access unless their store answers. These are the licenses in grace, and also the
    // valid licenses of a store that is down or paused. Each of those valid licenses will become due, get no verdict,
    // and so run out of grace too.
    let silent = || stores.iter().filter(|store| store.down_since.or(store.paused_at).is_some());
    let ends = stores.iter().map(|store| store.access_until).chain(silent().map(|store| store.first_grace_ends_at));
    if let Some(first) = ends.flatten().min() {
        let at_risk = total(Reason::Grace) + silent().map(|store| store.count(Reason::Valid)).sum::<i64>();
        sentences.push(format!(
            "Unless the store answers, {} will lose it, the first at {}.",
            at_risk.grouped(),
            time(first)
        ));
    }
    sentences.join(" ")
}

/// Estimates how long the store's waiting checks will take, if the store is called as fast as its current rate limit
/// allows. Returns `None` if no checks are waiting, or if no checks are being made at this store.
fn time_to_work_off(status: &StoreStatus, config: &Config) -> Option<Duration> {
    let store = config.stores.get(status.store.as_str()).filter(|_| status.is_running() && status.backlog > 0)?;
    let checks = status.backlog.max(status.count(Reason::Unverified));
    Duration::try_from_secs_f64((checks as f64 / status.throttled_to.unwrap_or(store.calls_per_second)).ceil()).ok()
}

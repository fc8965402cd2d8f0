//! The calls that a store gets in an ordinary day of monthly subscribers, with ids and without.

use crate::plan::Plan;
use crate::report::{Row, number};
use crate::support::instance::Instance;
use crate::support::world::{World, key};
use jiff::Timestamp;
use serde_json::json;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

/// A day of 288 s makes the default `settle` and `backoff_base` 100 ms, which is the shortest that a setting may be. The
/// default rate becomes 1,500 calls a second.
const DAY_IN_SECONDS: u64 = 288;
const SETTINGS: &str = "checks = { settle = '100ms', backoff_base = '100ms' }
    stores.shop = { calls_per_second = 1500, burst = false }";
const DAYS_PER_MONTH: u64 = 30;
const CANCELLATIONS_PER_DAY: u64 = 3;
/// The first day is not counted, because it has the import's first verdicts and few sweeps.
const DAYS: u64 = 2;

pub fn measure(plan: Plan) -> Vec<Row> {
    let (subscribers, day) = if plan.smoke { (60, 2) } else { (2000, DAY_IN_SECONDS) };
    thread::scope(|scope| {
        let runs = [("if their ids are known", true), ("if their ids are unknown", false)]
            .map(|(label, has_ids)| (label, scope.spawn(move || Shop::new(subscribers, day, has_ids).count_calls())));
        Vec::from_iter(runs.map(|(label, run)| {
            let what = format!("Daily calls to a store of {} monthly subscribers, {label}", number(subscribers as f64));
            Row::new(what, run.join().unwrap() as f64, "calls")
        }))
    })
}

#[derive(Clone, Copy)]
enum Event {
    Renewal,
    Cancellation,
}

/// All times are whole seconds from `opened`, because a store's dates are no finer.
struct Shop {
    world: World,
    subscribers: u64,
    day: u64,
    has_ids: bool,
    opened: Timestamp,
}

impl Shop {
    fn new(subscribers: u64, day: u64, has_ids: bool) -> Self {
        let world = World::new();
        world.configure(SETTINGS);
        world.configure(&format!("checks = {{ sweep_interval = '{day}s', grace = '{}s' }}", 3 * day));
        let opened = Timestamp::from_second(Timestamp::now().as_second() + 1).unwrap();
        Self { world, subscribers, day, has_ids, opened }
    }

    fn count_calls(&self) -> usize {
        self.import();
        let daemon = self.world.serve();
        self.world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'unverified'", "0");
        self.play_day(0, &daemon);

        let began = Instant::now();
        self.play_day(1, &daemon);
        let counted = began..began + Duration::from_secs(self.day);
        let calls = self.world.store.calls().iter().filter(|call| counted.contains(&call.at)).count();

        // Few calls are worth nothing if the verdicts are wrong. The last day's cancellations may wait for a sweep.
        let last_paying = self.subscribers - DAYS * CANCELLATIONS_PER_DAY;
        let last_cancelled = last_paying + CANCELLATIONS_PER_DAY;
        let wrong = format!(
            "SELECT account, reason FROM entitled.entitlements
             WHERE account::integer <= {last_cancelled} AND entitled <> (account::integer <= {last_paying})"
        );
        self.world.await_sql(&wrong, "");
        calls
    }

    fn import(&self) {
        let mut file = String::from("license_key,account,license_id,subscription_id\n");
        for subscriber in 1..=self.subscribers {
            self.save(subscriber, "active", self.first_expiry(subscriber));
            let id = if self.has_ids { subscriber.to_string() } else { String::new() };
            file += &format!("{},{subscriber},{id},{id}\n", key(subscriber));
        }
        self.world.try_cli("license import -", file).succeeded();
    }

    /// Returns when the day is over.
    fn play_day(&self, days_before: u64, daemon: &Instance) {
        let today = days_before * self.day..(days_before + 1) * self.day;
        let renewals =
            (1..=self.subscribers).map(|subscriber| (self.first_expiry(subscriber), subscriber, Event::Renewal));
        // Those who cancel are the last to expire, so that none of them also renews.
        let first_to_cancel = self.subscribers - DAYS * CANCELLATIONS_PER_DAY + 1;
        let cancellations = (first_to_cancel..=self.subscribers).map(|subscriber| {
            let at = (2 * (subscriber - first_to_cancel) + 1) * self.day / (2 * CANCELLATIONS_PER_DAY);
            (at, subscriber, Event::Cancellation)
        });
        let mut events = Vec::from_iter(renewals.chain(cancellations).filter(|(at, ..)| today.contains(at)));
        events.sort_by_key(|&(at, ..)| at);

        for (at, subscriber, event) in events {
            self.sleep_until(at);
            match event {
                Event::Renewal => {
                    self.save(subscriber, "active", at + DAYS_PER_MONTH * self.day);
                    daemon.notify("license.renewed", json!({"license_id": subscriber, "subscription_id": subscriber}));
                }
                Event::Cancellation => {
                    self.save(subscriber, "cancelled", self.first_expiry(subscriber));
                    daemon.notify("subscription.status_changed", json!({"subscription_id": subscriber}));
                }
            }
        }
        self.sleep_until(today.end);
    }

    fn first_expiry(&self, subscriber: u64) -> u64 {
        subscriber * DAYS_PER_MONTH * self.day / self.subscribers
    }

    fn save(&self, subscriber: u64, status: &str, expiry: u64) {
        let mut record = json!({"status": status, "expires_at": self.time(expiry).to_string()});
        if self.has_ids {
            record["license_id"] = subscriber.into();
            record["subscription_id"] = subscriber.into();
        }
        self.world.store.set_record(&key(subscriber), record);
    }

    fn time(&self, seconds: u64) -> Timestamp {
        self.opened + Duration::from_secs(seconds)
    }

    fn sleep_until(&self, seconds: u64) {
        sleep(Timestamp::now().duration_until(self.time(seconds)).try_into().unwrap_or_default());
    }
}

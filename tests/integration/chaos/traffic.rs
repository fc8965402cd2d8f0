//! What the store, a backend and an operator do meanwhile. Each repeats a request until it is answered.

use super::faults::Addresses;
use crate::support::replies::Reply;
use crate::support::simulator::{sign, webhook};
use crate::support::world::{ADMIN_TOKEN, SECRET, World, key};
use crate::support::{eventually, http_client};
use reqwest::blocking::Client;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

const WITH_IDS: RangeInclusive<i64> = 1..=60;
const WITHOUT_IDS: RangeInclusive<i64> = 101..=220;
/// Registered, imported and removed as the test goes.
const TRANSIENT: RangeInclusive<i64> = 301..=330;
/// These get no verdict from the first fault to the last.
pub const FAILING: RangeInclusive<i64> = 61..=66;
/// One subscription, with more than any page or batch holds.
const SEATS: RangeInclusive<i64> = 1001..=2100;
const LARGE_SUBSCRIPTION: i64 = 99;
const SUBSCRIPTIONS: i64 = 7;
const MOST_STEPS: i64 = 1_000_000;

pub struct Traffic<'a> {
    world: &'a World,
    addresses: Addresses,
    /// How long a change takes to show in the store's answers.
    lag: Duration,
    hidden: Mutex<VecDeque<(Instant, i64, Value)>>,
    http: Client,
    /// The store's record of each license that is registered.
    pub truth: Mutex<BTreeMap<i64, Value>>,
    pub acknowledged: Mutex<BTreeSet<String>>,
    pub stop: AtomicBool,
}

/// These are valid throughout.
fn is_steady(license: i64) -> bool {
    FAILING.contains(&license) || license % 3 == 0 && !TRANSIENT.contains(&license)
}

fn account(license: i64) -> String {
    format!("{}-{license}", if is_steady(license) { "steady" } else { "changing" })
}

fn row(license: i64) -> String {
    let subscription = if SEATS.contains(&license) { LARGE_SUBSCRIPTION } else { 1 + license % SUBSCRIPTIONS };
    let ids = if WITHOUT_IDS.contains(&license) { ",".into() } else { format!("{license},{subscription}") };
    format!("{},{},{ids}\n", key(license), account(license))
}

const HEADER: &str = "license_key,account,license_id,subscription_id\n";

fn customers() -> impl Iterator<Item = i64> {
    WITH_IDS.chain(FAILING).chain(WITHOUT_IDS).chain(SEATS)
}

pub fn import_customers(world: &World) {
    customers().for_each(|license| world.store.set(&key(license), "active"));
    world.try_cli("license import -", HEADER.to_owned() + &String::from_iter(customers().map(row))).succeeded();
}

/// One of the range that is not steady.
fn changing(range: RangeInclusive<i64>, random: &mut fastrand::Rng) -> i64 {
    std::iter::repeat_with(|| random.i64(range.clone())).find(|&license| !is_steady(license)).unwrap()
}

impl<'a> Traffic<'a> {
    pub fn new(world: &'a World, addresses: Addresses, lag: Duration) -> Self {
        let truth = customers().map(|license| (license, json!({"status": "active"})));
        Self {
            world,
            addresses,
            lag,
            hidden: Mutex::default(),
            http: http_client().timeout(Duration::from_secs(10)).build().unwrap(),
            truth: Mutex::new(truth.collect()),
            acknowledged: Mutex::default(),
            stop: AtomicBool::new(false),
        }
    }

    /// No two workers change one license.
    pub fn work(&self, worker: usize, mut random: fastrand::Rng) {
        for version in (0..MOST_STEPS).take_while(|_| !self.stop.load(SeqCst)) {
            self.show_changes();
            match worker {
                0 => self.change_and_tell(changing(1..=30, &mut random), version, &mut random),
                1 => self.change_and_tell(changing(31..=60, &mut random), version, &mut random),
                2 => {
                    let license = changing(WITHOUT_IDS, &mut random);
                    self.change(license, version, &mut random);
                    self.send_unmapped(license, &mut random);
                }
                3 => self.operate(version, &mut random),
                _ => self.import_everybody(&mut random),
            }
            sleep(Duration::from_millis(random.u64(..[40, 40, 400, 200, 1000][worker])));
        }
    }

    fn change(&self, license: i64, version: i64, random: &mut fastrand::Rng) {
        let record = match random.u8(..12) {
            0 => json!({}),
            roll => {
                json!({"status": if roll < 5 { "revoked" } else { "active" }, "entitlements": {"version": version}})
            }
        };
        self.truth.lock().unwrap().insert(license, record.clone());
        // No webhook is sent about a transient license, so nothing would find its change but a sweep.
        if self.lag.is_zero() || TRANSIENT.contains(&license) {
            return self.world.store.set_record(&key(license), record);
        }
        self.hidden.lock().unwrap().push_back((Instant::now() + self.lag, license, record));
    }

    /// Lets the store's answers show the changes whose lag has passed.
    pub fn show_changes(&self) {
        let mut hidden = self.hidden.lock().unwrap();
        let shown = hidden.partition_point(|(at, ..)| *at <= Instant::now());
        for (_, license, record) in hidden.drain(..shown) {
            self.world.store.set_record(&key(license), record);
        }
    }

    pub fn change_large_subscription(&self, random: &mut fastrand::Rng) {
        let version = random.i64(0..MOST_STEPS);
        SEATS.filter(|&seat| !is_steady(seat)).for_each(|seat| self.change(seat, version, random));
        self.deliver(&webhook("subscription.status_changed", json!({"subscription_id": LARGE_SUBSCRIPTION})), random);
    }

    fn change_and_tell(&self, license: i64, version: i64, random: &mut fastrand::Rng) {
        let subscription = 1 + license % SUBSCRIPTIONS;
        let event = |random: &mut fastrand::Rng| match random.u8(..4) {
            0 => webhook("subscription.status_changed", json!({"subscription_id": subscription})),
            1 => webhook("license.revoked", json!({"license_id": license})),
            _ => webhook("license.renewed", json!({"license_id": license, "subscription_id": subscription})),
        };
        // A hook may fire before its change is saved.
        if random.u8(..5) == 0 {
            self.deliver(&event(random), random);
            self.change(license, version, random);
        } else {
            self.change(license, version, random);
            self.deliver(&event(random), random);
        }
    }

    pub fn send_unmapped(&self, license: i64, random: &mut fastrand::Rng) {
        let event = match random.bool() {
            true => webhook("license.renewed", json!({"license_id": 9000 + license})),
            false => webhook("subscription.status_changed", json!({"subscription_id": 9000 + license})),
        };
        self.deliver(&event, random);
    }

    fn operate(&self, version: i64, random: &mut fastrand::Rng) {
        let license = random.i64(TRANSIENT);
        let registered = self.truth.lock().unwrap().contains_key(&license);
        match (registered, random.u8(..4)) {
            (false, 0) => {
                self.change(license, version, random);
                let file = HEADER.to_owned() + &row(license);
                eventually("an import", || self.world.try_cli("license import --override-for 1s -", &file).code == 0);
            }
            (false, _) | (true, 0) => {
                self.change(license, version, random);
                let body = json!({"store": "shop", "license_key": key(license), "account": account(license)});
                self.call("POST", "licenses?wait=1ms", body, random);
            }
            (true, roll) => {
                let id = &self.call("GET", &format!("licenses?account={}", account(license)), Value::Null, random)["data"]
                    [0]["id"];
                if roll == 1 {
                    self.call(
                        "PUT",
                        &format!("licenses/{id}/override"),
                        json!({"for": "1s", "note": "goodwill"}),
                        random,
                    );
                } else if roll == 2 {
                    let former = format!("former-{license}");
                    for (from, into) in [(&account(license), &former), (&former, &account(license))] {
                        self.call("POST", &format!("accounts/{from}/merge"), json!({"into": into}), random);
                    }
                } else {
                    let route =
                        if random.bool() { format!("licenses/{id}") } else { format!("accounts/{}", account(license)) };
                    self.call("DELETE", &route, Value::Null, random);
                    self.truth.lock().unwrap().remove(&license);
                }
            }
        }
    }

    /// Changes a field of many licenses at once, in another order each time, while all else goes on.
    fn import_everybody(&self, random: &mut fastrand::Rng) {
        let mut licenses = Vec::from_iter(WITH_IDS.chain(TRANSIENT));
        random.shuffle(&mut licenses);
        let rows = licenses.into_iter().map(|license| {
            format!("{},{}\n", key(license), if TRANSIENT.contains(&license) && random.bool() { "no" } else { "yes" })
        });
        let outcome = self.world.try_cli(
            "license import --update-only -",
            format!("license_key,has_subscription\n{}", String::from_iter(rows)),
        );
        assert!(outcome.code == 0 || outcome.err.contains("unavailable"), "{}", outcome.err);
    }

    pub fn follow(&self) -> Vec<Value> {
        let (mut changes, mut cursor, mut random) = (Vec::new(), "0".to_owned(), fastrand::Rng::with_seed(0));
        while !self.stop.load(SeqCst) {
            let page =
                self.call("GET", &format!("changes?after={cursor}&wait=1s&limit=1000"), Value::Null, &mut random);
            cursor = page["next"].as_str().unwrap_or_else(|| panic!("{page}")).to_owned();
            changes.extend_from_slice(page["data"].as_array().unwrap());
            sleep(Duration::from_millis(50));
        }
        changes
    }

    fn call(&self, method: &str, route: &str, body: Value, random: &mut fastrand::Rng) -> Value {
        let mut reply = Value::Null;
        eventually(route, || {
            let url = format!("http://{}/v1/{route}", self.addresses.lock().unwrap()[random.usize(..3)].1);
            let request = self.http.request(method.parse().unwrap(), url).bearer_auth(ADMIN_TOKEN);
            let Ok((status, text)) = if body.is_null() { request } else { request.json(&body) }.try_reply() else {
                return false;
            };
            // A removal or a merge that is repeated finds nothing.
            let may_miss = method == "DELETE" || route.ends_with("/merge");
            assert!(status < 300 || status == 503 || status == 404 && may_miss, "{method} {route}: {text}");
            reply = text;
            status != 503
        });
        reply
    }

    /// Repeats until it is acknowledged, as the store does, and sometimes after that.
    fn deliver(&self, event: &Value, random: &mut fastrand::Rng) {
        let body = event.to_string();
        eventually("a delivery is acknowledged", || {
            let url = format!("http://{}/webhooks/shop", self.addresses.lock().unwrap()[random.usize(..3)].0);
            let request = self.http.post(url).header("X-Woonoow-Signature", sign(SECRET, body.as_bytes()));
            let acknowledged = request.body(body.clone()).send().is_ok_and(|response| response.status() == 200);
            if acknowledged {
                self.acknowledged.lock().unwrap().insert(event["event_id"].as_str().unwrap().to_owned());
            }
            acknowledged && random.u8(..10) > 0
        });
    }

    pub fn await_deliveries(&self, count: usize) {
        let wanted = self.acknowledged.lock().unwrap().len() + count;
        eventually("deliveries go on", || self.acknowledged.lock().unwrap().len() >= wanted);
    }
}

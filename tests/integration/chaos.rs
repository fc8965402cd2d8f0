//! Deliveries stream at two instances while faults come in a seeded order.
//! `ENTITLED_FAULTS` and `ENTITLED_SEED` choose how many and which.

use crate::support::link::Link;
use crate::support::simulator::{sign, webhook};
use crate::support::world::{SECRET, World, key};
use crate::support::{eventually, eventually_eq, http_client};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

const LICENSES: i64 = 40;
const SENDERS: i64 = 4;

struct Stream<'a> {
    world: &'a World,
    addresses: Mutex<[String; 2]>,
    acknowledged: Mutex<BTreeSet<String>>,
    stop: AtomicBool,
}

/// Ends the senders also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Stream<'_> {
    /// Changes its share of the licenses and reports each change. Returns each one's last record.
    fn send(&self, sender: i64, mut random: fastrand::Rng) -> Vec<(i64, Value)> {
        let mut truth = std::collections::BTreeMap::new();
        for version in (0..1_000_000).take_while(|_| !self.stop.load(SeqCst)) {
            let license = 1 + sender + SENDERS * random.i64(0..LICENSES / SENDERS);
            let record = json!({"status": if random.bool() { "active" } else { "revoked" }, "entitlements": {"version": version}});
            self.world.store.set_record(&key(license), record.clone());
            truth.insert(license, record);
            let event = match random.bool() {
                true => webhook("license.renewed", json!({"license_id": license})),
                false => webhook("subscription.status_changed", json!({"subscription_id": 1 + license % 8})),
            };
            self.deliver(&event, &mut random);
        }
        Vec::from_iter(truth)
    }

    /// Repeats until it is acknowledged, as the store does, and sometimes after that.
    fn deliver(&self, event: &Value, random: &mut fastrand::Rng) {
        let (body, client) = (event.to_string(), http_client().timeout(Duration::from_secs(10)).build().unwrap());
        eventually("a delivery is acknowledged", || {
            let url = format!("http://{}/webhooks/shop", self.addresses.lock().unwrap()[random.usize(0..2)]);
            let sent =
                client.post(url).header("X-Woonoow-Signature", sign(SECRET, body.as_bytes())).body(body.clone()).send();
            let acknowledged = sent.is_ok_and(|response| response.status() == 200);
            if acknowledged {
                self.acknowledged.lock().unwrap().insert(event["event_id"].as_str().unwrap().to_owned());
            }
            acknowledged && random.u8(0..10) > 0
        });
    }

    fn await_more(&self, count: usize) {
        let wanted = self.acknowledged.lock().unwrap().len() + count;
        eventually("deliveries go on", || self.acknowledged.lock().unwrap().len() >= wanted);
    }
}

#[test]
fn no_acknowledged_event_is_lost_and_the_cache_ends_equal_to_the_store() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (faults, seed) = (setting("ENTITLED_FAULTS", 10), setting("ENTITLED_SEED", 1));
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new();
    let link = Link::to(&world.postgres);
    // No settle or sweep comes in time, so only the events themselves can make the cache right.
    world.configure(&format!("database.url = '{}'\nchecks = {{ lease = '2s', max_attempts = 20 }}", link.url));
    world.import((1..=LICENSES).map(|license| (license, 1 + license % 8)));
    let mut fleet = [world.serve_verified(), world.serve()];
    let addresses = Mutex::new(fleet.each_ref().map(|instance| instance.webhooks.clone()));
    let stream = &Stream { world: &world, addresses, acknowledged: Mutex::default(), stop: AtomicBool::new(false) };

    let truth = thread::scope(|scope| {
        let stop = StopOnDrop(&stream.stop);
        let senders = Vec::from_iter((0..SENDERS).map(|sender| {
            let random = random.fork();
            scope.spawn(move || stream.send(sender, random))
        }));
        // Each kind comes equally often, however few faults there are.
        let mut order = Vec::from_iter((0..faults as usize).map(|fault| fault % 5));
        random.shuffle(&mut order);
        for fault in order {
            stream.await_more(random.usize(20..120));
            match fault {
                0 | 1 => {
                    fleet[fault].process.kill().unwrap();
                    fleet[fault] = world.serve();
                    stream.addresses.lock().unwrap()[fault].clone_from(&fleet[fault].webhooks);
                }
                2 => {
                    world.postgres.crash();
                    world.postgres.restart();
                }
                3 => link.reset(),
                _ => {
                    link.go_silent();
                    eventually_eq(|| fleet[0].status_of("/readyz"), 503);
                    link.mend();
                }
            }
        }
        stream.await_more(20);
        drop(stop);
        Vec::from_iter(senders.into_iter().flat_map(|sender| sender.join().unwrap()))
    });

    world.await_quiet();
    let acknowledged = stream.acknowledged.lock().unwrap();
    let inbox = world.sql(
        "SELECT event_id FROM entitled.webhook_inbox WHERE source = 'webhook' AND status = 'done' ORDER BY event_id",
    );
    assert!(
        inbox.lines().eq(acknowledged.iter()),
        "{} done, {} acknowledged",
        inbox.lines().count(),
        acknowledged.len()
    );
    for (license, record) in truth {
        let cached = world.sql(&format!(
            "SELECT store_status, entitlements->'version' FROM entitled.entitlements WHERE license_id = {license}"
        ));
        assert_eq!(
            cached,
            format!("{}|{}", record["status"].as_str().unwrap(), record["entitlements"]["version"]),
            "license {license}"
        );
    }
    let most_attempts = world.sql("SELECT max(attempts) FROM entitled.webhook_inbox");
    println!(
        "seed {seed}: {faults} faults, {} events acknowledged and done, at most {most_attempts} attempts spent",
        acknowledged.len()
    );
}

//! Several instances on one Postgres: fencing, the shared budget, fairness and shutdown.

use crate::support::simulator::webhook;
use crate::support::store::Store;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use nix::sys::signal::Signal;
use serde_json::json;

#[test]
fn an_instance_frozen_past_its_lease_overwrites_nothing() {
    let world = World::new();
    world.configure("checks.lease = '2s'");
    let mut frozen = world.serve_licenses(1);
    let held = world.store.hold_next(&key(1));
    let event = frozen.notify("license.renewed", json!({"license_id": 1}));
    eventually("its check begins", || world.store.calls().len() == 1);
    frozen.signal(Signal::SIGSTOP);
    drop(held);

    world.store.set(&key(1), "revoked");
    let _rescuer = world.serve();
    world.await_event(&event, "done|1");
    let everything =
        "SELECT i::text FROM entitled.webhook_inbox i UNION ALL SELECT a::text FROM entitled.access a ORDER BY 1";
    let before = world.sql(everything);

    frozen.signal(Signal::SIGCONT);
    eventually("it reads its old answer", || frozen.metrics().contains("result=\"valid\"} 2\n"));
    assert!(frozen.stop().success());
    assert_eq!((world.sql(everything), world.state(1)), (before, "f|denied".into()));
}

#[test]
fn a_slow_older_answer_overwrites_nothing_and_its_lease_is_renewed() {
    let world = World::new();
    world.configure("checks.lease = '2s'");
    let slow = world.serve_licenses(1);
    let held = world.store.hold_next(&key(1));
    let older = slow.notify("license.renewed", json!({"license_id": 1}));
    eventually("its check begins", || world.store.calls().len() == 1);
    world.await_sql(
        "SELECT lease_expires_at > created_at + '5s' FROM entitled.webhook_inbox WHERE source = 'webhook'",
        "t",
    );

    // Without the store, the slow instance drains and leaves the next event to the other.
    let quick = world.serve();
    world.configure("stores.shop = false\nchecks.drain = '60s'");
    slow.reload();
    world.store.set(&key(1), "revoked");
    world.await_event(&quick.notify("license.revoked", json!({"license_id": 1})), "done|0");
    drop(held);
    world.await_event(&older, "done|0");
    assert_eq!(world.state(1), "f|denied");
}

#[test]
fn two_instances_together_keep_to_the_stores_budget() {
    let (rate, burst, in_flight) = (40.0, 5.0, 4.0);
    let world = World::new();
    world.configure("stores.shop = { calls_per_second = 40, burst = 5, concurrency = 2 }");
    let fleet = [world.serve(), world.serve()];
    world.import((1..=200).map(|license| (license, 0)));
    world.await_sql("SELECT count(verified_at) FROM entitled.entitlements", "200");

    let calls = world.store.calls();
    for (first, start) in calls.iter().enumerate() {
        for (count, end) in (1..).zip(&calls[first..]) {
            let window = end.at.saturating_duration_since(start.at).as_secs_f64();
            assert!(f64::from(count) <= burst + in_flight + rate * window, "{count} calls in {window} s");
        }
    }
    assert!(fleet.iter().all(|instance| instance.metrics().contains("entitled_calls_total{")), "both took part");
}

#[test]
fn an_instance_claims_only_its_own_stores_and_a_hung_store_delays_no_other() {
    let (world, other) = (World::new(), Store::start());
    world.add_store("other", &other);
    world
        .try_cli("license import --store other -", "license_key\nOTHER-1\nOTHER-2\nOTHER-3\nOTHER-4\nOTHER-5")
        .succeeded();
    world.configure("stores.other = false");
    world.import([(1, 0)]);
    let instance = world.serve();
    world.await_state(1, "t|valid");
    assert_eq!(
        world.sql("SELECT DISTINCT status FROM entitled.webhook_inbox WHERE trusted_store_id = 'other'"),
        "pending"
    );

    other.freeze(true);
    world.add_store("other", &other);
    instance.reload();
    eventually_eq(|| other.calls().len(), 4);
    assert_eq!(instance.deliver("other", &webhook("license.revoked", json!({"license_id": 1}))), 200);
    world.store.set(&key(1), "revoked");
    instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_state(1, "f|denied");
    assert_eq!(other.calls().len(), 4, "concurrency is its limit");
}

#[test]
fn a_sweep_and_a_large_subscription_hold_up_neither_a_revocation_nor_a_new_customer() {
    let world = World::new();
    world.import((1..=1000).map(|license| (license, 9)).chain((1001..=1500).map(|license| (license, 0))));
    let instance = world.serve_verified();
    world.configure("stores.shop = { calls_per_second = 10, burst = 1 }");
    instance.reload();
    world.sql("UPDATE entitled.access SET owed_since = now() WHERE license > 1200");
    instance.notify("subscription.status_changed", json!({"subscription_id": 9}));
    world.sql(
        "UPDATE entitled.access SET webhook_at = now() - interval '2h', verified_at = now() - interval '119 minutes'
         WHERE license BETWEEN 1001 AND 1200",
    );
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'settle'", "200");
    eventually("the backlog is being worked", || world.store.calls().len() > 5);

    world.store.set(&key(1500), "revoked");
    world.store.set("KEY-NEW", "active");
    let before = world.store.calls().len();
    instance.notify("license.revoked", json!({"license_id": 1500}));
    assert_eq!(
        instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": "KEY-NEW"})).1["entitled"],
        true
    );
    world.await_state(1500, "f|denied");
    let last = world.store.calls().iter().rposition(|call| call.key == "KEY-NEW" || call.key == key(1500)).unwrap();
    assert!(last - before < 30, "they waited for {} calls", last - before);
}

#[test]
fn sigterm_finishes_what_it_can_and_hands_back_the_rest_without_spending_attempts() {
    let world = World::new();
    world.configure("stores.shop.concurrency = 2");
    let mut instance = world.serve_licenses(4);
    let (finishes, _hangs) = (world.store.hold_next(&key(1)), world.store.hold_next(&key(2)));
    let events = [1, 2, 3, 4].map(|license| instance.notify("license.renewed", json!({"license_id": license})));
    eventually_eq(|| world.store.calls().len(), 2);
    world.await_event(&events[3], "processing|0");

    instance.signal(Signal::SIGTERM);
    world.await_event(&events[3], "pending|0");
    drop(finishes);
    assert!(instance.ended().success());
    assert_eq!(events.map(|event| world.event(&event)), ["done|0", "pending|0", "pending|0", "pending|0"]);
}

#[test]
fn sigterm_answers_a_delivery_that_is_in_flight() {
    let world = World::new();
    let mut instance = world.serve();
    let mut blocker = world.postgres.hold("LOCK entitled.webhook_inbox IN SHARE MODE");
    std::thread::scope(|scope| {
        scope.spawn(|| instance.notify("license.renewed", json!({"license_id": 1})));
        eventually_eq(|| world.postgres.blocked("%insert_events%"), 1);
        instance.signal(Signal::SIGTERM);
        eventually("the listener closes", || std::net::TcpStream::connect(&instance.api).is_err());
        blocker.batch_execute("COMMIT").unwrap();
    });
    assert!(instance.ended().success());
}

#[test]
fn a_row_that_kills_its_worker_every_time_ends_as_failed() {
    let world = World::new();
    world.configure("checks = { lease = '1s', max_attempts = 3 }");
    let mut instance = world.serve_licenses(1);
    world.store.freeze(true);
    let event = instance.notify("license.renewed", json!({"license_id": 1}));
    for spent in 0..3 {
        world.await_event(&event, &format!("processing|{spent}"));
        drop(instance);
        instance = world.serve();
    }
    world.await_event(&event, "failed|3");
    eventually("the alert names the cause", || instance.logged("failed after 3 attempts: lease expired").len() == 1);
}

#[test]
fn an_event_that_fails_before_its_licenses_are_asked_about_leaves_none_of_them_waiting() {
    let world = World::new();
    world.configure("checks = { lease = '1s', max_attempts = 1 }");
    world.import([(1, 7), (2, 7), (3, 7), (4, 8), (5, 9)]);
    let instance = world.serve_verified();
    world.store.freeze(true);
    let events = [
        instance.notify("subscription.status_changed", json!({"subscription_id": 7})),
        instance.notify("license.revoked", json!({"license_id": 4})),
    ];
    events.iter().for_each(|event| world.await_event(event, "processing|0"));
    world.await_webhooks_recorded();
    drop(instance);
    (1..=5).for_each(|license| world.store.set(&key(license), "revoked"));
    world.store.freeze(false);

    let _instance = world.serve();
    events.iter().for_each(|event| world.await_event(event, "failed|1"));
    let denied =
        "SELECT string_agg(license_id::text, ' ' ORDER BY license_id) FROM entitled.entitlements WHERE NOT entitled";
    world.await_sql(denied, "1 2 3 4");
}

#[test]
fn a_probe_of_a_paused_store_draws_on_its_budget() {
    let world = World::new();
    world.configure("stores.shop = { calls_per_second = 0.001, burst = 5 }");
    world.cli("store pause shop");
    world.cli("store probe shop");
    assert_eq!(world.sql("SELECT floor(budget) FROM entitled.stores"), "4");
}

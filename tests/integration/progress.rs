//! Promise 4: whatever other licenses, the clock or a chore do, a license that is owed a check gets one.

use crate::support::postgres::Postgres;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use serde_json::json;

#[test]
fn a_subscription_whose_seats_all_fail_holds_up_no_revocation() {
    let world = World::new();
    world.import((1..=16).map(|license| (license, 9)).chain([(17, 10)]));
    let instance = world.serve_verified();
    world.configure("stores.shop = { concurrency = 16, calls_per_second = 100, burst = 10 }");
    instance.reload();
    world.store.misbehave(|call| (call.key != key(17)).then(|| HttpResponse::Ok().json(json!({"status": "mystery"}))));
    let broken = instance.notify("subscription.status_changed", json!({"subscription_id": 9}));
    eventually("its seats are being asked about", || world.store.calls().len() > 5);

    world.store.set(&key(17), "revoked");
    instance.notify("license.revoked", json!({"license_id": 17}));
    world.await_state(17, "f|denied");
    world.await_event(&broken, "failed|5");
    assert!(instance.logged("is down").is_empty(), "{}", instance.log());
}

#[test]
fn probes_find_the_few_good_keys_among_many_broken_ones() {
    let world = World::new();
    let instance = world.serve_licenses(40);
    let good = [1, 2, 3].map(key);
    world
        .store
        .misbehave(move |call| (!good.contains(&call.key)).then(|| HttpResponse::Ok().json(json!({"status": "?"}))));
    world.sql("UPDATE entitled.access SET owed_since = now() WHERE license > 3");
    eventually("they begin to fail", || world.store.calls().len() > 5);
    world.store.set(&key(2), "revoked");
    instance.notify("subscription.status_changed", json!({"subscription_id": 102}));
    world.await_state(2, "f|denied");
}

#[test]
fn after_days_off_those_with_most_to_lose_go_first() {
    let world = World::new();
    world.configure("stores.shop.concurrency = 1");
    world.import((1..=60).map(|license| (license, 0)));
    (1..=30).for_each(|license| world.store.set(&key(license), "expired"));
    world.serve_verified().stop();
    world.sql(
        "UPDATE entitled.access SET verified_at = now() - interval '6 days', sweep_interval = '1000h',
             owed_since = now() - interval '1 day' * CASE WHEN NOT valid THEN 5 WHEN license > 50 THEN 4 ELSE 1 END",
    );
    assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'grace_expired'"), "10");
    world.store.forget_calls();
    let _instance = world.serve();
    eventually_eq(|| world.store.calls().len(), 60);
    let asked = world.store.keys_asked();
    assert_eq!(asked, Vec::from_iter((51..=60).chain(31..=50).chain(1..=30).map(key)));
}

#[test]
fn a_flood_of_webhooks_leaves_the_background_its_share() {
    let world = World::new();
    let instance = world.serve_licenses(201);
    world.configure("stores.shop = { calls_per_second = 50, burst = 1 }\nchecks.backoff_base = '1h'");
    instance.reload();
    world.cli("store pause shop");
    (1..=200).for_each(|license| drop(instance.notify("license.renewed", json!({"license_id": license}))));
    world.sql("UPDATE entitled.access SET owed_since = now() WHERE license = 201");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'sweep'", "1");
    world.cli("store resume shop");
    eventually("the sweep is made", || world.store.calls_about(&key(201)) == 1);
    assert!(world.store.calls().iter().position(|call| call.key == key(201)).unwrap() < 10);
}

#[test]
fn a_lower_sweep_interval_applies_at_once_and_takes_no_grace() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.sql("UPDATE entitled.access SET verified_at = verified_at - interval '5h'");
    world.store.set(&key(1), "revoked");
    world.cli("store pause shop");
    world.configure("checks.sweep_interval = '1h'");
    instance.reload();
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'sweep'", "2");
    assert_eq!(world.state(1), "t|valid");
    world.cli("store resume shop");
    world.await_state(1, "f|denied");
}

#[test]
fn a_lost_row_heals() {
    let world = World::new();
    world.configure("checks.sweep_interval = '1s'");
    let _instance = world.serve_licenses(1);
    world.cli("store pause shop");
    world.await_sql("DELETE FROM entitled.webhook_inbox WHERE status = 'pending' RETURNING source", "sweep");
    world.store.set(&key(1), "revoked");
    world.cli("store resume shop");
    world.await_state(1, "f|denied");
}

#[test]
fn events_of_a_large_subscription_share_its_calls_and_leave_room_for_others() {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    world.import((1..=1100).map(|license| (license, 9)).chain([(1101, 10)]));
    let instance = world.serve_verified();
    world.store.fail_key(&key(1050), 502);
    let held = world.store.hold_next(&key(1));
    world.cli("store pause shop");
    (0..200).for_each(|_| drop(instance.notify("subscription.status_changed", json!({"subscription_id": 9}))));
    world.cli("store resume shop");
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 1101})), "done|0");
    drop(held);
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'failed'", "200");
    assert!(world.store.calls().len() < 1110, "{} calls", world.store.calls().len());

    world.store.set(&key(1050), "cancelled");
    world.store.behave();
    world.cli("store resume shop");
    world.await_state(1050, "f|denied");
}

#[test]
fn a_chore_that_times_out_is_reported_as_itself_and_stops_no_other() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let _blocker = world.postgres.hold("LOCK entitled.secret_uses");
    instance.notify("something.new", json!({}));
    eventually_eq(|| world.postgres.blocked("%"), 1);
    world.store.set(&key(1), "revoked");
    world.sweep_now();
    world.await_sql("SELECT count(*) FROM entitled.changes WHERE after ->> 'reason' = 'denied'", "1");
    eventually_eq(|| instance.logged("tallying traffic has failed").len(), 1);
    assert_eq!((instance.logged("refused").len(), instance.logged("has failed").len()), (0, 1));
}

#[test]
fn checks_go_on_when_the_databases_clock_steps_back() {
    let postgres = Postgres::start_with_a_clock();
    let world = World::on(postgres);
    world.configure("checks.settle = '2s'\nstores.shop = { calls_per_second = 20, burst = 1 }");
    // With fewer licenses, two revocations would raise the loss alarm, and `doctor` would fail.
    let instance = world.serve_licenses(6);
    for (license, offset) in [(1, "-10"), (2, "-3610")] {
        world.postgres.set_clock(offset);
        world.store.set(&key(license), "revoked");
        world.await_event(&instance.notify("license.revoked", json!({"license_id": license})), "done|0");
        world.await_state(license, "f|denied");
    }
    assert!(world.cli("doctor").contains("TLS and route are good"));

    // An event from before the step does not wait for the clock to catch up.
    world.cli("store pause shop");
    world.store.set(&key(3), "revoked");
    let event = instance.notify("license.revoked", json!({"license_id": 3}));
    world.postgres.set_clock("-7210");
    world.cli("store resume shop");
    world.await_event(&event, "done|0");
    world.await_state(3, "f|denied");
}

//! Bare denials: a store whose database is broken says "no such key" about every key.

use crate::support::eventually;
use crate::support::world::{World, key};
use actix_web::HttpResponse;
use serde_json::json;
use std::{sync::Mutex, time::Duration};

const LOCKED_OUT: &str = "SELECT count(*) FROM entitled.entitlements WHERE NOT entitled";

#[test]
fn a_store_that_forgets_every_key_locks_nobody_out_until_forced() {
    let world = World::new();
    let instance = world.serve_licenses(8);
    (1..=8).for_each(|license| world.store.delete(&key(license)));
    world.sweep_now();
    world.await_down(true);
    let calls = world.store.calls().len();
    eventually("it is probed twice more", || world.store.calls().len() >= calls + 6);
    assert_eq!(world.sql(LOCKED_OUT), "0");
    assert_eq!(instance.logged("license check --force").iter().filter(|entry| entry["level"] == "ERROR").count(), 1);
    assert!(instance.logged("is down").is_empty());

    world.cli("license check --force --store shop");
    world.await_sql(LOCKED_OUT, "8");
    assert_eq!(world.json("status")["stores"][0]["denials_unconfirmed"], false);
    world.await_down(false);
}

#[test]
fn customers_are_back_at_the_first_probe_after_days_of_unknown_keys() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    let _instance = world.serve_licenses(8);
    world.store.misbehave(|_| Some(HttpResponse::NotFound().json(json!({"code": "invalid_license"}))));
    world.sql("UPDATE entitled.access SET owed_since = now() - interval '4 days'");
    world.await_sql("SELECT probe_at - down_since <= '301s', denials_unconfirmed FROM entitled.stores", "t|t");
    world.await_idle();
    assert_eq!(world.sql(LOCKED_OUT), "8");

    // A store that then answers 502 is down all the same, and only probed.
    world.store.fail_with(502);
    world.store.forget_calls();
    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_sql("SELECT denials_unconfirmed, last_fault LIKE 'server error%' FROM entitled.stores", "f|t");
    assert_eq!(world.store.calls().len(), 3);

    world.store.behave();
    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_sql(LOCKED_OUT, "0");
}

#[test]
fn a_bare_denial_is_asked_again_after_a_probe_from_another_subscription() {
    let world = World::new();
    world.import([(1, 9), (2, 9), (3, 8)]);
    let instance = world.serve_verified();
    world.store.delete(&key(1));
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_state(1, "f|denied");
    assert_eq!(world.store.keys_asked(), [key(1), key(3), key(1)]);
}

#[test]
fn a_store_that_recovers_between_the_denial_and_the_probe_locks_nobody_out() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.store.delete(&key(1));
    let held = world.store.hold_next(&key(1));
    let event = instance.notify("license.renewed", json!({"license_id": 1}));
    eventually("the denial is decided", || world.store.calls().len() == 1);
    world.store.set(&key(1), "active");
    drop(held);
    world.await_event(&event, "done|0");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE action = 'denied'"), "0");
}

#[test]
fn probes_get_past_other_deleted_licenses() {
    let world = World::new();
    let instance = world.serve_licenses(6);
    (1..=5).for_each(|license| world.store.delete(&key(license)));
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_state(1, "f|denied");
    assert_eq!(world.sql(LOCKED_OUT), "1", "a probe's bare denial is no verdict");
}

#[test]
fn no_probe_is_needed_for_a_lifecycle_status_a_revocation_or_a_whole_store() {
    let world = World::new();
    world.import((1..=4).map(|license| (license, 9)));
    let instance = world.serve_verified();
    (2..=4).for_each(|license| world.store.delete(&key(license)));
    world.store.set(&key(1), "expired");
    for (event, data, locked_out) in [
        ("license.renewed", json!({"license_id": 1}), "1"),
        ("license.revoked", json!({"license_id": 2}), "2"),
        ("subscription.status_changed", json!({"subscription_id": 9}), "4"),
    ] {
        world.await_event(&instance.notify(event, data), "done|0");
        assert_eq!(world.sql(LOCKED_OUT), locked_out);
    }
    assert_eq!(world.store.calls().len(), 1 + 1 + 4);
}

#[test]
fn a_bare_denial_just_after_a_renewal_is_asked_again_after_a_settle() {
    let world = World::new();
    world.import([(1, 9)]);
    world.store.set(&key(1), "expired");
    let instance = world.serve_verified();
    world.store.delete(&key(1));
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 1})), "done|0");
    world.await_sql("SELECT due_at - webhook_at FROM entitled.access", "01:00:00");
}

#[test]
fn a_probe_that_is_expired_shows_a_working_store_and_nothing_of_its_answer_is_saved() {
    let world = World::new();
    let instance = world.serve_licenses(9);
    let expired = json!({"status": "expired", "message": format!("Replaced by {}.", key(9))});
    (1..=8).for_each(|license| world.store.set_record(&key(license), expired.clone()));
    world.store.delete(&key(9));
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 9})), "done|0");
    assert_eq!(
        world.sql("SELECT store_status FROM entitled.entitlements WHERE NOT entitled ORDER BY id"),
        "invalid_license"
    );
    assert!(!world.sql("SELECT a::text FROM entitled.access a").contains("ABCDEF"));
}

#[test]
fn a_probe_without_a_verdict_marks_no_license_and_confirms_nothing() {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    let instance = world.serve_licenses(3);
    world.store.delete(&key(1));
    world.store.misbehave(|call| (call.key != key(1)).then(|| HttpResponse::BadGateway().finish()));
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 1})), "failed|1");
    assert_eq!([1, 2, 3].map(|license| world.state(license)), ["t|grace", "t|valid", "t|valid"]);
    assert_eq!(world.sql("SELECT down_since IS NOT NULL, denials_unconfirmed FROM entitled.stores"), "t|f");
}

#[test]
fn in_the_background_a_bare_denial_counts_when_it_is_said_twice() {
    let world = World::new();
    world.configure("checks.settle = '2s'");
    let _instance = world.serve_licenses(2);
    world.store.delete(&key(1));
    world.sweep_now();
    world.await_state(1, "f|denied");
    let asked = Vec::from_iter(world.store.calls().into_iter().filter(|call| call.key == key(1)));
    assert!(asked[asked.len() - 1].at - asked[0].at >= Duration::from_millis(1900));
    assert!(world.cli("license show 1").contains("will be asked once more"));
}

#[test]
fn a_store_that_forgets_keys_at_random_locks_nobody_out_and_status_says_why() {
    let world = World::new();
    world.configure("checks.settle = '500ms'");
    let instance = world.serve_licenses(500);
    let imported = world.sql("SELECT now()");
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    world.store.misbehave(move |_| {
        (random.lock().unwrap().u8(..5) == 0).then(|| HttpResponse::NotFound().json(json!({"code": "invalid_license"})))
    });
    world.sweep_now();
    eventually("status says why", || world.try_cli("status", "").out.contains("It has called a valid license unknown"));
    world.await_sql(&format!("SELECT count(*) FROM entitled.entitlements WHERE verified_at > '{imported}'"), "500");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE action = 'denied'"), "0");
    assert!(!instance.logged("its bare denials are no verdict").is_empty());

    // Once it has been consistent for a while, a license that is really gone loses access.
    world.store.behave();
    world.store.delete(&key(1));
    world.sql("UPDATE entitled.stores SET distrusted_until = now() + interval '5s'");
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_sql("SELECT last_error LIKE 'store distrusted%' FROM entitled.access WHERE license = 1", "t");
    world.await_state(1, "f|denied");
}

#[test]
fn new_keys_get_their_verdicts_from_a_store_that_has_lost_all_the_old_ones() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    let _instance = world.serve_licenses(3);
    (1..=3).for_each(|license| world.store.delete(&key(license)));
    world.cli("license check --store shop --all");
    world.await_down(true);

    world.import((11..=30).map(|license| (license, 0)));
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'valid' AND license_id > 10", "20");
    world.await_down(false);
}

#[test]
fn a_stores_only_license_is_revoked_also_when_the_first_calls_fail() {
    for event in ["license.revoked", "license.renewed"] {
        let world = World::new();
        let instance = world.serve_licenses(1);
        world.store.fail_with(502);
        instance.notify(event, json!({"license_id": 1}));
        world.await_down(true);
        world.store.delete(&key(1));
        world.store.behave();
        world.await_state(1, "f|denied");
        world.await_down(false);
    }
}

#[test]
fn a_revocation_applies_while_the_store_calls_every_key_unknown_and_no_other_event_fails() {
    let world = World::new();
    world.configure("checks.max_attempts = 1");
    let instance = world.serve_licenses(4);
    (1..=4).for_each(|license| world.store.delete(&key(license)));
    let renewal = instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_down(true);
    world.await_event(&instance.notify("license.revoked", json!({"license_id": 2})), "done|0");
    world.await_event(&renewal, "pending|3");
    assert_eq!([1, 2].map(|license| world.state(license)), ["t|grace", "f|denied"]);
}

#[test]
fn a_denial_that_the_store_takes_back_starts_distrust() {
    let world = World::new();
    let instance = world.serve_licenses(3);
    world.store.delete(&key(1));
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 1})), "done|0");
    assert_eq!(world.state(1), "f|denied");
    world.store.set(&key(1), "active");
    world.await_webhooks_recorded();
    world.let_pass("61 minutes");
    world.await_state(1, "t|valid");

    world.store.delete(&key(2));
    instance.notify("license.renewed", json!({"license_id": 2}));
    world.await_sql("SELECT last_error LIKE 'store distrusted%' FROM entitled.access WHERE license = 2", "t");
    assert_eq!(world.sql(LOCKED_OUT), "0");
}

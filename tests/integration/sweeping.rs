//! Promise 4: every change is found, also when no webhook came.

use crate::support::eventually;
use crate::support::world::{World, key};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

#[test]
fn a_license_deleted_or_revoked_with_no_webhook_is_found() {
    let world = World::new();
    world.configure("checks = { sweep_interval = '1s', settle = '200ms' }");
    let instance = world.serve_licenses(4);
    world.store.set(&key(4), "revoked");
    world.store.delete(&key(1));
    world.await_sql(
        "SELECT string_agg(store_status, ' ' ORDER BY id) FROM entitled.entitlements",
        "invalid_license active active revoked",
    );
    eventually("the metric counts both", || {
        instance.metrics().contains("entitled_sweep_changes_total{store=\"shop\"} 2\n")
    });

    let audit_rows = world.sql("SELECT count(*) FROM entitled.audit");
    let calls = world.store.calls_about(&key(2));
    eventually("two more sweeps pass", || world.store.calls_about(&key(2)) >= calls + 2);
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit"), audit_rows, "an unchanged sweep leaves no audit row");
}

#[test]
fn a_license_is_checked_at_its_expiry() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.store.set_record(
        &key(1),
        json!({"status": "active", "expires_at": Timestamp::now() + SignedDuration::from_secs(4)}),
    );
    assert_eq!(instance.call("POST /v1/licenses/1/check?wait=60s", json!(null)).1["entitled"], true);
    world.store.set(&key(1), "expired");
    world.await_state(1, "f|denied");
    assert_eq!(world.sql("SELECT source FROM entitled.webhook_inbox ORDER BY id DESC LIMIT 1"), "expiry");
}

#[test]
fn sweeps_are_spread_and_a_denial_or_a_passed_expiry_comes_round_sooner() {
    let world = World::new();
    world.import((1..=50).map(|license| (license, 0)));
    world.store.set_record(
        &key(2),
        json!({"status": "active", "expires_at": Timestamp::now() - SignedDuration::from_hours(2)}),
    );
    let _instance = world.serve_verified();
    world.store.set(&key(1), "revoked");
    world.cli("license check 1 --wait 60s");
    assert_eq!(world.state(2), "t|valid", "only the store decides, whatever the date says");
    assert_eq!(
        world.sql(
            "SELECT date_trunc('hour', due_at - verified_at) FROM entitled.access WHERE license <= 2 ORDER BY license"
        ),
        "01:00:00\n04:00:00"
    );
    let spread = "SELECT min(gap) >= '18h', max(gap) <= '24h', max(gap) - min(gap) > '2h'
                  FROM (SELECT due_at - verified_at AS gap FROM entitled.access WHERE license > 2) gaps";
    assert_eq!(world.sql(spread), "t|t|t");
}

#[test]
fn a_sweep_without_a_verdict_is_made_again_and_fails_no_event() {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, sweep_interval = '300ms' }");
    let instance = world.serve_licenses(2);
    world.store.fail_key(&key(1), 502);
    world.await_sql("SELECT count(*) >= 4 FROM entitled.webhook_inbox WHERE outcome = 'no_verdict'", "t");
    assert!(instance.logged("failed after").is_empty());
    assert_eq!(world.state(1), "t|grace");
}

#[test]
fn an_import_of_keys_that_expired_long_ago_costs_one_call_each() {
    let world = World::new();
    world.configure("checks.settle = '30s'");
    world.import((1..=100).map(|license| (license, 0)));
    (1..=30).for_each(|license| world.store.set(&key(license), "expired"));
    (31..=60).for_each(|license| world.store.delete(&key(license)));
    let _instance = world.serve();
    world.await_idle();
    world.let_pass("17h");
    world.await_idle();
    assert_eq!(world.store.calls().len(), 100);
}

#[test]
fn a_sweep_that_falls_due_is_not_swallowed_by_an_old_satisfied_row() {
    let world = World::new();
    let _instance = world.serve_licenses(1);
    world.sql(
        "INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, background, target_kind, target_id, created_at, next_attempt_at)
         VALUES ('shop', 'sweep', 'sweep', true, 'own', 1, now() - interval '1h', now() + interval '12h')",
    );
    world.store.set(&key(1), "revoked");
    world.sweep_now();
    world.await_state(1, "f|denied");
}

#[test]
fn an_unmapped_event_brings_forward_the_licenses_without_ids() {
    let world = World::new();
    world.configure("checks.settle = '200ms'");
    world.import([(1, 9)]);
    world.store.set("KEY-ONLY", "active");
    world.try_cli("license add", "KEY-ONLY").succeeded();
    let instance = world.serve_verified();
    world.store.set("KEY-ONLY", "revoked");
    (0..20).for_each(|_| drop(instance.notify("license.revoked", json!({"license_id": 2}))));
    world.await_sql("SELECT reason FROM entitled.entitlements WHERE license_id IS NULL", "denied");
    assert_eq!(world.store.calls_about(&key(1)), 0);
}

#[test]
fn a_license_that_gains_an_id_is_checked_again() {
    let world = World::new();
    world.store.set(&key(1), "active");
    world.try_cli("license import -", format!("license_key\n{}", key(1))).succeeded();
    let _instance = world.serve_verified();
    let until = world.sql("SELECT entitled_until FROM entitled.entitlements");
    world.cli("store pause shop");
    world.store.set(&key(1), "revoked");
    world.try_cli("license import --update-only -", format!("license_key,license_id\n{},1", key(1))).succeeded();
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'pending'", "1");
    assert_eq!(world.sql("SELECT entitled_until FROM entitled.entitlements"), until, "no grace has started");
    world.cli("store resume shop");
    world.await_state(1, "f|denied");
}

#[test]
fn a_check_that_began_before_an_unmapped_event_is_not_enough() {
    let world = World::new();
    world.configure("checks.settle = '200ms'");
    world.store.set("KEY-ONLY", "active");
    world.try_cli("license add", "KEY-ONLY").succeeded();
    let instance = world.serve_verified();
    let held = world.store.hold_next("KEY-ONLY");
    world.sweep_now();
    eventually("the sweep's answer is decided", || world.store.calls().len() == 1);
    world.store.set("KEY-ONLY", "revoked");
    instance.notify("license.revoked", json!({"license_id": 2}));
    world.await_sql("SELECT count(*) > 1 FROM entitled.webhook_inbox WHERE source = 'sweep'", "t");
    drop(held);
    world.await_sql("SELECT reason FROM entitled.entitlements", "denied");
}

#[test]
fn an_expiry_that_moves_on_at_every_check_is_not_chased() {
    let world = World::new();
    let _instance = world.serve_licenses(1);
    world.store.misbehave(|_| {
        let expires_at = Timestamp::now() + SignedDuration::from_secs(600);
        Some(actix_web::HttpResponse::Ok().json(json!({"valid": true, "expires_at": expires_at})))
    });
    for expected in ["t", "f"] {
        world.cli("license check 1 --wait 60s");
        assert_eq!(world.sql("SELECT due_at = expires_at + '1s' FROM entitled.access"), expected);
        world.sql("UPDATE entitled.access SET expires_at = expires_at - interval '5s'");
    }
}

//! Promise 3: a sick store locks nobody out within grace.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use serde_json::json;

fn reports(fleet: &[Instance], text: &str) -> usize {
    fleet.iter().map(|instance| instance.logged(text).len()).sum()
}

#[test]
fn a_long_outage_is_reported_once_and_the_cache_converges_unaided() {
    let world = World::new();
    let fleet = [world.serve_licenses(12), world.serve_another()];
    world.store.fail_with(502);
    world.store.set(&key(3), "revoked");
    for license in 1..=12 {
        fleet[license % 2].notify("license.renewed", json!({"license_id": license}));
    }
    world.await_down(true);
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'processing'", "0");
    let attempts = world.sql("SELECT sum(attempts) FROM entitled.webhook_inbox");
    // Longer than the first retries of an event would take.
    world.await_sql("SELECT probe_at - down_since BETWEEN '3s' AND '60s' FROM entitled.stores", "t");
    assert_eq!(world.sql("SELECT sum(attempts) FROM entitled.webhook_inbox"), attempts);
    assert!(world.store.calls().len() <= 12 + 3 * 8, "each event once at most, and probes at growing pauses");
    assert_eq!(world.sql("SELECT bool_and(entitled) FROM entitled.entitlements"), "t");

    world.store.behave();
    world.await_quiet();
    assert_eq!(world.sql("SELECT id, reason FROM entitled.entitlements WHERE reason <> 'valid'"), "3|denied");
    eventually_eq(|| (reports(&fleet, "shop is down"), reports(&fleet, "shop is back")), (1, 1));
}

#[test]
fn retry_after_holds_every_instance() {
    let world = World::new();
    let fleet = [world.serve_licenses(3), world.serve_another()];
    world
        .store
        .misbehave(|_| Some(HttpResponse::TooManyRequests().insert_header(("Retry-After", "99999999999999")).finish()));
    fleet[0].notify("license.renewed", json!({"license_id": 1}));
    world.await_sql("SELECT probe_at - down_since FROM entitled.stores", "01:00:00");

    world.store.behave();
    world.store.forget_calls();
    let event = fleet[1].notify("license.renewed", json!({"license_id": 2}));
    assert_eq!(fleet[1].call("POST /v1/licenses/3/check?wait=1s", json!(null)).0, 202);
    assert_eq!((world.event(&event).as_str(), world.store.calls().len()), ("pending|0", 0));

    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_event(&event, "done|0");
}

#[test]
fn grace_runs_from_the_oldest_unsatisfied_event_and_its_end_is_announced() {
    let world = World::new();
    world.configure("checks.grace = '3s'");
    let instance = world.serve_licenses(2);
    let cursor = instance.get("/v1/changes")["next"].as_str().unwrap().to_owned();
    world.cli("store pause shop");
    instance.notify("subscription.status_changed", json!({"subscription_id": 101}));
    instance.notify("license.renewed", json!({"license_id": 1}));
    let until = "SELECT entitled_until - (SELECT min(created_at) FROM entitled.webhook_inbox WHERE source = 'webhook') FROM entitled.entitlements WHERE id = 1";
    world.await_sql(until, "00:00:03");

    let change = instance.get(&format!("/v1/changes?after={cursor}&wait=60s"))["data"][0].take();
    assert_eq!(
        json!([change["id"], change["cause"], change["before"]["entitled"], change["after"]["reason"]]),
        json!([1, "grace_ended", true, "grace_expired"])
    );
    assert_eq!([world.state(1), world.state(2)], ["f|grace_expired", "t|valid"]);
    eventually("the alert is raised", || instance.logged("grace has ended for 1 license ").len() == 1);

    world.cli("store resume shop");
    let change =
        instance.get(&format!("/v1/changes?after={}&wait=60s", change["cursor"].as_str().unwrap()))["data"][0].take();
    assert_eq!(json!([change["id"], change["after"]["entitled"]]), json!([1, true]));
}

#[test]
fn entitlement_is_computed_when_read_under_the_grace_of_its_verdict() {
    let world = World::new();
    world.serve_licenses(1).stop();
    world.configure("checks.grace = 'forever'");
    world.import([(2, 0)]);
    world.serve_verified().stop();
    let states = |due_for: &str| {
        world.sql(&format!("UPDATE entitled.access SET owed_since = now() - interval '{due_for}'"));
        world.sql("SELECT entitled, reason, stale, entitled_until IS NULL FROM entitled.entitlements ORDER BY id")
    };
    assert_eq!(states("1 minute"), "t|valid|f|f\nt|valid|f|t");
    assert_eq!(states("71 hours"), "t|grace|t|f\nt|grace|t|t");
    assert_eq!(states("73 hours"), "f|grace_expired|t|f\nt|grace|t|t");
}

#[test]
fn the_fleet_warns_once_of_grace_ending_and_of_an_old_backlog() {
    let world = World::new();
    world.configure("stores.shop = { calls_per_second = 0.001, burst = 1 }");
    let fleet = [world.serve_licenses(1), world.serve_another()];
    world.sql(
        "UPDATE entitled.access SET verified_at = now() - interval '60h', sweep_interval = '1000h';
         INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id, created_at, next_attempt_at)
         VALUES ('shop', 'license.renewed', 'license', 1, now() - interval '50h', now() - interval '50h')",
    );
    eventually_eq(
        || (reports(&fleet, "grace ends within a day for 1"), reports(&fleet, "has been due for 2d 2h")),
        (1, 1),
    );
    world.try_cli("status --nagios", "").failed(2, "CRITICAL - shop: Grace ends within a day");
}

#[test]
fn probes_that_fail_leave_no_license_in_grace() {
    let world = World::new();
    let instance = world.serve_licenses(30);
    world.store.fail_with(502);
    (1..=6).for_each(|license| drop(instance.notify("license.renewed", json!({"license_id": license}))));
    eventually("it is probed several times", || world.store.calls().len() >= 6 + 4 * 3);
    world.store.behave();
    world.await_quiet();
    world.await_sql("SELECT DISTINCT reason FROM entitled.entitlements", "valid");
    world.cli("status --nagios");
}

#[test]
fn maintenance_holds_checks_for_five_minutes_at_most_and_resuming_or_a_good_probe_ends_it() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    for (license, command) in [(1, "store resume shop"), (2, "store probe shop")] {
        world
            .store
            .misbehave(|_| Some(HttpResponse::ServiceUnavailable().insert_header(("Retry-After", "600")).finish()));
        instance.notify("license.renewed", json!({"license_id": license}));
        world.await_sql("SELECT probe_at - down_since FROM entitled.stores", "00:05:00");
        world.try_cli("store probe shop", "").failed(1, "maintenance");
        // A probe without a verdict shows nothing.
        world.await_down(true);
        world.store.set(&key(license), "revoked");
        world.store.behave();
        world.cli(command);
        world.await_state(license, "f|denied");
    }
}

#[test]
fn the_events_of_a_store_that_is_down_finish_when_its_last_license_goes() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.store.fail_with(502);
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_down(true);
    let event = instance.notify("license.revoked", json!({"license_id": 1}));
    world.cli("license remove 1");
    world.await_event(&event, "done|0");
    world.await_down(false);
}

#[test]
fn keys_that_a_firewall_refuses_hold_up_no_other_license() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    let instance = world.serve_licenses(2);
    world.store.misbehave(|call| call.key.starts_with("BLOCKED").then(|| HttpResponse::Forbidden().body("<html>")));
    for pasted in 0..72 {
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": format!("BLOCKED-{pasted}")}));
    }
    world.await_sql("SELECT count(*) FROM entitled.access WHERE last_error LIKE 'firewall%'", "72");
    world.store.set(&key(1), "revoked");
    world.await_event(&instance.notify("license.revoked", json!({"license_id": 1})), "done|0");
    assert_eq!((world.state(1).as_str(), instance.logged("is down").len()), ("f|denied", 0));
}

#[test]
fn one_keys_retry_after_delays_that_key_alone() {
    let world = World::new();
    let instance = world.serve_licenses(3);
    world.store.misbehave(|call| {
        (call.key == key(1)).then(|| HttpResponse::TooManyRequests().insert_header(("Retry-After", "3600")).finish())
    });
    for _ in 0..2 {
        world.await_event(&instance.notify("license.renewed", json!({"license_id": 1})), "pending|1");
    }
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 2})), "done|0");
    let waiting = "SELECT count(*) FROM entitled.webhook_inbox WHERE next_attempt_at > now() + '55 minutes' AND source = 'webhook'";
    assert_eq!((world.sql(waiting).as_str(), world.store.calls_about(&key(1))), ("2", 1));
}

#[test]
fn a_reload_that_corrects_a_setting_ends_every_backoff() {
    for (answer, goes_down) in [(json!({"status": "live"}), true), (json!({"status": "live", "success": false}), false)]
    {
        let world = World::new();
        world.configure("checks.backoff_base = '1h'");
        world.store.misbehave(move |_| Some(HttpResponse::Ok().json(&answer)));
        world.import((1..=5).map(|license| (license, 0)));
        let instance = world.serve();
        world.await_sql("SELECT count(last_error) > 0 FROM entitled.access", "t");
        world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'processing'", "0");
        world.await_down(goes_down);
        world.configure("stores.shop.answer = { valid_statuses = ['live'] }");
        world.store.misbehave(|_| Some(HttpResponse::Ok().json(json!({"status": "live"}))));
        instance.reload();
        world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE entitled", "5");
    }
}

#[test]
fn a_pasted_key_that_meets_a_fault_and_then_an_outage_gets_in_when_the_store_is_back() {
    let world = World::new();
    world.configure("checks = { backoff_base = '30s', settle = '30s' }");
    let instance = world.serve_licenses(2);
    world.store.set("PASTED-KEY", "active");
    world.store.fail_key("PASTED-KEY", 502);
    instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": "PASTED-KEY"}));
    world.await_idle();

    world.store.fail_with(502);
    world.let_pass("1h");
    world.await_down(true);
    world.await_idle();
    world.store.behave();
    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_sql("SELECT reason FROM entitled.entitlements WHERE id = 3", "valid");
}

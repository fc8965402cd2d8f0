//! Promise 3: a sick store locks nobody out within grace.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use serde_json::json;

const BREAKER_OPEN: &str = "SELECT down_since IS NOT NULL FROM entitled.stores";

fn reports(fleet: &[Instance], text: &str) -> usize {
    fleet.iter().map(|instance| instance.logged(text).len()).sum()
}

#[test]
fn a_long_outage_is_reported_once_and_the_cache_converges_unaided() {
    let world = World::new();
    let fleet = [world.serve_licenses(12), world.serve()];
    world.store.fail_with(502);
    world.store.set(&key(3), "revoked");
    for license in 1..=12 {
        fleet[license % 2].notify("license.renewed", json!({"license_id": license}));
    }
    world.await_sql(BREAKER_OPEN, "t");
    // Five probes take longer than all of an event's retries would.
    world.await_sql("SELECT probes >= 2 FROM entitled.stores", "t");
    let attempts = world.sql("SELECT sum(attempts) FROM entitled.webhook_inbox");
    world.store.forget_calls();
    world.await_sql("SELECT probes >= 5 FROM entitled.stores", "t");

    let probed = Vec::from_iter(world.store.calls().into_iter().map(|call| call.key));
    assert!(
        probed.len() <= 4 && probed.windows(2).all(|pair| pair[0] != pair[1]),
        "only probes, in rotation: {probed:?}"
    );
    assert_eq!(world.sql("SELECT sum(attempts) FROM entitled.webhook_inbox"), attempts);
    assert_eq!(world.sql("SELECT bool_and(entitled) FROM entitled.entitlements"), "t");

    world.store.behave();
    world.await_quiet();
    assert_eq!(world.sql("SELECT id, reason FROM entitled.entitlements WHERE reason <> 'valid'"), "3|denied");
    eventually_eq(|| (reports(&fleet, "shop is down"), reports(&fleet, "shop is back")), (1, 1));
}

#[test]
fn retry_after_holds_every_instance() {
    let world = World::new();
    let fleet = [world.serve_licenses(3), world.serve()];
    world
        .store
        .misbehave(|_| Some(HttpResponse::TooManyRequests().insert_header(("Retry-After", "99999999999999")).finish()));
    fleet[0].notify("license.renewed", json!({"license_id": 1}));
    world.await_sql("SELECT probe_at - down_since FROM entitled.stores", "01:00:00");

    world.store.behave();
    let event = fleet[1].notify("license.renewed", json!({"license_id": 2}));
    assert_eq!(fleet[1].call("POST /v1/licenses/3/check?wait=1s", json!(null)).0, 202);
    assert_eq!((world.event(&event).as_str(), world.store.calls().len()), ("pending|0", 1));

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
    assert_eq!(world.sql(until), "00:00:03");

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
    assert_eq!(json!([change["cause"], change["after"]["entitled"]]), json!(["webhook", true]));
}

#[test]
fn entitlement_is_computed_when_read_under_the_grace_of_its_verdict() {
    let world = World::new();
    world.serve_licenses(1).stop();
    world.configure("checks.grace = 'forever'");
    world.import([(2, 0)]);
    world.serve_verified().stop();
    let states = |due_for: &str| {
        world.sql(&format!("UPDATE entitled.access SET next_check_at = now() - interval '{due_for}'"));
        world.sql("UPDATE entitled.access SET review_at = next_check_at");
        let [by_license, at_once] = ["entitlements", "unsettled"]
            .map(|view| world.sql(&format!("SELECT reason, stale FROM entitled.{view} ORDER BY 1, 2")));
        assert_eq!(by_license, at_once);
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
    let fleet = [world.serve_licenses(1), world.serve()];
    world.sql(
        "UPDATE entitled.access SET verified_at = now() - interval '60h';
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
    world.await_sql("SELECT probes >= 4 FROM entitled.stores", "t");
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
        world.cli("store probe shop");
        assert_eq!(world.sql(BREAKER_OPEN), "t", "a probe without a verdict shows nothing");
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
    world.await_sql(BREAKER_OPEN, "t");
    let event = instance.notify("license.revoked", json!({"license_id": 1}));
    world.cli("license remove 1");
    world.await_event(&event, "done|0");
    assert_eq!(world.sql(BREAKER_OPEN), "f");
}

//! Events that name no known license: whom they ask about at once, and what their rounds cost.

use crate::support::eventually;
use crate::support::instance::Instance;
use crate::support::world::{World, key};
use serde_json::json;

const DENIED: &str = "SELECT count(*) FROM entitled.entitlements WHERE reason = 'denied'";

fn send_unmapped(instance: &Instance) {
    instance.notify("license.renewed", json!({"license_id": 999_999}));
}

/// A store of this many licenses without ids, with the default `settle`.
fn serve_without_ids(world: &World, count: i64) -> Instance {
    world.configure("checks.settle = '30s'");
    world.import_keys_alone(count);
    world.serve_verified()
}

#[test]
fn one_round_serves_all_waiting_events_and_the_next_keeps_to_the_budget() {
    let world = World::new();
    let instance = serve_without_ids(&world, 2000);
    let calls_after = |time| {
        world.await_idle();
        world.let_pass(time);
        world.await_idle();
        world.store.calls().len()
    };
    send_unmapped(&instance);
    instance.notify("subscription.status_changed", json!({"subscription_id": 999_999}));
    assert_eq!(calls_after("30s"), 2000);
    assert_eq!(calls_after("1h"), 2000, "no further round follows");

    world.store.set(&key(2000), "revoked");
    send_unmapped(&instance);
    assert_eq!(calls_after("10h"), 2000);
    let status = world.cli("status");
    assert!(status.contains("a round of 2000 calls, at most every 12h 0m. Such a revocation can be 12h"), "{status}");
    assert_eq!((calls_after("1h"), world.sql(DENIED).as_str()), (4000, "1"));
}

#[test]
fn a_lapsed_customer_who_pays_is_asked_about_before_any_round() {
    let world = World::new();
    let instance = serve_without_ids(&world, 300);
    (281..=300).for_each(|license| world.store.set(&key(license), "expired"));
    (281..=300)
        .for_each(|license| drop(instance.call(&format!("POST /v1/licenses/{license}/check?wait=60s"), json!(null))));
    world.let_pass("10h");
    // Another customer's renewal spends the budget of the next hour and more.
    send_unmapped(&instance);
    world.await_idle();
    world.let_pass("30s");
    world.await_idle();
    world.sql("UPDATE entitled.access SET unmapped_at = NULL");
    world.let_pass("10 minutes");
    world.await_idle();

    world.store.forget_calls();
    world.store.set(&key(300), "active");
    send_unmapped(&instance);
    world.await_idle();
    assert_eq!(world.sql("SELECT entitled FROM entitled.entitlements WHERE id = 300"), "t");
    let mut asked = world.store.keys_asked();
    asked.sort();
    assert_eq!(asked, Vec::from_iter((291..=300).map(key)), "the ten that were denied last");
}

#[test]
fn a_pasted_key_that_was_denied_in_words_alone_gets_in_when_its_customer_renews_days_later() {
    let world = World::new();
    let instance = serve_without_ids(&world, 2);
    world.store.misbehave(|call| {
        let expired = json!({"valid": false, "message": "This license has expired."});
        (call.key == "LAPSED-KEY").then(|| actix_web::HttpResponse::Ok().json(expired))
    });
    instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": "LAPSED-KEY"}));
    for time in ["30s", "4 days", "1 minute"] {
        world.let_pass(time);
        world.await_idle();
    }
    world.store.set("LAPSED-KEY", "active");
    world.store.behave();
    send_unmapped(&instance);
    world.await_idle();
    assert_eq!(world.sql(DENIED), "0");
}

#[test]
fn a_stream_of_unmapped_events_gets_every_license_checked_and_starts_no_grace() {
    let world = World::new();
    world.configure("checks = { settle = '100ms', grace = '1s' }");
    world.import_keys_alone(300);
    let instance = world.serve_verified();
    // A round of checks now takes longer than grace.
    world.configure("stores.shop = { calls_per_second = 60, burst = 1 }");
    instance.reload();
    eventually("the last license is reached", || {
        instance.notify("subscription.status_changed", json!({"subscription_id": 999}));
        assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements WHERE reason LIKE 'grace%'"), "0");
        world.store.calls().len() >= 300
    });
    assert!((1..=300).all(|license| world.store.calls_about(&key(license)) == 1));
}

#[test]
fn a_subscriptions_event_leaves_a_lifetime_license_out() {
    let world = World::new();
    world.configure("checks.settle = '100ms'");
    (1..=2).for_each(|license| world.store.set(&key(license), "active"));
    world.try_cli("license import -", format!("key,has_subscription\n{},\n{},no\n", key(1), key(2))).succeeded();
    let instance = world.serve_verified();
    world.store.set(&key(1), "cancelled");
    instance.notify("subscription.status_changed", json!({"subscription_id": 9}));
    world.await_sql(DENIED, "1");
    assert_eq!(world.store.calls_about(&key(2)), 0);
}

//! A store's own limit on calls.

use crate::support::eventually;
use crate::support::world::{World, key};
use actix_web::HttpResponse;
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

const RATE: &str = "SELECT entitled.allowed_rate(s, 50) FROM entitled.stores s";

/// The store allows 5 calls in each second of its clock, a tenth of the setting. What is judged is how many calls it has
/// to refuse once the rate has come down, which a slow machine can only lower. The benchmark measures the pace.
fn assert_settles_under_the_limit(refusal: fn() -> HttpResponse) {
    let world = World::new();
    world.configure("checks.backoff_base = '1s'\nstores.shop = { calls_per_second = 50, burst = 10 }");
    let (began, window, refused) = (Instant::now(), Mutex::new((0, 0)), Arc::new(AtomicUsize::new(0)));
    let counter = refused.clone();
    world.store.misbehave(move |_| {
        let (mut window, second) = (window.lock().unwrap(), began.elapsed().as_secs());
        *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
        (window.1 > 5).then(|| counter.fetch_add(1, SeqCst)).map(|_| refusal())
    });
    world.import((1..=90).map(|license| (license, 0)));
    let instance = world.serve();
    eventually("status says so", || world.cli("status").contains("It has asked for fewer calls"));
    eventually("the metrics say so", || instance.metrics().contains("kind=\"throttled\"} 1"));
    assert!(world.cli("status --alerts").is_empty());
    world.await_sql("SELECT count(*) >= 30 FROM entitled.entitlements WHERE entitled", "t");
    refused.store(0, SeqCst);
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE entitled", "90");

    assert!(refused.load(SeqCst) < 15, "{refused:?} refusals for 60 licenses");
    assert!(!instance.log().contains("ERROR"), "{}", instance.log());
    world.await_sql(RATE, "50");
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));
}

#[test]
fn when_it_answers_429_with_retry_after() {
    assert_settles_under_the_limit(|| HttpResponse::TooManyRequests().insert_header(("Retry-After", "1")).finish());
}

#[test]
fn when_only_its_message_says_so() {
    assert_settles_under_the_limit(|| {
        HttpResponse::BadRequest().json(json!({"valid": false, "message": "Rate limit exceeded."}))
    });
}

#[test]
fn a_throttle_that_never_ends_is_an_outage() {
    let world = World::new();
    let _instance = world.serve_licenses(2);
    world.store.fail_with(429);
    world.cli("license check 1");
    world.await_down(true);
    assert_eq!((world.cli("status --alerts").as_str(), world.state(1).as_str()), ("", "t|valid"));

    world.sql("UPDATE entitled.stores SET down_since = now() - interval '16 minutes'");
    assert_eq!(world.cli("status --alerts"), "store_down shop\n");
}

/// Has the store answer 429 until it is held to be throttling, and then ends the wait.
fn throttle_once(world: &World) {
    world.store.misbehave(|_| Some(HttpResponse::TooManyRequests().insert_header(("Retry-After", "30")).finish()));
    world.cli("license check 1");
    world.await_sql("SELECT last_fault LIKE 'throttled%', probe_at > now() + '20s' FROM entitled.stores", "t|t");
    world.store.behave();
    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_down(false);
    world.await_quiet();
}

#[test]
fn each_throttle_halves_the_rate_down_to_a_floor_and_the_full_rate_is_back_within_minutes() {
    let world = World::new();
    world.configure("checks.backoff_base = '30s'\nstores.shop = { calls_per_second = 5, burst = 10 }");
    let instance = world.serve_licenses(4);
    let rate_after = |minutes| {
        world.sql(&format!(
            "BEGIN; UPDATE entitled.stores SET rate_at = now() - interval '{minutes} minutes';
             SELECT round(entitled.allowed_rate(s, 5)::numeric, 1) FROM entitled.stores s; ROLLBACK"
        ))
    };
    (0..2).for_each(|_| throttle_once(&world));
    assert_eq!([0, 4, 6].map(rate_after), ["1.3", "2.5", "5.0"]);
    assert!(!world.cli("status").contains("calls_per_second"), "status advises no lower setting");
    world.store.set("NEW-KEY", "active");
    let sign_up = instance.call("POST /v1/licenses?wait=30s", json!({"store": "shop", "license_key": "NEW-KEY"}));
    assert_eq!((sign_up.0, &sign_up.1["entitled"]), (200, &json!(true)));

    world.sql("UPDATE entitled.stores SET rate = 0.07, rate_at = now()");
    assert_eq!(world.sql("SELECT round(60 * entitled.halved_rate(s, 5)) FROM entitled.stores s"), "4");
    assert_eq!(rate_after(10), "5.0");
}

#[test]
fn a_throttle_at_the_end_of_an_outage_lowers_no_rate() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    let instance = world.serve_licenses(4);
    world.store.fail_with(502);
    let event = instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_event(&event, "pending|1");
    world.store.fail_with(429);
    world.sql("UPDATE entitled.stores SET down_since = now() - interval '2h', probe_at = now()");
    world.await_sql("SELECT last_fault LIKE 'throttled%' FROM entitled.stores", "t");
    world.store.behave();
    world.sql("UPDATE entitled.stores SET probe_at = now()");
    world.await_event(&event, "done|1");
    assert_eq!(world.sql(RATE), "50");
}

#[test]
fn stray_refusals_delay_only_their_own_keys() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'\nstores.shop.concurrency = 1");
    let _instance = world.serve_licenses(1000);
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    world
        .store
        .misbehave(move |_| (random.lock().unwrap().u8(..50) == 0).then(|| HttpResponse::TooManyRequests().finish()));
    world.cli("license check --store shop --all");
    world.await_quiet();
    let waiting: usize = world.sql("SELECT count(last_error) FROM entitled.access").parse().unwrap();
    assert!((10..=30).contains(&waiting), "{waiting} keys wait");
    assert!((1..=1000).all(|license| world.store.calls_about(&key(license)) > 0));
    assert_eq!(world.sql("SELECT count(rate) FROM entitled.stores"), "0");
}

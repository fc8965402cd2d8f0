//! A store's own limit on calls.

use crate::support::eventually;
use crate::support::world::World;
use actix_web::HttpResponse;
use serde_json::json;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

const RATE: &str = "SELECT entitled.allowed_rate(s, 50) FROM entitled.stores s";

/// The store allows 5 calls in each second of its clock, a tenth of the setting. Only lower bounds are put on the
/// daemon's pace by the test's patience; what is judged is the rate that it has chosen.
fn assert_settles_under_the_limit(refusal: fn() -> HttpResponse) {
    let world = World::new();
    world.configure("checks.backoff_base = '600ms'\nstores.shop = { calls_per_second = 50, burst = 10 }");
    let (began, window, refused) = (Instant::now(), Mutex::new((0, 0)), Arc::new(AtomicUsize::new(0)));
    let counter = refused.clone();
    world.store.misbehave(move |_| {
        let (mut window, second) = (window.lock().unwrap(), began.elapsed().as_secs());
        *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
        (window.1 > 5).then(|| counter.fetch_add(1, SeqCst)).map(|_| refusal())
    });
    let instance = world.serve_licenses(80);

    let rate: f64 = world.sql(RATE).parse().unwrap();
    assert!((2.5..6.0).contains(&rate) && refused.load(SeqCst) < 30, "{rate} a second, after {refused:?} refusals");
    assert!(!instance.log().contains("ERROR"), "{}", instance.log());
    eventually("status says so", || instance.metrics().contains("kind=\"throttled\"} 1"));
    assert!(world.cli("status").contains("It has asked for fewer calls") && world.cli("status --alerts").is_empty());

    world.sql("UPDATE entitled.stores SET rate_at = rate_at - interval '10 hours'");
    assert_eq!(world.sql(RATE), "50");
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

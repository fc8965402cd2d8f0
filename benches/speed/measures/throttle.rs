//! How much of a store's own limit on calls is used, and how many calls the store has to refuse.

use crate::plan::Plan;
use crate::report::Row;
use crate::support::eventually;
use crate::support::world::World;
use actix_web::HttpResponse;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, sleep};
use std::time::Duration;

/// These are the defaults, in a time that passes 60 times as fast. So a second stands for a minute.
const SETTINGS: &str = "checks = { settle = '500ms', backoff_base = '500ms', sweep_interval = '24m', grace = '72m' }
    stores.shop = { calls_per_second = 300, burst = false }";
const LIMITS_PER_MINUTE: [usize; 2] = [10, 60];

pub fn measure(plan: Plan) -> Vec<Row> {
    let minutes = if plan.smoke { 2 } else { 40 };
    thread::scope(|scope| {
        let runs = LIMITS_PER_MINUTE.map(|limit| scope.spawn(move || rows(limit, minutes)));
        runs.into_iter().flat_map(|run| run.join().unwrap()).collect()
    })
}

fn rows(limit: usize, minutes: usize) -> [Row; 2] {
    let calls_per_minute = work_off_backlog(limit, minutes);
    let calls: usize = calls_per_minute.iter().sum();
    let served: usize = calls_per_minute.iter().map(|&calls| calls.min(limit)).sum();
    println!("  limit {limit}: {served} served of {calls} calls; by the minute {calls_per_minute:?}");
    let row = |what, part: usize, whole: usize| {
        let percent = 100.0 * part as f64 / whole as f64;
        Row::new(format!("At a store that allows {limit} calls a minute: {what}"), percent, "%")
    };
    [
        row("share of that limit put to use", served, limit * minutes),
        row("share of calls that it refuses", calls - served, calls),
    ]
}

/// Returns how many calls came in each of the store's windows, which begin with its first call.
fn work_off_backlog(limit: usize, minutes: usize) -> Vec<usize> {
    let world = World::new();
    world.configure(SETTINGS);
    // The backlog is twice what the store can serve, so that the daemon never runs out of work.
    world.import((1..=(2 * limit * minutes) as i64).map(|license| (license, license)));

    let windows = Arc::new(Mutex::new(Vec::new()));
    let (counts, first_call) = (windows.clone(), OnceLock::new());
    world.store.misbehave(move |call| {
        let minute = call.at.duration_since(*first_call.get_or_init(|| call.at)).as_secs() as usize;
        let mut counts = counts.lock().unwrap();
        counts.resize(minute + 1, 0);
        counts[minute] += 1;
        // `Retry-After` is in whole seconds, so the store asks for a whole window, however little of this one is left.
        (counts[minute] > limit).then(|| HttpResponse::TooManyRequests().insert_header(("Retry-After", "1")).finish())
    });

    let _daemon = world.serve();
    eventually("the store is called", || !windows.lock().unwrap().is_empty());
    sleep(Duration::from_secs(minutes as u64));
    let mut calls_per_minute = windows.lock().unwrap().clone();
    calls_per_minute.resize(minutes, 0);

    let count = |reason| world.sql(&format!("SELECT count(*) FROM entitled.entitlements WHERE reason = '{reason}'"));
    eventually("a call gives a verdict", || count("valid") != "0");
    assert_ne!(count("unverified"), "0", "the backlog ran out");
    calls_per_minute
}

//! From sending a webhook to an idle daemon until the view shows the store's new answer.

use crate::plan::{Plan, median};
use crate::report::Row;
use crate::rig::{Rig, deliveries::renewal, nginx::SEATS};
use crate::support::PATIENCE;
use std::thread::sleep;
use std::time::{Duration, Instant};

const REST: Duration = Duration::from_millis(30);
const POLL: Duration = Duration::from_micros(250);

pub fn measure(plan: Plan) -> Vec<Row> {
    let samples = plan.size(100);
    let rig = Rig::new();
    rig.fill_licenses(&["shop"], plan.size(10_000), SEATS - 1);
    rig.tidy();
    let daemon = rig.world.serve();
    let mut backend = rig.world.postgres.connect();
    backend.batch_execute("SET plan_cache_mode = force_generic_plan").unwrap();
    let seats = format!("SELECT entitlements ->> 'seats' = '{SEATS}' FROM entitled.entitlements WHERE id = $1");
    let seats = backend.prepare(&seats).unwrap();
    let mut updated = |license: u64| backend.query_one(&seats, &[&(license as i64)]).unwrap().get::<_, bool>(0);

    let mut licenses = 1..;
    let [milliseconds] = plan.medians(["median ms"], || {
        [median(licenses.by_ref().take(samples as usize).map(|license| {
            assert!(!updated(license), "license {license} changed before its webhook");
            sleep(REST);
            let began = Instant::now();
            assert_eq!(daemon.deliver("shop", &renewal(license)), 200);
            while !updated(license) {
                assert!(began.elapsed() < PATIENCE, "license {license} never changed");
                sleep(POLL);
            }
            began.elapsed().as_secs_f64() * 1e3
        }))]
    });
    vec![Row::new("Median time from a webhook's arrival to updated access, when idle", milliseconds, "ms")]
}

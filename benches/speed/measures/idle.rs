//! What a daemon with nothing to do costs, with one store and with a thousand.

use crate::plan::Plan;
use crate::report::{Row, number};
use crate::rig::{Rig, nginx::SEATS};
use crate::support::process::cpu_seconds;
use std::thread::sleep;
use std::time::{Duration, Instant};

const LICENSES_PER_STORE: u64 = 10;

pub fn measure(plan: Plan) -> Vec<Row> {
    let stores = plan.size(1000);
    let ([daemon_one, backends_one, queries_one, commits_one], [daemon, backends, queries, commits]) =
        (figures(plan, 1), figures(plan, stores));
    let row =
        |what, figure, unit| Row::new(format!("Idle with {} stores: {what}", number(stores as f64)), figure, unit);
    vec![
        row("CPU of the daemon and its backends", daemon + backends, "% of a core"),
        row("the daemon's CPU", daemon, "% of a core").beside("one store", daemon_one),
        row("its Postgres backends' CPU", backends, "% of a core").beside("one store", backends_one),
        row("statements", queries, "/s").beside("one store", queries_one),
        row("transactions", commits, "/s").beside("one store", commits_one),
    ]
}

fn figures(plan: Plan, stores: u64) -> [f64; 4] {
    println!("  stores: {stores}");
    let rig = Rig::with_settings("shared_preload_libraries = pg_stat_statements");
    let ids = Vec::from_iter((1..stores).map(|store| format!("shop-{store}")).chain(["shop".to_owned()]));
    rig.add_stores(ids.clone(), &rig.nginx.healthy_url);
    rig.fill_licenses(&ids, LICENSES_PER_STORE, SEATS);
    rig.world.sql("CREATE EXTENSION pg_stat_statements");
    rig.tidy();
    let daemon = rig.world.serve();
    assert_eq!(daemon.get("/v1/stores").to_string().matches(r#""store":"shop"#).count() as u64, stores);
    // Lets the work of starting pass.
    sleep(Duration::from_secs(plan.seconds().min(3)));

    let totals = || {
        let backends = rig.world.sql("SELECT pid FROM pg_stat_activity WHERE application_name = 'entitled'");
        assert!(!backends.is_empty(), "the daemon has no connection");
        let statements = |like| {
            rig.number(&format!(
                "SELECT coalesce(sum(calls), 0) FROM pg_stat_statements WHERE query ILIKE '{like}' AND query NOT LIKE '%pg_stat_%'"
            ))
        };
        let backends: f64 = backends.lines().map(|pid| cpu_seconds(pid.parse().unwrap())).sum();
        // Not from pg_stat_database, which an idle backend updates up to 10 s late.
        [100.0 * cpu_seconds(daemon.process.id()), 100.0 * backends, statements("%"), statements("BEGIN%")]
    };
    plan.medians(["daemon % of a core", "backends % of a core", "statements/s", "transactions/s"], || {
        let (before, began) = (totals(), Instant::now());
        sleep(Duration::from_secs(plan.seconds()));
        let after = totals();
        std::array::from_fn(|place| (after[place] - before[place]) / began.elapsed().as_secs_f64())
    })
}

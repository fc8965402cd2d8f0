//! An import's first checks, with plans that were made while the tables were empty, tiny or never analyzed.

use crate::plan::Plan;
use crate::report::Row;
use crate::rig::{Rig, tell_shop};
use std::time::{Duration, Instant};

/// How many licenses have been checked before, and whether the tables are analyzed then and after the import.
const STATES: [(&str, u64, bool); 3] =
    [("never analyzed", 0, false), ("analyzed while empty", 0, true), ("analyzed while tiny", 3, true)];

pub fn measure(plan: Plan) -> Vec<Row> {
    let licenses = plan.size(40_000);
    let rates = plan.medians(STATES.map(|(name, ..)| name), || {
        STATES.map(|(_, before, analyzed)| rate(licenses, before, analyzed))
    });
    let best = rates.into_iter().fold(0.0, f64::max);
    let rows = STATES.iter().zip(rates);
    Vec::from_iter(rows.map(|((name, ..), rate)| {
        Row::new(format!("An import's first checks, tables {name}"), rate, "/s").beside("the best of these", best)
    }))
}

fn rate(licenses: u64, before: u64, analyzed: bool) -> f64 {
    let rig = Rig::with_settings("autovacuum = off");
    let daemon = rig.world.serve();
    let import = |ids| {
        tell_shop(&daemon, "pause");
        rig.write_import(ids);
        rig.world.cli("license import licenses.csv");
    };
    let check = |count: u64| {
        tell_shop(&daemon, "resume");
        let began = Instant::now();
        while rig.number("SELECT head FROM entitled.change_feed") < count as f64 {
            assert!(began.elapsed() < 5 * crate::support::PATIENCE, "the checks never ended");
            std::thread::sleep(Duration::from_millis(50));
        }
        began.elapsed().as_secs_f64()
    };
    if before > 0 {
        import(1..=before);
        check(before);
    }
    import(before + 1..=before + licenses);
    rig.world.await_sql("SELECT count(*) FROM entitled.access WHERE review_at <= now()", "0");
    rig.world.sql(if analyzed { "ANALYZE; CHECKPOINT" } else { "CHECKPOINT" });
    licenses as f64 / check(before + licenses)
}

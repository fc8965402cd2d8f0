//! The same work on large tables and on a tenth of them.

use crate::plan::{Plan, milliseconds};
use crate::report::{Row, number};
use crate::rig::{Rig, deliveries::Deliveries, fill::PENDING, load::read, nginx::SEATS, tell_shop};
use std::time::Instant;

const FINISHED_PER_LICENSE: u64 = 10;

pub fn measure(plan: Plan) -> Vec<Row> {
    let licenses = plan.size(1_000_000);
    let (small, large) = (figures(plan, licenses / 10), figures(plan, licenses));
    let size = format!(
        "{} licenses, {} finished rows",
        number(licenses as f64),
        number((licenses * FINISHED_PER_LICENSE) as f64)
    );
    let kinds = [
        ("Acknowledgements", "/s"),
        ("Claims and checks", "/s"),
        ("Reads", "/s"),
        ("`status`", "ms"),
        ("`/metrics`", "ms"),
    ];
    Vec::from_iter(kinds.into_iter().zip(large).zip(small).map(|(((what, unit), large), small)| {
        Row::new(format!("{what} with {size}"), large, unit).beside("a tenth of that", small)
    }))
}

fn figures(plan: Plan, licenses: u64) -> [f64; 5] {
    let (rig, began, seconds) = (Rig::new(), Instant::now(), plan.seconds().min(3));
    rig.without_indexes(|| {
        rig.fill_licenses(&["shop"], licenses, SEATS);
        rig.fill_finished(licenses * FINISHED_PER_LICENSE, licenses);
    });
    rig.tidy();
    println!("  {} licenses, filled in {:.0?}", number(licenses as f64), began.elapsed());
    let daemon = rig.world.serve();

    let [reads, status, metrics] = plan.medians(["reads/s", "status ms", "metrics ms"], || {
        [
            read(&daemon, super::read::ACCOUNT, licenses / 2, seconds).rate(),
            milliseconds(|| assert!(rig.world.cli("status").contains("shop"))),
            milliseconds(|| assert!(daemon.metrics().contains(r#"entitled_backlog{store="shop"} 0"#))),
        ]
    });
    let [claims] = plan.medians(["claims/s"], || [rig.drain(&daemon, plan.size(20_000), licenses).rate]);
    // Last, because it leaves a backlog.
    tell_shop(&daemon, "pause");
    let mut deliveries = Deliveries::new("keep-alive", licenses);
    let [acknowledgements] =
        plan.medians(["acknowledgements/s"], || [deliveries.send(&rig, &daemon.webhooks, PENDING, seconds).rate()]);
    [acknowledgements, claims, reads, status, metrics]
}

//! The daemon's peak resident memory, with a new process for each figure.

use crate::report::{Row, number};
use crate::rig::{Rig, deliveries::Deliveries, fill::INBOX, nginx::SEATS};
use crate::support::process::peak_memory;
use crate::{plan::Plan, support::instance::Instance};
use std::{thread::sleep, time::Duration};

pub fn measure(plan: Plan) -> Vec<Row> {
    let (licenses, backlog, seconds) = (plan.size(100_000), plan.size(1_000_000), plan.seconds().min(3));
    let rig = Rig::new();
    rig.fill_licenses(&["shop"], licenses, SEATS);
    rig.tidy();
    let peak = |work: &mut dyn FnMut(&Instance)| {
        let mut daemon = rig.world.serve();
        work(&daemon);
        let peak = peak_memory(&daemon.process).expect("the daemon is running");
        assert!(daemon.stop().success());
        [peak]
    };
    let checking = |work: &mut dyn FnMut()| assert!(rig.nginx.calls_during(work) > 0, "no license was checked");
    let wait = || sleep(Duration::from_secs(seconds));

    let [idle] = plan.medians(["idle MiB"], || peak(&mut |_| wait()));
    let mut deliveries = Deliveries::new("keep-alive", licenses);
    let [loaded] = plan.medians(["full load MiB"], || {
        peak(&mut |daemon| checking(&mut || _ = deliveries.send(&rig, &daemon.webhooks, INBOX, seconds)))
    });

    // A license for each row, or coalescing would finish most of them with no call.
    rig.empty();
    rig.without_indexes(|| {
        rig.fill_licenses(&["shop"], backlog, SEATS);
        rig.fill_pending("shop", backlog, backlog);
    });
    rig.tidy();
    let [backlogged] = plan.medians(["backlog MiB"], || peak(&mut |_| checking(&mut || wait())));
    vec![
        Row::new("Memory when idle", idle, "MiB"),
        Row::new("Peak memory while receiving and checking at full load", loaded, "MiB"),
        Row::new(
            format!("Peak memory while checking, with {} events waiting", number(backlog as f64)),
            backlogged,
            "MiB",
        ),
    ]
}

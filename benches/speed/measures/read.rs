//! One entitlement by a random id: over HTTP, and straight from the view.

use crate::rig::load::{CONNECTIONS, pgbench, read_licenses};
use crate::rig::{Rig, nginx::SEATS};
use crate::{plan::Plan, report::Row};

pub fn measure(plan: Plan) -> Vec<Row> {
    let licenses = plan.size(100_000);
    let rig = Rig::new();
    rig.fill_licenses(&["shop"], licenses, SEATS);
    rig.tidy();
    assert_eq!(rig.count(&format!("entitled.entitlements WHERE entitled AND id <= {licenses}")), licenses);
    let daemon = rig.world.serve();

    let script = format!("\\set id random(1, {licenses})\nSELECT * FROM entitled.entitlements WHERE id = :id;\n");
    let view = |protocol| pgbench(&rig, &script, protocol, CONNECTIONS, plan.seconds()).rate;
    let [http, simple, prepared] = plan.medians(["entitled/s", "pgbench/s", "prepared/s"], || {
        [read_licenses(&daemon, licenses, plan.seconds()), view("simple"), view("prepared")]
    });
    let row = || Row::new("Entitlement reads over HTTP", http, "/s").at_least(0.5);
    vec![row().beside("pgbench", simple), row().beside("pgbench -M prepared", prepared)]
}

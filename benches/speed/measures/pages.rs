//! What a backend's own queries over the views cost Postgres, with thousands of webhooks open.

use crate::plan::Plan;
use crate::report::{Row, number};
use crate::rig::{Rig, nginx::SEATS};
use serde_json::Value;

pub fn measure(plan: Plan) -> Vec<Row> {
    let (rig, licenses) = (Rig::new(), plan.size(10_000));
    rig.fill_licenses(&["shop"], licenses, SEATS);
    rig.world
        .sql("CREATE TABLE users AS SELECT id, account FROM entitled.licenses; ALTER TABLE users ADD PRIMARY KEY (id)");
    // The inbox is analyzed while it is empty, as a healthy one nearly is.
    rig.tidy();
    rig.world.cli("store pause shop");
    let _daemon = rig.world.serve();
    rig.fill_pending("shop", licenses / 2, licenses);
    rig.await_webhooks_recorded();

    let pages = |query: &str| {
        let plan: Value = rig.world.sql(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}")).parse().unwrap();
        ["Shared Hit Blocks", "Shared Read Blocks"]
            .map(|kind| plan[0]["Plan"][kind].as_f64().unwrap())
            .iter()
            .sum::<f64>()
    };
    let scan = pages("SELECT * FROM entitled.entitlements") / licenses as f64;
    let join = pages("SELECT * FROM users JOIN entitled.accounts USING (account) WHERE users.id = 7");
    let licenses = number(licenses as f64);
    vec![
        Row::new("Pages read by a scan of `entitled.entitlements`", scan, "a license"),
        Row::new(format!("Pages read to join one row to `entitled.accounts`, of {licenses} licenses"), join, "pages"),
    ]
}

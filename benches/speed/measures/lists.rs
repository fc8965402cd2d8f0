//! Lists that match one row in ten thousand, and reports on a large backlog.

use crate::plan::{Plan, milliseconds};
use crate::report::{Row, number};
use crate::rig::{Rig, fill::INBOX, nginx::SEATS};
use crate::support::{visitor::Visitor, world::ADMIN_TOKEN};

const LICENSE_LISTS: [&str; 5] = ["entitled=false", "reason=denied", "reason=grace", "reason=override", "stale=true"];
const EVENT_LISTS: [&str; 4] = ["license_id=7", "subscription_id=7", "order_id=7", "license=7"];
const TICKETS: [&str; 6] = [
    "ccount",
    "mill",
    "Jo <Account-of.Miller@example.org>",
    "Order #777",
    "KEY-77-\nABCDEF",
    "Hello, my key KEY-77-ABCDEF has stopped working.",
];

pub fn measure(plan: Plan) -> Vec<Row> {
    let (rig, rows) = (Rig::new(), plan.size(1_000_000));
    rig.without_indexes(|| {
        rig.fill_licenses(&["shop"], rows, SEATS);
        rig.fill_finished(rows, rows);
    });
    rig.world.sql(
        "UPDATE entitled.access SET valid = false WHERE license % 10000 = 1;
         UPDATE entitled.access SET last_error = 'timeout' WHERE license % 10000 = 2;
         UPDATE entitled.access SET override_until = now() + '1 day' WHERE license % 10000 = 3;
         UPDATE entitled.licenses SET account = 'account-of.miller@example.org' WHERE id = 9",
    );
    rig.tidy();
    rig.world.cli("store pause shop");
    let daemon = rig.world.serve();
    let slowest = |section: &str, filters: &[&str]| {
        let time = |filter| {
            milliseconds(|| assert!(daemon.get(&format!("/v1/{section}?{filter}"))["data"][0].is_object(), "{filter}"))
        };
        filters.iter().map(time).fold(0.0, f64::max)
    };
    let [licenses, events] = plan.medians(["licenses ms", "events ms"], || {
        [slowest("licenses", &LICENSE_LISTS), slowest("events", &EVENT_LISTS)]
    });

    let visitor = Visitor::signed_in(&daemon, ADMIN_TOKEN);
    let search = |ticket: &str| {
        milliseconds(|| assert!(visitor.clone().act("/search", &[("text", ticket)]).contains("account-"), "{ticket}"))
    };
    let [search] = plan.medians(["search ms"], || [TICKETS.map(search).into_iter().fold(0.0, f64::max)]);

    rig.world.sql(&format!("TRUNCATE {INBOX}"));
    rig.fill_pending("shop", rows, rows);
    rig.await_webhooks_recorded();
    rig.tidy();
    let [status, metrics] = plan.medians(["status ms", "metrics ms"], || {
        [
            milliseconds(|| assert!(rig.world.cli("status").contains(&rows.to_string()))),
            milliseconds(|| assert!(daemon.metrics().contains(&format!(r#"entitled_backlog{{store="shop"}} {rows}"#)))),
        ]
    });
    let rows = number(rows as f64);
    vec![
        Row::new(format!("The slowest list by `entitled`, `reason` or `stale`, among {rows} licenses"), licenses, "ms"),
        Row::new(format!("The slowest list by license, subscription or order, among {rows} events"), events, "ms"),
        Row::new(format!("The slowest search in the dashboard, among {rows} licenses"), search, "ms"),
        Row::new(format!("Running `status` with {rows} unfinished events"), status, "ms"),
        Row::new(format!("Reading `/metrics` with {rows} unfinished events"), metrics, "ms"),
    ]
}

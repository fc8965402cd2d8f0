//! One account's history, among a million licenses.

use crate::plan::{Plan, milliseconds};
use crate::report::{Row, number};
use crate::rig::{Rig, nginx::SEATS};

const PAST_PERIODS: u64 = 3;

pub fn measure(plan: Plan) -> Vec<Row> {
    let (rig, licenses) = (Rig::new(), plan.size(1_000_000));
    rig.without_indexes(|| rig.fill_licenses(&["shop"], licenses, SEATS));
    rig.world.sql(&format!(
        "INSERT INTO entitled.periods (customer, began_at, ended_at, cause, licenses, entitlements, products)
         SELECT customer, began_at - age * interval '30 days', began_at - (age - 1) * interval '30 days', 'sweep',
             licenses, entitlements, products
         FROM generate_series(1, {PAST_PERIODS}) age, entitled.periods"
    ));
    rig.tidy();
    let daemon = rig.world.serve();
    let [slowest] = plan.medians(["history ms"], || {
        let time = |(query, periods): (&str, u64)| {
            milliseconds(|| {
                let page =
                    daemon.get(&format!("/v1/accounts/account-{}/history{query}", fastrand::u64(1..=licenses / 2)));
                assert_eq!(page["data"].as_array().unwrap().len() as u64, periods);
            })
        };
        [[("", PAST_PERIODS + 1), ("?at=45d", 1)].map(time).into_iter().fold(0.0, f64::max)]
    });
    vec![Row::new(format!("Reading one account's history, among {} licenses", number(licenses as f64)), slowest, "ms")]
}

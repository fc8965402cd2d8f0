//! A fleet of [`Checker`](super::checker::Checker)s in virtual time, against models of Postgres and a store.
//! `ENTITLED_SEEDS` says how many seeds to run, and `ENTITLED_SEED` the first.

mod database;
mod judge;
mod scenario;
mod world;

use std::env;

#[test]
fn every_license_that_is_owed_a_check_gets_one_in_time_and_the_rate_limit_holds() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (setting("ENTITLED_SEED", 1), setting("ENTITLED_SEEDS", 20));
    let (mut paid, mut closest) = (0, 0.0f64);
    for seed in first..first + count {
        let scenario = scenario::Scenario::draw(seed);
        let judge =
            std::panic::catch_unwind(|| world::run(&scenario)).unwrap_or_else(|_| panic!("seed {seed}: {scenario:#?}"));
        (paid, closest) = (paid + judge.paid, closest.max(judge.closest));
    }
    assert!(paid > 100 * count, "only {paid} checks were owed");
    println!("{count} seeds from {first}: {paid} owed checks made, the latest at {:.0}% of its bound", 100.0 * closest);
}

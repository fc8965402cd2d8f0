//! `license import` of a large file into empty tables.

use crate::plan::Plan;
use crate::report::{Row, number};
use crate::rig::Rig;
use crate::support::process::peak_memory;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The peak is gone once the process ends, so it is read until then.
const POLL: Duration = Duration::from_millis(10);

pub fn measure(plan: Plan) -> Vec<Row> {
    let licenses = plan.size(1_000_000);
    let rig = Rig::new();
    rig.write_import(1..=licenses);

    let [seconds, memory] = plan.medians(["seconds", "MiB"], || {
        rig.empty();
        rig.tidy();
        let (began, mut peak) = (Instant::now(), None);
        let mut command = rig.world.command();
        let mut import = command.args(["license", "import", "licenses.csv"]).stdout(Stdio::null()).spawn().unwrap();
        while import.try_wait().unwrap().is_none() {
            peak = peak_memory(&import).or(peak);
            sleep(POLL);
        }
        let seconds = began.elapsed().as_secs_f64();
        assert!(import.wait().unwrap().success());
        assert_eq!(rig.count("entitled.licenses WHERE license_id = subscription_id AND account IS NOT NULL"), licenses);
        [seconds, peak.expect("its memory was read")]
    });
    let what = format!("Importing {} licenses", number(licenses as f64));
    vec![Row::new(&what, seconds, "s"), Row::new(format!("{what}: peak memory"), memory, "MiB")]
}

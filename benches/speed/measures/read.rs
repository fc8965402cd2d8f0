//! The gate: a random account of two licenses, over HTTP and straight from the view.

use crate::plan::Plan;
use crate::report::{Row, number};
use crate::rig::load::{CONNECTIONS, pgbench, read};
use crate::rig::{Rig, nginx::SEATS};
use crate::support::{instance::Instance, process::Running};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

pub const ACCOUNT: &str = "/v1/accounts/account-";
const LISTS: [&str; 6] =
    ["entitled=false", "entitled=true", "reason=denied", "reason=grace_expired", "reason=override", "stale=true"];

/// Also returns how many accounts there are.
fn serve(plan: Plan) -> (Instance, Rig, u64) {
    let (rig, licenses) = (Rig::new(), plan.size(100_000));
    rig.fill_licenses(&["shop"], licenses, SEATS);
    rig.tidy();
    assert_eq!(rig.count("entitled.accounts WHERE entitled AND jsonb_array_length(entitlements) = 2"), licenses / 2);
    (rig.world.serve(), rig, licenses / 2)
}

pub fn measure(plan: Plan) -> Vec<Row> {
    let (daemon, rig, accounts) = serve(plan);
    let view = |select: &str| {
        let script = format!("\\set n random(1, {accounts})\nSELECT * FROM entitled.{select};\n");
        pgbench(&rig, &script, "prepared", CONNECTIONS, plan.seconds()).rate
    };
    let http = |path| read(&daemon, path, accounts, plan.seconds()).rate();
    let [by_account, accounts_view, by_id, licenses_view] =
        plan.medians(["by account/s", "view/s", "by id/s", "view/s"], || {
            [
                http(ACCOUNT),
                view("accounts WHERE account = 'account-' || :n"),
                http("/v1/licenses/"),
                view("entitlements WHERE id = :n"),
            ]
        });
    vec![
        Row::new("Reads by account over HTTP", by_account, "/s").beside("prepared pgbench", accounts_view),
        Row::new("Reads by license `id` over HTTP", by_id, "/s").beside("prepared pgbench", licenses_view),
    ]
}

/// It runs once, from the start of the import to its end.
pub fn under_pressure(plan: Plan) -> Vec<Row> {
    let ((daemon, rig, accounts), imported) = (serve(plan), plan.size(1_000_000));
    rig.world.cli("store pause shop");
    rig.write_import(2 * accounts + 1..=2 * accounts + imported);
    let mut import =
        Running(rig.world.command().args(["license", "import", "licenses.csv"]).stdout(Stdio::null()).spawn().unwrap());
    let (done, mut worst) = (AtomicBool::new(false), 0.0f64);
    thread::scope(|scope| {
        for list in LISTS {
            let (done, daemon) = (&done, &daemon);
            scope.spawn(move || {
                while !done.load(SeqCst) {
                    daemon.get(&format!("/v1/licenses?{list}"));
                }
            });
        }
        let reading = scope.spawn(|| {
            loop {
                let load = read(&daemon, ACCOUNT, accounts, 2 * plan.seconds());
                println!("  {} reads/s, p99 {} ms", number(load.rate()), number(load.p99_ms));
                worst = worst.max(load.p99_ms);
                if let Some(ended) = import.0.try_wait().unwrap() {
                    return assert!(ended.success());
                }
            }
        });
        let read = reading.join();
        done.store(true, SeqCst);
        read.unwrap();
    });
    let what = format!(
        "Reads by account during an import of {} and six lists: p99 of the worst 10 s",
        number(imported as f64)
    );
    vec![Row::new(what, worst, "ms")]
}

//! wrk and pgbench.

use super::Rig;
use crate::support::instance::Instance;
use crate::support::postgres::program;
use crate::support::process;
use crate::support::world::READ_TOKEN;
use serde::Deserialize;
use std::process::Command;

pub const CONNECTIONS: u64 = 64;

/// As `load.lua` prints it.
#[derive(Debug, Deserialize)]
pub struct Load {
    /// Requests built, which is a few more than were answered.
    pub taken: u64,
    pub answered: u64,
    pub p99_ms: f64,
    seconds: f64,
    errors: u64,
}

impl Load {
    pub fn rate(&self) -> f64 {
        self.answered as f64 / self.seconds
    }
}

pub fn wrk(address: &str, seconds: u64, script_arguments: &[&str]) -> Load {
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{seconds}s"), "--timeout", "10s"])
        .args(["-s", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/rig/load.lua")])
        .args([&format!("http://{address}"), "--"])
        .args(script_arguments);
    let output = process::output(&mut wrk);
    let load: Load = serde_json::from_str(output.lines().last().unwrap()).expect(&output);
    assert!(load.answered > 0 && load.errors == 0, "not every request succeeded:\n{output}");
    load
}

/// Reads paths that end in a random number from 1 to `last`.
pub fn read(daemon: &Instance, path: &str, last: u64, seconds: u64) -> Load {
    assert_eq!(daemon.get(&format!("{path}{last}"))["entitled"], true);
    wrk(&daemon.api, seconds, &["read", path, &last.to_string(), READ_TOKEN])
}

pub struct Transactions {
    pub count: u64,
    pub rate: f64,
}

pub fn pgbench(rig: &Rig, script: &str, protocol: &str, clients: u64, seconds: u64) -> Transactions {
    rig.world.write("pgbench.sql", script);
    let mut pgbench = Command::new(program("pgbench"));
    pgbench.args(["-n", "-j1", "-M", protocol, &format!("-c{clients}"), &format!("-T{seconds}"), "-f"]);
    let output = process::output(pgbench.arg(rig.world.path("pgbench.sql")).arg(rig.world.postgres.url()));
    let after = |label| output.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next()).expect(&output);
    Transactions { count: after("actually processed:").parse().unwrap(), rate: after("tps =").parse().unwrap() }
}

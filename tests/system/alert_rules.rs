//! Each Prometheus rule, run by `promtool` on series that must raise it and series that must not, and its lint of /metrics.

use crate::support::process::output;
use crate::support::world::{World, run};
use serde_json::json;
use std::collections::BTreeSet;
use std::process::Command;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");
const STORE_DOWN: (&str, &str) = (r#"entitled_problem{store="shop",kind="store_down"}"#, "1x20 2x15");

/// Each series with a value a minute, the minute to look at, and the alerts that are firing then.
type Case = (&'static [(&'static str, &'static str)], u32, &'static [&'static str]);

const CASES: &[Case] = &[
    (&[(r#"up{job="entitled"}"#, "0x30")], 5, &["EntitledInstanceDown"]),
    (&[(r#"up{job="entitled"}"#, "1 1 1 1 0 1")], 5, &[]),
    (&[(r#"entitled_problem{store="",kind="database"}"#, "2x30")], 5, &["EntitledCritical"]),
    (&[STORE_DOWN], 10, &[]),
    (&[STORE_DOWN], 18, &["EntitledWarning"]),
    (&[STORE_DOWN], 25, &["EntitledCritical"]),
];

#[test]
fn each_rule_fires_when_it_should() {
    output(Command::new("promtool").args(["check", "rules", "--lint=all", "--lint-fatal", RULES]));
    let rules = std::fs::read_to_string(RULES).unwrap();
    let names = BTreeSet::from_iter(rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")));
    assert_eq!(BTreeSet::from_iter(CASES.iter().flat_map(|(.., firing)| firing.iter().copied())), names);

    let tests = CASES.iter().map(|(series, minute, firing)| {
        let series = series.iter().map(|(series, values)| json!({"series": series, "values": values}));
        let firing = firing.iter().map(|name| json!({"labels": format!("{{alertname={name:?}}}"), "value": 1}));
        json!({"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": [{
            "expr": r#"count by (alertname) (ALERTS{alertstate="firing"})"#,
            "eval_time": format!("{minute}m"),
            "exp_samples": Vec::from_iter(firing),
        }]})
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &json!({"rule_files": [RULES], "tests": Vec::from_iter(tests)})).unwrap();
    output(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
}

#[test]
fn promtool_finds_no_fault_in_the_metrics() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.cli("store pause shop");
    let metrics = instance.metrics();
    let build = format!("entitled_build_info{{version=\"{}\"}} 1\n", env!("CARGO_PKG_VERSION"));
    assert!(metrics.contains(&build) && metrics.contains("entitled_problem{"), "{metrics}");
    run(Command::new("promtool").args(["check", "metrics"]), metrics).succeeded();
}

//! Each Prometheus rule, run by `promtool` on series that must raise it and series that must not.

use crate::support::process::output;
use serde_json::json;
use std::collections::BTreeSet;
use std::process::Command;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml");
const REJECTED: &str = r#"entitled_deliveries_total{store="shop",outcome="unauthorized"}"#;
const STORED: &str = r#"entitled_deliveries_total{store="shop",outcome="stored"}"#;
const OLD_BACKLOG: (&str, &str) = (r#"entitled_backlog_age_seconds{store="shop"}"#, "2000x30");
const RUNNING: (&str, &str) = (r#"entitled_breaker_open{store="shop"}"#, "0x30");

/// Each series with a value a minute, the minute to look at, and the alerts that are firing then.
type Case = (&'static [(&'static str, &'static str)], u32, &'static [&'static str]);

const CASES: &[Case] = &[
    (&[(r#"up{job="entitled"}"#, "0x30")], 5, &["EntitledInstanceDown"]),
    (&[(r#"up{job="entitled"}"#, "1 1 1 1 0 1")], 5, &[]),
    (&[("entitled_database_up", "0x30")], 5, &["EntitledDatabaseDown"]),
    (&[(r#"entitled_problem{store="shop",kind="store_down"}"#, "1x14 2x15")], 14, &[]),
    (&[(r#"entitled_problem{store="shop",kind="store_down"}"#, "1x14 2x15")], 20, &["EntitledStoreDown"]),
    (&[(r#"entitled_problem{store="",kind="feed_stopped"}"#, "2x30")], 5, &["EntitledCritical"]),
    (&[(r#"entitled_denials_unconfirmed{store="shop"}"#, "1x30")], 9, &["EntitledDenialsUnconfirmed"]),
    (&[(r#"entitled_loss_alarm{store="shop"}"#, "0 1400")], 1, &["EntitledManyLostAccess"]),
    (&[(r#"entitled_grace_ending_licenses{store="shop"}"#, "3x30")], 9, &["EntitledGraceEnding"]),
    (&[(r#"entitled_grace_expired_licenses{store="shop"}"#, "0 3")], 1, &["EntitledGraceEnded"]),
    (&[(r#"entitled_failed_unresolved{store="shop"}"#, "1x30")], 20, &["EntitledEventsFailed"]),
    (&[OLD_BACKLOG, RUNNING, (r#"entitled_paused{store="shop"}"#, "0x30")], 9, &["EntitledBacklogTooOld"]),
    (&[OLD_BACKLOG, RUNNING, (r#"entitled_paused{store="shop"}"#, "1x30")], 9, &[]),
    (&[(r#"entitled_paused{store="shop"}"#, "1x400")], 370, &["EntitledStorePaused"]),
    (&[(REJECTED, "0 2x30"), (STORED, "0x30")], 20, &["EntitledSignaturesRejected"]),
    (&[(REJECTED, "0 2x30"), (STORED, "0 1x30")], 20, &[]),
    (&[(r#"entitled_sweep_changes_total{store="shop"}"#, "0 6x30")], 20, &["EntitledWebhooksMissed"]),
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

//! The manual's own commands, run as they stand.

use crate::support::eventually;
use crate::support::manual::{blocks, examples};
use crate::support::postgres::program;
use crate::support::world::{World, key, run};
use serde_json::json;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

#[test]
fn the_integration_page_goes_from_a_pasted_key_to_a_revocation() {
    let world = World::new();
    world.store.set_record("WNW-7F3K-9Q2M-X8RD", json!({"status": "active", "entitlements": {"sso": true}}));
    world.store.set("WNW-AAAA-1111-AAAA", "active");
    world.store.set("WNW-BBBB-2222-BBBB", "expired");
    let instance = world.serve();
    let programs = [Path::new(env!("CARGO_BIN_EXE_entitled")), &program("psql")]
        .map(|program| program.parent().unwrap().display().to_string());

    let page = include_str!("../../docs/integration.md").replace("127.0.0.1:8081", &instance.api);
    let blocks = blocks(&page);
    let mut compared = 0;
    for (place, (_, commands)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
        if commands.contains("wait=30s") {
            world.store.set("WNW-7F3K-9Q2M-X8RD", "revoked");
            instance.notify("license.revoked", json!({"license_id": 42}));
        }
        if commands.contains("store_disagrees") {
            world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE verified_at IS NULL", "0");
        }
        // One shell session: each block sees the variables and functions of those before it.
        let script = format!(
            "set -aeo pipefail; touch session; source session\n{commands}\n{{ export -p; declare -f; }} > session"
        );
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &script])
            .current_dir(world.directory.path())
            .env_clear()
            .env("DATABASE", world.postgres.url());
        let printed =
            run(shell.env("PATH", format!("{}:{}", programs.join(":"), env::var("PATH").unwrap())), "").succeeded();
        if let Some(("text", shown)) = blocks.get(place + 1) {
            assert_eq!(printed, *shown, "{commands}");
            compared += 1;
        }
    }
    assert!(compared >= 6);

    let mut backend = world.postgres.connect();
    backend
        .batch_execute("SET ROLE backend; SELECT * FROM entitled.entitlements, entitled.changes, entitled.change_feed")
        .unwrap();
    for forbidden in [
        "SELECT license_key FROM entitled.licenses",
        "SELECT * FROM entitled.licenses_to_check",
        "DELETE FROM entitled.changes",
    ] {
        assert_eq!(
            backend.batch_execute(forbidden).unwrap_err().code(),
            Some(&postgres::error::SqlState::INSUFFICIENT_PRIVILEGE)
        );
    }
}

#[test]
fn the_configuration_pages_example_is_valid() {
    let world = World::new();
    let (_, example) = blocks(include_str!("../../docs/configuration.md"))
        .into_iter()
        .find(|(language, _)| *language == "toml")
        .unwrap();
    world.write("entitled.toml", example);
    world.configure(&format!("database.url = '{}'", world.postgres.url()));
    world.cli("migrate");
}

#[test]
fn the_wordpress_pages_answer_settings_are_valid() {
    let world = World::new();
    world.configure(examples(include_str!("../../docs/wordpress.md"), "Adjust the reading", "toml")[0]);
    world.cli("serve --check");
}

/// Runs of letters, digits and `_`.
fn words(text: &str, wanted: fn(&str) -> bool) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| wanted(word)).collect()
}

#[test]
fn every_message_id_is_in_the_catalog_and_the_manual() {
    let ids = |text| words(text, |word| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let sent = ids(include_str!("../../src/telemetry/journal.rs"));
    assert_eq!(sent.len(), 12);
    assert_eq!(ids(include_str!("../../systemd/entitled.catalog")), sent);
    assert_eq!(ids(include_str!("../../docs/monitoring.md")), sent);
}

#[test]
fn the_manual_names_every_metric_and_the_alert_rules_no_other() {
    let world = World::new();
    world.configure("checks.max_attempts = 1");
    let instance = world.serve_licenses(1);
    world.store.set(&key(1), "revoked");
    world.sweep_now();
    world.await_state(1, "f|denied");
    world.store.fail_with(502);
    instance.notify("license.renewed", json!({"license_id": 1}));
    eventually("an event fails", || instance.metrics().contains("entitled_events_failed_total"));

    let names = |text| words(text, |word| word.starts_with("entitled_"));
    let metrics = instance.metrics();
    let samples = metrics.lines().filter(|line| !line.starts_with('#') && !line.contains("_seconds_sum"));
    let samples = Vec::from_iter(samples).join("\n").replace("_seconds_bucket", "_seconds").replace("_count ", " ");
    assert_eq!(names(include_str!("../../docs/monitoring.md")), names(&samples));
    assert!(names(include_str!("../../packaging/alerts.yml")).is_subset(&names(&samples)));
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
            };
            let has_anchor = || {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", page.display());
        }
    }
}

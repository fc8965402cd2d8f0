//! The manual's own commands, run as they stand.

use crate::support::eventually;
use crate::support::manual::{Shell, blocks, examples};
use crate::support::store::Store;
use crate::support::world::{World, key};
use serde_json::json;
use std::collections::BTreeSet;
use std::{fs, path::Path};

#[test]
fn the_cutover_page_runs() {
    let world = World::new();
    world.store.set_record("WNW-AAAA-1111-AAAA", json!({"status": "active", "entitlements": {"sso": true}}));
    world.store.set("WNW-BBBB-2222-BBBB", "expired");
    let _instance = world.serve();
    let checked =
        |_: &str| world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE verified_at IS NULL", "0");
    assert!(Shell::new(&world).follow(include_str!("../../docs/cutover.md"), checked) >= 3);
}

#[test]
fn the_integration_page_goes_from_a_pasted_key_to_a_revocation() {
    let world = World::new();
    world.store.set_record(
        "WNW-7F3K-9Q2M-X8RD",
        json!({"status": "active", "entitlements": {"sso": true}, "activated": false, "license_id": 42}),
    );
    let instance = world.serve();
    let pages = [include_str!("../../docs/integration.md"), include_str!("../../docs/api.md")].concat();
    let page = pages.replace("```sh\nentitled dev", "```").replace("127.0.0.1:8081", &instance.api);
    let compared = Shell::new(&world).follow(&page, |commands| {
        if commands.contains("wait=30s") {
            world.store.set("WNW-7F3K-9Q2M-X8RD", "revoked");
            instance.notify("license.revoked", json!({"license_id": 42}));
        }
    });
    assert!(compared >= 5);

    let mut backend = world.postgres.connect();
    backend
        .batch_execute("SET ROLE backend; SELECT * FROM entitled.accounts, entitled.entitlements, entitled.changes, entitled.change_feed, entitled.account_history")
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

/// The tests of losses and of the packaged service run the other two.
#[test]
fn the_recipes_work() {
    let world = World::new();
    let record = |status, product| json!({"status": status, "product_id": product, "entitlements": {"seats": 5, "sso": product == 12}});
    let instance = world.serve();
    for (license, account, product) in [(1, "acme", 12), (2, "acme", 13), (3, "jo@old.example", 12)] {
        world.store.set_record(&key(license), record("active", product));
        let body = json!({"store": "shop", "license_key": key(license), "license_id": license, "account": account});
        instance.call("POST /v1/licenses?wait=60s", body);
    }
    let recipe = |heading, language| examples(include_str!("../../docs/recipes.md"), heading, language)[0];
    let shell = Shell::new(&world);
    shell.run(
        &examples(include_str!("../../docs/integration.md"), "Try it", "sh")[1]
            .replace("127.0.0.1:8081", &instance.api),
    );
    let run = |heading| shell.run(recipe(heading, "sh")).trim().to_owned();

    assert_eq!(run("Gate on a feature"), r#"{"sso":true,"seats":10}"#);

    world.configure(recipe("Sell several products", "toml"));
    instance.reload();
    world.await_state(2, "f|denied");
    assert_eq!(run("Sell several products"), r#"["12"]"#);

    run("Follow a changed e-mail address");
    assert_eq!(instance.get("/v1/accounts/jo@new.example")["entitled"], true);
    run("Erase a customer");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE detail LIKE '%jo@%'"), "0");

    world.store.set_record("WNW-NEW1-NEW2-NEW3", record("active", 12));
    assert_eq!(run("Replace a leaked key"), r#"{"id":1,"entitled":true,"new_key":null}"#);

    world.configure(recipe("Move to a new domain", "toml"));
    instance.reload();
    run("Move to a new domain");
    world.await_sql("SELECT client_domain FROM entitled.access WHERE license = 1", "app.new.example");

    let upgraded = json!({"status": "active", "product_id": 12, "entitlements": {"seats": 9}});
    world.store.set_record("WNW-NEW1-NEW2-NEW3", upgraded);
    assert_eq!(run("Add a \"refresh my plan\" button"), r#"{"entitled":true,"entitlements":[{"seats":9}]}"#);

    let unpaid = ["expired", "license_expired", "on-hold", "On_Hold", "past-due", "unpaid"];
    for status in unpaid.into_iter().chain(["revoked", "cancelled", "refunded", "chargeback"]) {
        world.store.set_record("WNW-NEW1-NEW2-NEW3", record(status, 12));
        assert_eq!(instance.call("POST /v1/licenses/1/check?wait=60s", json!(null)).1["store_status"], status);
        let expected = if unpaid.contains(&status) { r#"{"seats": 9}"# } else { "" };
        assert_eq!(world.sql(recipe("Give some days", "sql")), expected, "{status}");
    }
    run("Give some days");
    assert_eq!([world.state(1), world.state(2)], ["t|override", "f|denied"]);
}

#[test]
fn access_joins_to_a_table_in_the_backends_own_database() {
    let world = World::new();
    // The tests' own role `entitled` is a superuser, so `service` stands in for the one that `setup.sql` makes.
    world.sql("CREATE ROLE service LOGIN; CREATE ROLE root LOGIN IN ROLE service");
    world.sql("CREATE DATABASE app");
    let url = world.postgres.url().replace("///postgres?", "///app?");
    let mut app = postgres::Client::connect(&url, postgres::NoTls).unwrap();
    app.batch_execute("CREATE TABLE users AS SELECT unnest('{acme, nobody}'::text[]) AS email").unwrap();
    let steps = examples(include_str!("../../docs/deployment.md"), "Choose the database", "sql")[0];
    app.batch_execute(&steps.replace(" entitled;", " service;")).unwrap();
    world.configure(&format!("database.url = '{}'", url.replace("user=entitled", "user=service")));

    let instance = world.serve();
    world.store.set(&key(1), "active");
    instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": key(1), "account": "acme"}));
    let join = examples(include_str!("../../docs/recipes.md"), "Join access", "sql")[0].replace(';', " ORDER BY 1");
    let rows = app.query(&join, &[]).unwrap();
    let access = Vec::from_iter(rows.iter().map(|row| (row.get::<_, &str>(0), row.get::<_, bool>(1))));
    assert_eq!(access, [("acme", true), ("nobody", false)]);
}

#[test]
fn a_store_moves_to_a_new_address_and_nobody_loses_access() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.store.fail_with(301);
    world.sweep_now();
    world.await_down(true);
    let moved = Store::start();
    (1..=2).for_each(|license| moved.set(&key(license), "active"));

    let recipe = |language| examples(include_str!("../../docs/recipes.md"), "Follow a store", language)[0];
    let new_url = "https://new-shop.example/wp-json/woonoow/v1/licenses/validate";
    world.write("shop.pem", &moved.server.authority);
    world.configure(&recipe("toml").replace(new_url, &moved.server.validate_url));
    instance.reload();
    Shell::new(&world).run(recipe("sh"));
    (1..=2).for_each(|license| world.await_state(license, "t|valid"));
    world.await_published();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.changes WHERE after ->> 'entitled' = 'false'"), "0");

    moved.set(&key(1), "revoked");
    instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_state(1, "f|denied");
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
fn the_manual_lists_every_error_code() {
    let document: serde_json::Value = include_str!("../../docs/openapi.json").parse().unwrap();
    let codes = document["components"]["schemas"]["Code"]["enum"].as_array().unwrap();
    let listed = |code: &&serde_json::Value| {
        include_str!("../../docs/api.md").contains(&format!("`{}`", code.as_str().unwrap()))
    };
    assert_eq!(codes.iter().find(|code| !listed(code)), None);
}

#[test]
fn every_message_id_is_in_the_catalog_and_the_manual() {
    let ids = |text| words(text, |word| word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let sent = ids(include_str!("../../src/telemetry/journal.rs"));
    assert_eq!(sent.len(), 13);
    assert_eq!(ids(include_str!("../../systemd/entitled.catalog")), sent);
    assert_eq!(ids(include_str!("../../docs/metrics.md")), sent);
}

#[test]
fn the_manual_names_every_metric_and_the_alert_rules_no_other() {
    let world = World::new();
    world.configure("checks.max_attempts = 1");
    let instance = world.serve_licenses(1);
    world.store.set(&key(1), "revoked");
    world.sweep_now();
    world.await_state(1, "f|denied");
    instance.get("/v1/changes");
    world.store.fail_with(502);
    instance.notify("license.renewed", json!({"license_id": 1}));
    eventually("an event fails", || instance.metrics().contains("entitled_events_failed_total{store=\"shop\"} 1"));

    let names = |text| words(text, |word| word.starts_with("entitled_"));
    let metrics = instance.metrics();
    let samples = metrics.lines().filter(|line| !line.starts_with('#') && !line.contains("_seconds_sum"));
    let samples =
        Vec::from_iter(samples).join("\n").replace("_seconds_bucket", "_seconds").replace("_seconds_count", "_seconds");
    assert_eq!(names(include_str!("../../docs/metrics.md")), names(&samples));
    assert!(names(include_str!("../../packaging/alerts.yml")).is_subset(&names(&samples)));
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    for page in pages.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| root.join(name))) {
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

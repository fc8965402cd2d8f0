//! A store that is confidently wrong: the alarm, the way back in, and what an override gives.

use crate::support::manual::{Shell, examples};
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use serde_json::{Value, json};
use std::ops::RangeInclusive;

const OVERRIDDEN: &str =
    "SELECT count(*), min(license_id), max(license_id) FROM entitled.entitlements WHERE reason = 'override'";

fn set(world: &World, licenses: RangeInclusive<i64>, status: &str) {
    let entitlements = if status == "active" { json!({"seats": 5}) } else { json!([]) };
    licenses.for_each(|id| world.store.set_record(&key(id), json!({"status": status, "entitlements": entitlements})));
}

fn check_all(world: &World) {
    world.cli("license check --store shop --all");
    world.await_quiet();
}

/// A thousand at a time, so that only a stall runs out of patience.
fn await_checks_since(world: &World, since: &str) {
    for count in (1000..=8000).step_by(1000) {
        world.await_sql(
            &format!("SELECT count(*) >= {count} FROM entitled.entitlements WHERE verified_at > '{since}'"),
            "t",
        );
    }
}

fn alarm(world: &World) -> Value {
    world.json("status")["stores"][0]["loss_alarm"]["count"].take()
}

#[test]
fn the_manual_leads_from_a_cutover_through_a_mistaken_expiry_to_a_mended_store() {
    let world = World::new();
    world.configure("stores.shop.concurrency = 16");
    set(&world, 1..=7200, "active");
    set(&world, 7201..=8000, "expired");
    let instance = world.serve();
    let shell = Shell::new(&world);
    let rows = (1..=8000).map(|id| format!("{id},{},customer-{id}\n", key(id)));
    world.write("licenses.csv", format!("id,license_key,account\n{}", String::from_iter(rows)));

    let [_, import, review, end] = examples(include_str!("../../docs/cutover.md"), "Cut over", "sh")[..] else {
        panic!()
    };
    shell.run(import);
    await_checks_since(&world, "-infinity");
    world.cli("license override 8000 --for 7d --note goodwill");
    assert_eq!(shell.run(review).matches("expired").count(), 800);
    shell.run(end);
    assert_eq!(world.sql(OVERRIDDEN), "1|8000|8000", "support's override stays");
    world.cli("license override 8000 --clear");
    world.cli("status --nagios");

    set(&world, 1001..=2400, "expired");
    let swept_at = world.sql("SELECT now()");
    world.sweep_now();
    await_checks_since(&world, &swept_at);
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE NOT entitled", "2200");
    world.try_cli("status --nagios", "").failed(2, "1400 licenses have lost access");
    assert!(instance.metrics().contains("entitled_loss_alarm{store=\"shop\"} 1400"));
    assert!(instance.metrics().contains("entitled_licenses{store=\"shop\",reason=\"denied\"} 2200"));
    eventually("the losses are counted", || instance.metrics().contains("store=\"shop\",cause=\"sweep\"} 1400"));
    eventually("the journal says so", || !instance.logged("have lost access").is_empty());

    let page = include_str!("../../docs/troubleshooting.md");
    let [_, let_in, recheck, end] = examples(page, "Many customers have lost access", "sh")[..] else { panic!() };
    assert_eq!(shell.run(let_in), "Licenses that would be allowed for 3d: 1400\nLicenses allowed for 3d: 1400\n");
    assert_eq!(world.sql(&format!("{OVERRIDDEN} AND entitlements = '{{\"seats\": 5}}'")), "1400|1001|2400");
    world.try_cli("status --nagios", "").failed(1, "1400 licenses that it stopped honouring");

    set(&world, 1001..=2400, "active");
    let mended_at = world.sql("SELECT now()");
    shell.run(recheck);
    await_checks_since(&world, &mended_at);
    assert!(shell.run(end).starts_with("0 licenses."));
    let reasons = "SELECT reason, count(*) FROM entitled.entitlements GROUP BY 1 ORDER BY 1";
    assert_eq!(world.sql(reasons), "denied|800\nvalid|7200");
    world.await_quiet();
    world.cli("status --nagios");
    let [said] = &instance.logged("have lost access")[..] else { panic!("{}", instance.log()) };
    assert!(said["message"].as_str().unwrap().contains("\"expired\"") && said["message_id"].is_string());
}

#[test]
fn the_alarm_needs_twenty_and_its_share_and_lasts_until_they_are_back_or_acknowledged() {
    let world = World::new();
    world.configure("checks.loss_alarm = '25%'");
    world.import((1..=100).map(|license| (license, 0)));
    set(&world, 1..=100, "active");
    let instances = [world.serve_verified(), world.serve()];
    set(&world, 1..=25, "expired");
    check_all(&world);
    assert_eq!(alarm(&world), Value::Null);
    world.store.set(&key(26), "active");
    check_all(&world);
    assert_eq!(alarm(&world), 26, "losing all entitlements counts");
    let said = || instances.iter().map(|instance| instance.logged("have lost access").len()).sum::<usize>();
    eventually_eq(said, 1);

    world.sql("UPDATE entitled.access SET lost_at = lost_at - interval '1 day'; UPDATE entitled.stores SET losing_since = losing_since - interval '1 day'");
    set(&world, 1..=20, "active");
    check_all(&world);
    assert_eq!(alarm(&world), 6, "neither time nor some coming back ends it");
    assert!(world.cli("store acknowledge shop").contains("6 licenses"));
    assert_eq!(alarm(&world), Value::Null);

    set(&world, 27..=70, "revoked");
    check_all(&world);
    assert_eq!(alarm(&world), 44);
    eventually_eq(said, 2);
    let selection = json!({"store": "shop", "denied_since": "2h", "for": "1d", "note": "n", "dry_run": true});
    assert_eq!(instances[0].call("POST /v1/overrides", selection).1, json!({"count": 44}));
    assert_eq!(instances[0].call("POST /v1/stores/shop/check?reason=denied&dry_run=true", Value::Null).1["count"], 49);
    let misplaced = json!({"store": "shop", "reason": "denied", "for": "1d", "note": "n"});
    assert_eq!(instances[0].call("POST /v1/overrides?dry_run=true", misplaced).1["count"], 49);
    assert_eq!(instances[0].call("DELETE /v1/overrides?store=shop", json!({"dry_run": true})).0, 400);
    assert_eq!(world.sql(OVERRIDDEN), "0||");
    let status = world.cli("status");
    Shell::new(&world).run(status.split_once("let them back in: ").unwrap().1.lines().next().unwrap());
    assert_eq!((world.sql(OVERRIDDEN), alarm(&world)), ("44|27|70".into(), Value::Null));
    check_all(&world);
    world.cli("license override --store shop --clear");
    assert_eq!(alarm(&world), 44, "they were never back by a verdict");
    set(&world, 27..=70, "active");
    assert_eq!(instances[0].call("POST /v1/stores/shop/check?reason=denied", Value::Null).1["count"], 49);
    eventually_eq(|| alarm(&world), Value::Null);

    world.configure("checks.loss_alarm = 'off'");
    set(&world, 1..=100, "revoked");
    check_all(&world);
    assert_eq!(alarm(&world), Value::Null);
    world.configure("checks.loss_alarm = 5");
    world.try_cli("status", "").failed(78, "write it like \"5%\"");
}

#[test]
fn an_override_gives_the_last_valid_entitlements_or_those_named() {
    let world = World::new();
    world.try_cli("license add --license-id 8005 --account acme", key(1)).succeeded();
    set(&world, 1..=1, "active");
    let instance = world.serve_verified();
    let check = || instance.call("POST /v1/licenses/1/check?wait=60s", Value::Null).1;
    world.store.set_record(&key(1), json!({"status": "active", "entitlements": false}));
    assert_eq!(check()["entitlements"], json!({}));
    set(&world, 1..=1, "expired");
    let denied = check();
    assert_eq!([&denied["entitlements"], &denied["last_valid_entitlements"]], [&json!({}), &json!({"seats": 5})]);
    assert!(denied["denied_since"].is_string() && check()["denied_since"] == denied["denied_since"]);

    let printed = world.cli("license override 1 --for 1d --note goodwill");
    assert!(printed.contains("license 1 of shop, with license_id 8005 and account acme"), "{printed}");
    assert_eq!(check()["entitlements"], json!({"seats": 5}));
    world.cli("license override 1 --for 1d --note trial --entitlements {\"sso\":true}");
    world.try_cli("license override 1 --for 1d --note trial --entitlements 5", "").failed(65, "JSON object");
    set(&world, 1..=1, "active");
    let valid = check();
    assert_eq!(
        json!([valid["reason"], valid["entitlements"], valid["denied_since"]]),
        json!(["override", {"sso": true}, null])
    );
    let last = instance.get("/v1/changes")["data"].as_array().unwrap().last().unwrap().clone();
    assert_eq!(last["after"]["entitlements"], json!({"sso": true}));
    assert!(world.cli("license remove 1").contains("license_id 8005 and account acme"));
}

#[test]
fn an_imports_override_ends_at_the_first_valid_verdict() {
    let world = World::new();
    world.store.set(&key(1), "active");
    world.try_cli("license import --override-for 7d -", format!("key,id\n{},1\n", key(1))).succeeded();
    let instance = world.serve();
    world.await_state(1, "t|valid");
    world.store.set(&key(1), "revoked");
    instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_state(1, "f|denied");
}

#[test]
fn a_host_that_says_suspended_locks_nobody_out_and_a_wrong_domain_is_named() {
    let world = World::new();
    let _instance = world.serve_licenses(3);
    world.store.misbehave(|_| Some(actix_web::HttpResponse::Forbidden().json(json!({"status": "suspended"}))));
    world.cli("license check 1");
    eventually("status warns", || world.cli("status").contains("Check client_domain"));
    assert_eq!(world.state(1), "t|grace");
    world.try_cli("doctor", "").failed(1, "client_domain (app.example.com)");
}

#[test]
fn status_warns_of_a_valid_license_that_expired_long_ago() {
    let world = World::new();
    world.import([(1, 0)]);
    world.store.set_record(&key(1), json!({"status": "active", "expires_at": "2019-01-31"}));
    let _instance = world.serve_verified();
    assert_eq!(world.state(1), "t|valid");
    world.try_cli("status --nagios", "").failed(1, "1 license valid over 30 days past expiry");
}

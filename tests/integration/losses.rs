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
    world.await_published();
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

fn backdate_history(world: &World, time: &str) {
    world.sql(&format!(
        "UPDATE entitled.periods SET began_at = began_at - interval '{time}', ended_at = ended_at - interval '{time}',
             lost_at = lost_at - interval '{time}'"
    ));
}

/// Imports licenses 1 to `count`, each with an account of its own.
fn import_customers(world: &World, count: i64, options: &str) {
    let rows = String::from_iter((1..=count).map(|id| format!("{id},{},customer-{id}\n", key(id))));
    world.try_cli(&format!("license import {options}-"), format!("id,key,account\n{rows}")).succeeded();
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

    let page = include_str!("../../docs/cutover.md");
    let [_, import, review] = examples(page, "Cut over", "sh")[..] else { panic!() };
    let end = examples(page, "Deal with each denial", "sh").pop().unwrap();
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
    world.await_published();
    world.try_cli("status --nagios", "").failed(2, "1400 customers lost access");
    assert!(instance.metrics().contains("entitled_loss_alarm{store=\"shop\"} 1400"));
    assert!(instance.metrics().contains("entitled_licenses{store=\"shop\",reason=\"denied\"} 2200"));
    eventually("the losses are counted", || instance.metrics().contains("store=\"shop\",cause=\"sweep\"} 1400"));
    eventually("the journal says so", || !instance.logged("customers lost access").is_empty());

    let page = include_str!("../../docs/recipes.md");
    let [let_in, _, recheck, end] = examples(page, "Let everybody in", "sh")[..] else { panic!() };
    assert_eq!(shell.run(let_in), "Licenses that would be allowed for 3d: 1400\nLicenses allowed for 3d: 1400\n");
    assert_eq!(world.sql(&format!("{OVERRIDDEN} AND entitlements = '{{\"seats\": 5}}'")), "1400|1001|2400");
    world.await_published();
    world.try_cli("status --nagios", "").failed(1, "Only an override keeps 1400 customers in");

    set(&world, 1001..=2400, "active");
    shell.run(recheck);
    world.await_sql(OVERRIDDEN, "0||");
    let reasons = "SELECT reason, count(*) FROM entitled.entitlements GROUP BY 1 ORDER BY 1";
    assert_eq!(world.sql(reasons), "denied|800\nvalid|7200");
    world.await_quiet();
    world.cli("status --nagios");
    assert!(shell.run(end).starts_with("0 licenses."));
    let [said] = &instance.logged("customers lost access")[..] else { panic!("{}", instance.log()) };
    assert!(said["message"].as_str().unwrap().contains("\"expired\"") && said["message_id"].is_string());
}

#[test]
fn the_alarm_needs_its_share_and_lasts_until_they_are_back_or_acknowledged() {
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
    let said = || instances.iter().map(|instance| instance.logged("customers lost access").len()).sum::<usize>();
    eventually_eq(said, 1);

    // The alarm is moved first, because it would end if it saw no loss after its start.
    world.sql("UPDATE entitled.stores SET losing_since = losing_since - interval '1 day'");
    backdate_history(&world, "1 day");
    set(&world, 1..=20, "active");
    check_all(&world);
    assert_eq!(alarm(&world), 6, "neither time nor some coming back ends it");
    assert!(world.cli("store acknowledge shop").contains("6 customers"));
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
    world.await_published();
    assert_eq!((world.sql(OVERRIDDEN), alarm(&world)), ("44|27|70".into(), Value::Null));
    check_all(&world);
    world.cli("license override --store shop --clear");
    world.await_published();
    assert_eq!(alarm(&world), Value::Null, "what a person ends on purpose is no loss");
    set(&world, 27..=70, "active");
    assert_eq!(instances[0].call("POST /v1/stores/shop/check?reason=denied", Value::Null).1["count"], 49);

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

/// Valid licenses straight into the tables: one for each customer, and 24 more seats for the first.
fn fill(world: &World, customers: u64) {
    world.sql(&format!(
        "TRUNCATE entitled.licenses, entitled.access, entitled.periods RESTART IDENTITY;
         WITH made AS (
             INSERT INTO entitled.licenses (store, license_key, key_hash, account)
             SELECT 'shop', n, sha256(n::text::bytea), 'customer-' || CASE WHEN n > {customers} THEN 1 ELSE n END
             FROM generate_series(1, {customers} + 24) n RETURNING id
         )
         INSERT INTO entitled.access (license, store, valid, verified_at, grace, owed_since)
         SELECT id, 'shop', true, now(), '72h', now() + '1 day' FROM made;
         ANALYZE entitled.licenses, entitled.access"
    ));
}

/// Lets these hours pass, in which these customers lose access.
fn lose(world: &World, hours: u32, customers: impl IntoIterator<Item = u64>) -> Value {
    let accounts = Vec::from_iter(customers.into_iter().map(|number| format!("customer-{number}"))).join(",");
    backdate_history(world, &format!("{hours}h"));
    world.sql(&format!(
        "WITH denied AS (
             UPDATE entitled.access SET valid = false, store_status = 'expired'
             FROM entitled.licenses WHERE id = license AND account = ANY ('{{{accounts}}}') AND valid RETURNING account, id
         )
         INSERT INTO entitled.periods (customer, began_at, ended_at, lost_at, lost_in_store, licenses, entitlements, products)
         SELECT account, now() - interval '1 year', now(), now(), 'shop', array_agg(id), '[]', '{{}}' FROM denied GROUP BY 1"
    ));
    alarm(world)
}

#[test]
fn an_ordinary_month_is_quiet_and_a_stopped_renewal_job_is_not_in_a_store_of_any_size() {
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(1));
    world.serve().stop();
    for customers in [30, 1500, 50_000] {
        fill(&world, customers);
        assert_eq!(lose(&world, 0, [1]), Value::Null, "one customer with 25 seats");
        for day in 1..=30 {
            // About 8% leave in the month, and five times as many on the first as on other days.
            let chance = if day == 1 { 0.012 } else { 0.0024 };
            let leaving = (1..=customers).filter(|_| random.f64() < chance);
            assert_eq!(lose(&world, 24, Vec::from_iter(leaving)), Value::Null, "day {day} with {customers}");
        }
        // Each day a thirtieth are due for renewal. A small store loses too few that way, so it loses all in a day.
        let each = if customers == 30 { 5 } else { customers / 30 / 6 };
        let day = Vec::from_iter((0..6).map(|part| lose(&world, 4, part * each + 1..=(part + 1) * each)));
        assert!(day[5].is_u64(), "{customers}: {day:?}");
    }
    fill(&world, 5);
    let day = [lose(&world, 0, 1..=2), lose(&world, 8, [3]), lose(&world, 8, [4])];
    assert_eq!(day, [Value::Null, json!(3), json!(4)], "two or more are an alarm once they are half of all");
}

#[test]
fn an_override_brings_back_no_plan_that_the_customer_had_left() {
    let world = World::new();
    let instance = world.serve();
    let offer = |license: i64, status: &str, entitlements: Value| {
        world.store.set_record(&key(license), json!({"status": status, "entitlements": entitlements}));
        let account = if license == 1 { "solo" } else { "acme" };
        instance.call(
            "POST /v1/licenses?wait=60s",
            json!({"store": "shop", "license_key": key(license), "account": account}),
        );
        world.await_published();
    };
    let given = |account: &str| {
        let (status, reply) =
            instance.call(&format!("POST /v1/accounts/{account}/override"), json!({"for": "1d", "note": "goodwill"}));
        assert_eq!((status, &reply["count"]), (200, &json!(1)), "{reply}");
        let mut account = instance.get(&format!("/v1/accounts/{account}"));
        assert_eq!(account["entitled"], true);
        account["entitlements"].take()
    };
    offer(1, "active", json!({"plan": "pro"}));
    offer(1, "active", json!({}));
    offer(1, "expired", json!({}));
    assert!(!given("solo").to_string().contains("pro"));

    offer(2, "active", json!({"plan": "enterprise"}));
    offer(2, "expired", json!({}));
    offer(3, "active", json!({"plan": "basic"}));
    offer(4, "revoked", json!({"plan": "never"}));
    offer(3, "expired", json!({}));
    assert_eq!(given("acme"), json!([{"plan": "basic"}]));
}

#[test]
fn overrides_for_an_incident_end_one_by_one_as_the_store_gives_access_back() {
    let world = World::new();
    let _instance = world.serve_licenses(3);
    set(&world, 1..=3, "expired");
    check_all(&world);
    world.cli("license override --store shop --denied-since 1h --for 7d --note incident");
    set(&world, 1..=2, "active");
    check_all(&world);
    set(&world, 1..=1, "revoked");
    check_all(&world);
    assert_eq!([1, 2, 3].map(|license| world.state(license)), ["f|denied", "t|valid", "t|override"]);
    assert_eq!(world.json("license list --denied-since 1h")["data"].as_array().unwrap().len(), 1);
}

#[test]
fn letting_everybody_in_covers_an_outage_and_leaves_out_a_former_plan() {
    let world = World::new();
    set(&world, 1..=3, "active");
    let file = format!("id,key,account\n1,{},mover\n2,{},\n3,{},mover\n", key(1), key(2), key(3));
    world.try_cli("license import -", file).succeeded();
    let _instance = world.serve_verified();
    set(&world, 1..=2, "expired");
    check_all(&world);
    let steps = examples(include_str!("../../docs/recipes.md"), "Let everybody in", "sh");
    world.cli("store pause shop");
    steps[..2].iter().for_each(|step| drop(Shell::new(&world).run(step)));
    assert_eq!(world.sql(OVERRIDDEN), "2|2|3");
    set(&world, 2..=2, "active");
    Shell::new(&world).run(steps[2]);
    world.await_sql(OVERRIDDEN, "0||");
}

/// Of 100 customers, the last 50 are in by overrides that last a week, and the store denies them.
fn assert_told_before_and_after_overrides_run_out(world: &World) {
    let kinds = || world.try_cli("status --alerts", "").out;
    world.try_cli("status --nagios", "").failed(1, "Only an override keeps 50 customers in");
    world.sql("UPDATE entitled.access SET override_until = now() + '23h' WHERE override_until IS NOT NULL");
    assert_eq!(kinds(), "overrides_ending shop\n");
    world.sql("UPDATE entitled.access SET override_until = now() WHERE override_until IS NOT NULL");
    eventually_eq(|| alarm(world), 50);
    assert_eq!(kinds(), "loss_alarm shop\n");
    assert_eq!(world.json("license list --denied-since 1h")["data"].as_array().unwrap().len(), 50);
}

#[test]
fn customers_whom_only_an_imports_override_keeps_in_are_told_of_before_and_after_it_ends() {
    let world = World::new();
    set(&world, 1..=50, "active");
    set(&world, 51..=100, "expired");
    import_customers(&world, 100, "--override-for 7d ");
    let _instance = world.serve();
    world.await_idle();
    assert_told_before_and_after_overrides_run_out(&world);
}

#[test]
fn customers_whom_only_an_incidents_override_keeps_in_are_told_of_before_and_after_it_ends() {
    let world = World::new();
    set(&world, 1..=100, "active");
    import_customers(&world, 100, "");
    let _instance = world.serve_verified();
    set(&world, 1..=100, "revoked");
    check_all(&world);
    world.cli("license override --store shop --denied-since 1h --for 7d --note incident");
    set(&world, 1..=50, "active");
    set(&world, 51..=100, "expired");
    check_all(&world);
    assert_told_before_and_after_overrides_run_out(&world);
}

#[test]
fn one_customer_whom_support_lets_in_for_a_day_is_only_a_warning() {
    let world = World::new();
    world.try_cli("license add --account acme", key(1)).succeeded();
    let _instance = world.serve_verified();
    world.cli("account override acme --for 1d --note goodwill");
    world.try_cli("status --nagios", "").failed(1, "Only an override keeps 1 customer in");
}

#[test]
fn an_incidents_list_counts_its_losses_and_narrows_by_time_and_status() {
    let world = World::new();
    set(&world, 1..=400, "active");
    import_customers(&world, 400, "");
    let instance = world.serve_verified();
    for (licenses, status, hours) in
        [(1..=10, "cancelled", "11h"), (11..=20, "revoked", "9h"), (21..=320, "expired", "0h")]
    {
        set(&world, licenses, status);
        check_all(&world);
        backdate_history(&world, hours);
    }
    let by_status = |list: Value| {
        let mut counts = std::collections::BTreeMap::<String, i64>::new();
        for loss in list["losses"].as_array().unwrap() {
            *counts.entry(loss["store_status"].as_str().unwrap().into()).or_default() +=
                loss["licenses"].as_i64().unwrap();
        }
        json!(counts)
    };
    let all = instance.get("/v1/licenses?store=shop&denied_since=24h");
    assert_eq!(by_status(all), json!({"cancelled": 10, "revoked": 10, "expired": 300}));
    assert_eq!(by_status(world.json("license list --all --denied-since 10h")), json!({"revoked": 10, "expired": 300}));
    assert_eq!(
        by_status(world.json("license list --denied-since 24h --store-status expired")),
        json!({"expired": 300})
    );
    assert!(world.cli("license list --denied-since 24h").contains("When they were lost"));

    let narrowed = json!({"store": "shop", "denied_since": "24h", "store_status": "expired", "for": "1d", "note": "n"});
    assert_eq!(instance.call("POST /v1/overrides?dry_run=true", narrowed).1["count"], 300);
    world.cli("license override --store shop --denied-since 24h --store-status expired --for 3d --note incident");
    assert_eq!(world.sql(OVERRIDDEN), "300|21|320");
}

#[test]
fn an_acknowledgement_counts_customers() {
    let world = World::new();
    set(&world, 1..=18, "active");
    let rows = String::from_iter((1..=18).map(|id| format!("{},customer-{}\n", key(id), id % 6)));
    world.try_cli("license import -", format!("key,account\n{rows}")).succeeded();
    let _instance = world.serve_verified();
    world.await_published();
    // Each customer loses two licenses first, which is no loss yet. The alarm's list has those licenses all the same.
    for denied in [1..=12, 13..=18] {
        set(&world, denied, "expired");
        check_all(&world);
    }
    assert_eq!(world.json("status")["stores"][0]["loss_alarm"]["licenses"], 18);
    assert!(world.cli("store acknowledge shop").contains("the loss of 6 customers"));
}

#[test]
fn an_imports_features_outlast_a_store_that_gives_none_and_come_back_with_the_alarms_remedy() {
    let world = World::new();
    world.store.set(&key(1), "active");
    world.store.set(&key(2), "expired");
    set(&world, 4..=4, "active");
    world.store.fail_key(&key(3), 403);
    let rows = String::from_iter((1..=4).map(|id| format!("{},customer-{id},[{id}]\n", key(id))));
    world.try_cli("license import --override-for 7d -", format!("key,account,entitlements\n{rows}")).succeeded();
    let _instance = world.serve();
    world.await_sql("SELECT count(verified_at), count(last_error) FROM entitled.access", "3|1");
    let given = || world.sql("SELECT string_agg(entitlements::text, ' ' ORDER BY account) FROM entitled.accounts");
    let with_features = r#"[[1]] [[2]] [[3]] [{"seats": 5}]"#;
    assert_eq!(given(), with_features);
    world.try_cli("status --nagios", "").failed(1, "Only an override keeps 3 customers in");

    world.sql("UPDATE entitled.access SET override_until = now() WHERE override_until IS NOT NULL");
    eventually_eq(|| alarm(&world), 3);
    world.cli("license override --store shop --denied-since 1h --for 3d --note incident");
    assert_eq!(given(), with_features);

    world.cli("account override customer-2 --for 90d --note support");
    world.cli("license override --store shop --reason override --for 14d --note incident");
    world.cli("license override --store shop --clear --note incident");
    assert_eq!(world.sql("SELECT account FROM entitled.entitlements WHERE reason = 'override'"), "customer-2");
}

//! A store that entitled has never seen: its products, its words, and the shape of its answer.

use crate::support::eventually;
use crate::support::world::{World, key};
use actix_web::HttpResponse;
use serde_json::json;

#[test]
fn status_names_the_products_and_its_line_takes_effect_on_reload() {
    let world = World::new();
    world.import((1..=4).map(|license| (license, 0)));
    for (license, product) in [(1, json!(12)), (2, json!("12")), (3, json!("Pro")), (4, json!(99))] {
        world.store.set_record(&key(license), json!({"status": "active", "product_id": product}));
    }
    let instance = world.serve_verified();
    let status = world.cli("status");
    assert!(
        status.contains("12 (2), 99 (1), Pro (1)") && status.contains(r#"products = ["12", "99", "Pro"]"#),
        "{status}"
    );
    let view = "SELECT string_agg(product || ' ' || store_status, ', ' ORDER BY id) FROM entitled.entitlements";

    world.configure("stores.shop.products = [12, 'pro']");
    instance.reload();
    world.await_sql(view, "12 active, 12 active, Pro active, 99 other_product");
    assert_eq!((world.state(4).as_str(), world.store.keys_asked()), ("f|denied", vec![key(4)]));
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));

    world.store.set_record("THEIRS", json!({"status": "inactive", "product_id": 99}));
    let reply =
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": "THEIRS", "activate": true})).1;
    assert_eq!([&reply["store_status"], &reply["activation"]["outcome"]], ["other_product", "not_needed"]);

    world.store.set(&key(1), "active");
    world.cli("license check 1");
    world.await_sql("SELECT last_error LIKE 'no product%', valid FROM entitled.access WHERE license = 1", "t|t");

    world.configure("stores.shop.products = 'all'");
    instance.reload();
    world.await_state(4, "t|valid");
}

#[test]
fn the_stores_words_reach_the_api_and_the_view_without_the_key() {
    let world = World::new();
    let instance = world.serve();
    world.store.misbehave(|call| {
        let message = format!("Renew {}\n<b>now</b>{}", call.key.replace('-', ""), "!".repeat(900));
        Some(HttpResponse::Ok().json(json!({"valid": false, "error": "license_expired", "message": message})))
    });
    let reply = instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key(1), "activate": true})).1;
    let message = reply["store_message"].as_str().unwrap();
    assert!(message.starts_with("Renew [scrubbed] <b>now</b>!") && message.len() <= 500, "{message}");
    assert_eq!(world.sql("SELECT store_message FROM entitled.entitlements"), message);
    assert_eq!((&reply["activation"]["outcome"], world.store.calls().len()), (&json!("not_needed"), 1));
}

#[test]
fn the_table_that_a_probe_proposes_can_be_pasted() {
    let world = World::new();
    world.store.misbehave(|_| {
        let license = json!({"state": "enabled", "valid_until": "2099-01-31", "features": {"sso": true}});
        Some(HttpResponse::Ok().json(json!({"success": true, "data": license})))
    });
    world.import([(1, 0)]);
    let instance = world.serve();
    world.await_down(true);

    let probed = world.try_cli("store probe shop", "");
    probed.failed(1, "With them, the answer reads");
    let table = &probed.out[probed.out.find("[stores.shop.answer]").unwrap()..probed.out.find("With them").unwrap()];
    world.write("entitled.toml", std::fs::read_to_string(world.path("entitled.toml")).unwrap() + table);
    instance.reload();
    world.await_sql(
        "SELECT reason, expires_at::date, entitlements FROM entitled.entitlements",
        r#"valid|2099-01-31|{"sso": true}"#,
    );
    assert!(!world.cli("store probe shop").contains("[stores."));
}

#[test]
fn a_probe_proposes_no_settings_that_give_no_verdict() {
    let world = World::new();
    world.store.misbehave(|_| {
        let block = json!({"title": "Error 1020: Access denied", "status": 403, "error_code": 1020});
        Some(HttpResponse::Forbidden().json(block))
    });
    let probed = world.try_cli("store probe shop", "");
    probed.failed(1, "firewall");
    assert!(!probed.out.contains("[stores."), "{}", probed.out);
}

#[test]
fn doctor_says_when_no_key_has_ever_been_valid_and_shows_the_answer() {
    let world = World::new();
    world.store.misbehave(|_| {
        Some(HttpResponse::BadRequest().json(json!({"valid": false, "message": "Missing required parameters."})))
    });
    let says_so = || {
        let report = world.try_cli("doctor", "").out;
        report.contains("no key has ever been valid") && report.contains("Missing required parameters.")
    };
    assert!(says_so());
    let _instance = world.serve_licenses(1);
    assert!(says_so());

    world.store.behave();
    eventually("the warning goes", || !says_so());
}

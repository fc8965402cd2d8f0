//! A license keeps the identity that works, whoever asks for another.

use crate::support::eventually;
use crate::support::world::{World, key};
use actix_web::HttpResponse;
use serde_json::json;

/// Only `KEY-NEW` is activated for any other domain than `app.example.com`.
fn refuse_other_domains(world: &World) {
    world.store.misbehave(|call| {
        let is_activated = (call.body["domain"] == "app.example.com") != (call.key == "KEY-NEW");
        (!is_activated).then(|| HttpResponse::NotFound().json(json!({"code": "domain_not_activated"})))
    });
}

#[test]
fn a_new_domain_in_the_settings_locks_nobody_out_and_status_says_what_to_do() {
    let world = World::new();
    let instance = world.serve_licenses(5);
    refuse_other_domains(&world);
    world.store.set("KEY-NEW", "active");
    world.store.set(&key(5), "revoked");
    world.configure("stores.shop.client_domain = 'new.example.com'");
    instance.reload();
    assert_eq!(
        instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": "KEY-NEW"})).1["entitled"],
        true
    );

    let advice = "for 4 licenses, and calls them valid only with client_domain \"app.example.com\"";
    eventually("status says so", || world.cli("status").contains(advice));
    world.await_state(5, "f|denied");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'valid'"), "5");

    world.store.behave();
    world.cli("license check --store shop --all");
    world.await_sql("SELECT count(*) FROM entitled.access WHERE valid AND client_domain = 'new.example.com'", "5");
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));
}

#[test]
fn a_domain_that_a_registration_or_an_import_asks_for_takes_no_access() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    refuse_other_domains(&world);

    let given = json!({"store": "shop", "license_key": key(1), "client_domain": "other.example"});
    let (status, license) = instance.call("POST /v1/licenses?wait=60s", given);
    assert_eq!(json!([status, license["reason"], license["identity_refused"]]), json!([200, "valid", true]));
    assert_eq!(world.json("license show 1")["client_domain"], "app.example.com");

    world.try_cli("license import -", format!("key,client_domain\n{},App.Example.com\n", key(2))).succeeded();
    world.await_sql("SELECT count(*) FROM entitled.audit WHERE action = 'identity_refused'", "2");
    world.await_quiet();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.change_log WHERE after -> 'entitled' = 'false'"), "0");
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"), "the settings are not at fault");
}

#[test]
fn a_key_that_was_never_valid_is_asked_about_as_soon_as_the_domain_is_corrected() {
    let world = World::new();
    world.configure("stores.shop.client_domain = 'wrong.example'");
    refuse_other_domains(&world);
    let instance = world.serve_licenses(1);
    assert_eq!(world.state(1), "f|denied");

    world.configure("stores.shop.client_domain = 'app.example.com'");
    instance.reload();
    world.await_state(1, "t|valid");
}

#[test]
fn a_store_that_has_moved_first_is_found_again_under_the_new_domain() {
    let world = World::new();
    let instance = world.serve_licenses(4);
    world.store.misbehave(|call| match (call.body["domain"] == "new.example.com", call.key == key(4)) {
        (true, true) => Some(HttpResponse::BadGateway().finish()),
        (true, false) => None,
        _ => Some(HttpResponse::NotFound().json(json!({"code": "domain_not_activated"}))),
    });
    world.cli("license check 1");
    world.await_down(true);
    world.configure("stores.shop.client_domain = 'new.example.com'");
    instance.reload();
    world.await_sql("SELECT count(*) FROM entitled.access WHERE valid AND client_domain = 'new.example.com'", "3");
    world.cli("license check 4");
    world.await_sql("SELECT last_error LIKE 'server error%' FROM entitled.access WHERE license = 4", "t");
    assert_eq!(world.state(4), "t|grace");
}

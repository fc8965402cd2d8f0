//! `"activate": true` never wastes one of a license's activations.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use actix_web::HttpResponse;
use serde_json::{Value, json};
use std::thread;

fn paste(instance: &Instance, key: &str, mut more: Value) -> Value {
    (more["store"], more["license_key"], more["activate"]) = (json!("shop"), json!(key), json!(true));
    instance.call("POST /v1/licenses", more).1
}

fn outcome(reply: &Value) -> Value {
    json!([reply["entitled"], reply["activation"]["outcome"]])
}

fn activations(world: &World) -> Vec<Value> {
    world.store.calls().into_iter().filter(|call| call.activates).map(|call| call.body).collect()
}

#[test]
fn repeats_at_once_on_two_instances_activate_once_with_the_licenses_own_identity() {
    let world = World::new();
    world.store.set_record(&key(1), json!({"status": "active", "activated": false}));
    let instances = [world.serve(), world.serve()];
    let replies = thread::scope(|scope| {
        let paste = |instance| move || paste(instance, &key(1), json!({"client_domain": "acme.example"}));
        [0, 1, 0, 1, 0, 1].map(|n| scope.spawn(paste(&instances[n]))).map(|pasting| pasting.join().unwrap())
    });
    assert!(replies.iter().all(|reply| reply["entitled"] == true), "{replies:?}");
    let sent = json!({"license_key": key(1), "domain": "acme.example", "installation_id": "install-1"});
    assert_eq!(activations(&world), [sent]);
}

#[test]
fn only_an_answer_that_an_activation_could_change_leads_to_one() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.store.set(&key(2), "expired");
    assert_eq!(outcome(&paste(&instance, &key(1), json!({}))), json!([true, "not_needed"]));
    assert_eq!(outcome(&paste(&instance, &key(2), json!({}))), json!([false, "not_needed"]));
    world.import([(3, 0)]);
    world.await_state(3, "t|valid");
    world.store.misbehave(|_| Some(HttpResponse::NotFound().json(json!({"code": "invalid_license"}))));
    let given = json!({"store": "shop", "license_key": key(1), "activate": true});
    let (status, unconfirmed) = instance.call("POST /v1/licenses?wait=500ms", given);
    assert_eq!((status, outcome(&unconfirmed), activations(&world).len()), (202, json!([true, "not_tried"]), 0));

    world.store.misbehave(|call| {
        let refusal = json!({"success": false, "status": "active", "message": format!("No seat for {}.", call.key)});
        call.key.starts_with("FULL").then(|| HttpResponse::Ok().json(refusal))
    });
    for customer in 0..8 {
        let reply = paste(&instance, &format!("FULL-KEY-{customer}"), json!({}));
        assert_eq!(
            json!([outcome(&reply), reply["activation"]["message"]]),
            json!([[false, "refused"], "No seat for [scrubbed]."])
        );
    }
    assert!(instance.logged("is down").is_empty());
}

#[test]
fn a_paused_key_is_denied_and_not_sent_for_activation() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    for (license, answer) in [(1, json!({"status": "paused"})), (2, json!({"valid": false, "status": "paused"}))] {
        world.store.misbehave(move |call| (call.key == key(license)).then(|| HttpResponse::Ok().json(&answer)));
        world.cli(&format!("license check {license}"));
        world.await_state(license, "f|denied");
        let reply = paste(&instance, &key(license), json!({}));
        assert_eq!(json!([outcome(&reply), reply["store_status"]]), json!([[false, "not_needed"], "paused"]));
    }
    assert_eq!(activations(&world).len(), 0);
}

#[test]
fn an_approval_is_passed_through_and_its_token_taken_afterwards() {
    let world = World::new();
    world.store.set_record(&key(1), json!({"status": "active", "activated": false}));
    world.store.misbehave(|call| {
        let approval = json!({"success": false, "oauth_required": true, "oauth_redirect": "https://shop.example/c?s=1", "state": "1"});
        (call.activates && call.body["activation_token"] != "approved").then(|| HttpResponse::Ok().json(approval))
    });
    let instance = world.serve();
    let reply = paste(&instance, &key(1), json!({}));
    assert_eq!(
        json!([outcome(&reply), reply["activation"]["oauth_redirect"]]),
        json!([[false, "oauth_required"], "https://shop.example/c?s=1"])
    );
    assert_eq!(
        outcome(&paste(&instance, &key(1), json!({"activation_token": "approved"}))),
        json!([true, "activated"])
    );
}

#[test]
fn an_unclear_outcome_is_not_retried_and_a_success_grants_nothing_and_is_not_repeated() {
    let world = World::new();
    world.store.set(&key(1), "inactive");
    world.store.misbehave(|call| call.activates.then(|| HttpResponse::GatewayTimeout().finish()));
    let instance = world.serve();
    assert_eq!(outcome(&paste(&instance, &key(1), json!({}))), json!([false, "unclear"]));
    world.cli("license check 1 --wait 60s");
    assert_eq!(activations(&world).len(), 1);

    world.store.behave();
    for _ in 0..2 {
        assert_eq!(outcome(&paste(&instance, &key(1), json!({}))), json!([false, "activated"]));
    }
    assert_eq!(activations(&world).len(), 2);
}

//! An activation that was asked for is made once, whatever comes between, and none is wasted.

use crate::support::eventually;
use crate::support::instance::Instance;
use crate::support::replies::Reply;
use crate::support::world::{ADMIN_TOKEN, World, key};
use actix_web::HttpResponse;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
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
    assert!(world.cli("status").contains("an activation that got no clear answer: 1 license."));

    world.store.behave();
    for _ in 0..2 {
        assert_eq!(outcome(&paste(&instance, &key(1), json!({}))), json!([false, "activated"]));
    }
    assert_eq!(activations(&world).len(), 2);
}

fn inactive() -> Value {
    json!({"status": "active", "activated": false})
}

fn stored_outcome(instance: &Instance, id: i64) -> Value {
    outcome(&instance.get(&format!("/v1/licenses/{id}")))
}

#[test]
fn a_forced_check_makes_its_activation_while_the_store_is_marked_down() {
    let world = World::new();
    world.store.set_record(&key(1), inactive());
    let instance = world.serve();
    instance.call("POST /v1/licenses?wait=30s", json!({"store": "shop", "license_key": key(1)}));
    world.await_quiet();
    world.sql("UPDATE entitled.stores SET down_since = now(), probe_at = now() + '1h'");
    world.store.forget_calls();

    instance.call("POST /v1/licenses/1/check?force=true&activate=true", json!(null));
    eventually("it is activated", || stored_outcome(&instance, 1) == json!([true, "activated"]));
    assert_eq!(Vec::from_iter(world.store.calls().iter().map(|call| call.activates)), [false, true, false]);
}

#[test]
fn one_fault_or_one_throttled_activation_loses_no_activation() {
    for (status, hits_the_activation) in [(502, false), (429, true)] {
        let world = World::new();
        let instance = world.serve_licenses(2);
        world.store.set_record(&key(3), inactive());
        let has_failed = AtomicBool::new(false);
        world.store.misbehave(move |call| {
            let fails = call.key == key(3) && call.activates == hits_the_activation && !has_failed.swap(true, SeqCst);
            fails.then(|| HttpResponse::new(status.try_into().unwrap()))
        });
        assert_eq!(outcome(&paste(&instance, &key(3), json!({}))), json!([true, "activated"]));
        assert_eq!(activations(&world).len(), 1 + usize::from(hits_the_activation));
    }
}

#[test]
fn a_request_gets_202_while_the_store_is_paused_or_down_and_its_activation_outlasts_a_restart() {
    for is_paused in [true, false] {
        let world = World::new();
        let mut instance = world.serve_licenses(2);
        world.store.set_record(&key(3), inactive());
        if is_paused {
            world.cli("store pause shop");
        } else {
            world.store.fail_with(502);
            world.cli("license check 1");
            world.await_down(true);
        }
        // The client gives up sooner than a request that waited would return.
        let request = instance.request("POST /v1/licenses?wait=60s").timeout(crate::support::PATIENCE / 2);
        let body = json!({"store": "shop", "license_key": key(3), "account": "acme", "activate": true});
        let (status, reply) = request.bearer_auth(ADMIN_TOKEN).json(&body).reply();
        assert_eq!((status, outcome(&reply)), (202, json!([false, "not_tried"])));

        instance.stop();
        world.store.behave();
        world.cli("store resume shop");
        let instance = world.serve();
        eventually("it is activated", || stored_outcome(&instance, 3) == json!([true, "activated"]));
        let changes = instance.get("/v1/changes?account=acme")["data"].take();
        assert_eq!((changes.as_array().unwrap().len(), &changes[0]["account_event"]), (1, &json!("gained")));
        assert_eq!(activations(&world).len(), 1);
    }
}

#[test]
fn an_import_a_selection_and_the_command_line_activate_the_keys_that_need_it() {
    let world = World::new();
    let _instance = world.serve();
    let import = |options: &str, licenses: std::ops::RangeInclusive<i64>| {
        licenses.clone().for_each(|license| match license % 5 {
            0 => world.store.set_record(&key(license), inactive()),
            1 => world.store.set(&key(license), "expired"),
            _ => world.store.set(&key(license), "active"),
        });
        let keys = String::from_iter(licenses.map(|license| key(license) + "\n"));
        let printed = world.try_cli(&format!("license import {options}-"), format!("key\n{keys}")).succeeded();
        world.await_idle();
        printed
    };
    let counts = || (activations(&world).len(), world.sql("SELECT count(*) FROM entitled.entitlements WHERE entitled"));
    assert!(import("--activate --dry-run ", 1..=50).contains("if the store shows the need: 50"));
    import("--activate ", 1..=50);
    assert_eq!(counts(), (10, "40".into()));

    import("", 51..=100);
    let check = "license check --store shop --store-status domain_not_activated --activate";
    assert!(world.cli(&format!("{check} --dry-run")).starts_with("Would queue checks of 10 licenses"));
    world.await_idle();
    assert_eq!(counts(), (10, "70".into()));
    world.cli(check);
    world.await_idle();
    assert_eq!(counts(), (20, "80".into()));

    import("", 105..=105);
    assert!(import("--activate ", 101..=105).contains("4 new, 0 updated, 1 unchanged"));
    assert_eq!(counts(), (21, "84".into()));
    world.store.set_record("LAST-KEY", inactive());
    assert!(
        world.try_cli("license add --activate --wait 60s", "LAST-KEY").succeeded().contains("Activation: activated")
    );
}

#[test]
fn a_token_and_an_approval_are_not_kept() {
    let world = World::new();
    world.store.set_record(&key(1), inactive());
    let approval = json!({"success": false, "oauth_redirect": format!("https://shop.example/c?key={}", key(1))});
    world.store.misbehave(move |call| call.activates.then(|| HttpResponse::Ok().json(&approval)));
    let instance = world.serve();
    let body = json!({"store": "shop", "license_key": key(1), "activate": true, "activation_token": "old-token"});
    assert_eq!(instance.call("POST /v1/licenses?wait=0s", body).0, 202);
    eventually("the store asks for approval", || stored_outcome(&instance, 1) == json!([false, "oauth_required"]));
    assert_eq!(instance.get("/v1/licenses/1")["activation"]["oauth_redirect"], Value::Null);
    assert_eq!(activations(&world)[0]["activation_token"], "old-token");
    world.sql("UPDATE entitled.access SET activation_ended_at = now() - interval '2 minutes'");
    world.await_sql("SELECT count(token), count(approval) FROM entitled.activations", "0|0");
}

#[test]
fn kills_and_outages_at_random_points_repeat_no_activation_and_lose_none_before_its_call() {
    const KEYS: i64 = 120;
    let seed = std::env::var("ENTITLED_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    world.configure("checks = { lease = '1s', settle = '300ms', max_attempts = 2 }");
    let mut fleet = [world.serve_licenses(3), world.serve()];
    for license in 11..11 + KEYS {
        world.store.set_record(&key(license), inactive());
        let body = json!({"store": "shop", "license_key": key(license), "activate": true});
        assert!(fleet[random.usize(..2)].call("POST /v1/licenses?wait=0s", body).0 < 300);
        thread::sleep(std::time::Duration::from_millis(random.u64(..30)));
        match random.u8(..12) {
            0 => {
                let killed = random.usize(..2);
                fleet[killed].signal(nix::sys::signal::Signal::SIGKILL);
                fleet[killed] = world.serve();
            }
            1 => world.store.misbehave(|call| (!call.activates).then(|| HttpResponse::BadGateway().finish())),
            2..6 => world.store.behave(),
            _ => {}
        }
    }
    world.store.behave();
    world
        .await_sql("SELECT count(*) FROM entitled.access WHERE activation_wanted_at IS NOT NULL OR valid IS NULL", "0");

    let calls = Vec::from_iter(activations(&world).into_iter().map(|call| call["license_key"].clone()));
    for license in 11..11 + KEYS {
        let id = world.sql(&format!("SELECT id FROM entitled.licenses WHERE license_key = '{}'", key(license)));
        let stored = || stored_outcome(&fleet[0], id.parse().unwrap());
        match calls.iter().filter(|&called| *called == key(license)).count() {
            1 => eventually("its activation shows", || stored()[0] == true),
            // An instance was killed as it was sending the call, and nobody can know that the call never left.
            0 => assert_eq!(stored(), json!([false, "unclear"])),
            several => panic!("license {license} was activated {several} times"),
        }
    }
    assert!(calls.len() as i64 >= KEYS - 12, "only {} calls were made", calls.len());
}

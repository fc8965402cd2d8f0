//! One key has one owner, and repeating a request changes nothing.

use crate::support::world::{World, key};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[test]
fn no_spelling_of_a_key_gives_it_a_second_owner() {
    let world = World::new();
    let instance = world.serve();
    let register = |key: &str, account: &str| {
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key, "account": account})).0
    };
    assert_eq!(register("\u{202a}KEY-A\u{202c}", "acme"), 202);
    assert_eq!(
        ["KEY-A\u{200e}", "KE\u{200b}Y-A", "key-a.", "K-EY\u{2011}A"].map(|key| register(key, "globex")),
        [409; 4]
    );
    assert_eq!(["ＫEY-A", "KÉY-A", "KEY-A<b>", "KEY-A%20", "\u{200e}"].map(|key| register(key, "globex")), [400; 5]);
    let hint =
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": "KEY-A", "account": "Acme"})).1;
    assert!(hint["code"] == "key_taken" && hint["detail"].as_str().unwrap().contains("only in letter case"), "{hint}");
    assert_eq!(world.sql("SELECT license_key FROM entitled.licenses"), "KEY-A");
}

#[test]
fn spelling_out_the_default_identity_or_changing_case_changes_no_verdict() {
    let world = World::new();
    world.import([(1, 0), (2, 0)]);
    world.store.set(&key(2), "revoked");
    let instance = world.serve_verified();
    world.cli("store pause shop");
    let again = json!({"store": "shop", "license_key": key(1), "client_domain": "app.example.com", "installation_id": "install-1"});
    assert_eq!(instance.call("POST /v1/licenses", again).1["reason"], "valid");

    for row in [key(2).to_lowercase() + ",", key(2) + ",app.example.com"] {
        world.try_cli("license import --override-for 7d -", format!("key,client_domain\n{row}\n")).succeeded();
        assert_eq!(world.state(2), "f|denied", "{row}");
    }
    for _ in 0..2 {
        world
            .try_cli("license import --override-for 7d -", format!("key,client_domain\n{},b.example\n", key(2)))
            .succeeded();
        assert_eq!(world.state(2), "f|denied");
    }
}

#[test]
fn a_new_key_takes_the_old_ones_place_only_once_the_store_calls_it_valid() {
    let world = World::new();
    world.import([(2, 0)]);
    world.store.set(&key(1), "active");
    world.try_cli("license add --license-id 1 --account acme", key(1)).succeeded();
    let instance = world.serve_verified();
    let replace = |key: &str, account: &str, wait: &str| {
        let given =
            json!({"store": "shop", "license_key": key, "license_id": 1, "account": account, "replace_key": true});
        let (status, reply) = instance.call(&format!("POST /v1/licenses?wait={wait}"), given);
        json!([status, reply["id"], reply["entitled"], reply["new_key"], reply["code"]])
    };
    let stored = || world.sql("SELECT license_key FROM entitled.licenses WHERE id = 2");
    world.store.set("KEY-NEW", "active");
    assert_eq!(replace("KEY-NEW", "globex", "0s"), json!([409, null, null, null, "account_mismatch"]));
    assert_eq!((replace("KEY-TYPO", "acme", "60s"), stored()), (json!([200, 2, true, "refused", null]), key(1)));

    let calls = world.store.calls_about(&key(1));
    assert_eq!(instance.call("POST /v1/licenses/2/check?wait=60s", json!(null)).0, 200);
    assert_eq!(world.store.calls_about(&key(1)), calls + 1, "a check after a refusal brings a fresh verdict");

    world.store.delete(&key(1));
    world.store.forget_calls();
    world.cli("license override 2 --for 1d --note goodwill");
    world.cli("store pause shop");
    instance.notify("license.renewed", json!({"license_id": 1}));
    assert_eq!(replace("KEY-NEW", "acme", "0s"), json!([202, 2, true, "pending", null]));
    world.cli("store resume shop");
    assert_eq!((replace("KEY-NEW", "acme", "60s"), stored()), (json!([200, 2, true, null, null]), "KEY-NEW".into()));
    world.await_quiet();
    assert_eq!((world.state(1), world.store.calls_about(&key(1))), ("t|override".into(), 0));
    assert_eq!(
        world.sql("SELECT string_agg(cause, ' ' ORDER BY serial) FROM entitled.change_log WHERE id = 2"),
        "registration override"
    );

    world.store.set("KEY-NEWER", "active");
    world.try_cli("license import -", "id,key\n1,KEY-NEW\n").succeeded();
    world.try_cli("license import --replace-keys -", "id,key\n1,KEY-NEWER\n").succeeded();
    crate::support::eventually_eq(stored, "KEY-NEWER");
}

#[test]
fn a_refused_new_key_holds_up_no_revocation() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.store.misbehave(|call| (call.key == "KEY-BLOCKED").then(|| actix_web::HttpResponse::Forbidden().finish()));
    for (license, new_key) in [(1, "KEY-TYPO"), (2, "KEY-BLOCKED")] {
        world.try_cli(&format!("license add --license-id {license} --replace-key"), new_key).succeeded();
        world.store.set(&key(license), "revoked");
        instance.notify("license.renewed", json!({"license_id": license}));
        world.await_state(license, "f|denied");
    }
}

#[test]
fn a_store_that_another_instance_serves_cannot_be_removed() {
    let world = World::new();
    let mut instance = world.serve_licenses(1);
    world.configure("stores.shop = false");
    world.try_cli("store remove shop", "").failed(65, "on another instance");
    instance.stop();
    assert!(world.cli("store remove shop").contains("1 license"));
}

#[test]
fn a_webhook_with_half_a_surrogate_pair_is_stored() {
    let world = World::new();
    let instance = world.serve();
    let body = r#"{"event_id":"3f0c8f0e-6a52-4c1d-9d57-0b6f1f6f2a11","event":"license.revoked","data":{"reason":"cut \ud83d"}}"#;
    assert_eq!(instance.signed("shop", crate::support::world::SECRET, body).send().unwrap().status(), 200);
    assert_eq!(world.sql("SELECT payload #>> '{data,reason}' FROM entitled.webhook_inbox"), "cut \u{fffd}");
}

#[test]
fn a_typo_gets_in_the_way_of_no_right_key() {
    let world = World::new();
    world.store.set_record("RIGHT-KEY", json!({"status": "active", "activated": false}));
    let instance = world.serve();
    let paste = |key: &str, more: serde_json::Value| {
        let mut body = json!({"store": "shop", "license_key": key, "license_id": 6, "account": "acme"});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        instance.call("POST /v1/licenses?wait=30s", body).1
    };
    assert_eq!(paste("JUNK", json!({"replace_key": true}))["code"], "account_mismatch");
    assert_eq!(paste("TYPO", json!({}))["reason"], "denied");
    assert_eq!(paste("RIGHT-KEY", json!({}))["license_id"], 6);
    assert_eq!(paste("RIGHT-KEY", json!({"account": " "}))["field"], "account");

    assert_eq!(paste("OOPS", json!({"replace_key": true}))["new_key"], "refused");
    let activated = paste("RIGHT-KEY", json!({"activate": true}));
    assert_eq!(json!([activated["entitled"], activated["new_key"]]), json!([true, null]));
}

#[test]
fn a_key_that_the_store_has_never_found_raises_no_alert_and_status_counts_it_after_an_hour() {
    let world = World::new();
    world.configure("checks = { backoff_base = '1m', max_attempts = 1 }");
    let instance = world.serve_licenses(2);
    world.store.fail_key("BLOCKED", 403);
    for key in ["BLOCKED", "UNKNOWN"] {
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key, "license_id": 9}));
    }
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 9})), "done|0");
    world.await_idle();
    assert_eq!(world.json("status")["stores"][0]["unanswered_keys"], 0);

    world.let_pass("2 days");
    world.await_idle();
    assert!(world.cli("status").contains("shop: No verdict for over an hour on 1 pasted key."));
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK") && !instance.log().contains("ERROR"));

    world.store.behave();
    ["BLOCKED", "UNKNOWN"].into_iter().for_each(|key| world.store.set(key, "active"));
    world.let_pass("1 day");
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE entitled", "4");
}

#[test]
fn a_word_that_was_pasted_as_a_key_is_not_masked_in_what_is_said_about_others() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    for word in ["cancelled", "subscription"] {
        instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": word}));
    }
    let message = "Your subscription was cancelled.";
    world.store.set_record(&key(1), json!({"status": "cancelled", "message": message}));
    let event = instance.notify("subscription.status_changed", json!({"subscription_id": 101, "reason": message}));
    world.await_event(&event, "done|0");
    assert_eq!(instance.get(&format!("/v1/events/{event}"))["payload"]["data"]["reason"], message);
    assert_eq!(instance.get("/v1/licenses/1")["store_message"], message);
}

#[test]
fn a_new_key_that_meets_one_fault_causes_no_loss_though_the_old_key_is_dead() {
    for old_record in [json!({}), json!({"status": "revoked"})] {
        let world = World::new();
        let instance = world.serve_licenses(2);
        world.store.set_record(&key(1), old_record);
        world.store.set("NEW-KEY", "active");
        let has_failed = AtomicBool::new(false);
        world.store.misbehave(move |call| {
            (call.key == "NEW-KEY" && !has_failed.swap(true, SeqCst))
                .then(|| actix_web::HttpResponse::BadGateway().finish())
        });
        let replacement = json!({"store": "shop", "license_key": "NEW-KEY", "license_id": 1, "replace_key": true});
        let license = instance.call("POST /v1/licenses?wait=60s", replacement).1;
        assert_eq!(json!([license["reason"], license["new_key"]]), json!(["valid", null]));
        assert_eq!(world.sql("SELECT count(*) FROM entitled.change_log WHERE after -> 'entitled' = 'false'"), "0");
    }
}

#[test]
fn a_key_in_a_webhook_or_a_redirect_is_not_kept_and_a_denial_has_no_entitlements() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.store.set_record(&key(1), json!({"status": "inactive", "entitlements": {"sso": true}}));
    let event = instance.notify("order.refunded", json!({"reason": format!("Leaked: {}!", key(1).replace('-', "_"))}));
    assert_eq!(instance.get(&format!("/v1/events/{event}"))["payload"]["data"]["reason"], "Leaked: [scrubbed]!");

    let redirect = format!("https://shop.example/connect?key={}", key(1));
    let approval = json!({"success": false, "oauth_redirect": redirect});
    world.store.misbehave(move |call| call.activates.then(|| actix_web::HttpResponse::Ok().json(&approval)));
    let reply = instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key(1), "activate": true})).1;
    assert_eq!([&reply["activation"]["oauth_redirect"], &reply["entitlements"]], [&json!(redirect), &json!({})]);
    assert!(!world.sql("SELECT a::text FROM entitled.activations a").contains("ABCDEF"));
}

#[test]
fn a_paste_respells_no_imported_key_and_is_followed_up() {
    let world = World::new();
    world.configure("checks.settle = '200ms'");
    world.import([(1, 0)]);
    world.store.misbehave(|_| Some(actix_web::HttpResponse::BadRequest().json(json!({"valid": false}))));
    let instance = world.serve();
    for pasted in ["key1abcdef", "REAL-KEY"] {
        instance.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": pasted}));
    }
    crate::support::eventually("it is followed up", || world.store.calls_about("REAL-KEY") >= 3);
    let stored =
        "SELECT license_key, key_state FROM entitled.licenses JOIN entitled.access ON license = id ORDER BY id";
    assert_eq!(world.sql(stored), format!("{}|known\nREAL-KEY|pasted", key(1)));
}

#[test]
fn a_stores_message_loses_other_keys_too_and_a_revocation_stands_whatever_it_says() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world
        .store
        .set_record(&key(1), json!({"status": "revoked", "message": format!("Over the rate limit. Use {}.", key(2))}));
    let license = instance.call("POST /v1/licenses/1/check?wait=60s", json!(null)).1;
    assert_eq!([&license["reason"], &license["store_message"]], ["denied", "Over the rate limit. Use [scrubbed]."]);
    assert!(!world.cli("license show 1").contains("ABCDEF"));
}

#[test]
fn an_unknown_key_answer_with_a_product_is_still_a_bare_denial() {
    let world = World::new();
    world.configure("stores.shop.products = [12]");
    world.import([(1, 0), (2, 0)]);
    [1, 2].map(key).iter().for_each(|key| world.store.set_record(key, json!({"status": "active", "product_id": 12})));
    let _instance = world.serve_verified();
    let unknown = json!({"valid": false, "code": "invalid_license", "product_id": 0});
    world.store.misbehave(move |_| Some(actix_web::HttpResponse::NotFound().json(&unknown)));
    world.cli("license check 1");
    world.await_down(true);
    world.await_state(1, "t|grace");
}

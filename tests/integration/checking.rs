//! From an event to a verdict: mapping, retries, coalescing and settling.

use crate::support::simulator::webhook;
use crate::support::store::Store;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use serde_json::json;
use std::thread;

#[test]
fn each_event_brings_the_stores_verdict_to_the_view() {
    let world = World::new();
    world.import([(1, 50), (2, 60), (3, 60), (4, 70)]);
    let instance = world.serve_verified();

    world.store.set_record(
        &key(1),
        json!({"status": "active", "expires_at": "2099-01-31 12:00:00", "entitlements": {"seats": 9}}),
    );
    instance.notify("license.renewed", json!({"license_id": 1, "subscription_id": 50}));
    world.await_sql(
        "SELECT expires_at = '2099-01-31 12:00Z', entitlements FROM entitled.entitlements WHERE id = 1",
        r#"t|{"seats": 9}"#,
    );

    (1..=4).for_each(|license| world.store.set(&key(license), "revoked"));
    instance.notify("license.revoked", json!({"license_id": "1"}));
    instance.notify("subscription.status_changed", json!({"subscription_id": 60}));
    world.await_quiet();
    assert_eq!([1, 2, 3, 4].map(|license| world.state(license)), ["f|denied", "f|denied", "f|denied", "t|valid"]);

    let call = world.store.calls().remove(0);
    assert_eq!(call.body, json!({"license_key": key(1), "domain": "app.example.com", "installation_id": "install-1"}));
    assert!(call.headers["user-agent"].starts_with("entitled/") && call.headers["accept"] == "application/json");
}

#[test]
fn a_webhook_decides_nothing_and_only_the_pinned_endpoint_is_asked() {
    let (world, elsewhere) = (World::new(), Store::start());
    world.write("shop.pem", format!("{}{}", world.store.server.authority, elsewhere.server.authority));
    let instance = world.serve_licenses(1);
    let mut event = webhook("license.revoked", json!({"license_id": 1, "status": "revoked"}));
    event["authoritative_validation_url"] = json!(elsewhere.server.validate_url);
    assert_eq!(instance.deliver("shop", &event), 200);
    world.await_quiet();
    assert_eq!(world.state(1), "t|valid");

    let location = elsewhere.server.validate_url.clone();
    world.store.misbehave(move |_| {
        Some(HttpResponse::TemporaryRedirect().insert_header(("Location", location.clone())).finish())
    });
    instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_state(1, "t|grace");
    assert!(world.cli("license show 1").contains(&format!("redirect (HTTP 307 to {})", elsewhere.server.validate_url)));
    assert!(elsewhere.calls().is_empty());
}

#[test]
fn a_store_with_an_untrusted_certificate_is_sent_no_key() {
    let world = World::new();
    world.write("shop.pem", &Store::start().server.authority);
    world.import([(1, 0)]);
    let _instance = world.serve();
    world.await_sql("SELECT last_error LIKE 'certificate refused%' FROM entitled.access", "t");
    assert!(world.store.calls().is_empty());
}

#[test]
fn an_unmapped_event_is_audited_and_done() {
    let (world, other) = (World::new(), Store::start());
    world.add_store("other", &other);
    world.import([(1, 0)]);
    let instance = world.serve_verified();
    assert_eq!(instance.deliver("other", &webhook("license.revoked", json!({"license_id": 1}))), 200);
    instance.notify("license.revoked", json!({"license_id": 2}));
    instance.notify("subscription.status_changed", json!({"subscription_id": 0}));
    instance.notify("something.new", json!([]));
    world.await_quiet();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE detail = 'Unmapped store event skipped'"), "4");
    assert!(world.store.calls().is_empty() && other.calls().is_empty());
}

#[test]
fn an_event_backs_off_then_fails_with_an_alert_and_leaves_a_sweep() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.store.fail_key(&key(1), 500);
    let event = instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_event(&event, "failed|5");

    // The attempts are timed by the audit trail, because the store also gets calls that the license's schedule makes.
    let pauses = "SELECT lead(at) OVER (ORDER BY id) - at >= interval '100 ms' * 2 ^ row_number() OVER (ORDER BY id)
        FROM entitled.audit WHERE action IN ('retry', 'failed') ORDER BY id LIMIT 4";
    assert_eq!(world.sql(pauses), "t\nt\nt\nt");
    eventually_eq(|| instance.logged("failed after 5 attempts").len(), 1);
    let alert = &instance.logged("failed after 5 attempts")[0];
    assert_eq!(
        json!([alert["level"], alert["event_id"], alert["license_id"], alert["attempt"]]),
        json!(["ERROR", event, 1, 5])
    );
    assert_eq!(world.state(1), "t|grace");

    world.store.set(&key(1), "revoked");
    world.store.behave();
    world.await_state(1, "f|denied");
    assert_eq!(world.event(&event), "failed|5");
}

#[test]
fn one_failing_license_holds_up_neither_its_subscription_nor_its_store() {
    let world = World::new();
    world.configure("stores.shop.concurrency = 1");
    world.import((1..=40).map(|license| (license, 9)));
    let instance = world.serve_verified();
    (1..=40).for_each(|license| world.store.set(&key(license), "cancelled"));
    world.store.fail_key(&key(1), 500);

    world.await_event(&instance.notify("subscription.status_changed", json!({"subscription_id": 9})), "failed|5");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'denied'"), "39");
    let failures = world.store.calls_about(&key(1));
    assert!(
        world.store.calls().len() <= 39 + 2 * failures,
        "a retry skips the licenses already done, and needs one probe"
    );
    assert!(instance.logged("is down").is_empty());
}

#[test]
fn an_event_that_arrives_during_a_check_gets_one_of_its_own() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let held = world.store.hold_next(&key(1));
    instance.notify("license.renewed", json!({"license_id": 1}));
    eventually("the first check begins", || world.store.calls().len() == 1);

    world.store.set(&key(1), "revoked");
    let event = instance.notify("license.revoked", json!({"license_id": 1}));
    world.await_event(&event, "processing|0");
    drop(held);
    world.await_event(&event, "done|0");
    assert_eq!((world.state(1).as_str(), world.store.calls().len()), ("f|denied", 2));
}

#[test]
fn a_change_that_shows_long_after_its_hook_is_found_for_a_few_calls() {
    let world = World::new();
    world.configure("checks.settle = '200ms'");
    world.import([(1, 9), (2, 9)]);
    let instance = world.serve_verified();
    instance.notify("subscription.status_changed", json!({"subscription_id": 9}));
    // The store's cache outlasts the first two settles.
    eventually("both are asked three times", || (1..=2).all(|license| world.store.calls_about(&key(license)) >= 3));
    (1..=2).for_each(|license| world.store.set(&key(license), "cancelled"));
    world.await_sql(
        "SELECT count(*) FROM entitled.changes WHERE cause = 'settle' AND after ->> 'reason' = 'denied'",
        "2",
    );
}

#[test]
fn a_webhook_is_followed_up_after_a_settle() {
    let world = World::new();
    world.configure("checks.settle = '30s'");
    let instance = world.serve_licenses(1);
    world.await_event(&instance.notify("license.renewed", json!({"license_id": 1})), "done|0");
    world.await_sql("SELECT due_at - webhook_at FROM entitled.access", "00:00:30");
}

#[test]
fn a_probe_that_overtakes_a_webhooks_call_does_not_cost_the_webhook_its_settle() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let held = world.store.hold_next(&key(1));
    let event = instance.notify("license.revoked", json!({"license_id": 1}));
    eventually("the webhook's call is in flight", || world.store.calls_about(&key(1)) == 1);
    world.store.delete(&key(2));
    world.cli("license check 2 --wait 60s");
    assert_eq!(world.store.calls_about(&key(1)), 2, "the probe asks about it");
    drop(held);
    world.await_event(&event, "done|0");

    world.store.set(&key(1), "revoked");
    world.await_webhooks_recorded();
    world.let_pass("1h");
    world.await_sql("SELECT cause FROM entitled.changes WHERE id = 1 AND after ->> 'reason' = 'denied'", "settle");
}

#[test]
fn many_webhooks_about_a_license_whose_calls_hang_hold_up_no_other() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let _held = world.store.hold_next(&key(1));
    world.cli("store pause shop");
    (0..200).for_each(|_| drop(instance.notify("license.renewed", json!({"license_id": 1}))));
    world.store.set(&key(2), "revoked");
    let event = instance.notify("license.revoked", json!({"license_id": 2}));
    world.cli("store resume shop");
    world.await_event(&event, "done|0");
    assert_eq!((world.state(2).as_str(), world.store.calls_about(&key(1))), ("f|denied", 1));
    assert_eq!(world.sql("SELECT count(last_error) FROM entitled.access"), "0", "the hanging call has not timed out");
}

#[test]
fn an_old_failed_webhook_that_has_been_answered_takes_no_access() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.sql(
        "INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id, status, created_at)
         VALUES ('shop', 'license.renewed', 'license', 1, 'failed', now() - interval '30 days')",
    );
    world.await_webhooks_recorded();
    let mut import = world.postgres.hold("SELECT FROM entitled.access FOR UPDATE");
    world.store.set_record(&key(1), json!({"status": "active", "entitlements": {"seats": 2}}));
    instance.call("POST /v1/licenses/1/check", json!(null));
    eventually("its verdict waits for the lock", || !world.store.calls().is_empty());
    import.batch_execute("COMMIT").unwrap();
    world.await_sql("SELECT count(*), bool_and(after -> 'entitled' = 'true') FROM entitled.changes", "2|t");
}

#[test]
fn ten_thousand_events_about_a_hundred_licenses_cost_at_most_three_hundred_calls() {
    let world = World::new();
    world.import((1..=100).map(|license| (license, 1 + license % 5)));
    let instances = [world.serve_verified(), world.serve()];
    world.cli("store pause shop");
    thread::scope(|scope| {
        for sender in 0..20 {
            let instance = &instances[sender % 2];
            scope.spawn(move || {
                for n in 0..500 {
                    match n % 50 {
                        49 => {
                            instance.notify("subscription.status_changed", json!({"subscription_id": 1 + sender % 5}))
                        }
                        _ => instance.notify("license.renewed", json!({"license_id": 1 + (sender * 5 + n) % 100})),
                    };
                }
            });
        }
    });
    assert!(world.store.calls().is_empty(), "a pause holds on every instance");
    world.cli("store resume shop");
    world
        .await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook' AND status = 'done'", "10000");
    world.await_webhooks_recorded();
    world.let_pass("1h");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'settle'", "100");
    world.await_quiet();
    let calls = world.store.calls().len();
    assert!((100..=300).contains(&calls), "{calls} calls");
}

#[test]
fn ids_are_learned_from_answers_and_renewals() {
    let world = World::new();
    world.store.set_record("KEY-ONLY", json!({"status": "active", "license_id": "7"}));
    world.store.set_record("KEY-RIVAL", json!({"status": "active", "license_id": "7"}));
    let instance = world.serve();
    world.try_cli("license add", "KEY-ONLY\n").succeeded();
    world.await_state(7, "t|valid");
    world.try_cli("license add --wait 60s", "KEY-RIVAL").succeeded();
    instance.notify("license.renewed", json!({"license_id": 7, "subscription_id": "70"}));
    world.await_sql("SELECT license_id, subscription_id FROM entitled.entitlements ORDER BY id", "7|70\n7|70");
}

#[test]
fn an_endless_or_silent_answer_is_no_verdict() {
    let world = World::new();
    world.configure("checks.timeout = '2s'");
    let instance = world.serve_licenses(3);
    world.store.misbehave(|call| {
        let spaces =
            futures_util::stream::repeat_with(|| Ok::<_, std::io::Error>(bytes::Bytes::from_static(&[b' '; 4096])));
        let endless = if call.key == key(1) {
            HttpResponse::Ok().streaming(spaces)
        } else {
            HttpResponse::Ok().streaming(futures_util::stream::pending::<std::io::Result<bytes::Bytes>>())
        };
        (call.key != key(3)).then_some(endless)
    });
    (1..=2).for_each(|license| drop(instance.notify("license.renewed", json!({"license_id": license}))));
    world.await_sql(
        "SELECT split_part(last_error, ' (', 1) FROM entitled.access WHERE license < 3 ORDER BY license",
        "answer past 256 KiB\ntimeout",
    );
    assert_eq!([world.state(1), world.state(2)], ["t|grace"; 2]);
}

#[test]
fn work_that_turns_up_behind_the_low_water_is_still_found() {
    let world = World::new();
    let _instance = world.serve_licenses(2);
    (1..=2).for_each(|license| world.store.set(&key(license), "revoked"));
    world.sql(
        "INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id, deadline)
         VALUES ('shop', 'license.revoked', 'license', 1, now() - interval '1h');
         UPDATE entitled.access SET owed_since = now() - interval '1h' WHERE license = 2;
         -- This stands for a long transaction, whose reviews are far behind by the time it commits.
         SET LOCAL session_replication_role = replica;
         UPDATE entitled.access SET review_at = now() - interval '1h' WHERE license = 2",
    );
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'denied'", "2");
}

//! What a customer's page says, and what its buttons do.

use super::{check_all, text_of, with_customers};
use crate::support::visitor::Visitor;
use crate::support::world::{ADMIN_TOKEN, World, key};
use serde_json::json;

#[test]
fn a_page_says_access_then_why_then_what_to_do_and_keeps_causes_for_admins() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    world.add_token("alice", "support");
    let instance = with_customers(&world, 5);
    [2, 3].into_iter().for_each(|license| world.store.set(&key(license), "cancelled"));
    check_all(&world);
    world.cli("license override 3 --for 7d --note invoice");
    world.cli("store pause shop");
    world.sql(
        "UPDATE entitled.access SET last_error = 'store unreachable (os error 111): check DNS', failed_at = now(),
             failing_since = now(), owed_since = now() - CASE license WHEN 4 THEN interval '1h' ELSE '100h' END
         WHERE license IN (4, 5)",
    );
    instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key(6), "account": "customer-6"}));

    let mut support = Visitor::signed_in(&instance, "token-of-alice");
    for (license, in_order) in (1..).zip([
        ["Has access", "Access to: seats: 5", "The store says yes", "Nothing is needed"],
        ["No access", "The store says no", "cancelled", "renew or buy"],
        ["Has temporary access, until", "Access to: seats: 5", "The store says no", "They lose access when"],
        ["Has access, unconfirmed, until", "Access to: seats: 5", "overdue", "Nothing is needed yet"],
        ["No access", "never said no", "What you can do", "Give temporary access now"],
        ["No access yet", "has not yet said", "What you can do", "If you can see that they have paid"],
    ]) {
        for path in [format!("/licenses/{license}"), format!("/account?name=customer-{license}")] {
            let text = text_of(&support.get(&path).body);
            let mut rest = &*text;
            for words in in_order {
                rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place: {text}")).1;
            }
            for jargon in ["os error", "verride", "verdict", "license_id", "{", "For engineers", "grace", "webhook"] {
                assert!(!text.contains(jargon), "{jargon:?} in {text}");
            }
        }
    }
    let for_admin = Visitor::signed_in(&instance, ADMIN_TOKEN).get("/licenses/4").body;
    assert!(for_admin.split_once("id=\"engineers\"").unwrap().1.contains("os error 111"));
}

#[test]
fn temporary_access_says_what_it_will_give_and_what_it_gives() {
    let world = World::new();
    let instance = with_customers(&world, 0);
    let set = |license, status, features| {
        world.store.set_record(&key(license), json!({"status": status, "entitlements": features}));
        let body = json!({"store": "shop", "license_key": key(license), "license_id": license, "account": "acme"});
        instance.call("POST /v1/licenses?wait=30s", body);
        world.await_published();
    };
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let mut shows = |words: &str| {
        let text = text_of(&admin.get("/account?name=acme").body);
        assert!(text.contains(words), "{text}");
    };
    set(1, "expired", json!({}));
    shows("gives: plain access, since the store has named no product or features.");
    set(1, "active", json!({"plan": "gold"}));
    set(2, "active", json!({"plan": "add-on"}));
    set(1, "cancelled", json!({}));
    shows(
        "It adds nothing now, but keeps this if their access would end: plan: add-on by License #2. To give it for another",
    );
    set(2, "expired", json!({}));
    shows("gives: plan: add-on by License #2.");

    let text = text_of(&admin.act("/account/override?name=acme", &[("for", "1d"), ("note", "goodwill")]));
    assert!(text.contains("You gave temporary access to 1 license.") && text.contains("Access to: plan: add-on"));
    assert_eq!(instance.get("/v1/accounts/acme")["entitlements"], json!([{"plan": "add-on"}]));
}

#[test]
fn a_license_that_was_never_valid_is_offered_what_its_earlier_override_gave() {
    let world = World::new();
    let instance = with_customers(&world, 0);
    world.store.set(&key(1), "expired");
    instance.call("POST /v1/licenses?wait=30s", json!({"store": "shop", "license_key": key(1), "account": "acme"}));
    instance.call("PUT /v1/licenses/1/override", json!({"for": "1h", "note": "trial", "entitlements": {"seats": 9}}));
    world.await_published();
    instance.call("DELETE /v1/licenses/1/override", json!(null));
    world.await_published();

    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let text = text_of(&admin.get("/licenses/1").body);
    assert!(text.contains("and gives: seats: 9."), "{text}");
    admin.act("/licenses/1/override", &[("for", "1d"), ("note", "goodwill")]);
    assert_eq!(instance.get("/v1/licenses/1")["entitlements"], json!({"seats": 9}));
}

#[test]
fn a_check_reports_its_result_also_when_that_is_the_same() {
    let world = World::new();
    let instance = with_customers(&world, 1);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    assert!(admin.act("/licenses/1/check", &[]).contains("Checked: nothing has changed. The store says yes"));
    world.store.set(&key(1), "revoked");
    assert!(admin.act("/account/check?name=customer-1", &[]).contains("has been updated. The store says no"));
    world.cli("store pause shop");
    let page = admin.act("/licenses/1/check", &[]);
    assert!(page.contains("the store had not answered yet") && page.contains("checks of shop are paused"));
}

#[test]
fn an_admin_activates_a_key_that_needs_it_after_confirming() {
    let world = World::new();
    world.add_token("alice", "support");
    world.import([(1, 0), (2, 0), (3, 0)]);
    world.store.set_record(&key(1), json!({"status": "active", "activated": false}));
    world.store.set(&key(2), "expired");
    let instance = world.serve_verified();
    let activations = || world.store.calls().iter().filter(|call| call.activates).count();
    let [mut admin, mut support] = [ADMIN_TOKEN, "token-of-alice"].map(|token| Visitor::signed_in(&instance, token));
    assert!(!support.get("/licenses/1").body.contains("Activate the key"));
    assert_eq!(
        [3, 2, 1].map(|id| admin.get(&format!("/licenses/{id}")).body.contains("Activate the key")),
        [false, false, true]
    );

    assert!(admin.post("/licenses/1/activate", &[]).body.contains("uses up one"));
    assert_eq!(world.sql("SELECT count(activation_wanted_at) + count(activation) FROM entitled.access"), "0");
    assert!(admin.act("/licenses/1/activate", &[]).contains("The key was activated."));
    assert_eq!((world.state(1), activations()), ("t|valid".into(), 1));
}

#[test]
fn a_form_that_is_sent_while_postgres_is_down_says_that_nothing_was_done() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    admin.get("/licenses/1");
    world.postgres.crash();
    let answer = admin.post("/licenses/1/override", &super::OVERRIDE);
    assert_eq!(answer.status, 503);
    assert!(answer.body.contains("<h1>Nothing was done</h1>") && !answer.body.contains("id=\"retrying\""));
    world.postgres.restart();
    assert_eq!(world.state(1), "t|valid");
}

//! A customer as a whole: the gate, the feed and erasure.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::thread;

fn give(world: &World, licenses: impl IntoIterator<Item = (i64, String)>) {
    let rows = licenses.into_iter().map(|(id, account)| {
        world.store.set_record(&key(id), json!({"status": "active", "entitlements": {"plan": id}}));
        format!("{},{id},{account}\n", key(id))
    });
    world.try_cli("license import -", format!("key,id,account\n{}", String::from_iter(rows))).succeeded();
}

fn everything_stored(world: &World) -> String {
    let tables = world.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'entitled'");
    String::from_iter(tables.lines().map(|table| world.sql(&format!("SELECT t::text FROM entitled.{table} t"))))
}

fn last_words(instance: &Instance) -> BTreeMap<String, Value> {
    let changes = instance.get("/v1/changes?limit=1000")["data"].take();
    let said = changes.as_array().unwrap().iter();
    said.map(|change| (change["account"].as_str().unwrap().to_owned(), change["account_entitled"].clone())).collect()
}

#[test]
fn the_gate_reads_any_account_agrees_with_the_view_and_never_fails_open() {
    let world = World::new();
    let name = "a/b+c %2F?#é";
    give(&world, (1..=105).map(|id| (id, if id <= 3 { name } else { "large" }.to_owned())));
    [2, 104].into_iter().for_each(|id| world.store.set(&key(id), "expired"));
    let instance = world.serve_verified();
    let read = |name: &str| {
        instance.get(&format!("/v1/accounts/{}", String::from_iter(name.bytes().map(|byte| format!("%{byte:02X}")))))
    };
    for name in [name, "large"] {
        let view: Value =
            world.sql(&format!("SELECT to_json(a) FROM entitled.accounts a WHERE account = '{name}'")).parse().unwrap();
        let (account, time) = (read(name), |at: &Value| at.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        assert!(
            ["account", "entitled", "stale", "entitlements"].iter().all(|field| view[field] == account[field]),
            "{account}"
        );
        assert_eq!(time(&view["entitled_until"]), time(&account["entitled_until"]));
    }
    assert_eq!(read(name)["entitlements"], json!([{"plan": 1}, {"plan": 3}]));
    let listed = |name| instance.get(&format!("/v1/licenses?limit=1&account={name}"))["data"][0]["account"].clone();
    assert_eq!([listed("large%20"), listed("%20")], [json!("large"), Value::Null]);
    let rest = instance.get(&format!("/v1/accounts/large?after={}", read("large")["next"].as_str().unwrap()));
    assert_eq!([&rest["licenses"], &rest["entitlements"]].map(|list| list.as_array().unwrap().len()), [2, 101]);

    for stranger in ["undefined", " ", "\0", "%", &"x".repeat(300)] {
        let account = read(stranger);
        assert_eq!(json!([account["entitled"], account["entitlements"], account["licenses"]]), json!([false, [], []]));
    }
    for path in ["/v1/accounts", "/v1/accounts/", "/v1/accounts/a/b"] {
        assert_eq!(instance.call(&format!("GET {path}"), Value::Null).1["code"], "route_not_found");
    }
}

#[test]
fn an_accounts_last_change_is_true_when_two_instances_revoke_its_licenses_at_once() {
    let world = World::new();
    give(&world, (1..=60).map(|id| (id, format!("account-{}", id % 30))));
    let instances = [world.serve_verified(), world.serve()];
    assert!(last_words(&instances[0]).values().all(|entitled| *entitled == true));
    for first in 1..=30 {
        let held = [first, first + 30].map(|id| {
            world.store.set(&key(id), "revoked");
            world.store.hold_next(&key(id))
        });
        thread::scope(|scope| {
            for (instance, id) in instances.iter().zip([first, first + 30]) {
                scope.spawn(move || instance.notify("license.revoked", json!({"license_id": id})));
            }
        });
        eventually("both are asked about", || world.store.calls().len() as i64 >= 2 * first);
        drop(held);
    }
    world.await_quiet();
    assert_eq!(Vec::from_iter(last_words(&instances[1]).into_values()), vec![json!(false); 30]);
}

#[test]
fn a_transfer_tells_of_both_accounts() {
    let world = World::new();
    give(&world, [(1, "seller".to_owned())]);
    let instance = world.serve_verified();
    assert_eq!(json!(last_words(&instance)), json!({"seller": true}));
    instance.call(
        "POST /v1/licenses",
        json!({"store": "shop", "license_key": key(1), "account": "buyer", "transfer": true}),
    );
    assert_eq!(json!(last_words(&instance)), json!({"seller": false, "buyer": true}));
}

#[test]
fn an_account_is_checked_and_let_in_as_a_whole() {
    let world = World::new();
    give(&world, [1, 2].map(|id| (id, "acme".to_owned())));
    world.try_cli("license import -", format!("key,subscription_id\n{},7\n{},7\n", key(1), key(2))).succeeded();
    let instance = world.serve_verified();
    (1..=2).for_each(|id| world.store.set_record(&key(id), json!({"status": "expired"})));
    let (status, checked) = instance.call("POST /v1/accounts/acme/check?wait=60s", Value::Null);
    assert_eq!(json!([status, checked["count"], checked["entitled"]]), json!([200, 2, false]));
    assert!(world.cli("account show acme").starts_with("acme has no access."));
    let grant = json!({"for": "1d", "note": "goodwill"});
    assert_eq!(instance.call("POST /v1/accounts/acme/override?dry_run=true", grant.clone()).1["entitled"], false);
    assert_eq!(instance.call("POST /v1/accounts/nobody/override", grant.clone()).1["code"], "account_not_found");
    assert_eq!(
        instance.call("POST /v1/accounts/acme/override", grant).1["entitlements"],
        json!([{"plan": 1}, {"plan": 2}])
    );
    assert_eq!(world.cli("account override acme --clear"), "Overrides cleared: 2\n");
}

#[test]
fn erasing_leaves_no_name_note_or_key_and_breaks_no_cursor() {
    let world = World::new();
    give(&world, (1..=4).map(|id| (id, if id < 4 { "marked-jane" } else { "other" }.to_owned())));
    let instance = world.serve_verified();
    world.cli("account override marked-jane --for 1d --note marked-note-on-marked-jane");
    world.cli("license override 4 --for 1d --note kept");
    world.try_cli("license add --account heir --transfer", key(2)).succeeded();
    world.cli("license remove 3");
    let cursor = instance.get("/v1/changes")["next"].take();
    assert_eq!(world.json("account erase marked-jane --dry-run")["count"], 1);
    assert_eq!(instance.call("DELETE /v1/accounts/marked-jane", Value::Null), (200, json!({"count": 1})));

    let all = everything_stored(&world);
    assert!(!all.contains("marked") && !all.contains(&key(1)) && all.contains(": kept"), "{all}");
    let after = || instance.get(&format!("/v1/changes?after={}", cursor.as_str().unwrap()))["data"][0].take();
    eventually_eq(|| json!([after()["id"], after()["cause"], after()["account"]]), json!([1, "removed", null]));
    assert_eq!(instance.get("/v1/accounts/heir")["entitled"], true);
}

#[test]
fn a_merge_needs_no_key_tells_both_accounts_and_leaves_no_name_after_erasure() {
    let world = World::new();
    give(
        &world,
        [(1, "marked-old"), (2, "marked-old"), (3, "marked-new"), (4, "other")].map(|(id, name)| (id, name.to_owned())),
    );
    let instance = world.serve_verified();
    world.cli("store pause shop");
    world.try_cli("license add --account marked-oldest", "NOT-VERIFIED").succeeded();
    world.cli("license override 4 --for 1d --note friend-of-Marked-Old");
    let merge = |query: &str| {
        instance.call(&format!("POST /v1/accounts/marked-old/merge{query}"), json!({"into": "marked-new"})).1
    };

    assert_eq!(
        world.cli("account merge marked-oldest marked-old"),
        "Moved 1 license from marked-oldest to marked-old.\n"
    );
    assert_eq!(
        [merge("?dry_run=true"), merge("")]
            .map(|reply| json!([reply["count"], reply["entitlements"].as_array().unwrap().len()])),
        [json!([3, 1]), json!([3, 3])]
    );
    assert_eq!(
        json!(last_words(&instance)),
        json!({"marked-oldest": false, "marked-old": false, "marked-new": true, "other": true})
    );
    assert_eq!(instance.get("/v1/audit?action=merged")["data"][0]["detail"], "account marked-old to marked-new");

    world.cli("account erase marked-new");
    assert!(!everything_stored(&world).to_lowercase().contains("marked"), "{}", everything_stored(&world));
    assert_eq!(instance.get("/v1/licenses/4")["override_note"], "friend-of-[erased]");
}

#[test]
fn erasure_follows_a_transfer_that_left_no_change() {
    let world = World::new();
    world.try_cli("license add --account marked-seller", key(1)).succeeded();
    world.try_cli("license add --account buyer --transfer", key(1)).succeeded();
    world.cli("license override 1 --for 1d --note bought-from-marked-seller");
    world.cli("account erase marked-seller");
    assert!(!everything_stored(&world).contains("marked"), "{}", everything_stored(&world));
}

//! The backend's side: registering, reading, overriding, and who may.

use crate::support::eventually;
use crate::support::instance::Instance;
use crate::support::manual::assert_up_to_date;
use crate::support::replies::Reply;
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key};
use serde_json::{Value, json};
use std::thread;

fn register(instance: &Instance, query: &str, mut fields: Value) -> (u16, Value) {
    fields["store"] = json!("shop");
    instance.call(&format!("POST /v1/licenses{query}"), fields)
}

#[test]
fn registering_returns_the_verdict_and_is_idempotent() {
    let world = World::new();
    let instance = world.serve();
    world.store.set_record(&key(1), json!({"status": "active", "entitlements": {"seats": 5}}));
    let (status, license) =
        register(&instance, "?wait=60s", json!({"license_key": format!(" {}\n", key(1)), "account": "acme"}));
    assert_eq!(
        json!([status, license["entitled"], license["entitlements"], license["reachable_by_webhook"]]),
        json!([200, true, {"seats": 5}, false])
    );
    assert_eq!(register(&instance, "", json!({"license_key": key(1).to_lowercase()})), (200, license.clone()));
    assert_eq!(world.store.calls().len(), 1);

    let view: Value = world.sql("SELECT to_json(e) FROM entitled.entitlements e").parse().unwrap();
    for (field, value) in view.as_object().unwrap() {
        let same_time =
            || Some(value.as_str()?.parse::<jiff::Timestamp>().ok()? == license[field].as_str()?.parse().ok()?);
        assert!(license.get(field) == Some(value) || same_time() == Some(true), "{field}");
    }
    let (status, unknown) = register(&instance, "?wait=60s", json!({"license_key": "KEY-TYPO"}));
    assert_eq!(json!([status, unknown["reason"], unknown["store_status"]]), json!([200, "denied", "invalid_license"]));
}

#[test]
fn a_slow_store_gives_202_and_an_answer_in_flight_does_not_stand_for_a_new_identity() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let held = world.store.hold_next(&key(1));
    instance.notify("license.renewed", json!({"license_id": 1}));
    eventually("the old identity's check begins", || world.store.calls().len() == 1);

    let (status, license) =
        register(&instance, "?wait=200ms", json!({"license_key": key(1), "client_domain": "new.example"}));
    assert_eq!(json!([status, license["reason"]]), json!([202, "valid"]));
    drop(held);
    world.await_sql("SELECT client_domain FROM entitled.access", "new.example");
}

#[test]
fn pasting_someones_key_does_not_take_their_license() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let claim = |key: &str, account: &str| register(&instance, "", json!({"license_key": key, "account": account}));
    for contested in [key(1), "KEY-NEW".to_owned()] {
        let statuses = thread::scope(|scope| {
            ["a", "b", "c", "d", "e", "f"]
                .map(|account| scope.spawn(|| claim(&contested, account).0))
                .map(|claim| claim.join().unwrap())
        });
        assert_eq!(statuses.iter().filter(|&&status| status == 409).count(), 5, "{statuses:?}");
    }
    let (status, problem) = claim(&key(1).to_lowercase(), "thief");
    assert_eq!((status, &problem["field"]), (409, &json!("account")));
    let (status, problem) = register(&instance, "", json!({"license_key": key(2), "license_id": 1, "transfer": true}));
    assert_eq!((status, &problem["field"]), (409, &json!("license_id")));

    let (_, moved) = register(&instance, "", json!({"license_key": key(1), "account": "heir", "transfer": true}));
    assert_eq!(json!([moved["id"], moved["account"], moved["entitled"]]), json!([1, "heir", true]));
}

#[test]
fn reads_page_filter_and_never_call_the_store() {
    let world = World::new();
    world.import((1..=5).map(|license| (license, 1 + license % 2)));
    world.store.set(&key(5), "revoked");
    let instance = world.serve_verified();
    register(&instance, "", json!({"license_key": key(2), "account": "a&b"}));
    let ids = |query: &str| {
        let page = instance.get(&format!("/v1/licenses?{query}"));
        json!([Vec::from_iter(page["data"].as_array().unwrap().iter().map(|license| &license["id"])), page["next"]])
    };
    assert_eq!(ids("limit=3"), json!([[1, 2, 3], "3"]));
    assert_eq!(ids("limit=2&after=3"), json!([[4, 5], null]));
    assert_eq!(ids("store=shop&subscription_id=2&entitled=true"), json!([[1, 3], null]));
    assert_eq!([ids("license_id=2"), ids("account=a%26b")], [json!([[2], null]), json!([[2], null])]);
    let lookup = |key: String| instance.call("POST /v1/licenses/lookup", json!({"store": "shop", "license_key": key}));
    assert_eq!(lookup(key(4)), (200, instance.get("/v1/licenses/4")));

    assert_eq!(instance.call("DELETE /v1/licenses/4", Value::Null).0, 204);
    assert_eq!([lookup(key(4)).0, instance.call("GET /v1/licenses/4", Value::Null).0], [404; 2]);
    assert!(world.store.calls().is_empty());

    thread::scope(|scope| {
        for id in (0..60).map(|n| 1 + n % 5) {
            let instance = &instance;
            scope.spawn(move || {
                let (status, license) = instance.call(&format!("GET /v1/licenses/{id}"), Value::Null);
                assert_eq!(json!([status, license["id"]]), if id == 4 { json!([404, null]) } else { json!([200, id]) });
            });
        }
    });
}

#[test]
fn an_override_allows_a_license_until_it_ends_while_checks_go_on() {
    let world = World::new();
    world.import((1..=3).map(|license| (license, 0)));
    (1..=2).for_each(|license| world.store.set(&key(license), "revoked"));
    let instance = world.serve_verified();
    let (_, license) = instance.call("PUT /v1/licenses/1/override", json!({"for": "7d", "note": "case 12"}));
    assert_eq!(
        json!([license["entitled"], license["reason"], license["store_disagrees"]]),
        json!([true, "override", true])
    );
    assert_eq!(license["entitled_until"], license["override_until"]);
    assert!(world.cli("license list --reason override").contains("store disagrees"));
    assert_eq!(instance.call("POST /v1/licenses/1/check?wait=60s", Value::Null).1["reason"], "override");
    world.cli("license override 1 --clear");
    assert_eq!(world.state(1), "f|denied");

    let selection = json!({"store": "shop", "reason": "denied", "for": "1s", "note": "cut-over"});
    assert_eq!(instance.call("POST /v1/overrides", selection), (200, json!({"count": 2})));
    let causes = "SELECT string_agg(cause || ' ' || (after->'entitled'), ', ' ORDER BY cursor) FROM entitled.changes WHERE id = 1";
    world.await_sql(causes, "import false, override true, override_cleared false, override true, override_ended false");
    assert!(world.cli("license show 1").contains("case 12"));
    world.try_cli("license override --store shop --for 1d --note all", "").failed(65, "reason is missing");
}

#[test]
fn every_route_is_documented_needs_a_token_of_its_role_and_refuses_what_it_does_not_know() {
    const WITH_BODIES: [&str; 5] = [
        "POST /v1/licenses",
        "POST /v1/licenses/lookup",
        "POST /v1/overrides",
        "POST /v1/events/retry",
        "POST /v1/accounts/{account}/merge",
    ];
    let world = World::new();
    world.write("admin.token", format!("# rotated\r\nthe-next-admin-token\r\n{ADMIN_TOKEN}\r\n"));
    let instance = world.serve();
    let document: Value = instance.request("GET /openapi.json").send().unwrap().json().unwrap();
    assert_up_to_date("docs/openapi.json", &format!("{document:#}\n"));

    let handlers = include_str!("../../src/http/api/mod.rs").split_once("\"/v1\"").unwrap().1.matches("().to(").count();
    let paths = document["paths"].as_object().unwrap();
    let operations = paths.iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let operations = Vec::from_iter(operations.map(|line| line.replace("{id}", "1").replace("{store}", "shop")));
    assert_eq!(operations.len(), handlers);
    for line in operations {
        let status = |token: &str| instance.request(&line).bearer_auth(token).reply().0;
        assert_eq!([instance.request(&line).reply().0, status("wrong"), status("# rotated")], [401; 3], "{line}");
        let takes_body = line.ends_with("/override") && !line.starts_with("DELETE") || WITH_BODIES.contains(&&*line);
        let refused =
            |request: reqwest::blocking::RequestBuilder| request.bearer_auth(ADMIN_TOKEN).reply().1["field"].take();
        assert_eq!(refused(instance.request(&format!("{line}?dryrun=true"))), "dryrun", "{line}");
        assert_eq!(refused(instance.request(&line).body("dry_run=true")), "body", "{line}");
        let unknown = if takes_body { "colour" } else { "body" };
        assert_eq!(refused(instance.request(&line).json(&json!({"colour": 1}))), unknown, "{line}");
        assert_eq!(status(READ_TOKEN) == 403, !line.starts_with("GET") && !line.ends_with("lookup"), "{line}");
        let (status, body) = instance.request(&line).bearer_auth("the-next-admin-token").reply();
        assert!(![401, 403, 405, 500].contains(&status) && !body.to_string().contains("no such route"), "{line}");
    }
    assert_eq!(instance.status_of("/v1/anything"), 401);
    assert_eq!(instance.call("DELETE /v1/licenses/2?dry_run=true", Value::Null).1["field"], "dry_run");
}

#[test]
fn errors_are_problem_documents_that_name_the_field() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let with = |field: &str, value: Value| {
        let mut body = json!({"store": "shop", "license_key": "KEY-X"});
        body[field] = value;
        body
    };
    for (line, body, field) in [
        ("POST /v1/licenses", json!({"store": "shop"}), "license_key"),
        ("POST /v1/licenses", json!([1]), "body"),
        ("POST /v1/licenses", with("store", json!("nowhere")), "store"),
        ("POST /v1/licenses", with("license_key", json!(" ")), "license_key"),
        ("POST /v1/licenses", with("license_key", json!("k".repeat(256))), "license_key"),
        ("POST /v1/licenses", with("license_id", json!(-1)), "license_id"),
        ("POST /v1/licenses", with("account", json!("a\u{0}b")), "account"),
        ("POST /v1/licenses", with("account", json!("0")), "account"),
        ("POST /v1/licenses", with("account", json!("undefined")), "account"),
        ("POST /v1/licenses", with("account", json!("[object Object]")), "account"),
        ("POST /v1/accounts/a/merge", json!({"into": "null"}), "into"),
        ("POST /v1/licenses", with("transfer", json!("yes")), "transfer"),
        ("POST /v1/licenses", with("acount", json!("a")), "acount"),
        ("POST /v1/licenses?wait=2h", with("account", json!("a")), "wait"),
        ("GET /v1/licenses?entitled=maybe", Value::Null, "entitled"),
        ("GET /v1/licenses?acount=a", Value::Null, "acount"),
        ("GET /v1/licenses?account=%00", Value::Null, "account"),
        ("GET /v1/licenses?store=%00", Value::Null, "store"),
        ("GET /v1/licenses?limit=1001", Value::Null, "limit"),
        ("GET /v1/changes?after=-1", Value::Null, "after"),
        ("GET /v1/events?since=yesterday", Value::Null, "since"),
        ("PUT /v1/licenses/1/override", json!({"for": "400d", "note": "n"}), "for"),
    ] {
        let (status, problem) = instance.call(line, body);
        assert_eq!(json!([status, problem["status"], problem["field"]]), json!([400, 400, field]), "{line}: {problem}");
    }
    let reply = instance.request("POST /v1/licenses").bearer_auth(ADMIN_TOKEN).body(" ".repeat(17_000)).send().unwrap();
    assert_eq!(
        (reply.status().as_u16(), reply.headers()["content-type"].to_str().unwrap()),
        (413, "application/problem+json")
    );
    assert_eq!(world.sql("SELECT count(*) FROM entitled.licenses"), "1");
}

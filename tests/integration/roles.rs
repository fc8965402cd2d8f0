//! Named tokens: what each role may do, and whom the audit trail names.

use crate::support::simulator::Certificates;
use crate::support::visitor::{Visitor, between};
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key, run};
use crate::support::{http_client, instance::Instance};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const ROLES: [&str; 4] = ["read", "backend", "support", "admin"];

/// Who may call each route that is not a GET. Every role may GET, but a backend has no dashboard.
const ALLOWED: [(&str, &[&str]); 5] = [
    ("read backend support admin", &["POST /v1/licenses/lookup"]),
    ("backend support admin", &["POST /v1/licenses/{id}/check", "POST /v1/accounts/{account}/check"]),
    (
        "backend admin",
        &[
            "POST /v1/licenses",
            "DELETE /v1/licenses/{id}",
            "DELETE /v1/accounts/{account}",
            "POST /v1/accounts/{account}/merge",
        ],
    ),
    ("read support admin", &["POST /search", "POST /sign-out"]),
    (
        "support admin",
        &[
            "PUT /v1/licenses/{id}/override",
            "DELETE /v1/licenses/{id}/override",
            "POST /v1/accounts/{account}/override",
            "DELETE /v1/accounts/{account}/override",
            "POST /account/check",
            "POST /account/override",
            "POST /account/override/clear",
            "POST /licenses/{id}/check",
            "POST /licenses/{id}/override",
            "POST /licenses/{id}/override/clear",
        ],
    ),
];

fn with_roles() -> World {
    let world = World::new();
    world.add_token("web", "backend");
    world.add_token("alice", "support");
    world
}

fn token(role: &str) -> &'static str {
    [READ_TOKEN, "token-of-web", "token-of-alice", ADMIN_TOKEN][ROLES.iter().position(|known| *known == role).unwrap()]
}

fn call(instance: &Instance, role: &str, line: &str, body: Value) -> (u16, Value) {
    let response = instance.request(line).bearer_auth(token(role)).json(&body).send().unwrap();
    (response.status().as_u16(), response.json().unwrap_or_default())
}

/// The paths come from the routers' own text, so a new route is walked too, and must be an admin's until it is listed.
#[test]
fn every_route_admits_only_its_roles() {
    let world = with_roles();
    let instance = world.serve();
    let mut walked = 0;
    for (prefix, router) in
        [("/v1", include_str!("../../src/http/api/mod.rs")), ("", include_str!("../../src/http/dashboard/mod.rs"))]
    {
        let services = router.split(".service(").skip(1).map(str::trim_start);
        for service in services.filter(|service| !service.starts_with("web::scope(") && !service.starts_with("pages")) {
            let pattern = format!("{prefix}{}", between(service, "\"", "\"").unwrap());
            if pattern == "/sign-in" {
                continue;
            }
            let path = pattern.replace("{id}", "7").replace("{account}", "acme").replace("{store}", "shop");
            for method in ["GET", "POST", "PUT", "DELETE", "PATCH"] {
                let line = format!("{method} {path}");
                let status = |role: Option<&str>| match (prefix, role) {
                    ("/v1", Some(role)) => call(&instance, role, &line, json!({})).0,
                    ("/v1", None) => instance.request(&line).send().unwrap().status().as_u16(),
                    _ => {
                        let mut visitor = Visitor::new(&instance);
                        if visitor.post("/sign-in", &[("token", role.map_or("", token))]).status == 303 {
                            visitor.get("/licenses");
                        }
                        let answer = if method == "POST" {
                            visitor.post(&path, &[])
                        } else {
                            visitor.send(instance.request(&line))
                        };
                        let turned_away =
                            answer.location.starts_with("/sign-in") && !answer.head.contains("entitled_session=;");
                        if turned_away { 401 } else { answer.status }
                    }
                };
                if status(Some("admin")) == 405 {
                    continue;
                }
                let listed = ALLOWED.iter().find(|(_, routes)| routes.contains(&&*format!("{method} {pattern}")));
                let expected = match (method, prefix) {
                    ("GET", "/v1") => "read backend support admin",
                    ("GET", _) => "read support admin",
                    _ => listed.map_or("admin", |(roles, _)| roles),
                };
                let admitted = ROLES.into_iter().filter(|role| !matches!(status(Some(role)), 401 | 403));
                assert_eq!((Vec::from_iter(admitted).join(" "), status(None)), (expected.into(), 401), "{line}");
                walked += 1;
            }
        }
    }
    assert!(walked >= 49, "only {walked} routes were found");
}

#[test]
fn only_an_admin_may_force_or_choose_entitlements() {
    let world = with_roles();
    let instance = world.serve_licenses(1);
    world.sql("UPDATE entitled.licenses SET account = 'acme'");
    let generous = json!({"for": "1h", "note": "why not", "entitlements": {"seats": 99}});
    for (line, body) in [
        ("POST /v1/licenses/1/check?force=true", &json!({})),
        ("PUT /v1/licenses/1/override", &generous),
        ("POST /v1/accounts/acme/override", &generous),
    ] {
        assert_eq!(call(&instance, "support", line, body.clone()).1["code"], "forbidden");
        assert!(call(&instance, "admin", line, body.clone()).0 < 300);
    }
    let extended = call(&instance, "support", "PUT /v1/licenses/1/override", json!({"for": "2h", "note": "longer"})).1;
    assert_eq!(extended["entitlements"], generous["entitlements"]);
}

#[test]
fn every_change_names_its_actor_also_after_its_license_is_gone() {
    let world = with_roles();
    let instance = world.serve();
    let sudo = |words: &str, input: &str| {
        run(world.command().env("SUDO_USER", "bob").args(words.split(' ')), input).succeeded()
    };
    world.store.set(&key(1), "active");
    call(
        &instance,
        "backend",
        "POST /v1/licenses?wait=30s",
        json!({"store": "shop", "license_key": key(1), "account": "acme"}),
    );
    call(&instance, "support", "PUT /v1/licenses/1/override", json!({"for": "1h", "note": "goodwill"}));
    Visitor::signed_in(&instance, token("support"));
    call(&instance, "admin", "POST /v1/stores/shop/pause", Value::Null);
    sudo("license import -", "license_key\nANOTHER-KEY\n");
    ["license export", "license export --with-keys", "license check --store shop --all", "license remove 1"]
        .into_iter()
        .for_each(|words| drop(sudo(words, "")));

    let (mut entries, mut page) = (Vec::new(), instance.get("/v1/audit?limit=3"));
    entries.append(page["data"].as_array_mut().unwrap());
    while let Some(next) = page["next"].as_str() {
        page = instance.get(&format!("/v1/audit?limit=3&after={next}"));
        entries.append(page["data"].as_array_mut().unwrap());
    }
    let story = entries
        .iter()
        .rev()
        .map(|entry| format!("{} {}", entry["actor"].as_str().unwrap_or("-"), entry["action"].as_str().unwrap()));
    assert_eq!(
        Vec::from_iter(story).join(", "),
        "web registered, - valid, alice override, alice signed_in, admin paused, bob imported, bob keys_exported, bob check_requested, bob removed"
    );
    let removal =
        world.json("audit list --actor bob --action removed --store shop --since 1h --license 1")["data"].take();
    assert_eq!((removal.as_array().unwrap().len(), &removal[0]["detail"]), (1, &json!("account acme")));

    let told = BTreeMap::from_iter(
        instance
            .logged(": ")
            .into_iter()
            .filter_map(|entry| Some((entry["message"].to_string(), entry.get("actor")?.clone()))),
    );
    assert_eq!(Vec::from_iter(told.values()), ["admin", "alice", "alice"], "{told:?}");
    sudo("account erase acme", "");
    assert!(!(world.cli("audit list") + &instance.log()).contains("acme"));
}

#[test]
fn a_note_loses_any_registered_key() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let note = format!(
        "sent \"{}\",\tthen 密钥{1}无效 ?k%3D{1}. See ticket-12345",
        key(1).to_lowercase().replace('-', " \u{2013} "),
        key(2)
    );
    let license = instance.call("PUT /v1/licenses/1/override", json!({"for": "1h", "note": note})).1;
    assert_eq!(
        license["override_note"],
        "sent \"[scrubbed]\", then 密钥[scrubbed]无效 ?k%3D[scrubbed]. See ticket-12345"
    );
    assert!(!world.cli("audit list").to_uppercase().contains("ABCDEF"));
}

#[test]
fn a_word_that_a_customer_pasted_as_a_key_changes_no_note() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    world.cli("license override 1 --for 1h --note outage");
    for pasted in ["outage", "goodwill", "WXYZ-WXYZ-WXYZ"] {
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": pasted, "account": "careless"}));
    }
    let note = json!({"for": "1h", "note": "As goodwill for WXYZ-WXYZ-WXYZ"});
    assert_eq!(instance.call("PUT /v1/licenses/2/override", note).1["override_note"], "As goodwill for [scrubbed]");
    world.cli("license override --store shop --clear --note outage");
    assert_eq!(world.sql("SELECT id FROM entitled.entitlements WHERE reason = 'override'"), "2");
}

#[test]
fn a_token_has_one_holder() {
    let world = World::new();
    world.configure("api.tokens.alice = { file = 'admin.token', role = 'support' }");
    world.try_cli("serve --check", "").failed(78, "api.tokens.alice.file: holds a token of admin");
    world.configure("api.tokens.alice = { role = 'boss' }");
    world.try_cli("serve --check", "").failed(78, "api.tokens.alice.role");
}

#[test]
fn the_api_takes_a_certificate_and_a_reload_renews_it() {
    let world = World::new();
    let issue = || {
        let made = Certificates::generate().unwrap();
        world.write("api.pem", made.certificate + &made.key);
        http_client()
            .tls_certs_only([reqwest::Certificate::from_pem(made.authority.as_bytes()).unwrap()])
            .build()
            .unwrap()
    };
    let first = issue();
    world.configure("api = { tls_cert_file = 'api.pem', tls_key_file = 'api.pem' }");
    let instance = world.serve();
    let form = format!("https://{}/sign-in", instance.api);
    assert!(first.get(&form).send().unwrap().headers()["set-cookie"].to_str().unwrap().contains("; Secure"));
    assert!(instance.request("GET /healthz").send().is_err());
    let second = issue();
    assert!(second.get(&form).send().is_err());
    instance.reload();
    assert_eq!(second.get(&form).send().unwrap().status(), 200);
}

//! The dashboard over plain HTTP: who gets in, what they may do, and what a page never shows.

mod customer;
mod incident;
mod search;
mod stores;

use crate::support::instance::Instance;
use crate::support::visitor::{Answer, Visitor, between};
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

const PAGES: [&str; 8] =
    ["/", "/search", "/licenses", "/licenses/1", "/events?source=", "/events/1", "/stores", "/stores/shop"];
const ACTIONS: [&str; 8] = [
    "/licenses/1/check",
    "/licenses/1/override",
    "/licenses/1/override/clear",
    "/events/1/retry",
    "/events/retry",
    "/stores/shop/pause",
    "/stores/shop/resume",
    "/stores/shop/probe",
];
const OVERRIDE: [(&str, &str); 2] = [("for", "7d"), ("note", "goodwill")];
const AUDIT_ROWS: &str = "SELECT count(*) FROM entitled.audit";

/// Serves licenses 1 to `count`, each with five seats and the account `customer-N`.
fn with_customers(world: &World, count: i64) -> Instance {
    for id in 1..=count {
        world.store.set_record(&key(id), json!({"status": "active", "entitlements": {"seats": 5}}));
    }
    if count > 0 {
        let rows = String::from_iter((1..=count).map(|id| format!("{id},{},customer-{id}\n", key(id))));
        world.try_cli("license import -", format!("id,key,account\n{rows}")).succeeded();
    }
    let instance = world.serve_verified();
    world.await_published();
    instance
}

fn check_all(world: &World) {
    world.cli("license check --store shop --all");
    world.await_quiet();
    world.await_published();
}

/// The words of a page's main part, with one space between them.
fn text_of(page: &str) -> String {
    let main = page.split_once("<main").unwrap().1.replace("<bdi>", "").replace("</bdi>", "");
    let pieces = main.split('<').map(|piece| piece.split_once('>').map_or(piece, |(_, text)| text));
    Vec::from_iter(pieces.flat_map(str::split_whitespace)).join(" ")
}

#[test]
fn signing_in_leads_to_the_page_that_was_asked_for_and_never_off_the_site() {
    let world = World::new();
    let instance = world.serve();
    let mut visitor = Visitor::new(&instance);
    let refused = visitor.post("/sign-in", &[("token", "not-the-token")]);
    assert!(refused.body.contains("in no token file") && !refused.body.contains("not-the-token"));
    for page in ["/licenses/7", "/events?status=failed&order_id=7", "/account?name=a%2Bb"] {
        let mut visitor = Visitor::new(&instance);
        let sign_in = visitor.get(page).location;
        assert_eq!(visitor.post(&sign_in, &[("token", ADMIN_TOKEN)]).location, page);
    }
    for elsewhere in ["//other.example", "https://other.example", "/events/../..//other.example"] {
        assert_eq!(visitor.post(&format!("/sign-in?next={elsewhere}"), &[("token", ADMIN_TOKEN)]).location, "/");
    }
}

#[test]
fn a_form_needs_its_own_sessions_csrf_token_and_a_bounded_body() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let [mut admin, other] = [(); 2].map(|()| Visitor::signed_in(&instance, ADMIN_TOKEN));
    let audited = world.sql(AUDIT_ROWS);
    for csrf in ["", &other.hidden["csrf"]] {
        for path in ACTIONS.into_iter().chain(["/search", "/sign-out", "/sign-in"]) {
            let mut forged = admin.clone();
            forged.hidden.insert("csrf".into(), csrf.into());
            assert_eq!(forged.post(path, &[OVERRIDE[0], OVERRIDE[1], ("token", ADMIN_TOKEN)]).status, 403, "{path}");
        }
    }
    let mut cookieless = Visitor { instance: &instance, cookies: BTreeMap::new(), hidden: BTreeMap::new() };
    assert_eq!(cookieless.post("/sign-in", &[("token", ADMIN_TOKEN)]).status, 403);
    assert_eq!(admin.send(admin.form("/stores/shop/pause", &[]).header("Sec-Fetch-Site", "same-site")).status, 403);
    assert_eq!(admin.post("/stores/shop/pause", &[("padding", &"x".repeat(17_000))]).status, 413);
    assert_eq!(world.sql(AUDIT_ROWS), audited);
}

#[test]
fn a_page_offers_only_what_its_role_may_do() {
    let world = World::new();
    world.add_token("alice", "support");
    let instance = world.serve_licenses(1);
    world.sql(
        "UPDATE entitled.webhook_inbox SET status = 'failed', background = false, processed_at = NULL, created_at = now() WHERE id = 1",
    );
    let offered = |token| {
        let mut visitor = Visitor::signed_in(&instance, token);
        let pages = PAGES.map(|page| visitor.get(page));
        assert!(pages.iter().all(|page| page.status == 200));
        let forms = pages.map(|page| page.body.replace("/retry?source=", "/retry")).concat();
        ACTIONS.into_iter().filter(|action| forms.contains(&format!("action=\"{action}\""))).count()
    };
    let tokens = [ADMIN_TOKEN, "token-of-alice", READ_TOKEN];
    assert_eq!(tokens.map(offered), [6, 2, 0]);
    world.cli("store pause shop");
    world.cli("license override 1 --for 1h --note goodwill");
    assert_eq!(tokens.map(offered), [7, 3, 0]);
}

#[test]
fn a_form_works_once_across_the_fleet_and_a_refused_one_keeps_its_text() {
    let world = World::new();
    let fleet = [world.serve_licenses(1), world.serve()];
    let mut admin = Visitor::signed_in(&fleet[0], ADMIN_TOKEN);
    admin.get("/licenses/1");
    let too_long = "é".repeat(501);
    let refused = admin.post("/licenses/1/override", &[("for", "1h"), ("note", &too_long)]).body;
    assert!(refused.contains("keep it within 1000 bytes") && refused.contains(&too_long));

    let note = format!("a\t{}", "b".repeat(300));
    for instance in &fleet {
        Visitor { instance, ..admin.clone() }.act("/licenses/1/override", &[("for", "1h"), ("note", &note)]);
    }
    assert_eq!(world.sql("SELECT count(*) FROM entitled.audit WHERE action = 'override'"), "1");
    assert_eq!(fleet[0].get("/v1/licenses/1")["override_note"], note.replace('\t', " "));
}

#[test]
fn a_page_says_what_the_store_meant_and_what_has_been_removed() {
    let world = World::new();
    world.configure("checks.settle = '3s'");
    let instance = world.serve_licenses(2);
    let answer = json!({"valid": false, "status": "active", "message": "On hold"});
    world.store.misbehave(move |call| (call.key == key(1)).then(|| actix_web::HttpResponse::Ok().json(&answer)));
    let event = instance.notify("subscription.status_changed", json!({"subscription_id": 101}));
    instance.notify("license.renewed", json!({"license_id": 2}));
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'settle' AND status = 'done'", "2");
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    let page = reader.get("/licenses/1").body;
    assert!(between(&page, "id=\"explanation\">", "</section>").unwrap().contains("On hold"));

    let kinds = |page: String| {
        Vec::from_iter(page.split("<bdi>").skip(1).map(|rest| rest.split('<').next().unwrap())).join(", ")
    };
    assert_eq!(kinds(reader.get("/events").body), "License renewed, Subscription changed");
    // A routine check of the license is listed too, for as long as it is open.
    assert_eq!(kinds(reader.get("/events?license=1").body).replace("Routine check, ", ""), "Subscription changed");
    world.cli("license remove 1");
    assert!(reader.get(&format!("/events/{event}")).body.contains("has been removed"));
}

#[test]
fn the_cookie_is_guarded_and_holds_no_token() {
    let world = World::new();
    let instance = world.serve();
    let mut visitor = Visitor::new(&instance);
    for scheme in ["http", "https"] {
        let request = visitor.form("/sign-in", &[("token", ADMIN_TOKEN)]).header("X-Forwarded-Proto", scheme);
        let head = visitor.send(request).head;
        let cookie = between(&head, "entitled_session=", "\"").unwrap();
        assert!(cookie.contains("; HttpOnly") && cookie.contains("; SameSite=Lax"), "{cookie}");
        assert_eq!(cookie.contains("; Secure"), scheme == "https");
        assert!(!head.contains(ADMIN_TOKEN) && !head.contains(&hex::encode(Sha256::digest(ADMIN_TOKEN))));
    }
}

#[test]
fn a_session_works_across_the_fleet_until_it_expires_signs_out_or_its_token_goes() {
    let world = World::new();
    let (first, second) = (world.serve(), world.serve());
    let mut visitor = Visitor { instance: &second, ..Visitor::signed_in(&first, ADMIN_TOKEN) };
    visitor.act("/stores/shop/pause", &[]);

    let mut leaver = Visitor::signed_in(&first, ADMIN_TOKEN);
    let mut thief = Visitor { instance: &second, ..leaver.clone() };
    assert_eq!(thief.get("/").status, 200);
    leaver.post("/sign-out", &[]);
    assert!(thief.post("/stores/shop/resume", &[]).location.starts_with("/sign-in"));

    let id = uuid::Uuid::new_v4();
    let now = jiff::Timestamp::now().as_second();
    let status_with = |claimed: i64, signed: i64| {
        let mac = Hmac::<Sha256>::new_from_slice(&Sha256::digest(ADMIN_TOKEN)).unwrap();
        let signature =
            hex::encode(mac.chain_update(format!("entitled_session\n{signed}.{id}")).finalize().into_bytes());
        let cookies = [("entitled_session".to_owned(), format!("{claimed}.{id}.{signature}"))].into();
        Visitor { cookies, ..visitor.clone() }.get("/").status
    };
    let (past, future) = (now - 1, now + 3600);
    assert_eq!([status_with(future, future), status_with(past, past), status_with(future, past)], [200, 303, 303]);

    world.write("admin.token", "another-admin-token-51c2e8");
    second.reload();
    assert_eq!(visitor.get("/").status, 303);
}

#[test]
fn every_page_has_a_strict_policy_and_needs_no_inline_code() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let others = [("/sign-in", 200), ("/nowhere", 404), ("/licenses/99", 404), ("/events?status=odd", 400)];
    for (path, status) in PAGES.map(|page| (page, 200)).into_iter().chain(others) {
        let Answer { head, body, status: answered, .. } = admin.get(path);
        assert_eq!(answered, status, "{path}");
        for promise in ["default-src 'none'; script-src 'self';", "frame-ancestors 'none'", "nosniff", "no-store"] {
            assert!(head.contains(promise) && !head.contains("unsafe-"), "{path}: {head}");
        }
        assert!(body.contains("<h1") && !body.contains(" style=") && !body.contains("<style"), "{path}");
        assert_eq!(body.matches("<script").count(), body.matches(r#"<script type="module" src="/"#).count(), "{path}");
    }
}

#[test]
fn paging_keeps_the_filter_and_reaches_every_row() {
    let world = World::new();
    let instance = world.serve_licenses(51);
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    for (section, filter) in [("/licenses", "reason=valid"), ("/events", "source=import")] {
        let rows = |page: &str| page.matches(&format!("class=\"name\" href=\"{section}/")).count();
        let first = reader.get(&format!("{section}?store=&{filter}")).body;
        let next = between(&first, r#"rel="next" href=""#, "\"").unwrap().replace("&#38;", "&");
        assert!(next.contains(filter), "{next}");
        let last = reader.get(&format!("{section}{next}")).body;
        assert_eq!((rows(&first), rows(&last), last.contains(r#"rel="next""#)), (50, 1, false));
    }
}

#[test]
fn an_empty_installation_says_what_to_do_next() {
    let world = World::new();
    let instance = world.serve();
    assert!(!Visitor::signed_in(&instance, READ_TOKEN).get("/").body.contains("entitled license import"));
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    assert!(admin.get("/").body.contains("entitled license import"));
    let store = admin.get("/stores/shop").body;
    assert!(store.contains("/webhooks/shop") && store.contains("Only this machine can reach the webhook URL"));
    world.import([(1, 101)]);
    let overview = admin.get("/").body;
    assert!(!overview.contains("entitled license import") && overview.contains("No webhook has come yet"));
}

#[test]
fn an_old_address_leads_somewhere() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let mut visitor = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let past_the_end = visitor.get("/licenses?after=99999").body;
    assert!(["2 licenses", "There are no more", "Previous page"].iter().all(|words| past_the_end.contains(words)));
    assert_eq!(visitor.get("/licenses/1/check").location, "/licenses/1");
}

//! The dashboard over plain HTTP: who gets in, what they may do, and what a page never shows.

use crate::support::instance::Instance;
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::blocking::{RequestBuilder, Response};
use serde_json::json;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

const PAGES: [&str; 6] = ["/", "/licenses", "/licenses/1", "/events", "/events/1", "/stores"];
const ACTIONS: [&str; 7] = [
    "/licenses/1/check",
    "/licenses/1/override",
    "/licenses/1/override/clear",
    "/events/1/retry",
    "/events/retry",
    "/stores/shop/pause",
    "/stores/shop/resume",
];
const OVERRIDE: [(&str, &str); 2] = [("for", "7d"), ("note", "goodwill")];
const AUDIT_ROWS: &str = "SELECT count(*) FROM entitled.audit";

/// Keeps cookies, and the CSRF token of the last form that it saw.
#[derive(Clone)]
struct Visitor<'a> {
    instance: &'a Instance,
    cookies: BTreeMap<String, String>,
    csrf: String,
}

struct Answer {
    status: u16,
    location: String,
    head: String,
    body: String,
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

fn header(response: &Response, name: &str) -> Vec<String> {
    response.headers().get_all(name).iter().map(|value| value.to_str().unwrap().to_owned()).collect()
}

impl<'a> Visitor<'a> {
    fn new(instance: &'a Instance) -> Self {
        let mut visitor = Self { instance, cookies: BTreeMap::new(), csrf: String::new() };
        visitor.get("/sign-in");
        visitor
    }

    fn signed_in(instance: &'a Instance, token: &str) -> Self {
        let mut visitor = Self::new(instance);
        assert_eq!(visitor.post("/sign-in", &[("token", token)]).location, "/");
        assert_eq!(visitor.get("/").status, 200);
        visitor
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let body = serde_urlencoded::to_string([fields, &[("csrf", &self.csrf)]].concat()).unwrap();
        let request = self.instance.request(&format!("POST {path}"));
        request.header("Content-Type", "application/x-www-form-urlencoded").body(body)
    }

    fn post(&mut self, path: &str, fields: &[(&str, &str)]) -> Answer {
        self.send(self.form(path, fields))
    }

    fn get(&mut self, path: &str) -> Answer {
        self.send(self.instance.request(&format!("GET {path}")))
    }

    fn send(&mut self, request: RequestBuilder) -> Answer {
        let cookies = Vec::from_iter(self.cookies.iter().map(|(name, value)| format!("{name}={value}")));
        let response = request.header("Cookie", cookies.join("; ")).send().unwrap();
        for cookie in header(&response, "set-cookie") {
            let (name, value) = cookie.split(';').next().unwrap().split_once('=').unwrap();
            self.cookies.insert(name.to_owned(), value.to_owned());
        }
        let answer = Answer {
            status: response.status().as_u16(),
            location: header(&response, "location").concat(),
            head: format!("{:?}", response.headers()),
            body: response.text().unwrap(),
        };
        if let Some(csrf) = between(&answer.body, r#"name="csrf" value=""#, "\"") {
            self.csrf = csrf.to_owned();
        }
        answer
    }

    /// Follows the redirect, and returns the confirmation.
    fn act(&mut self, path: &str, fields: &[(&str, &str)]) -> String {
        let answer = self.post(path, fields);
        assert_eq!(answer.status, 303, "{path}: {}", answer.body);
        let notice = |page: Answer| between(&page.body, r#"role="status">"#, "<").map(str::to_owned);
        let shown = notice(self.get(&answer.location)).unwrap();
        assert_eq!(notice(self.get(&answer.location)), None, "a confirmation shows once");
        shown
    }
}

#[test]
fn nothing_is_shown_or_done_without_signing_in() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let (mut visitor, audited) = (Visitor::new(&instance), world.sql(AUDIT_ROWS));
    let refused = visitor.post("/sign-in", &[("token", "not-the-token")]);
    assert_eq!(refused.status, 403);
    assert!(refused.body.contains("neither token file") && !refused.body.contains("not-the-token"));

    let mut answers = Vec::from(PAGES.map(|page| visitor.get(page)));
    answers.extend(ACTIONS.map(|action| visitor.post(action, &OVERRIDE)));
    answers.push(visitor.post("/licenses", &[("text", "1")]));
    for answer in answers {
        assert!(answer.status == 303 && answer.location.starts_with("/sign-in"), "{}", answer.head);
    }
    assert_eq!(world.sql(AUDIT_ROWS), audited);
}

#[test]
fn signing_in_leads_to_the_page_that_was_asked_for_and_never_off_the_site() {
    let world = World::new();
    let instance = world.serve();
    let mut visitor = Visitor::new(&instance);
    let sign_in = visitor.get("/licenses/7").location;
    assert_eq!(visitor.post(&sign_in, &[("token", ADMIN_TOKEN)]).location, "/licenses/7");
    for elsewhere in ["//other.example", "https://other.example", "/events/../..//other.example"] {
        assert_eq!(visitor.post(&format!("/sign-in?next={elsewhere}"), &[("token", ADMIN_TOKEN)]).location, "/");
    }
}

#[test]
fn a_form_needs_its_own_sessions_csrf_token_and_a_bounded_body() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let (mut admin, audited) = (Visitor::signed_in(&instance, ADMIN_TOKEN), world.sql(AUDIT_ROWS));
    for csrf in [String::new(), Visitor::signed_in(&instance, ADMIN_TOKEN).csrf] {
        for path in ACTIONS.into_iter().chain(["/licenses", "/sign-out", "/sign-in"]) {
            let mut forged = Visitor { csrf: csrf.clone(), ..admin.clone() };
            assert_eq!(forged.post(path, &[OVERRIDE[0], OVERRIDE[1], ("token", ADMIN_TOKEN)]).status, 403, "{path}");
        }
    }
    let mut cookieless = Visitor { instance: &instance, cookies: BTreeMap::new(), csrf: String::new() };
    assert_eq!(cookieless.post("/sign-in", &[("token", ADMIN_TOKEN)]).status, 403);
    assert_eq!(admin.send(admin.form("/stores/shop/pause", &[]).header("Sec-Fetch-Site", "same-site")).status, 403);
    assert_eq!(admin.post("/stores/shop/pause", &[("padding", &"x".repeat(17_000))]).status, 413);
    assert_eq!(world.sql(AUDIT_ROWS), audited);
}

#[test]
fn a_read_token_sees_no_action_and_is_refused_each() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.sql(
        "UPDATE entitled.webhook_inbox SET status = 'failed', background = false, lane = 'single', processed_at = NULL WHERE id = 1",
    );
    let offered = |token| {
        let mut visitor = Visitor::signed_in(&instance, token);
        let pages = PAGES.map(|page| visitor.get(page));
        assert!(pages.iter().all(|page| page.status == 200));
        let on_a_page = |action: &&str| pages.iter().any(|page| page.body.contains(&format!("action=\"{action}\"")));
        ACTIONS.into_iter().filter(on_a_page).count()
    };
    assert_eq!((offered(ADMIN_TOKEN), offered(READ_TOKEN)), (5, 0));
    world.cli("store pause shop");
    world.cli("license override 1 --for 1h --note goodwill");
    assert_eq!((offered(ADMIN_TOKEN), offered(READ_TOKEN)), (5, 0));

    let (mut reader, audited) = (Visitor::signed_in(&instance, READ_TOKEN), world.sql(AUDIT_ROWS));
    for action in ACTIONS {
        let answer = reader.post(action, &OVERRIDE);
        assert!(answer.status == 403 && answer.body.contains("read token"), "{action}: {}", answer.body);
    }
    assert_eq!(world.sql(AUDIT_ROWS), audited);
    assert_eq!(reader.post("/licenses", &[("text", &key(1))]).location, "/licenses/1");
}

#[test]
fn an_admins_actions_take_effect_and_are_confirmed() {
    let world = World::new();
    world.configure("checks.max_attempts = 1");
    let instance = world.serve_licenses(1);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);

    world.store.set(&key(1), "revoked");
    assert!(admin.act("/licenses/1/check", &[]).contains("Queued a check"));
    world.await_state(1, "f|denied");
    assert_eq!(admin.post("/licenses/1/override", &[("for", "7d"), ("note", " ")]).status, 400);
    admin.act("/licenses/1/override", &OVERRIDE);
    assert_eq!(world.state(1), "t|override");
    admin.act("/licenses/1/override/clear", &[]);
    assert_eq!(world.state(1), "f|denied");

    world.store.fail_with(502);
    let event = instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_event(&event, "failed|1");
    admin.act("/stores/shop/pause", &[]);
    assert_eq!(world.sql("SELECT paused_at IS NOT NULL FROM entitled.stores"), "t");
    world.store.behave();
    assert_eq!(admin.act("/events/retry", &[]), "Queued 1 failed event again.");
    admin.act("/stores/shop/resume", &[]);
    world.await_event(&event, "done|0");

    assert_eq!(admin.post("/sign-out", &[]).location, "/sign-in");
    assert_eq!(admin.get("/").status, 303);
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
        assert!(cookie.contains("; HttpOnly") && cookie.contains("; SameSite=Strict"), "{cookie}");
        assert_eq!(cookie.contains("; Secure"), scheme == "https");
        assert!(!head.contains(ADMIN_TOKEN) && !head.contains(&hex::encode(Sha256::digest(ADMIN_TOKEN))));
    }
}

#[test]
fn a_session_works_across_the_fleet_until_it_expires_or_its_token_goes() {
    let world = World::new();
    let (first, second) = (world.serve(), world.serve());
    let mut visitor = Visitor { instance: &second, ..Visitor::signed_in(&first, ADMIN_TOKEN) };
    visitor.act("/stores/shop/pause", &[]);

    let now = jiff::Timestamp::now().as_second();
    let status_with = |claimed: i64, signed: i64| {
        let mac = Hmac::<Sha256>::new_from_slice(&Sha256::digest(ADMIN_TOKEN)).unwrap();
        let signature = hex::encode(mac.chain_update(format!("entitled_session\n{signed}.n")).finalize().into_bytes());
        let cookies = [("entitled_session".to_owned(), format!("{claimed}.n.{signature}"))].into();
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
        assert!(body.contains("<h1>") && !body.contains(" style=") && !body.contains("<style"), "{path}");
        assert_eq!(body.matches("<script").count(), body.matches(r#"<script type="module" src="/"#).count(), "{path}");
    }
}

#[test]
fn a_search_finds_by_key_account_or_id_and_never_repeats_a_key() {
    let world = World::new();
    let instance = world.serve_licenses(3);
    world.sql("UPDATE entitled.licenses SET account = CASE id WHEN 1 THEN 'Acme Ltd' ELSE 'globex' END");
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let mut answers = Vec::new();
    for (text, id) in [(format!(" {}\t", key(2)).as_str(), 2), ("Acme Ltd", 1), ("3", 3), ("102", 2)] {
        answers.push(admin.post("/licenses", &[("text", text)]));
        assert_eq!(answers.last().unwrap().location, format!("/licenses/{id}"), "{text}");
    }
    assert!(admin.post("/licenses", &[("text", "globex")]).body.contains("2 licenses match"));
    for unknown in [key(99), format!("{} \0", key(99)), key(99).repeat(200), String::new()] {
        answers.push(admin.post("/licenses", &[("text", &unknown)]));
        assert!(answers.last().unwrap().body.contains("No license matches"));
    }
    answers.extend(PAGES.map(|page| admin.get(page)));
    for misplaced in ["/licenses/", "/events/", "/events?license_id=", "/events?store=", "/licenses?account="] {
        answers.push(admin.get(&format!("{misplaced}{}", key(1))));
    }
    for text in answers.into_iter().flat_map(|answer| [answer.head, answer.body]).chain([instance.log()]) {
        assert!(!text.contains("ABCDEF") && !text.contains(&hex::encode("ABCDEF")), "{text}");
    }
}

#[test]
fn paging_keeps_the_filter_and_reaches_every_row() {
    let world = World::new();
    let instance = world.serve_licenses(51);
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    for (section, filter) in [("/licenses", "reason=valid"), ("/events", "source=import")] {
        let rows = |page: &str| page.matches(&format!("<a href=\"{section}/")).count();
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
    let mut reader = Visitor::signed_in(&instance, READ_TOKEN);
    assert!(reader.get("/").body.contains("entitled license import"));
    assert!(reader.get("/stores").body.contains("/webhooks/shop"));
    world.import([(1, 101)]);
    let overview = reader.get("/").body;
    assert!(!overview.contains("entitled license import") && overview.contains("No webhook has come yet"));
}

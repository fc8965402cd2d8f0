//! The dashboard in real Chromium. Screenshots of every page are left in `target/tmp/dashboard/`.

mod browser;

use crate::support::instance::Instance;
use crate::support::simulator::webhook;
use crate::support::world::{ADMIN_TOKEN, World, key};
use browser::{Browser, ENTER};
use serde_json::json;
use std::{fs, path::Path};

const MARKUP: &str =
    r#""></pre><img id="planted" src="x" onerror="document.title='ran'"><script>document.title='ran'</script>"#;

/// One attempt fails an event, and nothing tries its license again unless the test does.
fn without_retries() -> World {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    world
}

fn sign_in(instance: &Instance) -> Browser {
    let browser = Browser::start(&instance.api);
    browser.open("/");
    browser.tab_to("[name=token]");
    browser.press(&format!("{ADMIN_TOKEN}{ENTER}"));
    browser.await_text("nav", "Overview");
    browser
}

/// Returns the path of the event's page.
fn fail_a_renewal(world: &World, instance: &Instance, license: i64) -> String {
    world.store.fail_with(502);
    let event = instance.notify("license.renewed", json!({"license_id": license, "order_id": 5002}));
    world.await_event(&event, "failed|1");
    world.store.behave();
    format!("/events/{event}")
}

#[test]
fn retrying_a_failed_event_lets_the_customer_back_in() {
    let world = without_retries();
    let instance = world.serve_licenses(2);
    world.store.set(&key(1), "expired");
    world.cli("license check 1");
    world.await_state(1, "f|denied");
    world.store.set(&key(1), "active");
    fail_a_renewal(&world, &instance, 1);

    let browser = sign_in(&instance);
    browser.await_text("h1", "Store shop needs attention");
    browser.click("Failed events");
    browser.click("license.renewed");
    browser.await_text(".lead", "server error");
    browser.await_text("#licenses", "denied");

    let answer = world.store.hold_next(&key(1));
    browser.click("Retry now");
    browser.await_text("#notice", "Queued the event again");
    browser.click("License 1");
    browser.await_text("#explanation", "Locked out");
    drop(answer);
    browser.await_text("#explanation", "Has access");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn markup_from_stores_and_customers_stays_text() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key(1), "account": MARKUP}));
    instance.call("PUT /v1/licenses/1/override", json!({"for": "1h", "note": MARKUP}));
    world.store.set_record(&key(1), json!({"status": "active", "entitlements": {"plan": MARKUP}}));
    let event = instance.notify(MARKUP, json!({"license_id": 1, "comment": MARKUP}));
    world.await_event(&event, "done|0");

    let browser = sign_in(&instance);
    let event = format!("/events/{event}");
    for (page, place) in [(&*event, "#payload"), ("/events", "table"), ("/licenses", "table"), ("/licenses/1", "h1")] {
        browser.open(page);
        browser.await_text(place, "</pre><img id=");
        assert_eq!(browser.evaluate("document.querySelectorAll('#planted, body script').length"), 0, "{page}");
    }
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn the_keyboard_is_enough_and_a_refresh_leaves_it_alone() {
    let world = World::new();
    let mut instance = world.serve_licenses(1);
    let browser = sign_in(&instance);
    browser.await_text("h1", "Nothing needs attention");
    browser.tab_to("[name=text]");
    browser.press(&key(1));
    world.cli("store pause shop");
    browser.await_text("h1", "Store shop needs attention");
    assert_eq!(browser.evaluate("document.activeElement.value"), key(1));

    browser.press(ENTER);
    browser.await_text("#explanation", "Has access");
    assert_eq!(browser.evaluate("location.pathname + location.search"), "/licenses/1");
    browser.tab_to("[name=note]");
    browser.press(&format!("goodwill{ENTER}"));
    browser.await_text("#explanation", "by an override");
    assert_eq!(browser.evaluate("document.cookie"), "");

    instance.stop();
    browser.await_text("#outdated:not([hidden])", "out of date");
}

#[test]
fn every_page_fits_a_phone_and_a_desk_in_light_and_dark() {
    let world = without_retries();
    world.configure("webhooks.public_url = 'https://hooks.example.com'");
    world.add_store("shop-eu", &world.store);
    let instance = world.serve();
    let browser = Browser::start(&instance.api);
    inspect(&browser, "sign-in", "/sign-in");
    drop(browser);
    let browser = sign_in(&instance);
    inspect(&browser, "empty", "/");

    let failed_event = populate(&world, &instance);
    for (name, path) in [
        ("overview", "/"),
        ("licenses", "/licenses"),
        ("license", "/licenses/2"),
        ("override", "/licenses/4"),
        ("events", "/events"),
        ("event", &failed_event),
        ("stores", "/stores"),
    ] {
        inspect(&browser, name, path);
    }
    assert_eq!(browser.errors(), json!([]));
    inspect(&browser, "not-found", "/licenses/99");
}

/// Licenses in each state, rejected deliveries, and a made-up day of traffic. Returns the path of a failed event.
fn populate(world: &World, instance: &Instance) -> String {
    for (license, account) in (1..).zip(["acme", "globex", "initech", "accounts-payable@a-very-long-name.example"]) {
        world.store.set_record(&key(license), json!({"status": "active", "entitlements": {"seats": 5}}));
        let body = json!({"store": "shop", "license_key": key(license), "license_id": license, "subscription_id": 100 + license, "account": account});
        instance.call("POST /v1/licenses?wait=30s", body);
    }
    world.store.set(&key(2), "cancelled");
    instance.notify("subscription.status_changed", json!({"subscription_id": 102, "new_status": "cancelled"}));
    world.await_state(2, "f|denied");
    instance.call("PUT /v1/licenses/4/override", json!({"for": "7d", "note": "The invoice is on its way"}));
    for store in ["shop-eu", "shpo"] {
        assert_eq!(instance.signed(store, "an old secret", "{}").send().unwrap().status(), 401);
    }
    assert_eq!(instance.deliver("shop-eu", &webhook("license.renewed", json!({"license_id": 9}))), 200);
    let failed_event = fail_a_renewal(world, instance, 3);
    world.await_sql("SELECT sum(deliveries) FROM entitled.hourly_activity", "3");
    world.sql(
        "INSERT INTO entitled.hourly_activity
         SELECT date_trunc('hour', now(), 'UTC') - ago * interval '1 hour', 'earlier', busy, busy * 2 + 20 + ago * 7 % 13
         FROM generate_series(0, 23) ago, round(22 + 16 * cos((ago - 5) / 3.8) + ago * 5 % 7) busy",
    );
    failed_event
}

fn inspect(browser: &Browser, name: &str, path: &str) {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard");
    fs::create_dir_all(&directory).unwrap();
    browser.open(path);
    for width in [1200, 375] {
        let backgrounds = ["light", "dark"].map(|scheme| {
            browser.emulate(width, scheme);
            fs::write(directory.join(format!("{name}-{width}-{scheme}.png")), browser.screenshot()).unwrap();
            browser.evaluate("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1], "{name} ignores the colour scheme");
        let too_wide = "[...document.querySelectorAll('html, .card')].some((box) => box.scrollWidth > box.clientWidth)";
        assert_eq!(browser.evaluate(too_wide), false, "{name} scrolls sideways at {width} px");
    }
}

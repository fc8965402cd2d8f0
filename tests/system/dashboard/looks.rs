//! How every page looks. Screenshots are left in `target/tmp/dashboard/`.

use super::browser::Browser;
use super::{fail_a_renewal, sign_in, without_retries};
use crate::support::instance::Instance;
use crate::support::simulator::webhook;
use crate::support::world::{ADMIN_TOKEN, World, key};
use serde_json::json;
use std::{fs, path::Path};

const LONG_STORE: &str = "shop-with-an-id-that-is-as-long-as-the-id-of-a-store-may-ever-be";
const LONG_ACCOUNT: &str = "accounts-payable@a-very-long-name.example";
const MARKUP: &str =
    r#""></pre><img id="planted" src="x" onerror="document.title='ran'"><script>document.title='ran'</script>"#;

#[test]
fn markup_from_stores_and_customers_stays_text() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": key(1), "account": MARKUP}));
    instance.call("PUT /v1/licenses/1/override", json!({"for": "1h", "note": MARKUP}));
    world.store.set_record(&key(1), json!({"status": "active", "entitlements": {"plan": MARKUP}}));
    let event = instance.notify(MARKUP, json!({"license_id": 1, "comment": MARKUP}));
    world.await_event(&event, "done|0");

    let browser = sign_in(&instance, ADMIN_TOKEN);
    let (event, name) =
        (format!("/events/{event}"), String::from_iter(url::form_urlencoded::byte_serialize(MARKUP.as_bytes())));
    for (page, place) in [
        (&*event, "#payload"),
        ("/events", "table"),
        ("/licenses/1", "h1"),
        (&format!("/licenses?account={name}"), ".chip"),
        (&format!("/account?name={name}"), "#override"),
        (&format!("/search?account={name}"), "h2"),
    ] {
        browser.open(page);
        browser.evaluate("document.querySelectorAll('details').forEach((fold) => fold.open = true)");
        browser.await_text(place, "</pre><img id=");
        assert_eq!(browser.evaluate("document.querySelectorAll('#planted, body script').length"), 0, "{page}");
    }
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn every_page_fits_a_phone_and_a_desk_with_200_stores_and_100_000_licenses() {
    let world = without_retries();
    world.configure("stores = false");
    let without_stores = world.serve();
    let browser = sign_in(&without_stores, ADMIN_TOKEN);
    [("no-store", "/"), ("no-stores", "/stores")].into_iter().for_each(|(name, path)| inspect(&browser, name, path));
    drop((browser, without_stores));

    world.add_store("shop", &world.store);
    (1..199).for_each(|number| world.add_store(&format!("shop-{number:03}"), &world.store));
    world.add_store(LONG_STORE, &world.store);
    let instance = world.serve();
    inspect(&Browser::start(&instance.api), "sign-in", "/sign-in");
    let browser = sign_in(&instance, ADMIN_TOKEN);
    inspect(&browser, "empty", "/");

    let failed_event = populate(&world, &instance);
    for (name, path) in [
        ("overview", "/"),
        ("licenses", "/licenses?store_disagrees=false"),
        ("account", &format!("/account?name={LONG_ACCOUNT}")),
        ("license", "/licenses/2"),
        ("override", "/licenses/4"),
        ("search", "/search?number=2"),
        ("events", "/events?source="),
        ("event", &failed_event),
        ("stores", "/stores"),
        ("store", &format!("/stores/{LONG_STORE}")),
    ] {
        inspect(&browser, name, path);
    }
    browser.open("/stores");
    browser.await_text("tbody tr", "Warning");
    assert_eq!(browser.errors(), json!([]));
    inspect(&browser, "not-found", "/licenses/0");
}

/// Licenses in each state, rejected deliveries, and a made-up day of traffic. Returns the path of a failed event.
fn populate(world: &World, instance: &Instance) -> String {
    for (license, account) in (1..).zip(["acme", "globex", "initech", LONG_ACCOUNT, LONG_ACCOUNT]) {
        world.store.set_record(&key(license), json!({"status": "active", "entitlements": {"seats": 5}}));
        let body = json!({"store": "shop", "license_key": key(license), "license_id": license, "subscription_id": 100 + license, "account": account});
        instance.call("POST /v1/licenses?wait=30s", body);
    }
    world.store.set(&key(2), "cancelled");
    instance.notify("subscription.status_changed", json!({"subscription_id": 102, "new_status": "cancelled"}));
    world.await_state(2, "f|denied");
    world.store.set(&key(4), "expired");
    world.sweep_now();
    world.await_state(4, "f|denied");
    world.await_quiet();
    instance.call("PUT /v1/licenses/4/override", json!({"for": "7d", "note": "The invoice is on its way"}));
    assert_eq!(instance.deliver(LONG_STORE, &webhook("license.renewed", json!({"license_id": 9}))), 200);
    let failed_event = fail_a_renewal(world, instance, 3, 5002);
    world.await_sql("SELECT sum(deliveries) FROM entitled.hourly_activity", "3");
    for store in [LONG_STORE, "shpo"] {
        assert_eq!(instance.signed(store, "an old secret", "{}").send().unwrap().status(), 401);
    }
    world.sql(
        "WITH made AS (
             INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, account)
             SELECT 'shop-' || lpad((1 + n % 198)::text, 3, '0'), n, sha256(n::text::bytea), n, 'customer-' || n * 9 / 10 || '@example.com'
             FROM generate_series(6, 100000) n RETURNING id, store
         )
         INSERT INTO entitled.access (license, store, valid, store_status, verified_at, grace, owed_since)
         SELECT id, store, id % 12 > 0, CASE WHEN id % 12 > 0 THEN 'active' ELSE 'expired' END, now(), '72h', now() + '1 day' FROM made;
         INSERT INTO entitled.hourly_activity
         SELECT date_trunc('hour', now(), 'UTC') - ago * interval '1 hour', 'earlier', busy, busy * 2 + 20 + ago * 7 % 13
         FROM generate_series(0, 23) ago, round(22 + 16 * cos((ago - 5) / 3.8) + ago * 5 % 7) busy;
         INSERT INTO entitled.hourly_access
         SELECT date_trunc('hour', now(), 'UTC') - ago * interval '1 hour', ago * 7 % 5, ago % 9 FROM generate_series(2, 23) ago;
         ANALYZE",
    );
    world.await_sql("SELECT count(*) FROM entitled.rejections", "2");
    failed_event
}

pub fn inspect(browser: &Browser, name: &str, path: &str) {
    browser.open(path);
    inspect_present_page(browser, name);
}

pub fn inspect_present_page(browser: &Browser, name: &str) {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("dashboard");
    fs::create_dir_all(&directory).unwrap();
    let backgrounds = [(375, "light"), (375, "dark"), (1200, "dark"), (1200, "light")].map(|(width, scheme)| {
        browser.emulate(width, scheme);
        fs::write(directory.join(format!("{name}-{width}-{scheme}.png")), browser.screenshot()).unwrap();
        let too_wide = "[...document.querySelectorAll('html, .card')].some((box) => box.scrollWidth > box.clientWidth)";
        assert_eq!(browser.evaluate(too_wide), false, "{name} scrolls sideways at {width} px");
        assert_eq!(browser.evaluate("document.body.scrollHeight < 6000"), true, "{name} is too long");
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1], "{name} ignores the colour scheme");
    // What is folded away for engineers is no part of `innerText`.
    let jargon =
        r"/\b(sweep|stale|bare|settle|grace|override|verdict|license_id|os error|\d+[dhm] \d+[hms])\b|:\d\dZ/i";
    assert_eq!(browser.evaluate(&format!("document.body.innerText.match({jargon})")), json!(null), "{name}");
}

//! The dashboard in real Chromium.

mod browser;
mod busy_day;
mod looks;

use crate::support::eventually;
use crate::support::instance::Instance;
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World, key};
use browser::{Browser, ENTER};
use serde_json::json;

/// One attempt fails an event, and nothing tries its license again unless the test does.
fn without_retries() -> World {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    world
}

fn sign_in(instance: &Instance, token: &str) -> Browser {
    let browser = Browser::start(&instance.api);
    browser.open("/");
    browser.fill("[name=token]", &format!("{token}{ENTER}"));
    browser.await_text("nav", "Overview");
    browser
}

/// Returns the path of the event's page.
fn fail_a_renewal(world: &World, instance: &Instance, license: i64, order: i64) -> String {
    world.store.fail_key(&key(license), 502);
    let event = instance.notify("license.renewed", json!({"license_id": license, "order_id": order}));
    world.await_event(&event, "failed|1");
    world.store.behave();
    format!("/events/{event}")
}

#[test]
fn a_search_never_guesses() {
    let world = World::new();
    world.import([(2, 0), (70, 0), (71, 0)]);
    let instance = world.serve_verified();
    world.sql("UPDATE entitled.licenses SET account = CASE id WHEN 1 THEN 'Émile' ELSE 'globex' END");
    world.store.set(&key(70), "revoked");
    instance.notify("license.renewed", json!({"license_id": 70, "order_id": 5002}));
    world.await_state(70, "f|denied");
    world.await_quiet();
    let browser = sign_in(&instance, ADMIN_TOKEN);
    let search = |text: &str| browser.fill("[name=text]", &format!("{text}{ENTER}"));

    search("2");
    browser.await_text(".match", "License #2\nLicense\tAccess");
    browser.await_text(".match + .match", "id 2 in entitled");
    browser.click("globex");
    browser.await_text("#by-another", "still has access");
    browser.back();
    browser.await_text("h1", "2 results");

    search("#5002");
    browser.await_text(".match", "Order #5002");
    browser.await_text(".match", "globex");
    search("éMILE");
    browser.await_text("h1", "1 account");
    browser.click("Émile");
    browser.await_text("#explanation", "The store says yes");
    search(&format!("\"{}\".", key(71).to_lowercase()));
    browser.await_text("#heading", "License #71");
    search(&key(99));
    browser.await_text("h1", "Nothing matches");
    assert_eq!(browser.evaluate("location.pathname + location.search"), "/search?outcome=nothing");
    browser.evaluate("document.querySelector('[name=text]').value = 'lorem ipsum '.repeat(1800)");
    browser.click("Find");
    browser.await_text("h1", "too much to search");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn an_action_does_what_the_page_shows_and_only_once() {
    let world = without_retries();
    let instance = world.serve_licenses(2);
    for (license, order) in [(1, 5001), (2, 5002)] {
        fail_a_renewal(&world, &instance, license, order);
    }
    let browser = sign_in(&instance, ADMIN_TOKEN);
    browser.open("/stores/shop");
    browser.fill("[name=why]", &format!("moving hosts{ENTER}"));
    browser.await_text("#problems", "paused");
    // Both clicks reach the server before either is answered.
    let double_click = |text: &str| {
        let mut holder = world.postgres.hold("LOCK entitled.audit IN SHARE MODE");
        std::thread::scope(|scope| {
            scope.spawn(|| browser.click_twice(text));
            eventually("a write waits", || world.postgres.blocked("%") > 0);
            std::thread::sleep(std::time::Duration::from_millis(600));
            holder.batch_execute("COMMIT").unwrap();
        });
    };

    browser.open("/events?order_id=5002");
    double_click("Retry 1 failed");
    browser.await_text("#notice", "You retried 1 failed event.");
    browser.await_text("#waiting", "shop are paused");
    assert_eq!(browser.evaluate("document.querySelector('[name=order_id]').value"), "5002");
    assert_eq!(
        world.sql("SELECT payload #> '{data,order_id}' FROM entitled.webhook_inbox WHERE status = 'failed'"),
        "5001"
    );

    browser.open("/licenses/1");
    browser.fill("[name=note]", "goodwill");
    double_click("Give temporary access");
    browser.await_text("#explanation", "Has temporary access");
    let done = "SELECT action FROM entitled.audit WHERE action IN ('override', 'retry_requested') ORDER BY id";
    assert_eq!(world.sql(done), "retry_requested\noverride");
    assert_eq!(browser.errors(), json!([]));
}

#[test]
fn a_page_never_passes_off_an_old_state_as_the_present() {
    let world = World::new();
    let mut instance = world.serve_licenses(2);
    let browser = sign_in(&instance, ADMIN_TOKEN);
    browser.await_text("h1", "2 of 2 customers have access");
    world.cli("store pause shop");
    browser.open("/licenses/1");
    browser.click("Check now");
    browser.await_text("#waiting", "are paused");

    world.store.fail_with(502);
    world.cli("store resume shop");
    world.cli("license check 2");
    browser.await_text("#waiting", "shop is down. It will be tried");
    browser.open("/");
    browser.await_text("#attention", "Those with access keep it until");
    browser.open("/licenses/1");
    world.store.set_record(&key(1), json!({"status": "on-hold", "message": "Payment is on hold."}));
    world.store.set(&key(2), "active");
    world.store.behave();
    browser.await_text("#explanation", "says no: “Payment is on hold”");
    crate::support::eventually_eq(|| browser.evaluate("document.querySelector('#waiting') === null"), true);

    browser.open("/stores");
    world.postgres.crash();
    browser.await_text("#outdated:not([hidden])", "out of date");
    browser.open("/licenses");
    browser.await_text("#retrying", "keeps trying");
    world.postgres.restart();
    browser.await_text("#license-1", "store says no");
    instance.stop();
    browser.await_text("#outdated:not([hidden])", "out of date");
    browser.click("Filter");
    browser.await_text("#unsent:not([hidden])", "Nothing was done");
}

#[test]
fn two_people_at_one_customer_keep_their_typing_and_overwrite_nothing_unseen() {
    let world = World::new();
    ["alice", "bob"].into_iter().for_each(|name| world.add_token(name, "support"));
    let fleet = [world.serve_licenses(1), world.serve()];
    world.sql("UPDATE entitled.licenses SET account = 'acme'");
    let (alice, bob) = (sign_in(&fleet[0], "token-of-alice"), Browser::start(&fleet[1].api));
    bob.open("/account?name=acme");
    bob.fill("[name=token]", &format!("token-of-bob{ENTER}"));
    bob.await_text("h1", "acme");
    bob.fill("[name=note]", "half a thou");

    alice.open("/licenses/1");
    alice.fill("[name=note]", &format!("asked with {}{ENTER}", key(1)));
    alice.await_text("#timeline", "by alice");
    bob.await_text("#override", "asked with [scrubbed]");
    bob.press("ght");
    assert_eq!(bob.evaluate("document.activeElement.value"), "half a thought");

    bob.press(ENTER);
    bob.await_text("#refusal", "something changed meanwhile");
    assert_eq!(
        bob.evaluate("[location.pathname, document.querySelector('[name=note]').value]"),
        json!(["/account", "half a thought"])
    );
    bob.click("Check now");
    bob.await_text("#live:not(#refusal ~ *)", "acme");
    bob.click("Give temporary access");
    alice.await_text("#override", "half a thought");
    bob.click("End temporary access");
    alice.await_text("#advice", "If something has just changed");

    alice.open("/licenses?account=acme");
    alice.click("Filter");
    crate::support::eventually("the filter is sent", || alice.evaluate("location.search.includes('reason=')") == true);
    alice.await_text(".chip", "acme");
    assert_eq!((alice.errors(), bob.errors(), alice.evaluate("document.cookie")), (json!([]), json!([]), json!("")));
}

#[test]
fn an_admin_gets_from_the_alarm_to_recovery_while_a_viewer_watches() {
    let world = World::new();
    let instance = world.serve_licenses(30);
    let (admin, viewer) = (sign_in(&instance, ADMIN_TOKEN), sign_in(&instance, READ_TOKEN));
    (1..=25).for_each(|license| world.store.set(&key(license), "expired"));
    world.sweep_now();
    for browser in [&admin, &viewer] {
        browser.await_text("#attention", "25 customers have lost access");
        looks::inspect(browser, "alarm", "/");
        browser.click("See their 25 licenses");
        browser.await_text("#total", "25 licenses");
    }
    assert_eq!(viewer.evaluate("document.querySelectorAll('#check, #set-override').length"), 0);
    looks::inspect(&admin, "affected", admin.evaluate("location.pathname + location.search").as_str().unwrap());

    admin.fill("[name=note]", &format!("renewals stopped{ENTER}"));
    admin.await_text("#notice", "You gave temporary access to 25 licenses");
    viewer.open("/");
    viewer.await_text("h1", "30 of 30 customers have access");
    viewer.await_text("#attention", "says no to 25 customers with temporary access");

    (1..=25).for_each(|license| world.store.set(&key(license), "active"));
    admin.click("Check 25 licenses now");
    admin.await_text("#total", "0 licenses");
    eventually("all is well again", || viewer.evaluate("document.querySelector('#attention') === null") == true);
    assert_eq!((admin.errors(), viewer.errors()), (json!([]), json!([])));
}

#[test]
fn a_draft_outlasts_a_refresh_but_not_its_session() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let browser = sign_in(&instance, ADMIN_TOKEN);
    let draft = || browser.evaluate("['note', 'for'].map((name) => document.querySelector(`[name=${name}]`).value)");
    browser.open("/licenses/1");
    browser.fill("[name=note]", "half a thou");
    browser.evaluate("Object.assign(document.querySelector('[name=for]'), {value: '30d'}).dispatchEvent(new Event('input', {bubbles: true}))");
    browser.evaluate("location.reload()");
    browser.open("/licenses/1");
    assert_eq!(draft(), json!(["half a thou", "30d"]));

    browser.click("Sign out");
    browser.await_text("button", "Sign in");
    browser.fill("[name=token]", &format!("{ADMIN_TOKEN}{ENTER}"));
    browser.await_text("nav", "Overview");
    browser.open("/licenses/1");
    assert_eq!(draft(), json!(["", "7d"]));
}

#[test]
fn a_second_tab_shows_nothing_of_the_last_person() {
    let world = World::new();
    ["alice", "bob"].into_iter().for_each(|name| world.add_token(name, "support"));
    let instance = world.serve_licenses(1);
    let browser = sign_in(&instance, "token-of-alice");
    for (next, reloads) in [("bob", true), ("alice", false)] {
        browser.open("/licenses/1");
        browser.fill("[name=note]", "a private note");
        browser.in_another_tab(|| {
            browser.open("/");
            browser.click("Sign out");
            browser.await_text("button", "Sign in");
            browser.fill("[name=token]", &format!("token-of-{next}{ENTER}"));
            browser.await_text(".who", next);
        });
        if reloads {
            browser.open("/licenses/1");
        }
        browser.await_text(".who", next);
        eventually("the page has loaded", || browser.evaluate("document.readyState") == "complete");
        assert_eq!(browser.evaluate("document.querySelector('[name=note]').value"), "");
    }
}

#[test]
fn a_phone_shows_the_result_of_a_check_and_times_in_its_own_zone() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.sql("UPDATE entitled.licenses SET created_at = '2020-01-07 02:54:46Z'");
    let browser = sign_in(&instance, ADMIN_TOKEN);
    browser.emulate(375, "light");
    browser.move_to("Asia/Kolkata");
    browser.open("/licenses/1");
    browser.click("Check now");
    browser.await_text("#notice", "Checked: nothing has changed.");
    let is_in_view = "(({top, bottom}) => top >= 0 && bottom <= innerHeight)(notice.getBoundingClientRect())";
    assert_eq!(browser.evaluate(is_in_view), true);

    let added = "#details dl > :last-child time";
    browser.await_text(added, "8:24");
    browser.evaluate(&format!("document.querySelector('{added}').click()"));
    browser.await_text(added, "8:24:46");
    world.sql("UPDATE entitled.licenses SET created_at = created_at + interval '1 second'");
    browser.await_text(added, "8:24:47");
    assert_eq!(browser.errors(), json!([]));
}

//! The pages of stores and events, during an outage and after it.

use super::{text_of, with_customers};
use crate::support::simulator::webhook;
use crate::support::visitor::Visitor;
use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, SECRET, World, key};
use crate::support::{eventually, instance::Instance};
use serde_json::json;

/// Each fails at its first attempt, since its key gets a 502.
fn fail_events(world: &World, count: i64) -> Instance {
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    let instance = world.serve_licenses(3);
    world.store.fail_key(&key(1), 502);
    let event = instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_event(&event, "failed|1");
    world.sql(&format!(
        "INSERT INTO entitled.webhook_inbox
             (trusted_store_id, event_id, event_type, payload, target_kind, target_id, status, attempts)
         SELECT 'shop', gen_random_uuid(), 'license.renewed', '{{}}', 'license', 1, 'failed', 1
         FROM generate_series(2, {count})"
    ));
    instance
}

#[test]
fn trying_a_store_makes_one_call_and_neither_that_nor_resuming_restarts_its_outage() {
    let world = World::new();
    world.configure("checks.backoff_base = '1h'");
    let instance = world.serve_licenses(3);
    world.store.fail_with(502);
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_down(true);
    world.cli("store pause shop");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'processing'", "0");
    world.sql("UPDATE entitled.stores SET down_since = down_since - interval '5h'");
    let attempts = "(SELECT sum(attempts) FROM entitled.webhook_inbox)";
    let outage = || world.sql(&format!("SELECT down_since, {attempts} FROM entitled.stores"));
    let state = || (outage(), world.sql("SELECT paused_at, probe_at, retry_wanted_at FROM entitled.stores"));
    let before = state();

    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    world.store.forget_calls();
    let page = admin.act("/stores/shop/probe", &[]);
    assert!(page.contains("The store showed an error. For engineers: server error") && page.contains(">Critical<"));
    assert_eq!((world.store.calls().len(), state()), (1, before.clone()));
    world.store.behave();
    assert!(admin.act("/stores/shop/probe", &[]).contains("said yes to a license"));
    assert_eq!((world.store.calls().len(), state()), (2, before.clone()));

    world.store.fail_with(502);
    world.cli("store resume shop");
    eventually("it is probed", || world.store.calls().len() >= 2 + 3);
    assert_eq!(outage(), before.0);
    world.try_cli("status --nagios", "").failed(2, "Down for 5h");
}

#[test]
fn a_stores_page_has_its_address_its_last_answer_and_who_paused_it_and_why() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let why = format!("Moving hosts, as {} was slow", key(1));
    Visitor::signed_in(&instance, ADMIN_TOKEN).act("/stores/shop/pause", &[("why", &why)]);
    world.cli("store pause shop");
    let text = text_of(&Visitor::signed_in(&instance, READ_TOKEN).get("/stores/shop").body);
    for words in [
        &*world.store.server.validate_url,
        "It said yes to a license: “active”",
        "Paused by admin on",
        "Why: Moving hosts, as [scrubbed] was slow",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
    assert!(!text.contains("entitled store resume"));
}

#[test]
fn each_number_on_a_stores_page_says_what_it_counts() {
    let world = World::new();
    let instance = with_customers(&world, 40);
    (16..=40).for_each(|license| world.store.set(&key(license), "expired"));
    super::check_all(&world);
    world.cli("store pause shop");
    (1..=40).for_each(|license| drop(instance.notify("license.renewed", json!({"license_id": license}))));
    world.await_webhooks_recorded();
    world.cli("license check --store shop --all");
    world.let_pass("1h");
    let text = text_of(&Visitor::signed_in(&instance, READ_TOKEN).get("/stores/shop").body);
    for words in [
        "Waiting 40 webhooks With the checks that entitled makes by itself: 80 events",
        "overdue for 40 licenses, of which 15 still have access, unconfirmed",
        "Has access, unconfirmed 15",
    ] {
        assert!(text.contains(words), "no {words:?} in {text}");
    }
}

#[test]
fn refused_deliveries_are_critical_only_while_the_inbox_refuses_them() {
    let world = World::new();
    let instance = world.serve();
    let deliver = || instance.deliver("shop", &webhook("license.renewed", json!({"license_id": 1})));
    world.sql("ALTER TABLE entitled.webhook_inbox ADD CONSTRAINT broken CHECK (false)");
    assert_eq!(deliver(), 500);
    world.await_sql("SELECT count(*) FROM entitled.rejections", "1");
    world.try_cli("status --nagios", "").failed(2, "deliveries are being refused");
    world.sql("ALTER TABLE entitled.webhook_inbox DROP CONSTRAINT broken");
    world.try_cli("status --nagios", "").failed(1, "deliveries were refused");

    world.postgres.crash();
    assert_eq!(deliver(), 500);
    world.postgres.restart();
    eventually("it is in the past", || {
        let status = world.try_cli("status --nagios", "");
        status.code == 1 && status.out.contains("deliveries were refused")
    });
    assert_eq!(world.sql("SELECT count(*) FROM entitled.webhook_inbox"), "0");
}

#[test]
fn deliveries_to_several_unknown_stores_are_not_counted_under_one_name() {
    let world = World::new();
    let instance = world.serve();
    for store in ["shopp"; 5].into_iter().chain(["Shop"]) {
        assert_eq!(instance.signed(store, SECRET, "{}").send().unwrap().status(), 401);
    }
    world.await_sql("SELECT count, named_store FROM entitled.rejections", "6|Shop");
    let text = text_of(&Visitor::signed_in(&instance, ADMIN_TOKEN).get("/stores").body);
    assert!(
        text.contains("unknown store Counted together, whichever they named. The latest named “Shop”. 6"),
        "{text}"
    );
    assert!(world.try_cli("status", "").out.contains("unknown store, the latest being Shop"));
}

#[test]
fn checks_that_wait_at_many_stores_take_one_line() {
    let world = World::new();
    let stores = Vec::from_iter((1..=29).map(|number| format!("shop-{number}")));
    stores.iter().for_each(|store| world.add_store(store, &world.store));
    let instance = world.serve();
    world.await_sql("SELECT count(*), count(retry_wanted_at) FROM entitled.stores", "30|0");
    world.sql("UPDATE entitled.stores SET paused_at = now(), down_since = now(), probe_at = now() + interval '1h'");
    for store in &stores {
        assert_eq!(instance.deliver(store, &webhook("license.renewed", json!({"license_id": 1}))), 200);
    }
    let text = text_of(&Visitor::signed_in(&instance, READ_TOKEN).get("/events").body);
    assert!(text.contains("Checks are waiting at 29 stores.") && !text.contains("A check is waiting"), "{text}");
}

#[test]
fn one_click_retries_every_failed_event_that_was_shown() {
    let world = World::new();
    let instance = fail_events(&world, 1239);
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    assert!(admin.get("/events").body.contains("Retry 1,239 failed events"));
    let later = instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_event(&later, "failed|1");
    assert!(admin.act("/events/retry", &[]).contains("You retried 1,239 failed events"));
    let retried = "SELECT count(*), count(DISTINCT inbox_id) FROM entitled.audit WHERE action = 'retry_requested'";
    assert_eq!((world.sql(retried), world.event(&later)), ("1239|1239".into(), "failed|1".into()));
}

#[test]
fn a_failed_event_whose_license_is_gone_claims_no_answer() {
    let world = World::new();
    let instance = fail_events(&world, 1);
    world.cli("license remove 1");
    let event = world.sql("SELECT id FROM entitled.webhook_inbox WHERE status = 'failed'");
    let page = Visitor::signed_in(&instance, READ_TOKEN).get(&format!("/events/{event}")).body;
    assert!(page.contains("No license here belongs to it any more") && !page.contains("has answered since"));
}

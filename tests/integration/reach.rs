//! Which licenses an event reaches: by their ids, or through their account.

use crate::support::eventually;
use crate::support::world::{World, key};
use serde_json::json;

const DENIED: &str = "SELECT count(*) FROM entitled.entitlements WHERE reason = 'denied'";

#[test]
fn a_license_that_is_locked_while_its_verdict_comes_keeps_it_and_holds_up_no_other() {
    let world = World::new();
    world.import_keys_alone(2);
    world.import([(3, 0)]);
    let instance = world.serve_verified();
    let mut other =
        world.postgres.hold("SELECT FROM entitled.licenses, entitled.access WHERE id = 2 AND license = 2 FOR UPDATE");
    (1..=3).for_each(|license| world.store.set(&key(license), "revoked"));
    ["license check 2", "license check 1"].into_iter().for_each(|command| drop(world.cli(command)));
    world.await_sql(DENIED, "1");
    world.await_event(&instance.notify("license.revoked", json!({"license_id": 3})), "done|0");
    assert_eq!(world.sql(DENIED), "2");
    other.batch_execute("COMMIT").unwrap();
    world.await_sql(DENIED, "3");
    assert_eq!(world.store.calls_about(&key(2)), 1);
}

#[test]
fn a_license_that_fails_after_an_unmapped_event_is_tried_again() {
    let world = World::new();
    world.configure("checks.settle = '100ms'");
    world.import_keys_alone(2);
    let instance = world.serve_verified();
    world.store.fail_key(&key(2), 502);
    instance.notify("license.revoked", json!({"license_id": 999}));
    world.await_sql("SELECT count(last_error) FROM entitled.access", "1");
    world.sql("DELETE FROM entitled.unmapped_events");
    world.store.set(&key(2), "revoked");
    world.store.behave();
    world.await_sql(DENIED, "1");
}

#[test]
fn a_subscription_that_a_renewal_names_reaches_the_license_whatever_a_clone_names() {
    let world = World::new();
    world.import([(7, 100), (8, 0)]);
    let instance = world.serve_verified();
    for (license, subscription) in [(7, 999), (7, 200), (7, 998), (8, 999), (8, 300)] {
        instance.notify("license.renewed", json!({"license_id": license, "subscription_id": subscription}));
        world.await_quiet();
    }
    let shown = "SELECT string_agg(subscription_id::text, ' ' ORDER BY id) FROM entitled.entitlements";
    assert_eq!(world.sql(shown), "100 300", "a renewal's shows only where nothing else has named one");
    world.await_sql("SELECT count(*) FROM entitled.access WHERE check_wanted", "0");

    world.store.set_record(&key(7), json!({"status": "cancelled", "subscription_id": 201}));
    let event = instance.notify("subscription.status_changed", json!({"subscription_id": 200}));
    world.await_event(&event, "done|0");
    assert_eq!([world.state(7), world.sql(shown)], ["f|denied", "201 300"]);

    for subscription in 400..420 {
        instance.notify("license.renewed", json!({"license_id": 7, "subscription_id": subscription}));
    }
    world.await_quiet();
    assert_eq!(
        world.sql("SELECT count(*), bool_or(subscription_id = 201) FROM entitled.subscriptions WHERE license = 1"),
        "8|t"
    );
}

#[test]
fn a_clones_renewal_hides_no_license_from_an_unmapped_event() {
    let world = World::new();
    world.import([(7, 0)]);
    let instance = world.serve_verified();
    instance.notify("license.renewed", json!({"license_id": 7, "subscription_id": 999}));
    world.await_sql("SELECT subscription_id FROM entitled.entitlements", "999");
    world.await_sql("SELECT count(*) FROM entitled.access WHERE check_wanted", "0");
    world.await_quiet();
    world.store.set(&key(7), "cancelled");
    instance.notify("subscription.status_changed", json!({"subscription_id": 100}));
    world.await_idle();
    world.let_pass("1h");
    world.await_state(7, "f|denied");
}

#[test]
fn a_cancellation_reaches_its_accounts_seats_that_have_no_subscription_id() {
    let world = World::new();
    (1..=3).for_each(|license| world.store.set(&key(license), "active"));
    let file = format!("key,id,subscription_id,account\n{},1,9,acme\n{},2,,acme\n{},,,globex", key(1), key(2), key(3));
    world.try_cli("license import -", file).succeeded();
    let instance = world.serve_verified();
    (1..=2).for_each(|license| world.store.set(&key(license), "cancelled"));
    world.await_event(&instance.notify("subscription.status_changed", json!({"subscription_id": 9})), "done|0");
    assert_eq!((world.sql(DENIED).as_str(), world.store.calls().len()), ("2", 2));

    let reached_by = [1, 2, 3].map(|id| instance.get(&format!("/v1/licenses/{id}"))["reached_by"].take());
    let [renewed, revoked, changed] = ["license.renewed", "license.revoked", "subscription.status_changed"];
    assert_eq!(json!(reached_by), json!([[renewed, revoked, changed], [renewed, revoked], []]));
}

#[test]
fn a_check_that_begins_while_an_import_is_giving_the_license_an_id_is_not_enough() {
    let world = World::new();
    world.import_keys_alone(1);
    let instance = world.serve_verified();
    // Holds the import between its statement and its commit.
    world.sql(
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
         CREATE CONSTRAINT TRIGGER wait AFTER UPDATE ON entitled.licenses INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION wait();
         SELECT pg_advisory_lock(1)",
    );
    std::thread::scope(|scope| {
        scope.spawn(|| world.try_cli("license import -", format!("key,id\n{},1", key(1))).succeeded());
        world.await_sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'advisory'", "1");
        instance.call("POST /v1/licenses/1/check", json!(null));
        eventually("it is checked", || world.store.calls().len() == 1);
        world.store.set(&key(1), "revoked");
        world.sql("SELECT pg_advisory_unlock(1)");
    });
    world.await_state(1, "f|denied");
}

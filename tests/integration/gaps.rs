//! Time in which no instance ran uses no grace, within bounds.

use crate::support::eventually_eq;
use crate::support::world::{World, key};
use serde_json::json;
use std::thread;

const LOSSES: &str = "SELECT license_id, cause FROM entitled.change_log
    WHERE before -> 'entitled' = 'true' AND after -> 'entitled' = 'false' ORDER BY 1";
const HOURS_LEFT: &str =
    "SELECT string_agg(round(extract(epoch FROM entitled_until - now()) / 3600)::text, ' ' ORDER BY id)
    FROM entitled.entitlements WHERE entitled";

/// Verified licenses of the accounts `a1`, `a2` and so on, and no instance. The store is paused, so that no verdict
/// can hide what a start does.
fn stopped_world(licenses: i64) -> World {
    let world = World::new();
    (1..=licenses).for_each(|id| world.store.set(&key(id), "active"));
    let rows = String::from_iter((1..=licenses).map(|id| format!("{},{id},a{id}\n", key(id))));
    world.try_cli("license import -", format!("license_key,license_id,account\n{rows}")).succeeded();
    world.serve_verified().stop();
    world.cli("store pause shop");
    world
}

fn let_gap_pass(world: &World, time: &str) {
    world.let_pass(time);
    world.sql(&format!(
        "UPDATE entitled.instances SET seen_at = seen_at - interval '{time}';
         UPDATE entitled.access SET override_until = override_until - interval '{time}';
         UPDATE entitled.webhook_inbox SET created_at = created_at - interval '{time}'"
    ));
}

fn make_due_for(world: &World, license: i64, time: &str) {
    world.sql(&format!(
        "UPDATE entitled.access SET owed_since = now() - interval '{time}', verified_at = now() - interval '{time}'
         WHERE license = {license}"
    ));
}

fn await_reviewed(world: &World) {
    world.await_webhooks_recorded();
    world.await_sql("SELECT count(*) FROM entitled.access WHERE review_at <= now()", "0");
    world.await_published();
}

#[test]
fn a_start_after_five_days_locks_nobody_out_and_checks_everybody() {
    let world = stopped_world(3);
    let_gap_pass(&world, "5 days");
    assert_eq!(world.state(1), "f|grace_expired");
    world.try_cli("license import --update-only -", format!("license_key,subscription_id\n{},7", key(2))).succeeded();
    world.cli("account merge a2 a1");

    let instance = world.serve();
    assert_eq!(instance.get("/v1/accounts/a1")["entitled"], true);
    assert_eq!(world.sql(HOURS_LEFT), "72 72 72");
    await_reviewed(&world);
    assert_eq!(world.sql(LOSSES), "");
    assert_eq!(world.sql("SELECT count(lost_at) FROM entitled.periods"), "0");

    world.store.set(&key(3), "revoked");
    world.cli("store resume shop");
    world.await_sql("SELECT count(*) FROM entitled.access WHERE verified_at > now() - interval '1h'", "3");
    assert_eq!([1, 2, 3].map(|id| world.state(id)), ["t|valid", "t|valid", "f|denied"]);
}

#[test]
fn a_gap_gives_back_no_grace_that_was_used_and_no_override_that_ran_out() {
    let world = stopped_world(4);
    make_due_for(&world, 1, "70 hours");
    make_due_for(&world, 2, "73 hours");
    make_due_for(&world, 3, "80 hours");
    world.cli("license override 3 --for 1d --note outage");
    world.cli("license override 4 --for 1d --note outage");
    let_gap_pass(&world, "5 days");

    // Instances that start together excuse the gap once.
    let _fleet = thread::scope(|scope| [(); 3].map(|()| scope.spawn(|| world.serve())).map(|it| it.join().unwrap()));
    assert_eq!(world.sql(HOURS_LEFT), "2 72");
    await_reviewed(&world);
    assert_eq!(world.sql(LOSSES), "2|grace_ended\n3|override_ended");
}

#[test]
fn restarts_cannot_put_off_the_end_of_grace_for_ever() {
    let world = stopped_world(1);
    make_due_for(&world, 1, "64 hours");
    let after_gaps = ["5 days", "1 hour", "5 days", "5 days", "5 days"].map(|gap| {
        let_gap_pass(&world, gap);
        let _killed_at_once = world.serve();
        world.sql(HOURS_LEFT)
    });
    assert_eq!(after_gaps, ["8", "7", "4", "1", ""]);
    let _instance = world.serve();
    world.await_sql(LOSSES, "1|grace_ended");
}

#[test]
fn a_start_beside_a_running_instance_or_soon_after_one_excuses_nothing() {
    let world = stopped_world(1);
    let_gap_pass(&world, "2 minutes");
    make_due_for(&world, 1, "1 hour");
    let _first = world.serve();
    world.let_pass("5 days");
    world.await_sql(LOSSES, "1|grace_ended");
    let _second = world.serve();
    assert_eq!(world.state(1), "f|grace_expired");
    assert_eq!(world.sql("SELECT count(excused_until) FROM entitled.access"), "0");
}

#[test]
fn a_lapse_that_was_told_after_the_last_report_stands() {
    let world = stopped_world(1);
    make_due_for(&world, 1, "72 hours");
    let mut instance = world.serve();
    world.await_sql(LOSSES, "1|grace_ended");
    instance.stop();
    world.sql("UPDATE entitled.instances SET seen_at = now() - interval '1 hour'");
    let _instance = world.serve();
    assert_eq!(world.state(1), "f|grace_expired");
}

#[test]
fn a_gap_is_excused_for_a_store_that_nobody_serves_yet_and_then_its_grace_runs() {
    let world = stopped_world(1);
    world.add_store("other", &world.store);
    world.configure("stores.shop = false");
    let_gap_pass(&world, "5 days");
    let _instance = world.serve();
    await_reviewed(&world);
    assert_eq!([world.sql(HOURS_LEFT), world.sql(LOSSES)], ["72", ""]);
    world.let_pass("72 hours");
    world.await_sql(LOSSES, "1|grace_ended");
}

#[test]
fn a_webhook_from_just_before_the_gap_locks_nobody_out() {
    let world = stopped_world(1);
    world.sql(
        "UPDATE entitled.access SET sweep_interval = '30 days';
         INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id)
         VALUES ('shop', 'license.updated', 'license', 1)",
    );
    let_gap_pass(&world, "5 days");
    let _instance = world.serve();
    await_reviewed(&world);
    assert_eq!([world.sql(HOURS_LEFT), world.sql(LOSSES)], ["72", ""]);
}

#[test]
fn an_instance_that_starts_before_postgres_answers_no_read_until_the_gap_is_excused() {
    let world = stopped_world(1);
    let_gap_pass(&world, "5 days");
    let link = crate::support::link::Link::to(&world.postgres);
    world.configure(&format!("database.url = '{}&connect_timeout=1'", link.url));
    link.go_silent();
    let instance = world.serve();
    let mut holder = world.postgres.hold("SELECT entitled.lock_licenses('{1}')");
    link.mend();
    eventually_eq(|| world.postgres.blocked("%excuse_gap%"), 1);
    let read = || instance.call("GET /v1/accounts/a1", json!(null));
    assert_eq!(read().0, 503);
    holder.batch_execute("COMMIT").unwrap();
    eventually_eq(|| read().1["entitled"].clone(), json!(true));
}

#[test]
fn five_days_without_postgres_are_a_gap_too() {
    let world = World::on(crate::support::postgres::Postgres::start_with_a_clock());
    let _instance = world.serve_licenses(2);
    world.cli("store pause shop");
    world.postgres.crash();
    std::fs::write(world.postgres.directory().join("clock"), "+5d").unwrap();
    world.postgres.restart();
    world.await_sql(HOURS_LEFT, "72 72");
    await_reviewed(&world);
    assert_eq!(world.sql(LOSSES), "");
}

#[test]
fn an_upgrade_after_a_long_stop_locks_nobody_out() {
    for schema in 1..=3 {
        let world = World::on(crate::support::postgres::Postgres::start_with_a_clock());
        world.load_fixture(schema);
        let table = if schema == 1 { "licenses" } else { "access" };
        world.sql(&format!("UPDATE entitled.{table} SET grace = '72 hours' WHERE valid"));
        let valid = world.sql(&format!("SELECT count(*) FROM entitled.{table} WHERE valid"));
        let losses = world.sql(LOSSES);
        world.postgres.set_clock("+2592000");
        assert_ne!(world.sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'grace_expired'"), "0");

        world.configure("checks.retention = '3650d'");
        let _instance = world.serve();
        await_reviewed(&world);
        let with_access = "SELECT count(*) FROM entitled.access JOIN entitled.entitlements ON id = license
            WHERE valid AND entitled";
        assert_eq!(world.sql(with_access), valid, "schema {schema}");
        let lapses = |losses: &str| losses.matches("grace_ended").count();
        assert_eq!(lapses(&world.sql(LOSSES)), lapses(&losses), "schema {schema}");
    }
}

//! Trouble with Postgres, and the embedded cluster.

use crate::support::link::Link;
use crate::support::postgres::Postgres;
use crate::support::simulator::webhook;
use crate::support::world::{ADMIN_TOKEN, World, key};
use crate::support::{eventually, eventually_eq, instance::Instance};
use serde_json::json;
use std::{fs, io::Write};

fn deliver(instance: &Instance) -> u16 {
    instance.deliver("shop", &webhook("license.revoked", json!({"license_id": 1})))
}

/// The same instance refuses while the trouble lasts, and does the whole job after it.
fn assert_rides_out(world: &World, trouble: impl FnOnce(), repair: impl FnOnce()) {
    let instance = world.serve_licenses(1);
    trouble();
    assert_eq!(deliver(&instance), 500);
    eventually_eq(|| (instance.status_of("/healthz"), instance.status_of("/readyz")), (200, 503));
    eventually_eq(|| instance.logged("deliveries are refused because").len(), 1);

    repair();
    world.store.set(&key(1), "revoked");
    eventually_eq(|| deliver(&instance), 200);
    world.await_state(1, "f|denied");
    eventually_eq(|| (instance.status_of("/readyz"), instance.logged("the database is back").len()), (200, 1));
}

#[test]
fn it_rides_out_a_crash() {
    let world = World::new();
    assert_rides_out(&world, || world.postgres.crash(), || world.postgres.restart());
}

#[test]
fn it_rides_out_a_silently_dead_link() {
    let world = World::new();
    let link = Link::to(&world.postgres);
    world.configure(&format!("database.url = '{}'", link.url));
    assert_rides_out(&world, || link.go_silent(), || link.mend());
}

#[test]
fn it_rides_out_a_read_only_primary() {
    let world = World::new();
    let read_only = |value: &str| {
        world.sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {value}"));
        world.sql("SELECT pg_reload_conf()");
        world.await_sql("SHOW default_transaction_read_only", value);
    };
    assert_rides_out(&world, || read_only("on"), || read_only("off"));
}

#[test]
fn it_starts_without_its_database_and_migrates_when_that_comes() {
    let world = World::new();
    world.postgres.crash();
    let instance = world.serve();
    assert_eq!((deliver(&instance), instance.status_of("/readyz")), (500, 503));
    assert_eq!(instance.call("GET /v1/licenses/1", json!(null)).0, 503);
    assert!(instance.metrics().contains("entitled_database_up 0\n"));
    world.try_cli("status --nagios", "").failed(2, "CRITICAL - the database is unavailable");
    world.postgres.restart();
    eventually_eq(|| deliver(&instance), 200);
}

#[test]
fn an_acknowledged_event_survives_a_crash_with_synchronous_commit_off() {
    let world =
        World::on(Postgres::start_on(5432, "listen_addresses = ''\nsynchronous_commit = off\nwal_writer_delay = 10s"));
    world.cli("migrate");
    world.cli("store pause shop");
    let instance = world.serve();
    (0..20).for_each(|_| assert_eq!(deliver(&instance), 200));
    world.postgres.crash();
    world.postgres.restart();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.webhook_inbox"), "20");
}

#[test]
fn an_embedded_cluster_is_shared_restarted_and_stopped_by_its_last_user() {
    let world = World::new();
    let home = format!("{}/data", "a-long-directory-name".repeat(6));
    world.configure(&format!("database = {{ url = false, embedded_dir = '{home}' }}"));
    let pid_file = world.path(&home).join("cluster/postmaster.pid");
    world.import([(1, 0)]);
    assert!(!pid_file.exists());

    let killed = world.serve();
    assert!(world.cli("doctor").contains("fsync and full_page_writes are on"));
    drop(killed);
    let mut instance = world.serve();
    let pid = fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().parse().unwrap();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::Signal::SIGQUIT).unwrap();
    world.store.set(&key(1), "revoked");
    eventually("the daemon notices", || !instance.logged("the database is back").is_empty());
    assert_eq!(deliver(&instance), 200);
    eventually_eq(|| world.json("license show 1")["reason"].take(), "denied");
    assert!(instance.stop().success() && !pid_file.exists());
}

const BACKENDS: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'entitled'";

#[test]
fn a_statement_whose_client_has_hung_up_is_cancelled() {
    let world = World::new();
    world.configure("database.connections = 6");
    let instance = world.serve_licenses(1);
    let _holder = world.postgres.hold("LOCK entitled.audit");
    for _ in 0..10 {
        let mut client = std::net::TcpStream::connect(&instance.api).unwrap();
        write!(client, "GET /v1/audit HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n").unwrap();
        let cancelled = || world.postgres.log().matches("canceling statement due to user request").count();
        let before = cancelled();
        eventually("it waits", || world.postgres.blocked("%FROM entitled.audit%ORDER BY%DESC%") > 0);
        drop(client);
        eventually("it is cancelled", || cancelled() > before);
        // This needs the same connection's place.
        instance.get("/v1/licenses");
        assert!(world.sql(BACKENDS).parse::<u32>().unwrap() <= 6);
    }
}

#[test]
fn a_change_reaches_the_feed_while_a_chore_waits_for_a_lock() {
    for connections in [6, 7, 10, 16] {
        let world = World::new();
        world.configure(&format!("database.connections = {connections}"));
        let instance = world.serve_licenses(1);
        let _holder = world.postgres.hold("LOCK entitled.secret_uses");
        // The chore that tallies this delivery writes to the locked table.
        instance.notify("something.new", json!({}));
        let waiting = "SELECT pid, query_start FROM pg_stat_activity JOIN pg_locks USING (pid)
             WHERE relation = 'entitled.secret_uses'::regclass AND NOT granted";
        eventually("the chore waits", || !world.sql(waiting).is_empty());
        let first_statement = world.sql(waiting);

        world.store.set(&key(1), "revoked");
        world.sweep_now();
        eventually("the denial is in the feed", || {
            let feed = instance.get("/v1/changes");
            feed["data"].as_array().unwrap().iter().any(|change| change["after"]["reason"] == "denied")
        });
        assert_eq!(world.sql(waiting), first_statement, "with {connections} connections, the chore timed out first");
        assert!(world.sql(BACKENDS).parse::<u32>().unwrap() <= connections);
    }
}

#[test]
fn no_delivery_is_acknowledged_while_the_synchronous_standby_is_away() {
    let world = World::new();
    world.configure("database.connections = 6");
    let instance = world.serve_licenses(1);
    let wait_for = |names: &str| {
        world.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{names}'"));
        world.sql("SELECT pg_reload_conf()");
    };
    wait_for("away");
    eventually_eq(|| instance.status_of("/readyz"), 503);
    let event = webhook("license.renewed", json!({"license_id": 1}));
    assert_eq!(instance.deliver("shop", &event), 500);
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook'", "1");
    assert_eq!(instance.deliver("shop", &event), 500, "a repeat is no more durable");
    std::thread::scope(|scope| {
        let delivery = scope.spawn(|| deliver(&instance));
        while !delivery.is_finished() {
            world.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        }
        assert_eq!(delivery.join().unwrap(), 500, "nor is one whose wait an administrator has cancelled");
    });
    assert_eq!(deliver(&instance), 500);
    assert!(world.sql(BACKENDS).parse::<u32>().unwrap() <= 6);

    world.try_cli("status --nagios", "").failed(2, "synchronous standby");

    wait_for("");
    eventually_eq(|| (instance.deliver("shop", &event), instance.status_of("/readyz")), (200, 200));
}

#[test]
fn a_migration_gives_way_to_readers_and_names_what_blocks_it() {
    let world = World::new();
    world.load_fixture(2);
    let mut holder = world.postgres.hold("SET application_name = report; SELECT count(*) FROM entitled.entitlements");
    let instance = world.serve();
    eventually("the blocker is named", || instance.log().contains(r#"application \"report\""#));
    eventually("it tries again", || world.postgres.blocked("%") > 0);
    assert_ne!(world.sql("SELECT count(*) FROM entitled.entitlements"), "0");
    holder.batch_execute("COMMIT").unwrap();
    eventually_eq(|| instance.status_of("/readyz"), 200);
}

#[test]
fn a_removal_and_a_transfer_during_an_import_both_go_through() {
    let world = World::new();
    world.import((1..=3).map(|license| (license, 0)));
    let instance = world.serve_verified();
    let file =
        format!("license_key,subscription_id\n{}", String::from_iter((1..=3).map(|id| format!("{},7\n", key(id)))));
    std::thread::scope(|scope| {
        let mut holder = world.postgres.hold("SELECT entitled.lock_licenses('{1}')");
        let import = scope.spawn(|| world.try_cli("license import --update-only -", &file));
        eventually("the import waits", || world.postgres.blocked("%") > 0);
        assert_eq!(instance.call("DELETE /v1/licenses/2", json!(null)).0, 204);
        let transfer = json!({"store": "shop", "license_key": key(3), "account": "heir", "transfer": true});
        assert_eq!(instance.call("POST /v1/licenses", transfer).0, 200);
        holder.batch_execute("COMMIT").unwrap();
        import.join().unwrap().succeeded();
    });
    assert_eq!(
        world.sql("SELECT id, subscription_id, account FROM entitled.entitlements ORDER BY id"),
        "1|7|\n3|7|heir"
    );
}

#[test]
fn it_is_not_ready_while_the_inbox_is_locked() {
    let world = World::new();
    let holder = std::cell::Cell::new(None);
    assert_rides_out(
        &world,
        || holder.set(Some(world.postgres.hold("LOCK entitled.webhook_inbox IN SHARE MODE"))),
        || drop(holder.take()),
    );
}

//! Trouble with Postgres, and the embedded cluster.

use crate::support::link::Link;
use crate::support::postgres::Postgres;
use crate::support::simulator::webhook;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq, instance::Instance};
use serde_json::json;
use std::fs;

fn deliver(instance: &Instance) -> u16 {
    instance.deliver("shop", &webhook("license.revoked", json!({"license_id": 1})))
}

/// The same instance refuses while the trouble lasts, and does the whole job after it.
fn assert_rides_out(world: &World, trouble: impl FnOnce(), repair: impl FnOnce()) {
    let instance = world.serve_licenses(1);
    trouble();
    assert_eq!(deliver(&instance), 500);
    assert_eq!((instance.status_of("/healthz"), instance.status_of("/readyz")), (200, 503));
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

//! Every way to reach Postgres, and trouble with it.

use crate::support::link::Link;
use crate::support::postgres::{self, Postgres};
use crate::support::simulator::{Certificates, webhook};
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq, free_port, instance::Instance};
use serde_json::json;
use std::fs;
use std::os::unix::fs::PermissionsExt;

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
fn tls_modes_verify_what_libpq_would() {
    let (made, keys) = (Certificates::generate().unwrap(), tempfile::tempdir().unwrap());
    let (certificate, private_key, hba) = (keys.path().join("crt"), keys.path().join("key"), keys.path().join("hba"));
    fs::write(&certificate, made.certificate).unwrap();
    fs::write(&private_key, made.key).unwrap();
    fs::write(&hba, "local all all trust\nhostssl all all 127.0.0.1/32 trust\n").unwrap();
    fs::set_permissions(&private_key, fs::Permissions::from_mode(0o600)).unwrap();
    [keys.path(), &private_key].into_iter().for_each(postgres::give_to_server);
    let port = free_port();
    let settings = format!(
        "listen_addresses = '127.0.0.1'\nssl = on\nssl_cert_file = {certificate:?}\nssl_key_file = {private_key:?}\nhba_file = {hba:?}"
    );
    let world = World::on(Postgres::start_on(port, &settings.replace('"', "'")));
    world.write("right.pem", made.authority);

    for (host, options, code) in [
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=right.pem", 0),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=shop.pem", 69),
        ("127.0.0.1", "sslmode=verify-full", 69),
        ("localhost", "sslmode=verify-full&sslrootcert=right.pem", 69),
        ("localhost", "sslmode=verify-ca&sslrootcert=right.pem", 0),
        ("127.0.0.1", "sslmode=require&sslrootcert=shop.pem", 69),
        ("127.0.0.1", "sslmode=require", 0),
        ("127.0.0.1", "sslmode=disable", 78),
    ] {
        world.configure(&format!("database.url = 'postgresql://entitled@{host}:{port}/postgres?{options}'"));
        let outcome = world.try_cli("migrate", "");
        assert_eq!(outcome.code, code, "{host} {options}: {}", outcome.err);
    }
}

#[test]
fn a_fleet_works_behind_pgbouncer_in_transaction_mode() {
    struct Pooler(std::process::Child);
    impl Drop for Pooler {
        fn drop(&mut self) {
            self.0.kill().and_then(|()| self.0.wait()).ok();
        }
    }
    let world = World::new();
    let directory = world.postgres.directory().display();
    let ini = world.postgres.directory().join("pgbouncer.ini");
    let settings = format!(
        "[databases]\npostgres = host={directory} user=entitled\n[pgbouncer]\nunix_socket_dir = {directory}\nlisten_port = 6432\n\
         auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n"
    );
    fs::write(&ini, settings).unwrap();
    let _pooler = Pooler(postgres::unprivileged("/usr/sbin/pgbouncer").arg("--quiet").arg(&ini).spawn().unwrap());
    eventually("PgBouncer listens", || world.postgres.directory().join(".s.PGSQL.6432").exists());
    world.configure(&format!("database.url = '{}'", world.postgres.url().replace("port=5432", "port=6432")));

    world.configure("checks.loss_alarm = 'off'");
    let fleet = [world.serve_licenses(100), world.serve()];
    for license in 1..=100 {
        world.store.set(&key(license), "revoked");
        fleet[license % 2].notify("license.revoked", json!({"license_id": license}));
    }
    world.await_quiet();
    assert_eq!(fleet[0].get("/v1/changes?limit=1000")["data"].as_array().unwrap().len(), 200);
    assert_eq!(fleet[1].get("/v1/licenses?entitled=true")["data"], json!([]));
    assert!(fleet.iter().all(|instance| !instance.log().contains("ERROR")));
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

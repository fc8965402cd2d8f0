//! A Postgres that allows fewer connections or rights than an instance would like.

use crate::support::instance::Instance;
use crate::support::postgres::Postgres;
use crate::support::world::{World, key};
use crate::support::{eventually, eventually_eq};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

const LICENSES: i64 = 40;

/// Postgres holds no superuser to a limit, so the service gets a role of its own.
fn world_on(postgres: Postgres) -> World {
    let world = World::on(postgres);
    world.sql("CREATE ROLE service LOGIN; ALTER DATABASE postgres OWNER TO service");
    world.connect_as("service");
    world.configure("database.connections = 16\nchecks.loss_alarm = 'off'");
    world
}

/// Runs `work` while sixteen clients read, each of which must get only 200.
fn under_reads(instance: &Instance, work: impl FnOnce() + Send) {
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        for path in ["/v1/licenses/1", "/v1/licenses", "/v1/changes", "/v1/audit"].repeat(4) {
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    instance.get(path);
                }
            });
        }
        let result = scope.spawn(work).join();
        done.store(true, Relaxed);
        result.unwrap();
    });
}

fn assert_works_and_advises(world: &World, advice: &str) {
    let instance = world.serve_licenses(LICENSES);
    under_reads(&instance, || {
        for license in 1..=LICENSES {
            world.store.set(&key(license), "revoked");
            instance.notify("license.revoked", json!({"license_id": license}));
        }
        world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE entitled", "0");
        world.await_published();
        assert_eq!(instance.status_of("/readyz"), 200);
        assert!(world.json("status")["stores"].is_array());
        let report = world.try_cli("doctor", "").out;
        assert!(report.contains(advice), "{report}");
        world.import([(LICENSES + 1, 0)]);
    });
    assert!(!instance.log().contains("ERROR"));
}

#[test]
fn all_work_goes_on_under_a_roles_limit_of_5() {
    let world = world_on(Postgres::start());
    world.sql("ALTER ROLE service CONNECTION LIMIT 5");
    assert_works_and_advises(&world, "take turns; run ALTER ROLE service CONNECTION LIMIT 17");
    world.sql("ALTER ROLE service CONNECTION LIMIT 17");
    assert!(!world.try_cli("doctor", "").out.contains("take turns"));
}

#[test]
fn all_work_goes_on_under_a_roles_limit_of_10() {
    let world = world_on(Postgres::start());
    world.sql("ALTER ROLE service CONNECTION LIMIT 10");
    assert_works_and_advises(&world, "set database.connections = 9, or run ALTER ROLE service CONNECTION LIMIT 17");
    world.configure("database.connections = 9");
    assert!(!world.try_cli("doctor", "").out.contains("take turns"));
}

#[test]
fn all_work_goes_on_under_a_databases_limit() {
    let world = world_on(Postgres::start());
    // The test's own connection is the other client.
    world.sql("ALTER DATABASE postgres CONNECTION LIMIT 6");
    assert_works_and_advises(&world, "run ALTER DATABASE postgres CONNECTION LIMIT 18");
}

#[test]
fn all_work_goes_on_when_other_clients_have_taken_most_of_the_server() {
    let world = world_on(Postgres::start_on(5432, "listen_addresses = ''\nmax_connections = 23"));
    let _others = Vec::from_iter((0..14).map(|_| world.postgres.connect()));
    assert_works_and_advises(&world, "raise max_connections by 12");
}

#[test]
fn requests_and_deliveries_go_on_when_a_limit_is_met_without_warning() {
    let world = world_on(Postgres::start());
    let instance = world.serve_licenses(1);
    // The instance has read the limits already, and the pools of requests and deliveries have no connection yet.
    let one_more = world.sql("SELECT count(*) + 1 FROM pg_stat_activity WHERE usename = 'service'");
    world.sql(&format!("ALTER ROLE service CONNECTION LIMIT {one_more}"));
    under_reads(&instance, || {
        eventually("a login is refused", || world.postgres.log().contains("too many connections for role"));
        world.store.set(&key(1), "revoked");
        instance.notify("license.revoked", json!({"license_id": 1}));
        world.await_state(1, "f|denied");
        assert!(world.json("status")["stores"].is_array());
    });
}

#[test]
fn a_delivery_is_stored_while_requests_that_wait_for_a_lock_hold_every_turn() {
    let world = world_on(Postgres::start());
    world.sql("ALTER ROLE service CONNECTION LIMIT 5");
    let instance = world.serve_licenses(1);
    let mut holder = world.postgres.hold("LOCK entitled.audit");
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| instance.get("/v1/audit"));
        }
        eventually_eq(|| world.postgres.blocked("%"), 3);
        instance.notify("license.renewed", json!({"license_id": 1}));
        holder.batch_execute("COMMIT").unwrap();
    });
}

#[test]
fn a_command_that_finds_no_place_says_what_to_set_and_the_daemon_waits_for_one() {
    let world = world_on(Postgres::start());
    world.sql("ALTER ROLE service CONNECTION LIMIT 0");
    world.try_cli("doctor", "").failed(1, "raise that limit, or lower database.connections");
    let instance = world.serve();
    assert_eq!(instance.status_of("/readyz"), 503);
    world.sql("ALTER ROLE service CONNECTION LIMIT 1");
    eventually("it is ready", || instance.status_of("/readyz") == 200);
    instance.notify("license.renewed", json!({"license_id": 1}));
}

#[test]
fn doctor_and_import_name_the_right_to_make_temporary_tables() {
    let world = world_on(Postgres::start());
    world.sql("REVOKE TEMPORARY ON DATABASE postgres FROM PUBLIC, service");
    world.try_cli("license import -", format!("key\n{}\n", key(1))).failed(78, "grant the role TEMPORARY");
    let grant = "GRANT TEMPORARY ON DATABASE postgres TO service";
    assert!(world.try_cli("doctor", "").out.contains(grant));
    world.sql(grant);
    assert!(!world.try_cli("doctor", "").out.contains("temporary"));
    world.import([(1, 0)]);
}

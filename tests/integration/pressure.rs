//! The gate answers, and memory stays bounded, whatever else is asked of an instance.

use crate::support::instance::Instance;
use crate::support::process::peak_memory;
use crate::support::world::{ADMIN_TOKEN, SECRET, World, key, run};
use crate::support::{eventually, eventually_eq};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::thread;

const MOST_MEBIBYTES: u64 = 128;

/// The binary under one of `prlimit`'s limits.
fn limited(world: &World, limit: &str) -> Command {
    let mut command = Command::new("prlimit");
    command.arg(limit).arg(env!("CARGO_BIN_EXE_entitled")).env("ENTITLED_CONFIG", world.path("entitled.toml"));
    command
}

fn capped(world: &World) -> Command {
    limited(world, &format!("--data={}", MOST_MEBIBYTES << 20))
}

#[track_caller]
fn assert_stayed_small(instance: &Instance) {
    let peak = peak_memory(&instance.process).expect("it is running");
    assert!(peak < MOST_MEBIBYTES as f64, "{peak} MiB");
}

/// Connections that have each sent this, and stay open.
fn hold_open(address: &str, count: usize, sent: &[u8]) -> Vec<TcpStream> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files).unwrap();
    Vec::from_iter((0..count).map(|_| {
        let mut connection = TcpStream::connect(address).unwrap();
        // It may be refused before it has all been read.
        connection.write_all(sent).ok();
        connection
    }))
}

#[test]
fn the_gate_answers_while_every_other_connection_waits_on_a_lock() {
    let world = World::new();
    world.configure("database.connections = 8");
    let instance = world.serve_licenses(1);
    world.sql("UPDATE entitled.licenses SET account = 'acme'");
    let mut holder = world.postgres.hold("SELECT FROM entitled.access FOR UPDATE");
    thread::scope(|scope| {
        let write = || instance.call("PUT /v1/licenses/1/override", json!({"for": "1h", "note": "waits"})).0;
        let writes = [(); 12].map(|()| scope.spawn(write));
        eventually("a write waits", || world.postgres.blocked("%") > 0);
        assert_eq!(instance.get("/v1/accounts/acme")["entitled"], true);
        assert_eq!(instance.get("/v1/licenses/1")["reason"], "valid");
        assert_eq!(instance.call("POST /v1/licenses/lookup", json!({"store": "shop", "license_key": key(1)})).0, 200);
        assert_eq!(instance.status_of("/readyz"), 200);
        assert!(writes.iter().all(|write| !write.is_finished()));
        let open: i64 =
            world.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'entitled'").parse().unwrap();
        assert!(open <= 8, "{open} connections");
        holder.batch_execute("COMMIT").unwrap();
    });
}

#[test]
fn searches_of_all_licenses_take_turns_and_other_lists_pass_them() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let mut holder = world.postgres.hold("LOCK entitled.licenses");
    let running = || world.postgres.blocked("%WITH filtered%");
    thread::scope(|scope| {
        let list = |filter| {
            let instance = &instance;
            scope.spawn(move || instance.get(&format!("/v1/licenses?{filter}")))
        };
        let searches = ["entitled=true", "reason=valid", "stale=false"].map(list);
        eventually_eq(running, 1);
        let narrow = list("license_id=1");
        eventually_eq(running, 2);
        holder.batch_execute("COMMIT").unwrap();
        for page in searches.into_iter().chain([narrow]) {
            assert_eq!(page.join().unwrap()["data"][0]["license_id"], 1);
        }
    });
}

#[test]
fn a_number_that_only_postgres_can_hold_is_served() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let answer = r#"{"valid": true, "status": "active", "entitlements": {"quota": 1.7976931348623157e+308}}"#;
    world.store.misbehave(move |_| Some(actix_web::HttpResponse::Ok().body(answer)));
    let body = r#"{"event_id": "3f0c8f0e-6a52-4c1d-9d57-0b6f1f6f2a11", "event": "license.renewed",
        "data": {"license_id": 1, "total": 1.7976931348623157e+308}}"#;
    assert_eq!(instance.signed("shop", SECRET, body).send().unwrap().status(), 200);
    world.await_sql("SELECT count(*) FROM entitled.changes", "2");
    for path in ["licenses/1", "licenses", "changes", "events"] {
        let reply = instance.request(&format!("GET /v1/{path}")).bearer_auth(ADMIN_TOKEN).send().unwrap();
        assert!(reply.error_for_status().unwrap().text().unwrap().contains("17976931348623157000"), "{path}");
    }
}

#[test]
fn pages_are_cut_by_bytes_and_miss_nothing() {
    let world = World::new();
    world.serve_licenses(200).stop();
    world.sql(
        "UPDATE entitled.licenses SET account = 'acme';
         UPDATE entitled.access SET entitlements = (SELECT jsonb_build_object('features', jsonb_agg('[]'::jsonb)) FROM generate_series(1, 54000))",
    );
    let instance = Instance::start(capped(&world));
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let reply = instance.request("GET /v1/accounts/acme").bearer_auth(ADMIN_TOKEN).send().unwrap();
                assert!(reply.text().unwrap().starts_with(r#"{"account":"acme","entitled":true"#));
            });
        }
    });
    #[derive(serde::Deserialize)]
    struct Page {
        data: Vec<serde::de::IgnoredAny>,
        next: Option<String>,
    }
    let (mut after, mut listed) = (Some("0".to_owned()), 0);
    while let Some(cursor) = after {
        let request = instance.request(&format!("GET /v1/licenses?limit=1000&after={cursor}"));
        let page: Page = request.bearer_auth(ADMIN_TOKEN).send().unwrap().json().unwrap();
        assert!(page.data.len() < 20);
        (after, listed) = (page.next, listed + page.data.len());
    }
    assert_eq!(listed, 200);
    assert_stayed_small(&instance);
    assert_eq!(run(capped(&world).args(["license", "export"]), "").succeeded().lines().count(), 201);
}

#[test]
fn long_polls_are_limited_and_freed_when_their_clients_hang_up() {
    let world = World::new();
    let instance = Instance::start(capped(&world));
    let request =
        format!("GET /v1/changes?wait=60s HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n");
    let mut polls = hold_open(&instance.api, 2100, request.as_bytes());
    let one_more = || instance.call("GET /v1/changes?wait=100ms", json!(null)).0;
    eventually("a poll is refused", || {
        // An earlier try may have held the last place while the others arrived.
        polls.extend(hold_open(&instance.api, 1, request.as_bytes()));
        one_more() == 503
    });
    assert_eq!((instance.status_of("/healthz"), &instance.get("/v1/accounts/acme")["entitled"]), (200, &json!(false)));
    drop(polls);
    eventually_eq(one_more, 200);
    assert_stayed_small(&instance);
}

#[test]
fn unfinished_bodies_crowd_out_no_delivery() {
    let world = World::new();
    let instance = Instance::start(capped(&world));
    let request =
        format!("POST /webhooks/shop HTTP/1.1\r\nHost: a\r\nContent-Length: 65536\r\n\r\n{}", "x".repeat(65_000));
    let _strangers = hold_open(&instance.webhooks, 4000, request.as_bytes());
    instance.notify("license.renewed", json!({"license_id": 1}));
    assert_stayed_small(&instance);
}

#[test]
fn running_out_of_files_is_said() {
    let world = World::new();
    let instance = Instance::start(limited(&world, "--nofile=80"));
    let mut strangers = Vec::new();
    eventually("it says so", || {
        strangers.extend(hold_open(&instance.webhooks, 1, b"POST"));
        !instance.logged("raise LimitNOFILE").is_empty()
    });
    drop(strangers);
    instance.notify("license.renewed", json!({"license_id": 1}));
}

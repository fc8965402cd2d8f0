//! A database that has gone back in time gives no number out twice, and tells the feed's followers.

use crate::support::manual::examples;
use crate::support::postgres::{Postgres, program, unprivileged};
use crate::support::process::output;
use crate::support::world::{World, key, run};
use serde_json::json;
use std::process::Command;

/// `go_back` returns to the moment of `copy`, when the feed stood at 2. A follower has read up to 4 meanwhile.
fn assert_is_noticed<T>(copy: impl FnOnce(&Postgres) -> T, go_back: impl FnOnce(&Postgres, T)) {
    let world = World::new();
    let head = "SELECT head FROM entitled.change_feed";
    let mut instance = world.serve_licenses(2);
    world.await_sql(head, "2");
    let copied = copy(&world.postgres);
    world.import([(3, 0), (4, 0)]);
    world.await_sql(head, "4");
    instance.stop();
    go_back(&world.postgres, copied);

    world.import([(5, 0)]);
    let new_id: u64 = world.sql("SELECT id FROM entitled.entitlements WHERE license_id = 5").parse().unwrap();
    assert!((5..1 << 53).contains(&new_id), "{new_id}");
    let instance = world.serve();
    for license in [1, 2] {
        world.store.set(&key(license), "revoked");
        instance.notify("license.revoked", json!({"license_id": license}));
    }
    world.await_sql("SELECT count(*) FROM entitled.changes", "5");
    assert_eq!(instance.call("GET /v1/changes?after=4", json!(null)).1["code"], "cursor_gone");
    let page = instance.get("/v1/changes?after=2");
    assert_eq!(page["data"].as_array().unwrap().len(), 3);
    assert_eq!(instance.get(&format!("/v1/changes?after={}", page["next"].as_str().unwrap()))["data"], json!([]));

    let is_lost = examples(include_str!("../../docs/api.md"), "By SQL", "sql")[0];
    assert_eq!(["2", "4"].map(|cursor| world.sql(&is_lost.replace(":cursor", cursor))), ["f", "t"]);
}

#[test]
fn after_a_dump_is_restored() {
    assert_is_noticed(
        |postgres| output(Command::new(program("pg_dump")).args(["--clean", "--schema=entitled", &postgres.url()])),
        |postgres, dump| {
            run(Command::new(program("psql")).args(["-Xq", "-v", "ON_ERROR_STOP=1", &postgres.url()]), dump)
                .succeeded();
        },
    );
}

#[test]
fn after_a_standby_that_lagged_is_promoted() {
    assert_is_noticed(
        |postgres| {
            let standby = postgres.directory().join("standby");
            output(
                unprivileged(program("pg_basebackup"))
                    .args(["-c", "fast", "--no-sync", "-d", &postgres.url(), "-D"])
                    .arg(&standby),
            );
            standby
        },
        |postgres, standby| {
            postgres.crash();
            let data = postgres.directory().join("data");
            std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(standby, &data)).unwrap();
            std::fs::write(data.join("standby.signal"), "").unwrap();
            postgres.restart();
            assert_eq!(postgres.query("SELECT pg_promote()"), "t");
        },
    );
}

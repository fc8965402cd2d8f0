//! Migrations, and the promise that stored data opens in every later release.

use crate::support::postgres::program;
use crate::support::world::{World, key, run};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::{fs, process::Command, thread};

/// A released migration never changes: add a new one, and its digest here.
const RELEASED: [(&str, &str); 1] =
    [("0001_initial.sql", "c371a6d5df4f5fe9e9a97b0a4392354c488c3ec9c020ef9a01399f4bd284abb0")];

#[test]
fn released_migrations_are_unchanged() {
    for (name, digest) in RELEASED {
        let text = fs::read(format!("{}/sql/migrations/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(hex::encode(Sha256::digest(text)), digest, "{name}");
    }
}

#[test]
fn instances_that_start_together_migrate_once() {
    let world = World::new();
    let printed =
        thread::scope(|scope| [(); 6].map(|()| scope.spawn(|| world.cli("migrate"))).map(|run| run.join().unwrap()));
    assert_eq!(printed.iter().filter(|text| text.starts_with("Migrated")).count(), 1, "{printed:?}");
}

#[test]
fn a_newer_schema_will_do_unless_it_is_marked_breaking() {
    let world = World::new();
    world.cli("migrate");
    world.sql("INSERT INTO entitled.migrations VALUES (900, false); ALTER TABLE entitled.licenses ADD newer text; ALTER TABLE entitled.stores ADD newer text");
    let mut instance = world.serve_licenses(1);
    assert_eq!(instance.get("/v1/licenses/1")["entitled"], true);

    world.sql("INSERT INTO entitled.migrations VALUES (901, true)");
    assert_eq!(instance.ended().code(), Some(78));
    ["serve", "migrate", "license list"]
        .into_iter()
        .for_each(|command| world.try_cli(command, "").failed(78, "upgrade entitled"));
}

#[test]
fn a_database_of_schema_1_opens_whole_and_its_work_goes_on() {
    let world = World::new();
    let mut psql = Command::new(program("psql"));
    run(psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &world.postgres.url()]), include_str!("../fixtures/schema-1.sql"))
        .succeeded();
    world.cli("migrate");

    // Fields may be added, but each of these must keep its value.
    let expected: Value = include_str!("../fixtures/schema-1.json").parse().unwrap();
    for (command, kept) in expected.as_object().unwrap() {
        assert_holds(&world.json(command), kept, command);
    }
    assert!(world.cli("license export --with-keys").contains(&key(1)));

    world.configure("checks.retention = '3650d'");
    let instance = world.serve();
    let changes = instance.get("/v1/changes?after=0")["data"].take();
    assert_eq!(
        Vec::from_iter((0..8).map(|place| changes[place]["cause"].clone()))[5..],
        ["webhook", "override", "removed"]
    );
    (1..=4).for_each(|license| world.store.set(&key(license), "active"));
    world.cli("store resume shop");
    world.await_sql(
        "SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook' AND status IN ('pending', 'processing')",
        "0",
    );
    assert_eq!(
        instance.call("POST /v1/licenses/lookup", json!({"store": "shop", "license_key": key(1)})).1["reason"],
        "valid"
    );
}

fn assert_holds(actual: &Value, kept: &Value, path: &str) {
    match kept {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, kept)| assert_holds(&actual[name], kept, &format!("{path}.{name}")))
        }
        Value::Array(items) => {
            assert_eq!(actual.as_array().map(Vec::len), Some(items.len()), "{path}");
            items
                .iter()
                .enumerate()
                .for_each(|(place, kept)| assert_holds(&actual[place], kept, &format!("{path}[{place}]")));
        }
        _ => assert_eq!(actual, kept, "{path}"),
    }
}

//! A reader that follows the cursor misses nothing and sees each license's changes in order.

use crate::support::eventually_eq;
use crate::support::instance::Instance;
use crate::support::world::{World, key};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::thread;

/// Returns the changes after the cursor, and moves it on.
fn follow(instance: &Instance, cursor: &mut String, options: &str) -> Vec<Value> {
    let page = instance.get(&format!("/v1/changes?after={cursor}{options}"));
    *cursor = page["next"].as_str().unwrap().to_owned();
    page["data"].as_array().unwrap().clone()
}

#[test]
fn a_change_that_commits_late_is_not_skipped() {
    let world = World::new();
    let fleet = [world.serve_licenses(2), world.serve()];
    let mut cursor = "0".to_owned();
    assert_eq!(follow(&fleet[0], &mut cursor, "").len(), 2);

    // Stalls license 1's verdict after its change has been written and numbered, but before its commit.
    let mut blocker = world.postgres.hold("SELECT FROM entitled.announced WHERE license = 1 FOR UPDATE");
    world.store.set(&key(1), "revoked");
    fleet[0].notify("license.revoked", json!({"license_id": 1}));
    eventually_eq(|| world.postgres.blocked("%"), 1);
    assert_eq!(fleet[1].call("DELETE /v1/licenses/2", Value::Null).0, 204);

    let early = follow(&fleet[1], &mut cursor, "");
    assert_eq!(
        json!([early.len(), early[0]["id"], early[0]["cause"], early[0]["after"]]),
        json!([1, 2, "removed", null])
    );
    blocker.batch_execute("COMMIT").unwrap();
    let late = follow(&fleet[1], &mut cursor, "&wait=60s");
    assert_eq!(
        json!([late[0]["id"], late[0]["before"]["entitled"], late[0]["after"]["store_status"]]),
        json!([1, true, "revoked"])
    );
    assert_eq!(
        world.sql("SELECT id FROM entitled.change_log WHERE cursor > 2 ORDER BY serial"),
        "1\n2",
        "written in the other order"
    );
}

#[test]
fn each_licenses_changes_form_a_chain_under_concurrent_writers() {
    let world = World::new();
    let fleet = &[world.serve_licenses(6), world.serve()];
    let (mut cursor, mut latest, mut seen) = ("0".to_owned(), HashMap::new(), 0);
    let mut read = |instance: &Instance| {
        let changes = follow(instance, &mut cursor, "&limit=7");
        for change in &changes {
            let before = latest.insert(change["id"].to_string(), change["after"].clone());
            assert!(
                before.is_none_or(|before| before == change["before"]) && change["before"] != change["after"],
                "{change}"
            );
        }
        seen += changes.len();
        changes.len()
    };
    thread::scope(|scope| {
        let store = &world.store;
        let writers = [0, 1, 2, 3].map(|writer| {
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(writer);
                for version in 0..80 {
                    let (license, instance) = (random.i64(1..=6), &fleet[random.usize(0..2)]);
                    let status = if random.bool() { "active" } else { "revoked" };
                    store.set_record(&key(license), json!({"status": status, "entitlements": [writer, version]}));
                    instance.notify("license.renewed", json!({"license_id": license}));
                    let method = if random.bool() { "PUT" } else { "DELETE" };
                    let body = if method == "PUT" { json!({"for": "1d", "note": "n"}) } else { Value::Null };
                    assert_eq!(instance.call(&format!("{method} /v1/licenses/{license}/override"), body).0, 200);
                }
            })
        });
        while !writers.iter().all(|writer| writer.is_finished()) {
            fleet.iter().for_each(|instance| _ = read(instance));
        }
    });
    world.await_quiet();
    while read(&fleet[0]) > 0 {}

    assert_eq!(seen.to_string(), world.sql("SELECT count(*) FROM entitled.change_log"));
    for (id, state) in latest {
        let license = fleet[0].get(&format!("/v1/licenses/{id}"));
        assert!(state.as_object().unwrap().iter().all(|(field, value)| license[field] == *value), "{state} {license}");
    }
}

#[test]
fn long_polls_hold_no_connection_and_all_hear_of_a_change() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    assert_eq!(instance.get("/v1/changes")["next"], "1");
    assert_eq!(instance.get("/v1/changes?after=1&wait=100ms"), json!({"data": [], "next": "1"}));
    thread::scope(|scope| {
        let polls = Vec::from_iter((0..60).map(|_| scope.spawn(|| instance.get("/v1/changes?after=1&wait=60s"))));
        // With ten times more polls than connections, these would starve if a poll held one.
        (0..60).for_each(|_| assert_eq!(instance.get("/v1/licenses")["data"][0]["entitled"], true));
        world.cli("license remove 1");
        polls.into_iter().for_each(|poll| assert_eq!(poll.join().unwrap()["data"][0]["cause"], "removed"));
    });
}

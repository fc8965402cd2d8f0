//! Migrations, and the promise that stored data opens in every later release.

use crate::support::eventually_eq;
use crate::support::world::{World, key};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::{collections::BTreeSet, fs, thread};

/// A released migration never changes: add a new one, and its digest here.
const RELEASED: [(&str, &str); 4] = [
    ("0001_initial.sql", "c371a6d5df4f5fe9e9a97b0a4392354c488c3ec9c020ef9a01399f4bd284abb0"),
    ("0002_owed_checks.sql", "204ad91e1c490828be83584e94c3473e5c314d3f6a0e781e2914ea28e2840487"),
    ("0003_one_row_a_license.sql", "43911d76afd55502c8dd688cef6ab47314fbd2a7681c6a11691fc37f15707b6c"),
    ("0004_recorded_facts.sql", "1ae4be7ab5d2bd14c4b08ab56f3ba4e91b5c156212b59ea27f8d1992405f672f"),
];

#[test]
fn released_migrations_are_unchanged() {
    for (name, digest) in RELEASED {
        let text = fs::read(format!("{}/sql/migrations/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert_eq!(hex::encode(Sha256::digest(text)), digest, "{name}");
    }
}

/// The last released schema version, and the digest of its routines. They are installed only along with a migration,
/// so a change to one needs a new migration, even an empty one.
const RELEASED_ROUTINES: (usize, &str) = (4, "c69e48510e655b8ecda1aeb9dd12ee91acc4c3fc4d6fa4c3ded9643bca9d9378");

/// Comments, layout and the names of files make no difference to Postgres.
fn digest_of(routines: impl IntoIterator<Item = String>) -> String {
    let code = |text: &str| {
        String::from_iter(text.lines().flat_map(|line| line.split("--").next().unwrap().split_whitespace()))
    };
    hex::encode(Sha256::digest(String::from_iter(BTreeSet::from_iter(routines.into_iter().map(|text| code(&text))))))
}

#[test]
fn a_changed_routine_comes_with_a_new_migration() {
    let texts = |directory: &str| {
        let entries = fs::read_dir(format!("{}/sql/{directory}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("sql".as_ref()));
        Vec::from_iter(paths.map(|path| fs::read_to_string(path).unwrap()))
    };
    let (version, digest) = (texts("migrations").len(), digest_of(texts("routines")));
    assert!(
        version > RELEASED_ROUTINES.0 || digest == RELEASED_ROUTINES.1,
        "version {version} has the digest {digest}"
    );

    assert_eq!(digest_of(["SELECT 1; -- One.".into()]), digest_of(["-- Reworded.\nSELECT\n    1;".into()]));
    assert_ne!(digest_of(["SELECT 1;".into()]), digest_of(["SELECT 2;".into()]));
}

#[test]
fn a_release_leaves_a_later_ones_routines_alone() {
    let world = World::new();
    world.cli("migrate");
    let later = "CREATE OR REPLACE FUNCTION entitled.unverified_state(account text) RETURNS jsonb LANGUAGE sql AS 'SELECT to_jsonb(3)'";
    world.sql(&format!("INSERT INTO entitled.migrations VALUES (900, false); {later}"));
    world.cli("migrate");
    world.serve().stop();
    assert_eq!(world.sql("SELECT entitled.unverified_state('')"), "3");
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

fn world_of(schema: u32) -> World {
    let world = World::new();
    world.load_fixture(schema);
    world
}

#[test]
fn an_upgrade_keeps_grants_views_cursors_and_every_check_that_was_owed() {
    let world = world_of(1);
    world.sql(
        "CREATE ROLE backend;
         GRANT USAGE ON SCHEMA entitled TO backend;
         GRANT SELECT ON entitled.entitlements, entitled.changes, entitled.change_feed TO backend;
         ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
         CREATE VIEW public.paying AS SELECT account FROM entitled.entitlements WHERE entitled;
         CREATE VIEW public.inbox AS SELECT * FROM entitled.webhook_inbox;
         INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, valid, verified_at, sweep_source, due_at, sweep_at, settle_at)
         SELECT 'shop', name, sha256(name::bytea), license_id, true, now() - interval '1h', 'sweep', due_at, sweep_at, settle_at
         FROM (VALUES
             ('in-a-pass', NULL, now() + '1 day', now() + '1 day', NULL),
             ('to-settle', 51, now() + '1 day', now() + '1 day', now()),
             ('being-swept', 52, now(), NULL, NULL),
             ('not-due', 53, now() + '20h', now() + '20h', NULL)
         ) AS licenses (name, license_id, due_at, sweep_at, settle_at);
         INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, source, background, target_kind, target_id, status, lease_token, lease_expires_at)
         SELECT 'shop', 'sweep', 'sweep', true, 'own', id, 'processing', gen_random_uuid(), now() FROM entitled.licenses WHERE license_id = 52;
         UPDATE entitled.stores SET forward_licenses = true, forward_after = 3",
    );
    let inbox =
        "SELECT id, trusted_store_id, event_id, event_type, payload, status, attempts, next_attempt_at, created_at,
        processed_at, last_error, source, target_kind, target_id, forced, reused_event_id, outcome, lease_token,
        lease_expires_at FROM entitled.webhook_inbox WHERE event_type <> 'pass' ORDER BY id";
    let as_backend =
        "SET ROLE backend; SELECT id, store, license_id, subscription_id, account, entitled, reason, entitled_until,
        store_status, expires_at, entitlements, verified_at, stale FROM entitled.entitlements ORDER BY id;
        SELECT cursor, at, id, cause, before, after FROM entitled.changes ORDER BY cursor;
        SELECT singleton, head, pruned_through FROM entitled.change_feed; RESET ROLE";
    let everything = || [inbox, as_backend, "SELECT * FROM public.paying ORDER BY 1"].map(|sql| world.sql(sql));
    let before = everything();
    world.cli("migrate");
    assert_eq!(everything(), before);

    world.sql("UPDATE entitled.licenses SET license_id_confirmed = license_id IS NOT NULL");
    let owed = ["in-a-pass", "to-settle", "being-swept"];
    owed.into_iter().chain(["not-due"]).for_each(|key| world.store.set(key, "revoked"));
    world.configure("checks.retention = '3650d'");
    let instance = world.serve();
    world.cli("store resume shop");
    eventually_eq(|| owed.map(|key| world.store.calls_about(key).min(1)), [1; 3]);
    assert_eq!(world.store.calls_about("not-due"), 0);

    // The fixture's own licenses are due as well, so the changes come in any order.
    let changes = || instance.get("/v1/changes?after=10")["data"].as_array().unwrap().clone();
    let is_denied = |id| changes().iter().any(|change| change["id"] == id && change["after"]["reason"] == "denied");
    eventually_eq(|| [7, 8, 9].map(is_denied), [true; 3]);
}

#[test]
fn keys_of_schema_1_keep_working_whatever_their_characters() {
    let world = world_of(1);
    let keys = ["clé<1>%", "ab\u{200e}", "twin", "tw\u{200b}in", "A-1", "a1.", "A.1", "**-**,x"];
    for (account, key) in keys.iter().enumerate() {
        world.sql(&format!(
            "INSERT INTO entitled.licenses (store, license_key, key_hash, account, sweep_source)
             VALUES ('shop', '{key}', sha256(lower('{key}')::bytea), '{account}', 'sweep')"
        ));
    }
    world.cli("migrate");
    let instance = world.serve();
    for (account, key) in keys.into_iter().enumerate() {
        let given = json!({"store": "shop", "license_key": key});
        assert_eq!(instance.call("POST /v1/licenses/lookup", given.clone()).1["account"], account.to_string());
        assert_eq!(instance.call("POST /v1/licenses", given).1["account"], account.to_string());
    }
    assert_eq!(
        instance.call("POST /v1/licenses", json!({"store": "shop", "license_key": "AB", "account": "x"})).0,
        409
    );
    let again = world.try_cli("license import -", world.cli("license export --with-keys")).succeeded();
    assert!(again.contains("0 new, 1 updated"), "only the key that was never valid loses its invisible end: {again}");
}

#[test]
fn a_database_of_schema_1_opens_whole_and_its_work_goes_on() {
    let world = world_of(1);
    world.cli("migrate");

    assert_commands_print(&world, include_str!("../fixtures/schema-1.json"));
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

#[test]
fn a_database_of_schema_2_opens_whole_and_its_work_goes_on() {
    let world = world_of(2);
    world.sql(
        "CREATE ROLE monitor; GRANT USAGE ON SCHEMA entitled TO monitor; GRANT SELECT ON ALL TABLES IN SCHEMA entitled TO monitor;
         CREATE VIEW public.mine AS SELECT e.*, a.entitled AS any FROM entitled.entitlements e JOIN entitled.accounts a USING (account);
         CREATE VIEW public.inbox AS SELECT * FROM entitled.webhook_inbox",
    );
    let views = "SET ROLE monitor; SELECT * FROM entitled.accounts ORDER BY 1; 
        SELECT cursor, at, id, account, cause, before, after, account_entitled FROM entitled.changes ORDER BY 1; RESET ROLE;
        SELECT id, entitled, reason, entitled_until, entitlements, stale, \"any\" FROM mine ORDER BY id; SELECT id, status FROM inbox ORDER BY id";
    let before = world.sql(views);
    world.cli("migrate");
    assert_eq!(world.sql(views), before);
    assert_commands_print(&world, include_str!("../fixtures/schema-2.json"));

    world.configure("checks.retention = '3650d'");
    let instance = world.serve();
    let changes = instance.get("/v1/changes?after=0")["data"].take();
    assert_eq!([&changes[0]["account"], &changes[0]["account_entitled"]], [&json!("acme"), &json!(true)]);
    (1..=4).for_each(|license| world.store.set(&key(license), "revoked"));
    world.cli("store resume shop");
    // Its waiting webhook names a subscription that only a renewal gave it.
    world.await_state(1, "f|denied");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook' AND status = 'pending'", "0");
}

#[test]
fn a_monitors_role_of_schema_2_goes_on_working_and_gains_no_key() {
    let world = world_of(2);
    world.add_nagios_role();
    world.cli("migrate");
    let as_owner = world.try_cli("status --alerts", "").out;
    assert!(as_owner.contains("shop"), "{as_owner}");

    world.connect_as("nagios");
    assert_eq!(world.try_cli("status --alerts", "").out, as_owner);
    let readable = "SELECT string_agg(query_to_xml(format('SELECT %I::text FROM entitled.%I', column_name, table_name), false, false, '')::text, '')
        FROM information_schema.column_privileges WHERE grantee = 'nagios'";
    let readable = world.sql(readable);
    assert!(readable.contains("shop"), "{readable}");
    for key in
        world.sql("SELECT unnest(array_remove(ARRAY[license_key, new_key], NULL)) FROM entitled.licenses").lines()
    {
        assert!(!readable.contains(key), "the monitor can read {key}");
    }
}

#[test]
fn a_database_of_schema_3_opens_whole_and_its_work_goes_on() {
    let world = world_of(3);
    world.cli("migrate");
    assert_commands_print(&world, include_str!("../fixtures/schema-3.json"));

    world.configure("checks.retention = '3650d'");
    let instance = world.serve();
    assert_eq!(instance.get("/v1/changes?after=0")["data"][0]["account"], "acme");
    world.store.set(&key(1), "revoked");
    world.cli("store resume shop");
    world.await_state(1, "f|denied");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook' AND status = 'pending'", "0");
}

#[test]
fn a_database_of_schema_4_opens_whole_and_its_work_goes_on() {
    let world = world_of(4);
    world.cli("migrate");
    assert_commands_print(&world, include_str!("../fixtures/schema-4.json"));
    let periods = "SELECT entitlements, cause FROM entitled.account_history WHERE account = 'globex' ORDER BY began_at";
    assert_eq!(world.sql(periods), "[{\"seats\": 2}]|webhook\n[{\"seats\": 2}]|override_cleared");

    world.configure("checks.retention = '3650d'");
    let instance = world.serve();
    world.store.set(&key(1), "revoked");
    world.store.set_record(&key(6), json!({"status": "active", "activated": false}));
    world.cli("store resume shop");
    world.await_state(1, "f|denied");
    eventually_eq(|| instance.get("/v1/accounts/acme/history")["data"][0]["ended_at"].is_null(), false);
    // The activation of this account's key was still owed when the dump was made.
    eventually_eq(|| instance.get("/v1/accounts/stark")["entitled"].take(), json!(true));
}

#[test]
fn each_releases_data_opens_with_a_history_and_the_upgrade_causes_no_event_or_alarm() {
    for schema in 1..=3 {
        let world = world_of(schema);
        let changes = world.sql("SELECT count(*) FROM entitled.change_log");
        world.cli("migrate");
        assert_eq!(world.sql("SELECT count(*) FROM entitled.change_log"), changes, "schema {schema}");
        let told = "SELECT account, jsonb_agg(state -> 'entitlements' ORDER BY id)
            FROM entitled.licenses JOIN entitled.announced ON license = id
            WHERE state -> 'entitled' = 'true' AND account IS NOT NULL GROUP BY 1 ORDER BY 1";
        let open = "SELECT account, entitlements FROM entitled.account_history WHERE ended_at IS NULL ORDER BY 1";
        assert!(!world.sql(open).is_empty(), "schema {schema}");
        assert_eq!(world.sql(open), world.sql(told), "schema {schema}");
        let forgotten = "SELECT account FROM entitled.changes WHERE before -> 'entitled' = 'true' AND account = before ->> 'account'
            EXCEPT SELECT account FROM entitled.account_history";
        assert_eq!(world.sql(forgotten), "", "schema {schema}");
        assert_eq!(world.sql("SELECT count(account_event) FROM entitled.changes"), "0");
        assert!(!world.cli("status --alerts").contains("loss_alarm"));
    }
}

#[test]
fn a_product_that_an_earlier_release_did_not_record_is_no_event() {
    let world = world_of(1);
    world.sql(
        "INSERT INTO entitled.licenses (store, license_key, key_hash, account, valid, store_status, verified_at, sweep_source)
         VALUES ('shop', 'OLD-KEY', 'x', 'steady', true, 'active', now(), 'sweep');
         INSERT INTO entitled.announced SELECT max(id), '{\"entitled\": true, \"reason\": \"valid\", \"store_status\": \"active\",
             \"expires_at\": null, \"entitlements\": {}, \"account\": \"steady\"}' FROM entitled.licenses",
    );
    world.store.set_record("OLD-KEY", json!({"status": "active", "product_id": "pro"}));
    let _instance = world.serve();
    eventually_eq(|| world.try_cli("store resume shop", "").code, 0);
    world.await_sql("SELECT products, ended_at FROM entitled.account_history WHERE account = 'steady'", "{pro}|");
    assert_eq!(world.sql("SELECT count(account_event) FROM entitled.changes WHERE account = 'steady'"), "0");
}

/// Fields may be added, but each of these must keep its value.
fn assert_commands_print(world: &World, expected: &str) {
    for (command, kept) in expected.parse::<Value>().unwrap().as_object().unwrap() {
        assert_holds(&world.json(command), kept, command);
    }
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

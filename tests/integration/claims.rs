//! Nobody gains, loses or is refused anything through an id that was only claimed.

use crate::support::instance::Instance;
use crate::support::world::{World, key};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

fn claim(instance: &Instance, account: &str, key: &str, license_id: i64) -> (u16, Value) {
    let given = json!({"store": "shop", "license_key": key, "account": account, "license_id": license_id});
    instance.call("POST /v1/licenses?wait=60s", given)
}

#[test]
fn a_claimed_id_gets_no_key_from_an_import_and_blocks_nobody() {
    let world = World::new();
    world.store.set(&key(7), "active");
    let instance = world.serve();
    claim(&instance, "thief", "JUNK", 7);
    // Nor does a way through our own export confirm it.
    world.try_cli("license import -", world.cli("license export --with-keys")).succeeded();

    let nightly = || {
        world.try_cli("license import --update-only --replace-keys -", format!("id,key\n7,{}\n", key(7))).succeeded()
    };
    assert!(nightly().contains("0 updated"));
    assert_eq!(claim(&instance, "owner", &key(7), 7).1["entitled"], true);
    assert!(nightly().contains("1 updated"));
    assert_eq!(claim(&instance, "another thief", "MORE-JUNK", 7).1["code"], "license_id_taken");
    assert_eq!(world.sql("SELECT account FROM entitled.accounts WHERE entitled"), "owner");
}

#[test]
fn the_stores_answer_corrects_a_wrong_id_and_no_claim_undoes_that() {
    let world = World::new();
    world.store.set_record(&key(7), json!({"status": "active", "license_id": 7}));
    let instance = world.serve();
    assert_eq!([8, 9].map(|id| claim(&instance, "acme", &key(7), id).1["license_id"].take()), [7, 7]);
}

#[test]
fn an_event_is_unmapped_unless_it_reaches_a_confirmed_id_or_changes_a_verdict() {
    let world = World::new();
    [1, 7].into_iter().for_each(|id| world.store.set(&key(id), "active"));
    world.try_cli("license add --account real", key(7)).succeeded();
    let instance = world.serve_verified();
    claim(&instance, "thief", "JUNK", 7);
    claim(&instance, "honest", &key(1), 1);
    let revoke = |id: i64| {
        world.store.set(&key(id), "revoked");
        let event = instance.notify("license.revoked", json!({"license_id": id}));
        world.await_event(&event, "done|0");
        instance.get(&format!("/v1/events/{event}"))["outcome"].take()
    };

    assert_eq!((revoke(1), world.sql("SELECT count(*) FROM entitled.unmapped_events")), (json!("checked"), "0".into()));
    assert_eq!(revoke(7), "unmapped");
    world.let_pass("1h");
    world.await_sql("SELECT entitled FROM entitled.accounts WHERE account = 'real'", "f");
}

#[test]
fn an_id_follows_the_export_of_a_restored_store_and_another_subscriptions_key_replaces_none() {
    let world = World::new();
    ["FORMER-KEY", "BUYERS-KEY"].into_iter().for_each(|key| world.store.set(key, "active"));
    world.try_cli("license import -", "id,key,subscription_id,account\n7,FORMER-KEY,70,former\n").succeeded();
    let instance = world.serve_verified();
    world.store.delete("FORMER-KEY");
    let nightly = || {
        let command = "license import --update-only --skip-conflicts --replace-keys -";
        world.try_cli(command, "id,key,subscription_id\n7,BUYERS-KEY,71\n").succeeded();
        world.await_idle();
        world.sql("SELECT account, license_key, license_id FROM entitled.licenses ORDER BY id")
    };
    assert_eq!(nightly(), "former|FORMER-KEY|7");

    instance
        .call("POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": "BUYERS-KEY", "account": "buyer"}));
    assert_eq!(nightly(), "former|FORMER-KEY|7\nbuyer|BUYERS-KEY|", "the old key has not been denied yet");
    world.cli("license check 1 --force --wait 60s");
    assert_eq!(nightly(), "former|FORMER-KEY|\nbuyer|BUYERS-KEY|7");
    world.store.set("BUYERS-KEY", "revoked");
    instance.notify("license.revoked", json!({"license_id": 7}));
    world.await_state(7, "f|denied");
}

const ACCOUNTS: [&str; 4] = ["ann", "bob", "cy", "dee"];
const STORE_LICENSES: i64 = 6;

/// What is true outside entitled. A store's license is known by its id, and has had some number of keys.
#[derive(Default)]
struct Truth {
    keys_issued: BTreeMap<i64, i64>,
    /// The store's licenses whose key each account has given, or that an operator has given it.
    rights: BTreeSet<(&'static str, i64)>,
}

impl Truth {
    fn present_key(&self, id: i64) -> String {
        format!("KEY-{id}-V{}", self.keys_issued[&id])
    }

    fn issue_key(&mut self, world: &World, id: i64, names_id: bool) {
        self.keys_issued.contains_key(&id).then(|| world.store.delete(&self.present_key(id)));
        *self.keys_issued.entry(id).or_default() += 1;
        let record = json!({"status": "active", "entitlements": {"of": id}, "license_id": names_id.then_some(id)});
        world.store.set_record(&self.present_key(id), record);
    }
}

/// Each account with the store's licenses that give it access.
fn access(world: &World) -> BTreeSet<(&'static str, i64)> {
    world.await_sql("SELECT count(*) FROM entitled.access WHERE check_wanted OR valid IS NULL", "0");
    world.await_quiet();
    let rows = world
        .sql("SELECT account, entitlements -> 'of' FROM entitled.entitlements WHERE entitled AND account IS NOT NULL");
    let pairs = rows.lines().map(|row| row.split_once('|').unwrap());
    pairs.map(|(name, id)| (ACCOUNTS.into_iter().find(|known| *known == name).unwrap(), id.parse().unwrap())).collect()
}

fn draw_requests(seed: u64, store_names_ids: bool) {
    let (world, mut truth, mut random) = (World::new(), Truth::default(), fastrand::Rng::with_seed(seed));
    (1..=STORE_LICENSES).for_each(|id| truth.issue_key(&world, id, store_names_ids));
    // Like some plugins, it strips punctuation from a key.
    world.store.respell_keys(|key| key.trim_end_matches('.').to_uppercase());
    let instance = world.serve();
    let mut granted = BTreeSet::new();

    for step in 0..120 {
        let before = access(&world);
        let (caller, other) = (random.choice(ACCOUNTS).unwrap(), random.choice(ACCOUNTS).unwrap());
        let (id, some_id) = (random.i64(1..=STORE_LICENSES), random.i64(1..=STORE_LICENSES));
        let (key, kind) = (truth.present_key(id), random.u8(..12));
        let register = |key: &str, more: Value| {
            let mut given = json!({"store": "shop", "license_key": key, "account": caller});
            given.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            assert!(matches!(instance.call("POST /v1/licenses?wait=60s", given).0, 200 | 409));
        };
        let import = |flags: &str, file: String| {
            world.try_cli(&format!("license import --skip-conflicts {flags} -"), file).succeeded()
        };
        match kind {
            0 | 1 => register(&key, json!({"license_id": if kind == 0 { id } else { some_id }})),
            2 => register(&format!("{}.", key.to_lowercase()), json!({"client_domain": "other.example"})),
            3 => register(&key, json!({"license_id": some_id, "replace_key": true})),
            4 | 5 => register(
                &format!("JUNK-{step}"),
                json!({"license_id": id, "subscription_id": id, "replace_key": kind == 5}),
            ),
            6 => register(&key, json!({"transfer": true})),
            7 => drop(import("--transfer", format!("id,key,account\n{id},{key},{caller}\n"))),
            8 => {
                truth.issue_key(&world, id, store_names_ids);
                let table = (1..=STORE_LICENSES).map(|id| format!("{id},{}\n", truth.present_key(id)));
                import("--update-only --replace-keys", format!("id,key\n{}", String::from_iter(table)));
                // A key that is now dead loses access here, so that no later request is taken for the cause.
                access(&world);
                let licenses =
                    world.sql(&format!("SELECT id FROM entitled.entitlements WHERE entitlements -> 'of' = '{id}'"));
                licenses
                    .lines()
                    .for_each(|license| drop(world.cli(&format!("license check {license} --force --wait 60s"))));
            }
            9 if caller != other => drop(world.cli(&format!("account merge {other} {caller}"))),
            10 => {
                let own = world.sql(&format!("SELECT min(id) FROM entitled.licenses WHERE account = '{caller}'"));
                instance.call(&format!("DELETE /v1/licenses/{own}"), Value::Null);
            }
            _ => drop(instance.notify("license.renewed", json!({"license_id": id}))),
        }
        match kind {
            0..=3 | 6 | 7 => _ = truth.rights.insert((caller, id)),
            9 => truth.rights.extend(
                truth.rights.clone().into_iter().filter(|right| right.0 == other).map(|right| (caller, right.1)),
            ),
            _ => {}
        }

        let after = access(&world);
        assert!(after.is_subset(&truth.rights), "seed {seed}, step {step}, kind {kind}: {after:?}");
        if matches!(kind, 0..=5 | 10) {
            let lost = before.difference(&after).find(|(name, _)| *name != caller);
            assert_eq!(lost, None, "seed {seed}, step {step}, kind {kind}");
        }
        granted.extend(after);
    }
    assert!(granted.len() >= 10, "too little was tried: {granted:?}");
}

#[test]
fn access_comes_only_by_ones_own_key_and_no_other_customer_takes_it_away() {
    draw_requests(1, false);
    draw_requests(2, true);
}

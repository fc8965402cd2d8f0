//! Each customer's periods of access, and the events that tell of them.

use crate::support::history::assert_agrees_with_the_feed_and_the_gate;
use crate::support::instance::Instance;
use crate::support::manual::{Shell, examples};
use crate::support::postgres::program;
use crate::support::process::output;
use crate::support::store::Store;
use crate::support::world::{World, key, run};
use serde_json::{Value, json};
use std::process::Command;

/// Gives a key this record in the store, has the account paste it, and waits until the feed has the result.
fn paste(world: &World, instance: &Instance, account: &str, license: i64, record: Value) {
    world.store.set_record(&key(license), record);
    let body = json!({"store": "shop", "license_key": key(license), "account": account});
    assert_eq!(instance.call("POST /v1/licenses?wait=60s", body).0, 200);
    world.await_published();
}

fn plan(name: &str) -> Value {
    json!({"status": "active", "product_id": name, "entitlements": {"plan": name}})
}

fn events(instance: &Instance, account: &str) -> String {
    let changes = instance.get(&format!("/v1/changes?account={account}"))["data"].take();
    assert!(changes.as_array().unwrap().iter().all(|change| change["account"] == account));
    Vec::from_iter(changes.as_array().unwrap().iter().filter_map(|change| change["account_event"].as_str())).join(" ")
}

/// Oldest first, each as its products and what ended it.
fn periods(world: &World, account: &str) -> String {
    world.sql(&format!(
        "SELECT string_agg(concat_ws(':', products, cause), ' ' ORDER BY began_at)
         FROM entitled.account_history WHERE account = '{account}'"
    ))
}

fn allow(instance: &Instance, account: &str) -> Value {
    let route = format!("POST /v1/accounts/{account}/override");
    instance.call(&route, json!({"for": "1d", "note": "goodwill"})).1["entitlements"].take()
}

#[test]
fn each_real_change_is_one_event() {
    let world = World::new();
    let instance = world.serve();
    let step = |license, record| paste(&world, &instance, "acme", license, record);
    step(1, json!({"status": "active", "activated": false}));
    step(9, json!({}));
    assert_eq!(events(&instance, "acme"), "", "a new customer and a typo have lost nothing");

    step(1, plan("basic"));
    step(
        1,
        json!({"status": "active", "product_id": "basic", "entitlements": {"plan": "basic"}, "expires_at": "2099-01-01"}),
    );
    assert_eq!(events(&instance, "acme"), "gained", "a renewal is no event");
    step(1, json!({"status": "active", "product_id": "pro", "entitlements": {"plan": "basic"}}));
    let change = instance.get("/v1/changes?account=acme")["data"].as_array().unwrap().last().unwrap().clone();
    assert_eq!([&change["before"]["product"], &change["after"]["product"]], ["basic", "pro"]);
    ["on-hold", "cancelled", "expired"].into_iter().for_each(|status| step(1, json!({"status": status})));
    step(1, plan("pro"));
    world.cli("account merge acme acme-inc");

    assert_eq!(events(&instance, "acme"), "gained changed lost gained merged");
    assert_eq!(events(&instance, "acme-inc"), "gained");
    assert_eq!(periods(&world, "acme-inc"), "{basic}:registration {pro}:registration {pro}:account_changed {pro}");
    assert_eq!(periods(&world, "acme"), "");
    assert_agrees_with_the_feed_and_the_gate(&world);
}

#[test]
fn an_import_with_an_override_is_one_event_for_each_customer() {
    let world = World::new();
    (1..=3).for_each(|license| world.store.set(&key(license), "active"));
    let file = format!("key,account\n{},acme\n{},acme\n{},globex\n", key(1), key(2), key(3));
    world.try_cli("license import --override-for 7d -", file).succeeded();
    let instance = world.serve();
    world.await_sql("SELECT count(*) FROM entitled.entitlements WHERE reason = 'valid'", "3");
    assert_eq!(["acme", "globex"].map(|account| events(&instance, account)), ["gained"; 2]);
}

#[test]
fn a_long_poll_for_one_account_outlasts_the_changes_of_others() {
    let world = World::new();
    let instance = world.serve();
    std::thread::scope(|scope| {
        let poll = scope.spawn(|| instance.get("/v1/changes?account=acme&wait=50s"));
        paste(&world, &instance, "globex", 1, plan("basic"));
        paste(&world, &instance, "acme", 2, plan("basic"));
        let changes = poll.join().unwrap();
        assert_eq!([&changes["data"][0]["account"], &changes["next"]], ["acme", "2"]);
    });
    assert_eq!(instance.call("GET /v1/changes?account=", Value::Null).1["field"], "account");
}

#[test]
fn an_accounts_override_gives_exactly_its_last_period() {
    let world = World::new();
    let instance = world.serve();
    let expired = || json!({"status": "expired"});
    for (account, first) in [("in-turn", 1), ("both", 3)] {
        paste(&world, &instance, account, first, plan("gold"));
        paste(&world, &instance, account, first + 1, plan("basic"));
    }
    paste(&world, &instance, "in-turn", 1, json!({"status": "cancelled"}));
    paste(&world, &instance, "in-turn", 2, expired());
    assert_eq!(allow(&instance, "in-turn"), json!([{"plan": "basic"}]));
    world.await_published();
    assert!(periods(&world, "in-turn").ends_with("{basic}:registration {basic}"));

    allow(&instance, "both");
    [3, 4].into_iter().for_each(|license| paste(&world, &instance, "both", license, expired()));
    assert_eq!(instance.call("DELETE /v1/accounts/both/override", Value::Null).1["entitled"], false);
    world.await_published();
    assert_eq!(allow(&instance, "both"), json!([{"plan": "gold"}, {"plan": "basic"}]));
}

#[test]
fn seats_that_lapse_together_come_back_together_though_they_were_checked_in_turn() {
    let world = World::new();
    let instance = world.serve();
    let seat = |account: &str, license: i64, subscription: i64, status: &str| {
        let record = json!({"status": status, "subscription_id": subscription, "entitlements": {"seat": license}});
        paste(&world, &instance, account, license, record);
    };
    // Each case is an account, its two licenses' subscriptions, and the status with which the first one ends.
    let cases = [
        ("together", [1, 1], "expired"),
        ("revoked", [2, 2], "revoked"),
        ("apart", [3, 4], "expired"),
        ("long-ago", [5, 5], "expired"),
    ];
    for (first, (account, subscriptions, status)) in (1..).step_by(2).zip(cases) {
        seat(account, first, subscriptions[0], "active");
        seat(account, first + 1, subscriptions[1], "active");
        seat(account, first, subscriptions[0], status);
        world.sql(
            "UPDATE entitled.periods SET began_at = began_at - interval '6 minutes', ended_at = ended_at - interval '6 minutes'
             WHERE customer = 'long-ago'",
        );
        seat(account, first + 1, subscriptions[1], "expired");
    }
    assert_eq!(
        json!(cases.map(|(account, ..)| allow(&instance, account))),
        json!([[{"seat": 1}, {"seat": 2}], [{"seat": 4}], [{"seat": 6}], [{"seat": 8}]])
    );
}

#[test]
fn a_cancelled_plan_is_not_given_back_when_the_last_one_has_gone_to_another_account() {
    let world = World::new();
    let instance = world.serve();
    paste(&world, &instance, "acme", 1, plan("gold"));
    paste(&world, &instance, "acme", 1, json!({"status": "cancelled"}));
    paste(&world, &instance, "acme", 2, plan("basic"));
    world.try_cli("license add --account globex --transfer", key(2)).succeeded();
    assert_eq!(allow(&instance, "acme"), json!([{}]));
}

#[test]
fn a_plan_whose_grace_ran_out_in_another_store_is_not_given_back() {
    let (world, other) = (World::new(), Store::start());
    world.add_store("other", &other);
    let instance = world.serve();
    other.set_record("GOLD-KEY", plan("gold"));
    instance
        .call("POST /v1/licenses?wait=60s", json!({"store": "other", "license_key": "GOLD-KEY", "account": "acme"}));
    paste(&world, &instance, "acme", 2, plan("basic"));
    world.cli("store pause other");
    world.sql("UPDATE entitled.access SET owed_since = now() - interval '4 days' WHERE store = 'other'");
    world.await_sql("SELECT count(*) FROM entitled.account_history WHERE cause = 'grace_ended'", "1");
    paste(&world, &instance, "acme", 2, json!({"status": "expired"}));
    assert_eq!(allow(&instance, "acme"), json!([{"plan": "basic"}]));
}

#[test]
fn a_chargeback_is_answered_long_after_the_feed_has_forgotten() {
    let world = World::new();
    let mut instance = world.serve();
    paste(&world, &instance, "acme", 1, plan("pro"));
    paste(&world, &instance, "acme", 1, json!({"status": "refunded"}));
    paste(&world, &instance, "acme", 2, plan("basic"));
    instance.stop();
    world.sql(
        "UPDATE entitled.change_log SET at = at - interval '120 days';
         UPDATE entitled.periods SET began_at = '2026-03-01Z', ended_at = '2026-04-01Z', lost_at = '2026-04-01Z'
         WHERE ended_at IS NOT NULL",
    );
    let instance = world.serve();
    world.await_sql("SELECT count(*) FROM entitled.change_log", "0");

    let products_at =
        |time| instance.get(&format!("/v1/accounts/acme/history?at={time}"))["data"][0]["products"].clone();
    assert_eq!(
        ["2026-02-28", "2026-03-01", "2026-04-01", "0s"].map(products_at),
        [Value::Null, json!(["pro"]), Value::Null, json!(["basic"])]
    );
    assert!(world.cli("account history acme --at 2026-02-01").starts_with("No access of acme"));
    let page = include_str!("../../docs/recipes.md");
    assert!(Shell::new(&world).run(examples(page, "Answer a chargeback", "sh")[0]).contains(r#"{"plan": "pro"}"#));
    assert!(world.sql(examples(page, "Answer a chargeback", "sql")[0]).ends_with("{pro}"));
    assert_eq!(world.sql(examples(page, "Count customers by product", "sql")[0]), "basic|1");

    let first = instance.get("/v1/accounts/acme/history?limit=1");
    let second = instance.get(&format!("/v1/accounts/acme/history?limit=1&after={}", first["next"].as_str().unwrap()));
    assert_eq!(
        json!([first["data"][0]["ended_at"], second["data"][0]["cause"], second["next"]]),
        json!([null, "registration", null])
    );
    assert_eq!(instance.get("/v1/licenses?product=PRO&store_status=refunded")["data"][0]["id"], 1);
}

#[test]
fn changes_that_waited_for_an_instance_keep_their_periods() {
    let world = World::new();
    world.try_cli("license add --account acme", key(1)).succeeded();
    world.cli("account override acme --for 7d --note trial");
    world.sql("UPDATE entitled.change_log SET at = at - interval '3 days'");
    world.cli("license override 1 --clear");
    let history = world.json("account history acme");
    assert_eq!(history["data"][0]["cause"], "override_cleared");
    assert_eq!(world.json("account history acme --at 2d"), history);
}

#[test]
fn a_merge_joins_periods_that_overlap_and_an_erasure_leaves_no_name() {
    let world = World::new();
    let instance = world.serve();
    paste(&world, &instance, "jo-old", 1, plan("basic"));
    paste(&world, &instance, "jo-new", 2, plan("gold"));
    paste(&world, &instance, "jo-old", 1, json!({"status": "expired"}));
    world.cli("account merge jo-old jo-new");
    world.await_published();
    assert_eq!(periods(&world, "jo-new"), "{basic}:account_changed {basic,gold}:registration {gold}");
    assert_agrees_with_the_feed_and_the_gate(&world);

    world.cli("account erase jo-new");
    world.await_published();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.periods"), "0");
    assert!(!output(Command::new(program("pg_dump")).arg(world.postgres.url())).contains("jo-"));
}

#[test]
fn a_license_takes_its_past_to_its_first_account() {
    let world = World::new();
    world.store.set_record(&key(1), plan("pro"));
    world.try_cli("license import -", format!("key\n{}\n", key(1))).succeeded();
    let instance = world.serve_verified();
    world.await_published();
    assert_eq!(world.sql("SELECT count(*) FROM entitled.account_history"), "0");
    paste(&world, &instance, "acme", 1, plan("pro"));
    assert_eq!([events(&instance, "acme"), periods(&world, "acme")], ["gained", "{pro}:account_changed {pro}"]);
}

const ACCOUNTS: [&str; 5] = ["ann", "bob", "cyd", "dee", "eve"];

#[test]
fn the_history_agrees_with_the_feed_through_kills_restores_merges_transfers_and_erasures() {
    let seed = std::env::var("ENTITLED_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
    let mut instance = world.serve();
    let dump =
        || output(Command::new(program("pg_dump")).args(["--clean", "--schema=entitled", &world.postgres.url()]));
    let mut backup = dump();
    for step in 1..=400 {
        let [account, other] = [(); 2].map(|()| random.choice(ACCOUNTS).unwrap());
        let (license, name) = (random.i64(1..=12), random.choice(["basic", "gold"]).unwrap());
        let call = |line: &str, body| assert!(instance.call(line, body).0 < 500, "{line}");
        match random.u8(..40) {
            0..24 => {
                let record = if random.u8(..5) < 3 { plan(name) } else { json!({"status": "expired"}) };
                world.store.set_record(&key(license), record);
                let body = json!({"store": "shop", "license_key": key(license), "account": account, "transfer": random.bool()});
                call(&format!("POST /v1/licenses?wait={}", if random.bool() { "1ms" } else { "30s" }), body);
            }
            24..28 => call(&format!("POST /v1/accounts/{account}/override"), json!({"for": "1d", "note": "goodwill"})),
            28..31 => call(&format!("DELETE /v1/accounts/{account}/override"), Value::Null),
            // Only the first two accounts are merged, so that the rule for unmerged ones keeps its force.
            31..33 => call(
                &format!("POST /v1/accounts/{}/merge", ACCOUNTS[step % 2]),
                json!({"into": ACCOUNTS[1 - step % 2]}),
            ),
            33 => call(&format!("DELETE /v1/accounts/{}", ACCOUNTS[2 + step % 3]), Value::Null),
            34..36 => {
                let own = world.sql(&format!("SELECT min(id) FROM entitled.licenses WHERE account = '{other}'"));
                call(&format!("DELETE /v1/licenses/{}", own.parse().unwrap_or(0_i64)), Value::Null);
            }
            36 => drop(world.sql(&format!(
                "UPDATE entitled.access SET override_until = now() WHERE license = (
                     SELECT min(id) FROM entitled.entitlements WHERE account = '{other}' AND reason = 'override'
                 )"
            ))),
            37 => backup = dump(),
            roll => {
                drop(instance);
                world.postgres.disconnect();
                if roll == 39 {
                    let mut psql = Command::new(program("psql"));
                    run(psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", &world.postgres.url()]), &backup).succeeded();
                }
                world.sql("UPDATE entitled.webhook_inbox SET lease_expires_at = now() WHERE status = 'processing'");
                instance = world.serve();
            }
        }
        if step % 50 == 0 {
            world.await_idle();
            assert_agrees_with_the_feed_and_the_gate(&world);
        }
    }
}

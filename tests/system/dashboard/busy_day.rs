//! Every page with 5,000 customers, a day of ordinary churn, an incident and a store that is down.

use super::looks::{inspect, inspect_present_page};
use super::sign_in;
use crate::support::instance::Instance;
use crate::support::store::Store;
use crate::support::world::{ADMIN_TOKEN, World, key};
use serde_json::json;

const NAMES: [&str; 10] = ["anna", "ben", "carla", "dev", "elif", "femi", "greta", "hugo", "ines", "jonas"];
const DOMAINS: [&str; 7] = ["northwind", "contoso", "globex", "initech", "hooli", "umbrella", "acme"];

fn account(customer: i64) -> String {
    format!("{}.{customer}@{}.example", NAMES[customer as usize % 10], DOMAINS[customer as usize % 7])
}

fn set(store: &Store, customer: i64, status: &str) {
    let entitlements = if status == "active" { json!({"seats": 5, "sso": true}) } else { json!([]) };
    store.set_record(&key(customer), json!({"status": status, "product_id": "pro", "entitlements": entitlements}));
}

fn import(world: &World, id: &str, store: &Store, customers: impl Iterator<Item = i64>) {
    let mut file = String::from("key,license_id,subscription_id,account\n");
    for customer in customers {
        set(store, customer, "active");
        file += &format!("{},{},{},{}\n", key(customer), 1000 + customer, 20_000 + customer, account(customer));
    }
    world.try_cli(&format!("license import --store {id} -"), file).succeeded();
}

fn lose(world: &World, instance: &Instance, customers: impl Iterator<Item = i64>, status: &str) {
    for customer in customers {
        set(&world.store, customer, status);
        instance.notify(
            "subscription.status_changed",
            json!({"subscription_id": 20_000 + customer, "order_id": 880_000 + customer}),
        );
    }
    world.await_quiet();
    world.await_published();
}

/// Customers 1 to 48 have left over the day, 100 to 399 were wrongly expired just now, and `outlet` is down.
fn populate(world: &World, outlet: &Store) -> Instance {
    world.configure("checks.loss_alarm = '5%'\nstores.shop.concurrency = 16");
    world.add_store("outlet", outlet);
    world.add_token("alice", "support");
    import(world, "shop", &world.store, 1..=4900);
    import(world, "outlet", outlet, 4901..=4999);
    let instance = world.serve();
    crate::support::await_none(|| {
        let waiting = world.sql("SELECT id FROM entitled.entitlements WHERE reason = 'unverified'");
        Vec::from_iter(waiting.lines().map(str::to_owned))
    });
    world.await_published();
    world.sql(
        "UPDATE entitled.periods SET began_at = began_at - interval '90 days';
         UPDATE entitled.audit SET at = at - interval '90 days';
         UPDATE entitled.licenses SET created_at = created_at - interval '90 days'",
    );
    lose(world, &instance, 1..=40, "cancelled");
    lose(world, &instance, 41..=48, "revoked");
    world.sql(
        "UPDATE entitled.periods SET ended_at = ended_at - earlier, lost_at = lost_at - earlier
         FROM (SELECT id, (1 + id % 22) * interval '1 hour' FROM entitled.licenses) churn (id, earlier)
         WHERE licenses[1] = id AND lost_at IS NOT NULL;
         UPDATE entitled.access SET denied_since = lost_at FROM entitled.periods
         WHERE licenses[1] = license AND lost_at IS NOT NULL;
         DELETE FROM entitled.hourly_access;
         INSERT INTO entitled.hourly_access
         SELECT date_trunc('hour', lost_at, 'UTC'), count(*), count(*) FROM entitled.periods
         WHERE lost_at IS NOT NULL GROUP BY 1",
    );
    lose(world, &instance, 100..=399, "expired");
    instance.call("PUT /v1/licenses/2/override", json!({"for": "7d", "note": "Says the invoice is paid. Ticket 4711"}));

    outlet.fail_with(502);
    world.cli("license check 4901");
    world.await_sql("SELECT count(down_since) FROM entitled.stores", "1");
    world.sql(
        "UPDATE entitled.stores SET down_since = down_since - interval '80h' WHERE store = 'outlet';
         UPDATE entitled.access SET verified_at = now() - silent - interval '1 day', owed_since = now() - silent
         FROM (SELECT id, (5000 - id) * interval '45 minutes' FROM entitled.licenses) due (id, silent)
         WHERE license = id AND store = 'outlet'",
    );
    let body = json!({"store": "outlet", "license_key": key(5000), "license_id": 6000, "account": account(5000)});
    instance.call("POST /v1/licenses", body);
    world.await_sql("SELECT count(*) > 0 FROM entitled.audit WHERE action = 'grace_ended'", "t");
    world.await_published();
    world.sql(
        "UPDATE entitled.periods SET ended_at = due_at + grace FROM entitled.access
         WHERE licenses[1] = license AND cause = 'grace_ended'",
    );
    instance
}

#[test]
fn every_page_reads_plainly_on_a_busy_day() {
    let (world, outlet) = (World::new(), Store::start());
    let instance = populate(&world, &outlet);
    let support = sign_in(&instance, "token-of-alice");
    support.move_to("Europe/Berlin");
    for (reason, customer, headline) in [
        ("valid", 1000, "Has access"),
        ("grace", 4950, "Has access, unconfirmed"),
        ("override", 2, "Has temporary access"),
        ("unverified", 5000, "No access yet"),
        ("denied", 3, "No access: store says no"),
        ("grace-expired", 4902, "No access: store is silent"),
    ] {
        inspect(&support, &format!("day-{reason}"), &format!("/account?name={}", account(customer)));
        support.await_text("#explanation h2", headline);
    }
    let event = world.sql("SELECT min(id) FROM entitled.webhook_inbox WHERE source = 'webhook'");
    for (name, path) in [
        ("overview", "/"),
        ("license", "/licenses/120"),
        ("accounts", "/search?name=%40northwind.example"),
        ("order", "/search?order=880120"),
        ("nothing", "/search?outcome=nothing"),
        ("events", "/events"),
        ("event", &format!("/events/{event}")),
        ("stores", "/stores"),
    ] {
        inspect(&support, &format!("day-{name}"), path);
    }
    assert_eq!(support.errors(), json!([]));
    drop(support);

    let admin = sign_in(&instance, ADMIN_TOKEN);
    admin.open("/stores/outlet");
    admin.click("Try it now");
    admin.await_text("#notice", "The store showed an error");
    inspect_present_page(&admin, "day-store");
    inspect(&admin, "day-license-for-admin", "/licenses/4902");
    admin.open("/stores/shop");
    admin.click("End the alarm");
    admin.await_text("#confirm", "347 customers");
    inspect_present_page(&admin, "day-confirm");
    admin.click("Cancel");
    admin.click("See their 347 licenses");
    admin.await_text("#losses", "300 expired");
    inspect_present_page(&admin, "day-alarm");
    admin.click("expired");
    admin.await_text("#set-override", "Give temporary access to 300 licenses");
    assert_eq!(admin.errors(), json!([]));
}

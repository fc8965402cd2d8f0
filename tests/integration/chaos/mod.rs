//! Everything at once on three instances, while faults come in a seeded order under seeded settings.
//! `ENTITLED_FAULTS` and `ENTITLED_SEED` choose how many and which.

mod faults;
mod traffic;

use crate::support::link::Link;
use crate::support::world::World;
use crate::support::{eventually, eventually_eq};
use faults::{Fault, Fleet};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, thread};
use traffic::Traffic;

/// Ends the traffic also when the test fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

#[test]
fn nothing_is_lost_nobody_valid_is_locked_out_and_the_view_ends_equal_to_the_store() {
    let setting = |name, default| env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (faults, seed) = (setting("ENTITLED_FAULTS", Fault::ALL.len() as u64), setting("ENTITLED_SEED", 1));
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new();
    let link = Link::to(&world.postgres);
    let (settle, sweep) = (random.choice([300, 600]).unwrap(), random.choice([8, 3600]).unwrap());
    let settings = format!(
        "checks = {{ lease = '2s', timeout = '2s', max_attempts = {}, settle = '{settle}ms', sweep_interval = '{sweep}s' }}\n{}",
        random.choice([2, 5, 20]).unwrap(),
        faults::pace(&mut random),
    );
    println!("seed {seed}:\n{settings}");
    world.configure(&format!("database.url = '{}'\n{settings}", link.url));
    traffic::import_customers(&world);
    let mut fleet = Fleet::start(&world, &link);
    let traffic = &Traffic::new(&world, fleet.addresses.clone(), settle);

    let changes = thread::scope(|scope| {
        let stop = StopOnDrop(&traffic.stop);
        let workers = Vec::from_iter((0..4).map(|worker| {
            let random = random.fork();
            scope.spawn(move || traffic.work(worker, random))
        }));
        let follower = scope.spawn(|| traffic.follow());
        // Each kind comes equally often, however few faults there are.
        let mut order = Vec::from_iter(Fault::ALL.into_iter().cycle().take(faults as usize));
        random.shuffle(&mut order);
        for fault in order {
            traffic.await_deliveries(random.usize(10..40));
            fleet.suffer(fault, &mut random);
            assert_passes_start_no_grace(&world, sweep);
            assert_status_agrees_with_the_view(&world);
        }
        traffic.await_deliveries(20);
        drop(stop);
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        follower.join().unwrap()
    });

    // Unmapped events go on, so that what is left has to be found in spite of them.
    let last_wrong = || {
        traffic.send_unmapped(0, &mut random.clone());
        differences(&world, &traffic.truth.lock().unwrap())
    };
    eventually_eq(last_wrong, [""; 0]);
    let open =
        "SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook' AND status IN ('pending', 'processing')";
    world.await_sql(open, "0");
    let acknowledged = traffic.acknowledged.lock().unwrap();
    let inbox = world.sql("SELECT event_id FROM entitled.webhook_inbox WHERE source = 'webhook' ORDER BY event_id");
    assert!(
        inbox.lines().eq(acknowledged.iter()),
        "{} stored, {} acknowledged",
        inbox.lines().count(),
        acknowledged.len()
    );

    let count = assert_the_feed_gives_the_view(&fleet, changes);
    let failed = world.sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'failed'");
    println!(
        "{faults} faults, {} events acknowledged, {failed} failed and made up for, {count} changes",
        acknowledged.len()
    );
}

/// Only passes and sweeps concern these licenses, so each is due no sooner than its sweep.
fn assert_passes_start_no_grace(world: &World, sweep_seconds: u64) {
    let early = world.sql(&format!(
        "SELECT count(*) FROM entitled.entitlements WHERE account LIKE 'steady-%' AND license_id IS NULL
         AND entitled_until < verified_at + interval '72h' + 0.75 * interval '{sweep_seconds}s' - interval '1ms'"
    ));
    assert_eq!(early, "0", "licenses whose grace began early");
}

/// Both in one statement, so that they see the same rows at the same time.
fn assert_status_agrees_with_the_view(world: &World) {
    let status = include_str!("../../../sql/queries/reports/store_statuses.sql");
    let status = status.replace("$configured", "'{shop}'::text[]").replace("$loss_share", "0.05");
    let both = world.sql(&format!(
        "SELECT jsonb_build_array(
            (SELECT licenses || jsonb_build_object('stale', stale) FROM ({status}) status),
            (SELECT jsonb_object_agg(reason, count) || jsonb_build_object('stale', sum(stale))
             FROM (SELECT reason, count(*), sum(stale::integer) AS stale FROM entitled.entitlements GROUP BY 1) view))"
    ));
    let [mut status, mut view]: [BTreeMap<String, i64>; 2] = serde_json::from_str(&both).unwrap();
    [&mut status, &mut view].into_iter().for_each(|counts| counts.retain(|_, count| *count != 0));
    assert_eq!(status, view);
}

fn differences(world: &World, truth: &BTreeMap<i64, Value>) -> Vec<String> {
    let view = world
        .sql("SELECT split_part(account, '-', 2), reason, entitlements -> 'version', stale FROM entitled.entitlements");
    let expected = truth.iter().map(|(license, record)| {
        let reason = if record["status"] == "active" { "valid" } else { "denied" };
        let version = record["entitlements"]["version"].as_i64().map(|version| version.to_string());
        format!("{license}|{reason}|{}|f", version.unwrap_or_default())
    });
    let (view, expected) = (Vec::from_iter(view.lines().map(str::to_owned)), Vec::from_iter(expected));
    let missing = expected.iter().filter(|line| !view.contains(line)).map(|line| format!("wanted {line}"));
    missing.chain(view.iter().filter(|line| !expected.contains(line)).cloned()).collect()
}

/// Returns how many changes there were.
fn assert_the_feed_gives_the_view(fleet: &Fleet, mut changes: Vec<Value>) -> usize {
    let instance = &fleet.instances[0];
    eventually("the feed is read to its end", || {
        let after = changes.last().map_or("0", |change| change["cursor"].as_str().unwrap());
        let page = instance.get(&format!("/v1/changes?limit=1000&after={after}"))["data"].take();
        changes.extend_from_slice(page.as_array().unwrap());
        page == json!([])
    });
    let mut replayed = BTreeMap::new();
    for change in &changes {
        let before = replayed.insert(change["id"].as_i64().unwrap(), change["after"].clone());
        assert!(before.is_none_or(|before| before == change["before"]), "a change was missed before {change}");
        let steady = change["account"].as_str().unwrap().starts_with("steady-");
        assert!(!steady || change["after"]["entitled"] == true, "a valid license lost access: {change}");
    }
    replayed.retain(|_, state| !state.is_null());
    let licenses = instance.get("/v1/licenses?limit=1000")["data"].take();
    assert_eq!(replayed.len(), licenses.as_array().unwrap().len());
    for license in licenses.as_array().unwrap() {
        let state = &replayed[&license["id"].as_i64().unwrap()];
        let mut fields = state.as_object().unwrap().iter();
        assert!(fields.all(|(field, value)| license[field] == *value), "{state} {license}");
    }
    changes.len()
}

//! Everything at once on three instances, while faults come in a seeded order under seeded settings.
//! `ENTITLED_FAULTS` and `ENTITLED_SEED` choose how many and which.

mod faults;
mod traffic;

use crate::support::instance::Instance;
use crate::support::link::Link;
use crate::support::world::World;
use crate::support::{await_none, eventually};
use faults::{Fault, Fleet};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};
use traffic::{FAILING, Traffic};

const MOST_ROUNDS: usize = 50;

/// Notes how old each license's verdict was when it lost access.
const WATCH_LOCKOUTS: &str = "CREATE TABLE public.lockouts (account text, reason text, verdict_age interval);
    CREATE FUNCTION public.note_lockout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO public.lockouts SELECT NEW.account, NEW.after ->> 'reason', NEW.at - verified_at FROM entitled.access WHERE license = NEW.id;
        RETURN NULL;
    END $$;
    CREATE TRIGGER note_lockout AFTER INSERT ON entitled.change_log FOR EACH ROW
        WHEN (NEW.after -> 'entitled' = 'false') EXECUTE FUNCTION public.note_lockout()";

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
    let [settle, sweep, grace, attempts] =
        [[300, 600], [30, 3600], [4, 72 * 3600], [2, 10]].map(|choices| random.choice(choices).unwrap());
    let lag = Duration::from_millis(random.choice([0, 4 * settle]).unwrap());
    let settings = format!(
        "checks = {{ lease = '2s', timeout = '2s', max_attempts = {attempts}, settle = '{settle}ms', sweep_interval = '{sweep}s', \
         grace = '{grace}s' }}"
    );
    println!("seed {seed}, a store that lags by {lag:?}:\n{settings}");
    world.configure(&format!("database.url = '{}'\n{settings}", link.url));
    traffic::import_customers(&world);
    world.sql(WATCH_LOCKOUTS);
    let mut fleet = Fleet::start(&world, &link);
    let traffic = &Traffic::new(&world, fleet.addresses.clone(), lag);
    fleet.suffer(Fault::Reload, traffic, &mut random);

    let changes = thread::scope(|scope| {
        let stop = StopOnDrop(&traffic.stop);
        let workers = Vec::from_iter((0..5).map(|worker| {
            let random = random.fork();
            scope.spawn(move || traffic.work(worker, random))
        }));
        let follower = scope.spawn(|| traffic.follow());
        // Each kind comes equally often, however few faults there are.
        let mut order = Vec::from_iter(Fault::ALL.into_iter().cycle().take(faults as usize));
        random.shuffle(&mut order);
        for fault in order {
            traffic.await_deliveries(random.usize(10..40));
            fleet.suffer(fault, traffic, &mut random);
            assert_unmapped_events_start_no_grace(&world, sweep, grace);
            assert_status_agrees_with_the_view(&world);
        }
        traffic.await_deliveries(20);
        drop(stop);
        workers.into_iter().for_each(|worker| worker.join().unwrap());
        follower.join().unwrap()
    });

    // What is left has to be found in spite of the keys that still fail, and of unmapped events that go on.
    world.configure("stores.shop = { calls_per_second = 10000, burst = 100, concurrency = 16 }");
    fleet.instances.iter().for_each(Instance::reload);
    let wrong = |licenses: &dyn Fn(i64) -> bool| {
        traffic.show_changes();
        traffic.send_unmapped(0, &mut random.clone());
        differences(&world, &traffic.truth.lock().unwrap(), licenses)
    };
    await_agreement(|| wrong(&|license| !FAILING.contains(&license)));
    world.store.behave();
    world.cli("store resume shop");
    await_agreement(|| wrong(&|_| true));
    let wrongly = format!("account LIKE 'steady-%' AND (reason <> 'grace_expired' OR verdict_age < '{grace}s')");
    assert_eq!(
        world.sql(&format!("SELECT * FROM lockouts WHERE {wrongly}")),
        "",
        "valid licenses lost access within grace"
    );

    let open = "SELECT id FROM entitled.webhook_inbox WHERE source = 'webhook' AND status IN ('pending', 'processing')";
    await_none(|| Vec::from_iter(world.sql(open).lines().map(str::to_owned)));
    let acknowledged = traffic.acknowledged.lock().unwrap();
    let inbox = world.sql("SELECT event_id FROM entitled.webhook_inbox WHERE source = 'webhook' ORDER BY event_id");
    assert!(
        inbox.lines().eq(acknowledged.iter()),
        "{} stored, {} acknowledged",
        inbox.lines().count(),
        acknowledged.len()
    );

    assert!(!world.postgres.log().contains("deadlock detected"), "{}", world.postgres.log());
    let count = assert_the_feed_gives_the_view(&fleet, &world, changes);
    crate::support::history::assert_agrees_with_the_feed_and_the_gate(&world);
    let failed = world.sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'failed'");
    let lapses = world.sql("SELECT count(*) FROM lockouts WHERE reason = 'grace_expired'");
    println!(
        "{faults} faults, {} events acknowledged, {failed} failed and made up for, {lapses} ends of grace, {count} changes",
        acknowledged.len()
    );
}

/// Waits for a moment at which nothing is wrong. The follow-up checks of the large subscription come in waves, and on a
/// slow machine each wave makes seats stale again. Progress is therefore judged on what was wrong when a round began.
fn await_agreement(wrong: impl Fn() -> Vec<String>) {
    let mut latest = BTreeSet::from_iter(wrong());
    for _ in 0..MOST_ROUNDS {
        let mut left = latest.clone();
        await_none(|| {
            latest = BTreeSet::from_iter(wrong());
            left.retain(|line| latest.contains(line));
            left.clone()
        });
        if latest.is_empty() {
            return;
        }
    }
    panic!("licenses keep going wrong: {latest:#?}");
}

/// Only unmapped events and sweeps concern these licenses, so each is due no sooner than its sweep.
fn assert_unmapped_events_start_no_grace(world: &World, sweep_seconds: u64, grace_seconds: u64) {
    let early = world.sql(&format!(
        "SELECT count(*) FROM entitled.entitlements WHERE account LIKE 'steady-%' AND license_id IS NULL
         AND entitled_until < verified_at + interval '{grace_seconds}s' + 0.75 * interval '{sweep_seconds}s' - interval '1ms'"
    ));
    assert_eq!(early, "0", "licenses whose grace began early");
}

/// Both in one statement, so that they see the same rows at the same time.
fn assert_status_agrees_with_the_view(world: &World) {
    let status = concat!(
        include_str!("../../../sql/queries/status/served.sql"),
        include_str!("../../../sql/queries/status/inbox.sql"),
        include_str!("../../../sql/queries/status/license_kinds.sql"),
        include_str!("../../../sql/queries/status/license_counts.sql"),
        include_str!("../../../sql/queries/status/webhook_reach.sql"),
        include_str!("../../../sql/queries/status/report.sql")
    );
    let status = status
        .replace("$settings", r#"'{"shop": {}}'"#)
        .replace("$down_alert", "interval '15m'")
        .replace("$settle", "interval '30s'")
        .replace("$sweep_interval", "interval '24h'")
        .replace("$loss_share", "0.05");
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

fn differences(world: &World, truth: &BTreeMap<i64, Value>, counts: &dyn Fn(i64) -> bool) -> Vec<String> {
    let view = world
        .sql("SELECT split_part(account, '-', 2), reason, entitlements -> 'version', stale FROM entitled.entitlements");
    let expected = truth.iter().map(|(license, record)| {
        let reason = if record["status"] == "active" { "valid" } else { "denied" };
        let version =
            record["entitlements"]["version"].as_i64().filter(|_| reason == "valid").map(|version| version.to_string());
        format!("{license}|{reason}|{}|f", version.unwrap_or_default())
    });
    let (view, expected) = (BTreeSet::from_iter(view.lines().map(str::to_owned)), BTreeSet::from_iter(expected));
    let differing =
        view.symmetric_difference(&expected).filter(|line| counts(line.split('|').next().unwrap().parse().unwrap()));
    differing.map(|line| format!("{} {line}", if view.contains(line) { "got" } else { "wanted" })).collect()
}

/// Returns how many changes there were.
fn assert_the_feed_gives_the_view(fleet: &Fleet, world: &World, mut changes: Vec<Value>) -> usize {
    let view = "SELECT jsonb_object_agg(id, jsonb_build_object('entitled', entitled, 'reason', reason, 'store_status', store_status,
        'expires_at', expires_at, 'entitlements', entitlements, 'product', product, 'account', account)) FROM entitled.entitlements";
    eventually("the feed gives the view", || {
        let after = changes.last().map_or("0", |change| change["cursor"].as_str().unwrap());
        let page = fleet.instances[0].get(&format!("/v1/changes?limit=1000&after={after}"))["data"].take();
        changes.extend_from_slice(page.as_array().unwrap());
        page == json!([]) && replay(&changes) == world.sql(view).parse::<Value>().unwrap()
    });
    changes.len()
}

fn replay(changes: &[Value]) -> Value {
    let mut states = serde_json::Map::new();
    for change in changes {
        let before = states.insert(change["id"].to_string(), change["after"].clone());
        let follows = |mut before: Value| {
            // An erasure takes the name out of changes that the follower may have read already.
            if change["before"]["account"].is_null() {
                before["account"].take();
            }
            before == change["before"]
        };
        assert!(before.is_none_or(follows), "a change was missed before {change}");
    }
    states.retain(|_, state| !state.is_null());
    states.into()
}

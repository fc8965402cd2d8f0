//! An upgrade under a backend that reads by SQL: the migration ends, and no reader gets an error.

use crate::support::eventually;
use crate::support::world::World;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// Each reader has a connection of its own, and reads 100 times a second.
const READ_INTERVAL: Duration = Duration::from_millis(10);

/// The backend's role owns its views, and one of them selects columns that the migrations would drop.
const BACKEND: &str = "CREATE ROLE backend; CREATE SCHEMA app AUTHORIZATION backend;
    GRANT USAGE ON SCHEMA entitled TO backend; GRANT SELECT ON ALL TABLES IN SCHEMA entitled TO backend;
    SET ROLE backend;
    CREATE TABLE app.users AS SELECT 'customer-2@example.com' COLLATE \"C\" AS account;
    ANALYZE app.users;
    CREATE VIEW app.paying AS SELECT account FROM app.users JOIN entitled.entitlements USING (account) WHERE entitled;
    CREATE VIEW app.inbox AS SELECT * FROM entitled.webhook_inbox;
    RESET ROLE";

const LICENSE: &str = "SELECT entitled FROM entitled.entitlements WHERE id = 1001";
const ACCOUNT: &str = "SELECT entitled FROM entitled.accounts WHERE account = 'customer-2@example.com'";
const CHANGE: &str = "SELECT cursor FROM entitled.changes WHERE cursor = 1001";
const FEED: &str = "SELECT head FROM entitled.change_feed";
const JOINED: &str =
    "SELECT head FROM entitled.change_feed, entitled.changes JOIN entitled.entitlements USING (id) WHERE cursor = 1001";
const EVENT: &str = "SELECT status FROM entitled.webhook_inbox ORDER BY id LIMIT 1";

/// The statements of each reader's transaction. Each statement must find a row.
fn readers(schema: u32) -> Vec<Vec<&'static str>> {
    let mut readers = vec![
        vec![LICENSE],
        vec![CHANGE],
        vec!["SELECT account FROM app.paying"],
        vec!["SELECT status FROM app.inbox ORDER BY id LIMIT 1"],
        vec![JOINED],
        vec![EVENT, FEED, CHANGE, LICENSE],
        vec![LICENSE, CHANGE, FEED, EVENT],
    ];
    if schema > 1 {
        readers.extend([vec![ACCOUNT], vec![ACCOUNT, LICENSE], vec![LICENSE, ACCOUNT]]);
    }
    readers
}

/// Returns the longest time that one transaction took.
fn read_until(world: &World, statements: &[&str], reads: &AtomicUsize, done: &AtomicBool) -> Duration {
    let (mut client, mut longest) = (world.postgres.connect(), Duration::ZERO);
    while !done.load(SeqCst) {
        let began = Instant::now();
        let mut transaction = client.transaction().unwrap();
        for sql in statements {
            let rows = transaction.query_typed(sql, &[]).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
            assert!(!rows.is_empty(), "{sql}");
        }
        transaction.commit().unwrap();
        longest = longest.max(began.elapsed());
        reads.fetch_add(1, SeqCst);
        thread::sleep(READ_INTERVAL.saturating_sub(began.elapsed()));
    }
    longest
}

/// `entitled migrate`, which tries for ever and so must not outlive a test that fails.
struct Migration(Child);

impl Migration {
    fn start(world: &World) -> Self {
        Self(world.command().arg("migrate").stdout(Stdio::null()).spawn().unwrap())
    }

    /// Returns whether it ended well within `time`.
    fn succeeds_within(&mut self, time: Duration) -> bool {
        let began = Instant::now();
        while self.0.try_wait().unwrap().is_none() && began.elapsed() < time {
            thread::sleep(READ_INTERVAL);
        }
        self.0.try_wait().unwrap().is_some_and(|status| status.success())
    }
}

impl Drop for Migration {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// `ENTITLED_TEST_UPGRADE_LICENSES` raises the size, and `--nocapture` shows the longest wait.
fn upgrade_under_readers(schema: u32) {
    let licenses: u32 = std::env::var("ENTITLED_TEST_UPGRADE_LICENSES").map_or(3000, |count| count.parse().unwrap());
    let world = World::new();
    world.load_fixture(schema);
    world.sql(&format!("SET test.licenses = {licenses}; {}", include_str!("../fixtures/many-licenses.sql")));
    world.sql(BACKEND);

    let readers = Vec::from_iter(readers(schema).into_iter().map(|statements| (statements, AtomicUsize::new(0))));
    let done = AtomicBool::new(false);
    let (migrated, waits) = thread::scope(|scope| {
        let threads = Vec::from_iter(
            readers.iter().map(|(statements, reads)| scope.spawn(|| read_until(&world, statements, reads, &done))),
        );
        let await_reads = || {
            for ((_, reads), thread) in readers.iter().zip(&threads) {
                let before = reads.load(SeqCst);
                while reads.load(SeqCst) < before + 2 && !thread.is_finished() {
                    thread::sleep(READ_INTERVAL);
                }
            }
        };
        await_reads();
        let patience = crate::support::PATIENCE * (2 + licenses / 50_000);
        let migrated = Migration::start(&world).succeeds_within(patience);
        await_reads();
        done.store(true, SeqCst);
        (migrated, Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap())))
    });
    assert!(migrated && !world.postgres.log().contains("deadlock detected"), "{}", world.postgres.log());
    println!("schema {schema}, {licenses} licenses: the longest wait was {:.1?}", waits.iter().max().unwrap());

    let open = "SELECT sum(cardinality(licenses)) FROM entitled.periods WHERE ended_at IS NULL";
    assert_eq!(
        world.sql(open),
        world.sql("SELECT count(*) FROM entitled.announced WHERE state -> 'entitled' = 'true'")
    );
}

#[test]
fn from_schema_1() {
    upgrade_under_readers(1);
}

#[test]
fn from_schema_2() {
    upgrade_under_readers(2);
}

#[test]
fn from_schema_3() {
    upgrade_under_readers(3);
}

#[test]
fn the_migrator_gives_way_to_a_transaction_that_reads_in_another_order() {
    for (first, second) in [(FEED, LICENSE), (EVENT, ACCOUNT), (LICENSE, CHANGE), (CHANGE, LICENSE)] {
        let world = World::new();
        world.load_fixture(2);
        let mut reader = world.postgres.hold(first);
        let mut migration = Migration::start(&world);
        eventually("the migration waits", || world.postgres.blocked("%") > 0);
        reader.batch_execute(&format!("{second}; COMMIT")).unwrap();
        assert!(migration.succeeds_within(crate::support::PATIENCE));
        assert!(!world.postgres.log().contains("deadlock detected"), "{}", world.postgres.log());
    }
}

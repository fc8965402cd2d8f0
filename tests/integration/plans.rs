//! Postgres keeps the plans of the hot statements. Whatever it knew when it made them, they must not read whole tables.

use crate::support::postgres::Postgres;
use crate::support::world::{World, key};
use serde_json::json;

const IDLE_LICENSES: i64 = 10_000;
const BUSY_LICENSES: i64 = 20;

/// Each table and index with the rows read from it, for those past `most`.
fn read_more_than(world: &World, most: i64) -> String {
    world.sql(&format!(
        "SELECT name, rows FROM (
             SELECT relname, seq_tup_read FROM pg_stat_user_tables UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
         ) read (name, rows) WHERE rows > {most}"
    ))
}

fn assert_no_statement_reads_a_whole_table(early: i64, analyze: &str) {
    assert_hot_statements_read_little(early, analyze, |_| ());
}

/// `analyze` runs when `early` licenses have been through every statement, and the tables grow only after the plans are made.
fn assert_hot_statements_read_little(early: i64, analyze: &str, once_grown: impl Fn(&World)) -> World {
    let world = World::on(Postgres::start_on(5432, "listen_addresses = ''\nautovacuum = off"));
    // Polls come every second, so no survey or pruning, which may read everything, comes during the test.
    world.configure("checks = { backoff_base = '3s', settle = '3s', max_attempts = 1, loss_alarm = 'off' }\ndatabase.connections = 6");
    let mut instance = world.serve();
    let mut licenses = 1..;
    let mut live_through = |count: i64| {
        let ids = Vec::from_iter(licenses.by_ref().take(count as usize));
        for &id in &ids {
            world.store.set(&key(id), "active");
            let license = json!({"store": "shop", "license_key": key(id), "license_id": id, "subscription_id": id, "account": id.to_string()});
            let ours = instance.call("POST /v1/licenses?wait=30s", license).1["id"].take();
            instance.notify("license.renewed", json!({"license_id": id, "subscription_id": 500 + id}));
            instance.notify("license.renewed", json!({"license_id": 500 + id}));
            if id % 2 == 0 {
                world.store.set(&key(id), "cancelled");
            }
            instance.notify("subscription.status_changed", json!({"subscription_id": id}));
            instance.call(&format!("POST /v1/licenses/{ours}/check?wait=30s"), json!(null));
            instance.get(&format!("/v1/accounts/{id}"));
            instance.get("/v1/changes?after=latest");
        }
        world.await_webhooks_recorded();
        let settling = "SET LOCAL enable_seqscan = off;
            SELECT count(*) FROM entitled.licenses, LATERAL (SELECT * FROM entitled.access WHERE license = id OFFSET 0) a
            WHERE license_id < 1000 AND verified_at < webhook_at + '3s'";
        world.await_sql(settling, "0");
    };
    live_through(early);
    world.sql(analyze);
    live_through(2);

    // Until the grown tables are analyzed, any statement may read a whole table. How many statements fall into that
    // second would depend on the machine's speed, so checks and follow-ups are held back.
    world.sql("UPDATE entitled.stores SET paused_at = now()");
    world.await_sql("SELECT count(*) FROM entitled.webhook_inbox WHERE status = 'processing'", "0");
    world.sql("UPDATE entitled.access SET retry_at = now() + '1 day'");
    world.sql(&format!(
        "WITH made AS (
             INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, subscription_id, account,
                 license_id_confirmed, subscription_id_confirmed)
             SELECT 'shop', n, sha256(n::text::bytea), n, n, n, true, true FROM generate_series(1001, 1000 + {IDLE_LICENSES}) n RETURNING *
         ), linked AS (INSERT INTO entitled.subscriptions (license, subscription_id, store) SELECT id, subscription_id, store FROM made
         ), announced AS (INSERT INTO entitled.announced SELECT id, '{{}}' FROM made
         ), changed AS (INSERT INTO entitled.change_log (cursor, id, store, cause, before) SELECT -id, id, store, 'import', '{{}}' FROM made
         ), waiting AS (
             INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id, next_attempt_at, deadline, recorded_on_licenses)
             SELECT store, 'license.renewed', 'license', license_id, now() + '1 day', now(), true FROM made
         )
         INSERT INTO entitled.access (license, store, valid, verified_at, owed_since, client_domain, installation_id)
         SELECT id, store, true, now(), now() + '1 day', 'app.example.com', 'install-1' FROM made;
         -- As in an import, a poll comes while the new rows fill the tables but cannot be seen.
         SELECT pg_sleep(1.5)"
    ));
    let analyzed = format!(
        "SELECT count(*) FROM pg_class WHERE relkind = 'r' AND reltuples >= {IDLE_LICENSES}
         AND NOT EXISTS (SELECT FROM pg_locks WHERE mode = 'ShareUpdateExclusiveLock')"
    );
    world.await_sql(&analyzed, "6");
    world.sql("UPDATE entitled.stores SET paused_at = NULL");
    world.sql(&format!("UPDATE entitled.access SET retry_at = NULL WHERE license <= {}", early + 2));
    once_grown(&world);
    live_through(BUSY_LICENSES);

    instance.stop();
    await_counts(&world);
    crate::support::eventually("the counts are in", || {
        read_more_than(&world, BUSY_LICENSES).contains("licenses_by_account")
    });
    // A whole table for each busy license would be five times this.
    assert_eq!(read_more_than(&world, IDLE_LICENSES * BUSY_LICENSES / 5), "");
    world
}

/// A backend hands in its counts when it ends.
fn await_counts(world: &World) {
    world.await_sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'entitled'", "0");
}

#[test]
fn when_the_tables_were_never_analyzed() {
    assert_no_statement_reads_a_whole_table(
        0,
        "DELETE FROM pg_statistic WHERE starelid::regclass::text LIKE 'entitled.%'",
    );
}

#[test]
fn when_they_were_analyzed_while_empty() {
    assert_no_statement_reads_a_whole_table(0, "VACUUM ANALYZE");
}

#[test]
fn when_they_were_analyzed_with_one_license() {
    assert_no_statement_reads_a_whole_table(1, "VACUUM ANALYZE");
}

#[test]
fn when_they_were_analyzed_with_a_few() {
    assert_no_statement_reads_a_whole_table(6, "VACUUM ANALYZE");
}

/// A healthy inbox has nothing unfinished, so Postgres takes a scan of all that is unfinished to cost nothing.
#[test]
fn when_a_backlog_follows_the_analysis_of_a_healthy_inbox() {
    let world = assert_hot_statements_read_little(0, "ANALYZE", |world| {
        world.sql(
            "UPDATE entitled.webhook_inbox SET status = 'done', outcome = 'checked', processed_at = now()
             WHERE status = 'pending' AND next_attempt_at > now() + '1 hour'",
        );
        world.sql("VACUUM ANALYZE");
        world.sql(
            "INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id, next_attempt_at, recorded_on_licenses, status)
             SELECT store, 'license.renewed', 'license', license_id, now() + '1 day', true, CASE WHEN id % 10 = 0 THEN 'failed' ELSE 'pending' END
             FROM entitled.licenses WHERE license_id > 1000",
        );
    });
    world.sql("SELECT pg_stat_reset()");
    assert!(world.try_cli("status", "").out.contains("shop"));
    world.cli("license list --stale true");
    await_counts(&world);
    // These may read the backlog, but not once for each of its rows.
    crate::support::eventually("the counts are in", || !read_more_than(&world, IDLE_LICENSES).is_empty());
    assert_eq!(read_more_than(&world, 20 * IDLE_LICENSES), "");
}

#[test]
fn a_backends_queries_a_search_and_an_export_read_no_more_than_they_return() {
    let world = World::new();
    world.cli("store pause shop");
    world.import((1..=IDLE_LICENSES).map(|license| (license, 0)));
    world.sql(
        "UPDATE entitled.licenses SET account = id; CREATE TABLE users AS SELECT id, account FROM entitled.licenses;
         ALTER TABLE users ADD PRIMARY KEY (id); ANALYZE;
         INSERT INTO entitled.webhook_inbox (trusted_store_id, event_type, target_kind, target_id)
         SELECT store, 'license.renewed', 'license', license_id FROM entitled.licenses",
    );
    let pages = |query: &str| {
        let plan = world.sql(&format!("EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {query}"));
        let plan = plan.parse::<serde_json::Value>().unwrap()[0]["Plan"].take();
        plan["Shared Hit Blocks"].as_i64().unwrap() + plan["Shared Read Blocks"].as_i64().unwrap()
    };
    assert!(pages("SELECT * FROM entitled.entitlements") < IDLE_LICENSES);
    assert!(pages("SELECT * FROM users JOIN entitled.accounts USING (account) WHERE users.id = 7") < 100);

    let search = include_str!("../../sql/queries/accounts/named.sql").replace("$limit", "20");
    assert!(pages(&search.replace("$names", "'{my,key,has,stopped,working,7}'::text[]")) < 50);

    let export = include_str!("../../sql/queries/licenses/export.sql").replace("$with_keys", "false");
    let page = |after| pages(&export.replace("$store", "NULL::text").replace("$limit", "100").replace("$after", after));
    assert!(page("9000") <= 2 * page("0"), "a late page costs as little as the first");
}

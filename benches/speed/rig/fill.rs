//! All the SQL that fills tables. A store's licenses have the ids 1, 2, 3, each alone in the
//! subscription of the same id, and two to an account.

use super::Rig;
use super::peer::JOBS;
use crate::support::PATIENCE;
use std::time::{Duration, Instant};

pub const INBOX: &str = "entitled.webhook_inbox";
pub const PENDING: &str = "entitled.webhook_inbox WHERE status = 'pending'";

/// The body of a renewal, from the columns `event_id` and `license`.
const PAYLOAD: &str = "jsonb_build_object(
    'event_id', event_id, 'event', 'license.renewed', 'occurred_at', '2025-01-31T00:00:00Z',
    'data', jsonb_build_object('license_id', license, 'subscription_id', license),
    'authoritative_validation_url', 'https://shop.example/wp-json/woonoow/v1/licenses/validate')";

/// `count` events, spread evenly over the licenses.
fn events(count: u64, licenses: u64) -> String {
    let stride = (licenses / count).max(1);
    format!(
        "(SELECT gen_random_uuid() AS event_id, 1 + n::bigint * {stride} % {licenses} AS license
          FROM generate_series(1, {count}) n) events"
    )
}

fn insert_pending(store: &str, events: &str) -> String {
    format!(
        "INSERT INTO {INBOX} (trusted_store_id, event_id, event_type, payload, target_kind, target_id)
         SELECT '{store}', event_id, 'license.renewed', {PAYLOAD}, 'license', license FROM {events}"
    )
}

/// A pgbench script that commits `rows` deliveries at a time.
pub fn pgbench_insert(rows: u64, licenses: u64) -> String {
    let events = format!(
        "(SELECT gen_random_uuid() AS event_id, 1 + (random() * {licenses})::bigint AS license {}) events",
        if rows == 1 { String::new() } else { format!("FROM generate_series(1, {rows})") }
    );
    // pgbench would read the timestamp's colons as the start of a variable's name.
    insert_pending("shop", &events).replace("T00:00:00Z", "T000000+0000")
}

impl Rig {
    /// Valid licenses, verified an hour ago and not due for 17 hours or more.
    pub fn fill_licenses(&self, stores: &[impl AsRef<str>], count: u64, seats: u32) {
        let stores = Vec::from_iter(stores.iter().map(AsRef::as_ref)).join(",");
        self.world.sql(&format!(
            "SET timezone = 'UTC';
             WITH made AS (
                 INSERT INTO entitled.licenses (store, license_key, key_hash, license_id, subscription_id,
                     license_id_confirmed, subscription_id_confirmed, account)
                 SELECT store, key, sha256(lower(replace(key, '-', ''))::bytea), n, n, true, true, 'account-' || (n + 1) / 2
                 FROM unnest('{{{stores}}}'::text[]) store, generate_series(1, {count}) n,
                     LATERAL (SELECT 'KEY-' || n || '-ABCDEF') made (key)
                 RETURNING *, timestamptz '2099-01-31T00:00:00Z' AS expires_at, jsonb_build_object('seats', {seats}) AS entitlements
             ), linked AS (
                 INSERT INTO entitled.subscriptions (license, subscription_id, store) SELECT id, subscription_id, store FROM made
             ), verified AS (
                 INSERT INTO entitled.access (license, store, valid, store_status, expires_at, entitlements, verified_at, grace,
                     owed_since, sweep_interval, last_answer, client_domain, installation_id)
                 SELECT id, store, true, 'active', expires_at, entitlements, now() - interval '1h', '72h', NULL, '24h', repeat('x', 100),
                    'app.example.com', 'install-1'
                 FROM made
             ), begun AS (
                 INSERT INTO entitled.periods (customer, began_at, licenses, entitlements, products)
                 SELECT account, now() - interval '1h', array_agg(id ORDER BY id), jsonb_agg(entitlements), array_agg(NULL::text)
                 FROM made GROUP BY account
                 ON CONFLICT DO NOTHING
             )
             INSERT INTO entitled.announced
             SELECT id, jsonb_build_object('entitled', true, 'reason', 'valid', 'store_status', 'active',
                 'expires_at', expires_at, 'entitlements', entitlements, 'product', NULL, 'account', account)
             FROM made"
        ));
    }

    /// As `licenses.csv`.
    pub fn write_import(&self, ids: std::ops::RangeInclusive<u64>) {
        let lines = String::from_iter(ids.map(|id| format!("KEY-{id}-ABCDEF,{id},{id},imported-{id}\n")));
        self.world.write("licenses.csv", "license_key,license_id,subscription_id,account\n".to_owned() + &lines);
    }

    pub fn fill_pending(&self, store: &str, count: u64, licenses: u64) {
        self.world.sql(&insert_pending(store, &events(count, licenses)));
    }

    /// A webhook that waits is written on its license within seconds, so no measure of a backlog should count that.
    pub fn await_webhooks_recorded(&self) {
        let deadline = Instant::now() + 10 * PATIENCE;
        while self.world.sql(&format!("SELECT EXISTS (SELECT FROM {INBOX} WHERE NOT recorded_on_licenses)")) == "t" {
            assert!(Instant::now() < deadline, "the webhooks were never recorded on their licenses");
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Finished over the last month, so that none is pruned.
    pub fn fill_finished(&self, count: u64, licenses: u64) {
        self.world.sql(&format!(
            "INSERT INTO {INBOX} (trusted_store_id, event_type, payload, target_kind, target_id,
                 status, outcome, recorded_on_licenses, created_at, next_attempt_at, processed_at)
             SELECT 'shop', 'license.renewed', format('{{\"data\": {{\"license_id\": %s, \"subscription_id\": %1$s, \"order_id\": %s}}}}', 1 + n % {licenses}, n)::jsonb,
                 'license', 1 + n % {licenses},
                 'done', 'checked', true, at, at, at
             FROM (SELECT generate_series(1, {count}) AS n) series,
                 LATERAL (SELECT now() - interval '31 days' + n * (interval '30 days' / {count})) finished (at)"
        ));
    }

    /// The peer's cache, with the same licenses as ours, and a job for each of them.
    pub fn fill_peer(&self, count: u64) {
        self.world.sql(&format!(
            "DROP TABLE IF EXISTS peer_licenses;
             CREATE TABLE peer_licenses AS
             SELECT license_id, license_key, valid, store_status, expires_at, entitlements, verified_at
             FROM entitled.licenses JOIN entitled.access ON license = id WHERE license_id <= {count};
             ALTER TABLE peer_licenses ADD PRIMARY KEY (license_id);
             TRUNCATE {JOBS};
             SELECT count(*) FROM graphile_worker.add_jobs(ARRAY(
                 SELECT ('revalidate', {PAYLOAD}::json, NULL, NULL, NULL, event_id::text, NULL, NULL)::graphile_worker.job_spec
                 FROM {}))",
            events(count, count)
        ));
    }

    /// Building an index at the end is far quicker than keeping it up. No daemon may be running.
    pub fn without_indexes(&self, fill: impl FnOnce()) {
        let statements = |columns: &str| {
            self.world.sql(&format!(
                "SELECT {columns} || ';' FROM pg_index i
                 LEFT JOIN pg_constraint c ON c.conindid = i.indexrelid
                 WHERE i.indrelid IN ('{INBOX}'::regclass, 'entitled.licenses'::regclass)"
            ))
        };
        let alter = "'ALTER TABLE ' || indrelid::regclass";
        let create = statements(&format!(
            "coalesce({alter} || ' ADD CONSTRAINT ' || conname || ' ' || pg_get_constraintdef(c.oid),
                      pg_get_indexdef(indexrelid))"
        ));
        self.world.sql(&statements(&format!(
            "coalesce({alter} || ' DROP CONSTRAINT ' || conname, 'DROP INDEX ' || indexrelid::regclass)"
        )));
        fill();
        self.world.sql(&create);
    }

    /// One table at a time, so that it cannot deadlock with an idle daemon.
    pub fn empty(&self) {
        for table in
            ["webhook_inbox", "licenses", "access", "subscriptions", "announced", "periods", "audit", "change_log"]
        {
            self.world.sql(&format!("TRUNCATE entitled.{table} RESTART IDENTITY"));
        }
    }

    /// So that no round pays for the filling before it.
    pub fn tidy(&self) {
        self.world.sql("VACUUM ANALYZE");
        self.world.sql("CHECKPOINT");
    }
}

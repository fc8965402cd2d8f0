//! Health tells the truth, and every way to ask gives the same answer.

use crate::support::simulator::webhook;
use crate::support::world::{READ_TOKEN, SECRET, World, key};
use crate::support::{eventually, eventually_eq, postgres::Postgres};
use serde_json::json;

#[test]
fn status_counts_what_the_view_has_before_any_instance_has_looked() {
    let world = World::new();
    world.serve_licenses(30).stop();
    world.sql(
        "UPDATE entitled.access SET owed_since = due
         FROM (VALUES (1, 12, now() - interval '4 days'), (13, 20, now() - interval '1 hour')) late (first, last, due)
         WHERE license BETWEEN first AND last",
    );
    world.cli("store pause shop");
    let status = world.json("status");
    let counts = &status["stores"][0]["licenses"];
    assert_eq!([&counts["grace_expired"], &counts["grace"], &counts["valid"]], [12, 8, 10]);
    assert_eq!(
        world.sql("SELECT count(*) FILTER (WHERE entitled), count(*) FILTER (WHERE stale) FROM entitled.entitlements"),
        "18|20"
    );
    assert_eq!(status["stores"][0]["stale"], 20);

    let access = "18 of 30 licenses have access. Locked out, though the store never denied them: 12. Unless the store answers, 18";
    assert!(world.cli("status").starts_with(access));
    world.try_cli("doctor", "").failed(1, "Grace has ended for 12 licenses");
    world.try_cli("status --nagios", "").failed(2, access);
    let metrics = world.serve().metrics();
    assert!(
        metrics.contains("entitled_health 2\n")
            && metrics.contains("entitled_grace_expired_licenses{store=\"shop\"} 12\n")
    );
}

#[test]
fn the_feed_goes_on_under_a_publication_and_is_critical_when_it_stops() {
    let world = World::new();
    world.cli("migrate");
    world.sql("CREATE PUBLICATION everything FOR ALL TABLES");
    let instance = world.serve_licenses(1);
    world.await_sql("SELECT count(*) FROM entitled.changes", "1");
    instance.call("DELETE /v1/licenses/1", json!(null));
    world.await_sql("SELECT count(*) FROM entitled.changes", "2");

    world.sql("ALTER TABLE entitled.change_log ADD CONSTRAINT stuck CHECK (cursor IS NULL) NOT VALID");
    world.import([(2, 0)]);
    world.await_state(2, "t|valid");
    // The feed's row keeps a true `home`, or the next instance to look would take this write for a restore.
    world.sql(
        "UPDATE entitled.change_log SET at = at - interval '1 minute' WHERE cursor IS NULL;
         UPDATE entitled.change_feed SET published_at = NULL, home = entitled.fingerprint_of_copy()",
    );
    world.try_cli("status --nagios", "").failed(2, "The change feed has stood still");
    assert_eq!(world.cli("status --alerts"), "feed_stopped\n");

    world.sql("ALTER TABLE entitled.change_log DROP CONSTRAINT stuck");
    eventually_eq(|| world.cli("status --alerts"), "");
}

#[test]
fn a_store_that_is_merely_down_is_critical_only_after_the_threshold() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.store.fail_with(502);
    instance.notify("license.renewed", json!({"license_id": 1}));
    world.await_sql("SELECT down_since IS NOT NULL FROM entitled.stores", "t");
    world.try_cli("status --nagios", "").failed(1, "Down for");
    assert_eq!(world.cli("status --alerts"), "");

    world.configure("checks.down_alert = '100ms'");
    instance.reload();
    eventually_eq(|| world.cli("status --alerts"), "store_down shop\n");
    assert!(instance.metrics().contains("entitled_problem{store=\"shop\",kind=\"store_down\"} 2\n"));
}

#[test]
fn a_monitor_needs_no_secret_and_a_wrong_flag_is_unknown() {
    let world = World::new();
    let _instance = world.serve_licenses(1);
    world.add_nagios_role();
    world.connect_as("nagios");
    world.try_cli("license export --with-keys", "").failed(78, "connect as the role that owns the database");
    for secret in ["shop.secret", "admin.token", "read.token"] {
        std::fs::remove_file(world.path(secret)).unwrap();
    }
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));
    assert!(
        world.postgres.connect().batch_execute("SET ROLE nagios; SELECT license_key FROM entitled.licenses").is_err()
    );
    world.try_cli("status --nagios --verbose", "").failed(3, "ENTITLED UNKNOWN");
}

#[test]
fn a_rejected_delivery_is_a_warning_that_names_its_cause() {
    let world = World::new();
    let instance = world.serve();
    assert!(instance.metrics().contains("entitled_deliveries_total{store=\"shop\",outcome=\"unauthorized\"} 0\n"));
    let warns = |words: &str| eventually(words, || world.try_cli("status --nagios", "").out.contains(words));
    let body = webhook("license.renewed", json!({"license_id": 1})).to_string();

    assert_eq!(instance.signed("shpo", SECRET, &body).send().unwrap().status(), 401);
    warns("WARNING - Deliveries have come for an unknown store, \"shpo\"");
    assert_eq!(instance.signed("shop", &format!("{SECRET}\n"), &body).send().unwrap().status(), 401);
    warns("signed with a line end after the secret");
    assert_eq!(instance.signed("shop", SECRET, "{").send().unwrap().status(), 400);
    warns("was malformed");
    assert_eq!(instance.signed("shop", SECRET, &body).send().unwrap().status(), 200);
    eventually("only the unknown store is left", || !world.cli("status").contains("Its latest delivery"));
    warns("shpo");
    world.sql("UPDATE entitled.rejections SET last_at = last_at - interval '1 day'");
    warns("ENTITLED OK");
}

#[test]
fn a_database_that_is_unfit_is_named_with_its_remedy() {
    let world = World::on(Postgres::start_on(5432, "listen_addresses = ''\nfsync = off"));
    world.sql("CREATE ROLE tenant LOGIN");
    world.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let url = world.postgres.url();
    for (wrong, remedy) in [
        (url.replace("user=entitled", "user=tenant"), "CREATE SCHEMA entitled AUTHORIZATION"),
        (url.replace("/postgres?", "/latin?"), "ENCODING UTF8"),
    ] {
        world.configure(&format!("database.url = '{wrong}'"));
        world.try_cli("serve", "").failed(78, remedy);
        world.try_cli("doctor", "").failed(1, remedy);
    }

    world.sql("CREATE SCHEMA entitled AUTHORIZATION tenant");
    world.connect_as("tenant");
    let _instance = world.serve_licenses(1);
    assert_eq!(world.cli("status --alerts"), "durability\n");
    world.configure("database.durable_without_fsync = true");
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));
}

#[test]
fn head_and_405_follow_the_standard_and_a_compressed_answer_is_named() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    assert_eq!(instance.request("HEAD /readyz").send().unwrap().status(), 200);
    let wrong = instance.request("PATCH /v1/licenses").bearer_auth(crate::support::world::ADMIN_TOKEN).send().unwrap();
    assert_eq!((wrong.status().as_u16(), wrong.headers()["allow"].to_str().unwrap()), (405, "GET, POST"));

    world.store.misbehave(|_| {
        Some(actix_web::HttpResponse::Ok().insert_header(("Content-Encoding", "gzip")).body(&b"\x1f\x8b\x08"[..]))
    });
    world.try_cli("store probe shop", "").failed(1, "compressed");
    assert_eq!(world.store.calls().pop().unwrap().headers["accept-encoding"], "identity");
}

#[test]
fn emptying_or_deleting_a_token_file_revokes_its_token() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    let lookup = json!({"store": "shop", "license_key": key(1)});
    let read =
        || instance.request("POST /v1/licenses/lookup").bearer_auth(READ_TOKEN).json(&lookup).send().unwrap().status();
    assert_eq!(read(), 200);
    world.write("read.token", "");
    instance.reload();
    assert_eq!(read(), 401);
    std::fs::remove_file(world.path("admin.token")).unwrap();
    instance.reload();
    assert_eq!(instance.call("GET /v1/licenses", json!(null)).0, 401);
}

#[test]
fn an_import_that_is_being_worked_off_shows_its_progress_and_is_ok() {
    let world = World::new();
    world.configure("stores.shop = { calls_per_second = 0.1, burst = 1 }");
    world.import((1..=61).map(|license| (license, 0)));
    world.sql("UPDATE entitled.access SET owed_since = now() - interval '1h'");
    let _instance = world.serve();
    eventually("a verdict is tallied", || world.json("status")["stores"][0]["last_verdict_at"].is_string());

    let status = world.cli("status");
    assert!(
        status.contains("Waiting for the store's first answer: ") && status.contains("s of checks to go"),
        "{status}"
    );
    assert!(world.cli("status --nagios").starts_with("ENTITLED OK"));
}

#[test]
fn changes_that_only_sweeps_find_are_a_warning_until_a_webhook_comes() {
    let world = World::new();
    let instance = world.serve_licenses(10);
    [1, 2].into_iter().for_each(|license| world.store.set(&key(license), "revoked"));
    world.sweep_now();
    eventually("status warns", || world.cli("status").contains("No webhook came for 2 "));
    assert!(instance.metrics().contains("entitled_problem{store=\"shop\",kind=\"webhooks_missed\"} 1\n"));
    instance.notify("license.renewed", json!({"license_id": 3}));
    eventually("the warning goes", || world.try_cli("status --nagios", "").code == 0);
}

#[test]
fn a_certificate_is_a_warning_before_its_end_and_critical_after_it() {
    let world = World::new();
    let issue = |days: i64| {
        let (mut wanted, pair) = (rcgen::CertificateParams::default(), rcgen::KeyPair::generate().unwrap());
        wanted.not_after = std::time::SystemTime::now().into();
        wanted.not_after += actix_web::cookie::time::Duration::days(days);
        world.write("hooks.pem", wanted.self_signed(&pair).unwrap().pem() + &pair.serialize_pem());
    };
    issue(15);
    world.configure("webhooks = { tls_cert_file = 'hooks.pem', tls_key_file = 'hooks.pem' }");
    let instance = world.serve_licenses(1);
    for (days, code) in [(13, 1), (-1, 2), (15, 0)] {
        issue(days);
        instance.reload();
        eventually_eq(|| world.try_cli("status --nagios", "").code, code);
        assert_eq!(world.cli("status").contains("webhooks.tls_cert_file"), code > 0);
    }
}

#[test]
fn status_and_doctor_name_the_commonest_cause_while_the_store_is_up() {
    let world = World::new();
    let _instance = world.serve_licenses(5);
    world.store.fail_key(&key(5), 403);
    world.cli("license check 5");
    eventually("status gives a cause", || world.cli("status").contains("most often for this"));
    let status = world.json("status");
    let problem = status["stores"][0]["problems"][0].as_str().unwrap();
    assert!(problem.contains("403") && world.try_cli("doctor", "").out.contains(problem), "{problem}");
}

#[test]
fn the_commonest_cause_is_counted_over_licenses_in_every_state() {
    let world = World::new();
    world.serve_licenses(7).stop();
    world.sql(
        "UPDATE entitled.access SET valid = license NOT IN (1, 2), failed_at = now(),
             last_error = CASE WHEN license <= 4 THEN 'four licenses' ELSE 'three licenses' END",
    );
    assert_eq!(world.json("status")["stores"][0]["last_error"], "four licenses");
}

#[test]
fn a_delivery_refused_among_too_many_large_bodies_is_not_blamed_on_a_proxy() {
    let world = World::new();
    let _instance = world.serve_licenses(1);
    world.sql(
        "INSERT INTO entitled.rejections VALUES ('shop', 'too many large bodies are arriving; try again', 1, now())",
    );
    let status = world.cli("status");
    assert!(status.contains("The store retries by itself") && !status.contains("malformed"), "{status}");
}

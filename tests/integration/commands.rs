//! What an operator learns from the commands, the log and the metrics.

use crate::support::manual::{assert_up_to_date, blocks};
use crate::support::postgres::{give_to_server, unprivileged};
use crate::support::simulator::webhook;
use crate::support::store::Store;
use crate::support::world::{World, entitled, key, run};
use crate::support::{eventually, eventually_eq};
use actix_web::HttpResponse;
use serde_json::json;

#[test]
fn the_demo_runs_anywhere_and_leaves_nothing_behind() {
    let directory = tempfile::tempdir().unwrap();
    let printed = run(entitled().args(["demo", "--once"]).current_dir(&directory).env("TMPDIR", directory.path()), "")
        .succeeded();
    // The years move on.
    let words = |text: &str| Vec::from_iter(text.split_whitespace().filter(|word| !word.starts_with("20"))).join(" ");
    let (_, shown) = blocks(include_str!("../../README.md")).into_iter().find(|block| block.0 == "text").unwrap();
    assert!(shown.contains("outage") && words(&printed).contains(&words(shown)), "{printed}");
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_demo_needs_neither_root_nor_the_checkout() {
    let home = tempfile::tempdir().unwrap();
    give_to_server(home.path());
    // A copy made by this process could still be open for writing in another test's child.
    run(std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_entitled")).arg(home.path()), "").succeeded();
    let mut demo = unprivileged(home.path().join("entitled"));
    assert!(run(demo.args(["demo", "--once"]).env("TMPDIR", home.path()), "").succeeded().contains("outage"));
}

#[test]
fn a_failed_event_is_shown_found_and_retried_while_the_daemon_is_stopped() {
    let world = World::new();
    world.configure("checks = { max_attempts = 1, backoff_base = '1h' }");
    let mut instance = world.serve_licenses(2);
    assert_eq!(world.cli("status --nagios"), "ENTITLED OK - every store is healthy | backlog=0 failed=0 stale=0\n");
    world.store.misbehave(|_| Some(HttpResponse::NotFound().json(json!({"code": "rest_no_route"}))));
    let event = instance.notify(
        "license.renewed",
        json!({"license_id": 1, "subscription_id": "101", "order_id": 555, "note": "\u{1b}[2J"}),
    );
    world.await_event(&event, "failed|1");
    let metrics = instance.metrics();
    for line in [
        r#"deliveries_total{store="shop",outcome="stored"} 1"#,
        r#"calls_total{store="shop",result="no_verdict"} 2"#,
        r#"stale_licenses{store="shop"} 1"#,
    ] {
        assert!(metrics.contains(&format!("entitled_{line}\n")), "{metrics}");
    }
    assert!(instance.stop().success());

    world.try_cli("status --nagios", "").failed(1, "shop: 1 failed event with");
    let status = world.json("status")["stores"][0].take();
    assert!(status["last_webhook_at"].is_string() && status["secrets"][0]["last_signed_at"].is_string(), "{status}");
    for filter in ["--license-id 1", "--subscription-id 101", "--order-id 555", "--status failed --since 1h"] {
        assert_eq!(world.json(&format!("event list {filter}"))["data"][0]["event_id"], event, "{filter}");
    }
    assert_eq!(world.json("event list --order-id 556")["data"], json!([]));
    let story = world.cli(&format!("event show {event}"));
    assert!(story.contains("plugin inactive") && story.contains("grace") && !story.contains('\u{1b}'), "{story}");

    assert_eq!(world.json("event retry --until 1h")["count"], 0);
    assert_eq!(
        (world.json("event retry --dry-run")["count"].take(), world.event(&event)),
        (json!(1), "failed|1".into())
    );
    world.cli("event retry --store shop --status failed --since 1h");
    world.store.set(&key(1), "expired");
    world.store.behave();
    let _instance = world.serve();
    world.await_event(&event, "done|0");
    let actions = |story: serde_json::Value| {
        Vec::from_iter(story["timeline"].as_array().unwrap().iter().map(|entry| entry["action"].clone()))
    };
    assert_eq!(
        actions(world.json(&format!("event show {event}"))),
        ["no_verdict", "failed", "retry_requested", "denied"]
    );
    assert_eq!(actions(world.json("license show 1")), ["valid", "no_verdict", "denied"]);
    assert!(
        world
            .try_cli("license show --key-file -", key(1))
            .succeeded()
            .starts_with("Locked out: the store denies it and says \"expired\".")
    );
}

#[test]
fn a_flood_of_forgeries_is_one_entry_and_a_summary_and_shows_in_status() {
    let world = World::new();
    let mut instance = world.serve();
    for n in 0..200 {
        let store = if n % 2 == 0 { "shop".to_owned() } else { format!("guess-{n}") };
        assert_eq!(
            instance.signed(&store, "wrong", &webhook("x", json!({})).to_string()).send().unwrap().status(),
            401
        );
    }
    eventually_eq(|| world.json("status")["unknown_store_rejections"][0]["count"].take(), 100);
    let status = world.cli("status");
    assert!(status.contains("bad signature") && status.contains("Compare the secret in WordPress"), "{status}");
    assert!(!instance.metrics().contains("guess"));
    instance.stop();
    assert_eq!(
        (instance.logged("99 more within a minute").len(), instance.log().lines().count()),
        (2, 6),
        "{}",
        instance.log()
    );
}

#[test]
fn a_store_is_removed_only_once_it_is_retired() {
    let (world, other) = (World::new(), Store::start());
    world.add_store("other", &other);
    world.try_cli("license add --store other", "KEY-OTHER").succeeded();
    world.serve_licenses(2).stop();
    world.try_cli("store remove shop", "").failed(65, "is still configured");
    world.configure("stores.shop = false");
    assert!(world.cli("doctor").contains("has data, but no instance serves it"));

    assert_eq!(world.cli("store remove shop --dry-run"), "Would remove shop: 2 licenses, 2 events, 3 audit rows.\n");
    world.cli("store remove shop");
    assert_eq!(world.sql("SELECT store FROM entitled.entitlements UNION SELECT trusted_store_id FROM entitled.webhook_inbox UNION SELECT store FROM entitled.stores"), "other");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.change_log WHERE cause = 'removed'"), "2");
    world.try_cli("store pause shop", "").failed(65, "is not in the configuration, which has: other");
}

#[test]
fn doctor_names_what_is_wrong() {
    let world = World::new();
    let report = world.cli("doctor");
    assert!(
        report.contains("TLS and route are good")
            && report.contains("chmod 600")
            && report.contains("entitled migrate"),
        "{report}"
    );

    world.import((1..=100).map(|license| (license, 0)));
    world.configure("stores.shop.calls_per_second = 0.001");
    world.store.misbehave(|_| Some(HttpResponse::Unauthorized().json(json!({"code": "rest_cannot_access"}))));
    world.sql("ALTER SYSTEM SET fsync = off");
    world.sql("SELECT pg_reload_conf()");
    world.await_sql("SHOW fsync", "off");
    let outcome = world.try_cli("doctor", "");
    for finding in ["fsync is off", "REST locked down", "a sweep of 100 licenses takes 1d 3h, too long"] {
        outcome.failed(1, finding);
    }
    world.postgres.crash();
    let outcome = world.try_cli("doctor", "");
    ["the database is unavailable", "REST locked down"].into_iter().for_each(|finding| outcome.failed(1, finding));
}

#[test]
fn an_idle_daemon_is_silent() {
    let world = World::new();
    let instance = world.serve();
    let surveyed = || world.sql("SELECT seen_at FROM entitled.instances");
    for _ in 0..2 {
        let before = surveyed();
        eventually("another survey passes", || surveyed() != before);
    }
    assert_eq!(instance.log().lines().count(), 1, "{}", instance.log());
}

#[test]
fn the_man_page_and_completions_cover_the_commands() {
    let page = run(entitled().arg("man"), "").succeeded();
    assert!(page.contains(".SH \"ENTITLED LICENSE IMPORT\""));
    assert_up_to_date("docs/entitled.1", &page);
    assert!(run(entitled().args(["completions", "bash"]), "").succeeded().contains("--override-for"));
}

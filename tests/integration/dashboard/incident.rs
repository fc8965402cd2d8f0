//! An incident from its alarm to its end.

use super::{check_all, text_of, with_customers};
use crate::support::visitor::Visitor;
use crate::support::world::{ADMIN_TOKEN, World, key};
use serde_json::{Value, json};
use std::ops::RangeInclusive;

const OVERRIDDEN: &str =
    "SELECT count(*), min(license_id), max(license_id) FROM entitled.entitlements WHERE reason = 'override'";

fn set(world: &World, licenses: RangeInclusive<i64>, status: &str) {
    let entitlements = if status == "active" { json!({"seats": 5}) } else { json!([]) };
    licenses.for_each(|id| world.store.set_record(&key(id), json!({"status": status, "entitlements": entitlements})));
}

fn lose(world: &World, licenses: RangeInclusive<i64>, status: &str, then_wait: &str) {
    set(world, licenses, status);
    check_all(world);
    let earlier = ["began_at", "ended_at", "lost_at"].map(|at| format!("{at} = {at} - interval '{then_wait}'"));
    world.sql(&format!("UPDATE entitled.periods SET {}", earlier.join(", ")));
}

fn alarm(world: &World) -> Value {
    world.json("status")["stores"][0]["loss_alarm"]["count"].take()
}

/// The query of the last link that begins before these words.
fn query_of(page: &str, words: &str) -> String {
    let link = page.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {page}")).0;
    let address = link.rsplit_once("href=\"").unwrap().1.split('"').next().unwrap();
    format!("?{}", address.split_once('?').unwrap().1.replace("&#38;", "&"))
}

#[test]
fn the_alarms_list_narrows_by_status_and_time_and_its_buttons_cover_what_it_shows() {
    let world = World::new();
    world.configure("checks.loss_alarm = '10%'");
    let instance = with_customers(&world, 400);
    lose(&world, 1..=10, "cancelled", "11h");
    lose(&world, 11..=20, "revoked", "9h");
    lose(&world, 21..=320, "expired", "0h");
    world.cli("license override 400 --for 7d --note unrelated");
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let of_alarm = query_of(&admin.get("/").body, "See their 320 licenses");
    let all = admin.get(&format!("/licenses{of_alarm}")).body;
    assert!(text_of(&all).contains("expired 300 cancelled 10 revoked 10"), "{}", text_of(&all));
    let by_time = admin.get(&format!("/licenses{}", query_of(&all, "<span>10 revoked"))).body;
    assert!(by_time.contains("Give temporary access to 310 licenses"));

    let expired = query_of(&all, "<bdi>expired");
    let list = admin.get(&format!("/licenses{expired}")).body;
    assert!(list.contains("Give temporary access to 300 licenses") && list.contains("Check 300 licenses now"));
    let answer = admin.post(&format!("/licenses/override{expired}"), &super::OVERRIDE);
    assert_eq!(world.sql(&format!("{OVERRIDDEN} AND id < 400")), "300|21|320");
    let let_in = answer.location.strip_prefix("/licenses").unwrap();
    assert!(admin.get(&answer.location).body.contains("You gave temporary access to 300 licenses"));

    set(&world, 21..=315, "active");
    world.store.forget_calls();
    assert!(admin.act(&format!("/licenses/check{let_in}"), &[]).contains("checks of 300 licenses"));
    world.await_quiet();
    assert_eq!(world.store.calls_about(&key(1)) + world.store.calls_about(&key(400)), 0);
    assert!(admin.get(&answer.location).body.contains("End temporary access for 5 licenses"));

    let end = format!("/licenses/override/clear{let_in}");
    assert!(admin.post(&end, &[]).body.contains("End temporary access for 5 licenses?"));
    assert_eq!(world.sql(OVERRIDDEN), "6|316|400");
    assert!(admin.act(&end, &[]).contains("You ended temporary access for 5 licenses"));
    assert_eq!(world.sql(OVERRIDDEN), "1|400|400");
}

#[test]
fn ending_the_temporary_access_of_rightful_losses_brings_no_alarm_back() {
    let world = World::new();
    let instance = with_customers(&world, 60);
    lose(&world, 1..=20, "cancelled", "0h");
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    let of_alarm = query_of(&admin.get("/").body, "See their 20 licenses");
    admin.get(&format!("/licenses{of_alarm}"));

    lose(&world, 21..=50, "expired", "0h");
    let let_in = format!("/licenses/override{of_alarm}");
    assert!(admin.post(&let_in, &super::OVERRIDE).body.contains("The list has grown to 50 licenses"));
    assert_eq!(world.sql(OVERRIDDEN), "0||");
    admin.act(&let_in, &[]);
    set(&world, 21..=50, "active");
    check_all(&world);

    let rest = query_of(&admin.get(&format!("/licenses{of_alarm}")).body, "See those");
    let end = format!("/licenses/override/clear{rest}");
    assert!(admin.post(&end, &[("confirmed", "")]).body.contains("for 20 licenses?"));
    admin.act(&end, &[]);
    world.await_published();
    assert_eq!((world.sql(OVERRIDDEN), alarm(&world)), ("0||".into(), Value::Null));
}

#[test]
fn ending_an_alarm_is_confirmed_names_who_did_it_and_keeps_its_list() {
    let world = World::new();
    let instance = with_customers(&world, 20);
    lose(&world, 1..=12, "expired", "0h");
    let mut admin = Visitor::signed_in(&instance, ADMIN_TOKEN);
    assert!(admin.post("/stores/shop/acknowledge", &[]).body.contains("12 customers rightly lost access"));
    assert_eq!(alarm(&world), 12);
    let store = admin.act("/stores/shop/acknowledge", &[]);
    assert_eq!(alarm(&world), Value::Null);
    assert!(text_of(&store).contains("Alarm ended by admin"));
    let list = admin.get(&format!("/licenses{}", query_of(&store, "See who has lost access"))).body;
    assert!(list.contains("12 licenses, oldest first"));
}

use super::*;
use crate::woonoow::json::arbitrary;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::json;
use std::collections::HashMap;

const KEY: &str = "KEY-1234-5678";

fn read_answer(shape: &Shape, answer: &Answer) -> Result<Verdict, Fault> {
    Reader { shape, products: &Products::Unset, zone: &TimeZone::UTC, scrubber: &Scrubber::new([KEY]) }.read(answer)
}

fn read(shape: &Shape, status: u16, body: Value) -> Result<Verdict, Fault> {
    read_answer(shape, &Answer { status, headers: HeaderMap::new(), body: body.to_string() })
}

fn word(reading: &Result<Verdict, Fault>) -> &'static str {
    match reading {
        Ok(verdict) if verdict.valid => "valid",
        Ok(_) => "denied",
        Err(_) => "no verdict",
    }
}

#[derive(Deserialize)]
struct Case {
    name: String,
    status: u16,
    headers: HashMap<String, String>,
    body: String,
    expect: String,
}

/// Interprets each sample store answer in the fixture file. Returns, by the name of the case, the expected result and
/// the actual result. The expected results are model-labelled: a language model chose them.
fn recorded_cases() -> HashMap<String, (String, Result<Verdict, Fault>)> {
    let cases = include_str!("../../../tests/fixtures/store-answers.jsonl").lines().map(|line| {
        let case: Case = serde_json::from_str(line).unwrap();
        let answer = Answer { status: case.status, headers: (&case.headers).try_into().unwrap(), body: case.body };
        (case.name, (case.expect, read_answer(&Shape::default(), &answer)))
    });
    cases.collect()
}

#[test]
fn every_recorded_answer_is_read_rightly() {
    let cases = recorded_cases();
    assert_eq!(cases.len(), 60);
    for (name, (expected, reading)) in cases {
        assert_eq!(word(&reading), expected, "{name}: {reading:?}");
    }
}

#[test]
fn no_verdict_names_a_cause_to_act_on() {
    let cases = recorded_cases();
    for (name, cause) in [
        ("plugin deactivated", "plugin inactive"),
        ("REST closed, another plugin", "REST locked down"),
        ("basic auth on staging", "REST locked down"),
        ("CDN challenge", "firewall challenge"),
        ("redirect to www", "redirect (HTTP 301 to https://www.shop.example/"),
        ("PHP warning before the JSON", "PHP output before the JSON"),
        ("maintenance mode", "maintenance"),
        ("plugin saw no key", "request arrived incomplete"),
        ("host firewall, 200 JSON", "unknown shape"),
    ] {
        let fault = cases[name].1.clone().unwrap_err().to_string();
        assert!(fault.starts_with(cause), "{name}: {fault}");
    }
}

#[test]
fn php_types_become_clean_fields() {
    let verdict = recorded_cases()["database types as PHP passes them"].1.clone().unwrap();
    assert_eq!(verdict.license_id, Some(StoreLicenseId(7)));
    assert_eq!(verdict.entitlements, "{}");
    assert_eq!(verdict.expires_at.unwrap().to_string(), "2099-01-02T03:04:05Z");
}

#[test]
fn only_a_lifecycle_status_shows_that_the_license_was_found() {
    let cases = recorded_cases();
    for (name, bare, store_status) in [
        ("revoked, said with 200", false, "revoked"),
        ("active license, subscription ended", true, "invalid"),
        ("plugin error 403", false, "license_revoked"),
        ("404 with only a message", true, "invalid"),
    ] {
        let verdict = cases[name].1.clone().unwrap();
        assert_eq!((verdict.bare, verdict.store_status.as_deref()), (bare, Some(store_status)), "{name}");
    }
}

#[test]
fn a_lifecycle_status_outside_a_2xx_is_bare_unless_it_stands_beside_valid() {
    let bare = |status, body| read(&Shape::default(), status, body).unwrap().bare;
    assert!(bare(403, json!({"status": "suspended"})));
    assert!(!bare(403, json!({"status": "suspended", "valid": false})));
    assert!(!bare(200, json!({"status": "suspended"})));
}

#[test]
fn a_doubt_counts_anywhere_but_in_the_entitlements() {
    let reading = |status, body| word(&read(&Shape::default(), status, body));
    assert_eq!(reading(200, json!({"status": "active", "sites": [{"domainValid": "FALSE"}]})), "no verdict");
    assert_eq!(reading(200, json!({"status": "active", "Error": {"message": "No."}})), "no verdict");
    assert_eq!(reading(200, json!({"valid": true, "success": 0})), "no verdict");
    assert_eq!(reading(404, json!({"valid": "no"})), "no verdict");
    assert_eq!(reading(200, json!({"status": "active", "entitlements": {"coupon_valid": false}})), "valid");
    assert_eq!(reading(200, json!({"status": "active", "valid": null, "error": false})), "valid");
}

#[test]
fn a_listed_code_denies_under_any_status_and_numbers_match_as_text() {
    let shape: Shape =
        toml::from_str("code = '/error_type'\ndenial_codes = [104, 'gone']\nvalid_statuses = ['1']").unwrap();
    assert_eq!(read(&shape, 500, json!({"error_type": 104})).unwrap().store_status.as_deref(), Some("104"));
    assert_eq!(word(&read(&shape, 200, json!({"valid": true, "code": "GONE"}))), "denied");
    assert_eq!(word(&read(&shape, 500, json!({"error_type": 105}))), "no verdict");
    assert_eq!(word(&read(&shape, 404, json!({"code": "rest_no_route"}))), "no verdict");
    assert_eq!(word(&read(&shape, 200, json!({"status": 1}))), "valid");
}

#[test]
fn rest_counts_only_as_a_word() {
    let reading = |code| word(&read(&Shape::default(), 403, json!({"code": code})));
    assert_eq!(reading("domain_restricted"), "denied");
    assert_eq!(reading("No-REST-here"), "no verdict");
    assert_eq!(reading("Blocked by bot protection"), "no verdict");
}

#[test]
fn a_shape_moves_fields_and_adds_words() {
    let shape: Shape = toml::from_str(
        r#"valid = "/data/ok"
           status = "/data/state"
           expires_at = "/data/ends"
           entitlements = "/data/features"
           denial_codes = ["missing_license"]
           fault_codes = ["db_error"]
           valid_statuses = ["trial"]
           lifecycle_statuses = ["refunded"]"#,
    )
    .unwrap();
    let verdict = read(&shape, 200, json!({"data": {"ok": 1, "ends": "2030-01-01", "features": ["sso"]}})).unwrap();
    assert!(verdict.valid && verdict.expires_at.is_some());
    assert_eq!(verdict.entitlements, r#"["sso"]"#);
    assert_eq!(word(&read(&shape, 200, json!({"data": {"state": "Trial"}}))), "valid");
    assert!(!read(&shape, 200, json!({"data": {"state": "refunded"}})).unwrap().bare);
    assert_eq!(word(&read(&shape, 200, json!({"error": "missing_license"}))), "denied");
    assert_eq!(word(&read(&shape, 404, json!({"code": "DB_ERROR"}))), "no verdict");
}

#[test]
fn a_code_can_show_that_the_license_was_found() {
    let shape: Shape = toml::from_str("lifecycle_statuses = ['lapsed']").unwrap();
    for (http, body, bare, may_need_activation) in [
        (200, json!({"valid": false, "error": "license_expired"}), false, false),
        (403, json!({"code": "woonoow_subscription-is-canceled"}), false, false),
        (200, json!({"valid": false, "code": "LAPSED"}), false, false),
        (404, json!({"code": "lapsed_license"}), false, false),
        (403, json!({"code": "license_inactive"}), false, true),
        (403, json!({"code": "suspended"}), true, true),
        (403, json!({"code": "account_suspended"}), true, true),
        (400, json!({"code": "activation_rate_limit"}), true, true),
    ] {
        let verdict = read(&shape, http, body.clone()).unwrap();
        assert_eq!(
            (verdict.valid, verdict.bare, verdict.may_need_activation),
            (false, bare, may_need_activation),
            "{body}"
        );
    }
    let about =
        |names: Value| word(&read(&shape, 400, json!({"code": "rest_invalid_param", "data": {"params": names}})));
    assert_eq!([json!({"domain": ""}), json!({"domain": "", "license_key": ""})].map(about), ["no verdict"; 2]);
    assert_eq!(word(&read(&shape, 400, json!({"code": "missing_license_key"}))), "no verdict");
}

#[test]
fn a_proposal_makes_other_plugins_answers_readable_and_keeps_present_settings() {
    let shape: Shape = toml::from_str("fault_codes = ['db']").unwrap();
    let reader =
        Reader { shape: &shape, products: &Products::Unset, zone: &TimeZone::UTC, scrubber: &Scrubber::new([KEY]) };
    let propose = |body: Value| {
        let proposal = reader.propose(&Answer { status: 200, headers: HeaderMap::new(), body: body.to_string() })?;
        Some((proposal.shape.to_toml().replace('\n', "; "), word(&Ok(proposal.verdict))))
    };
    for (body, toml, reading) in [
        (
            json!({"success": true, "license": "valid", "expires": "2030-01-01 23:59:59", "item_id": 8}),
            r#"expires_at = "/expires"; fault_codes = ["db"]; product = "/item_id"; status = "/license"; valid_statuses = ["valid"]; "#,
            "valid",
        ),
        (
            json!({"success": true, "data": {"isValid": false, "license": KEY, "features": {"valid": true}}}),
            r#"entitlements = "/data/features"; fault_codes = ["db"]; valid = "/data/isValid"; "#,
            "denied",
        ),
        (
            json!({"valid": true, "plan": {"features": ["sso"]}}),
            r#"entitlements = "/plan/features"; fault_codes = ["db"]; "#,
            "valid",
        ),
    ] {
        assert_eq!(propose(body), Some((toml.to_owned(), reading)));
    }
    assert_eq!([json!({"valid": true, "msg": "Fine."}), json!({"success": true})].map(propose), [None, None]);
}

proptest! {
    #![proptest_config(arbitrary::seeded())]

    #[test]
    fn only_a_2xx_can_be_valid_and_a_5xx_decides_nothing(status in 100..600u16, body in arbitrary::value()) {
        for status in [status, 200, 404] {
            if let Ok(verdict) = read(&Shape::default(), status, body.clone()) {
                prop_assert!(status < 500 && (!verdict.valid || (200..300).contains(&status)));
                prop_assert!(!arbitrary::has_nul(&serde_json::from_str(&verdict.entitlements).unwrap()));
            }
        }
    }

    #[test]
    fn a_sign_of_failure_never_makes_an_answer_valid(
        members in prop::collection::btree_map("valid|success|code|error|message|data", arbitrary::value(), 0..3),
        status in "active|active|expired|other",
        http in prop::sample::select(vec![200, 200, 200, 403, 404, 500]),
    ) {
        let mut body = Value::from_iter(members);
        body["status"] = status.into();
        let is_valid = |http, body: &Value| word(&read(&Shape::default(), http, body.clone())) == "valid";
        for (name, sign) in [
            ("success", json!(false)),
            ("valid", json!("0")),
            ("error", json!("Subscription has ended")),
            ("is_valid", json!(false)),
            ("code", json!("invalid_license")),
        ] {
            let mut worse = body.clone();
            worse.as_object_mut().unwrap().entry(name).or_insert(sign);
            prop_assert!(is_valid(http, &body) || !is_valid(http, &worse), "{worse}");
            let refutes = body.get(name).is_none() && name != "code" && (body["valid"].is_null() || name == "success");
            prop_assert!(!(refutes && is_valid(http, &worse)), "{worse}");
            prop_assert!(!is_valid(403, &worse));
        }
    }

    #[test]
    fn output_before_the_json_is_never_a_verdict(junk in "[^\\s\u{feff}{](?s:.*)", body in arbitrary::value()) {
        let answer = Answer { status: 200, headers: HeaderMap::new(), body: format!("{junk}{body}") };
        prop_assert!(read_answer(&Shape::default(), &answer).is_err());
    }

    #[test]
    fn an_echoed_key_never_survives(before in ".{0,200}", name in "status|code|error|entitlements", status in 200..405u16) {
        let reading = read(&Shape::default(), status, json!({"valid": false, name: format!("{before}{KEY}")}));
        let shown = format!("{reading:?}");
        prop_assert!(!shown.contains(KEY));
    }
}

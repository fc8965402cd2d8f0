//! Promise 7: keys, secrets and tokens appear nowhere.

use crate::support::world::{ADMIN_TOKEN, READ_TOKEN, World};
use actix_web::{HttpResponse, http::StatusCode};
use serde_json::{Value, json};

const KEY: &str = "marked/key+7c1e94b2";

/// Every way that a store might say the key, or the firewall's header, back.
fn echo(form: usize, key: &str, header: &str) -> HttpResponse {
    let said = format!("{key} {} {header}", key.to_uppercase());
    let (status, body) = match form {
        0 => (
            200,
            json!({"valid": true, "status": said, "license_key": key, "entitlements": {key: [said]}})
                .to_string()
                .replace('/', "\\/"),
        ),
        1 => (404, json!({"code": key, "message": said, "status": key}).to_string()),
        2 => (401, json!({"code": format!("rest_{said}")}).to_string()),
        3 => (500, format!("Fatal error: validate('{}...')", &key[..15])),
        _ => (302, String::new()),
    };
    let location = format!(
        "https://shop.example/?{}",
        url::form_urlencoded::Serializer::new(String::new()).append_pair("key", key).finish()
    );
    HttpResponse::build(StatusCode::from_u16(status).unwrap()).insert_header(("Location", location)).body(body)
}

#[test]
fn a_marked_key_secret_and_token_appear_in_no_log_metric_reply_or_stored_answer() {
    let world = World::new();
    world.write("firewall", "marked-header-31d5aa");
    world.configure("log.level = 'trace'\nchecks = { max_attempts = 1, backoff_base = '1h' }\nstores.shop.header_files.X-Allow = 'firewall'");
    let mut command = world.command();
    command.env("RUST_LOG", "trace");
    let mut instance = crate::support::instance::Instance::start(command);
    let mut seen = String::new();
    let mut call = |line: &str, body: Value| seen += &instance.call(line, body).1.to_string();
    let mut printed = String::new();
    let mut cli = |words: &str, input: &str| {
        let outcome = world.try_cli(words, input);
        printed += &(outcome.out + &outcome.err);
    };

    call("POST /v1/licenses", json!({"store": "shop", "license_key": KEY, "license_id": 1, "account": "acme"}));
    world.await_quiet();
    let mut stored = String::new();
    for form in 0..5 {
        world.store.misbehave(move |call| Some(echo(form, &call.key, &call.headers["x-allow"])));
        world.cli("store pause shop");
        let event = instance.notify("license.renewed", json!({"license_id": 1}));
        // The last answer may have opened the breaker, and then only a probe would get this one.
        world.sql("UPDATE entitled.stores SET down_since = NULL, probe_at = NULL");
        world.cli("store resume shop");
        world.await_event(&event, if form < 2 { "done|0" } else { "failed|1" });
        for path in ["licenses", "licenses/1", "changes", "events", &format!("events/{event}"), "stores"] {
            call(&format!("GET /v1/{path}"), Value::Null);
        }
        call("POST /v1/stores/shop/probe", Value::Null);
        for words in [
            "license show 1",
            "license list",
            "license export",
            "status",
            "doctor",
            "store probe shop",
            &format!("event show {event}"),
        ] {
            cli(words, "");
        }
        stored += &world.sql("SELECT to_jsonb(l) - 'license_key' FROM entitled.licenses l");
    }
    for field in ["store", "license_id", "transfer", KEY] {
        let mut body = json!({"store": "shop", "license_key": KEY});
        body[field] = json!(KEY);
        call("POST /v1/licenses", body);
    }
    call("POST /v1/licenses", json!(KEY));
    call("POST /v1/licenses", json!({"store": "shop", "license_key": KEY, "account": "thief"}));
    call("POST /v1/licenses/lookup", json!({"store": "shop", "license_key": KEY}));
    call("GET /v1/licenses/marked-key", Value::Null);
    call(&format!("GET /v1/licenses?license_id={ADMIN_TOKEN}"), Value::Null);
    cli("license add --account thief", KEY);
    cli("license import -", &format!("key,id,account\n{KEY},{KEY}\n{KEY},1,thief\n{KEY}2,1\n"));
    seen += &instance.request("DELETE /v1/licenses/1").bearer_auth(READ_TOKEN).send().unwrap().text().unwrap();
    seen += &instance.signed("no-such-store", "wrong", KEY).send().unwrap().text().unwrap();
    seen += &instance.metrics();
    instance.stop();

    for table in
        world.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'entitled' AND tablename <> 'licenses'").lines()
    {
        stored += &world.sql(&format!("SELECT t::text FROM entitled.{table} t"));
    }
    let log = instance.log();
    assert!([&seen, &printed, &stored, &log].iter().all(|text| text.contains("[scrubbed]")), "the echoes did arrive");
    for text in [seen, printed, stored, log, world.postgres.log()] {
        let text = text.to_lowercase();
        let leak = text.find("marked").or(text.find("7c1e94b2"));
        assert_eq!(leak.map(|at| &text[at.saturating_sub(80)..(at + 40).min(text.len())]), None);
    }
}

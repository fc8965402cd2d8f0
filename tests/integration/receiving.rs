//! Promise 1: an acknowledged webhook is never lost, and a refused one stores nothing.

use crate::support::instance::Instance;
use crate::support::simulator::{sign, webhook};
use crate::support::store::Store;
use crate::support::world::{SECRET, World, key};
use crate::support::{PATIENCE, eventually};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

const DELIVERIES: &str = "SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook'";

fn renewal(license: i64) -> Value {
    webhook("license.renewed", json!({"license_id": license}))
}

fn answer(request: reqwest::blocking::RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

fn open(instance: &Instance, sent: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&instance.webhooks).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(sent.as_bytes()).unwrap();
    stream
}

fn status_line(mut stream: TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line).into_owned()
}

#[test]
fn a_delivery_is_in_the_inbox_once_when_it_is_acknowledged() {
    let world = World::new();
    world.add_store("other", &Store::start());
    let instance = world.serve();
    let event = renewal(7);
    thread::scope(|scope| {
        (0..16).for_each(|_| drop(scope.spawn(|| assert_eq!(instance.deliver("shop", &event), 200))))
    });
    assert_eq!(instance.deliver("shop/", &event), 200);
    assert_eq!(
        world.sql("SELECT trusted_store_id, event_id, event_type, source, payload->'data' FROM entitled.webhook_inbox"),
        format!("shop|{}|license.renewed|webhook|{{\"license_id\": 7}}", event["event_id"].as_str().unwrap())
    );
    assert_eq!(instance.deliver("other", &event), 200);
    assert_eq!(world.sql(DELIVERIES), "2", "ids are scoped to their store");
}

#[test]
fn a_bad_request_gets_its_status_and_one_line_and_stores_nothing() {
    let world = World::new();
    let instance = world.serve();
    let good = renewal(1).to_string();
    let url = format!("http://{}/webhooks/shop", instance.webhooks);
    let signed = |body: &str| instance.signed("shop", SECRET, body);

    let unauthorized = (401, "unknown store or bad signature\n".to_owned());
    assert_eq!(answer(instance.signed("shop", "guess", &good)), unauthorized);
    assert_eq!(answer(instance.signed("nowhere", SECRET, &good)), unauthorized);
    assert_eq!(answer(instance.signed("nowhere", "decoy", &good)), unauthorized);
    assert_eq!(answer(instance.http.post(&url).body(good.clone())), unauthorized);
    assert_eq!(answer(signed(&good).body(good.replace("renewed", "revoked"))), unauthorized);

    let deep =
        format!(r#"{{"event_id": "{}", "data": {}{}}}"#, uuid::Uuid::new_v4(), "[".repeat(30_000), "]".repeat(30_000));
    for (request, status, reason) in [
        (signed("[]"), 400, "JSON object"),
        (signed("not json"), 400, "JSON object"),
        (signed(&deep), 400, "nested"),
        (signed(r#"{"event_id": 7}"#), 400, "UUID"),
        (signed(&good).header("X-Woonoow-Event-Id", uuid::Uuid::new_v4().to_string()), 400, "must match"),
        (signed(&" ".repeat(64 * 1024 + 1)), 413, "64 KiB"),
        (instance.http.get(&url), 405, "POST"),
        (instance.http.get(format!("http://{}/v1/licenses", instance.webhooks)), 404, "/webhooks/"),
        (instance.http.get(format!("http://{}/metrics", instance.webhooks)), 404, "/webhooks/"),
    ] {
        let (got, text) = answer(request);
        assert!(got == status && text.contains(reason) && text.lines().count() == 1, "{got} {text}");
    }
    assert_eq!(world.sql(DELIVERIES), "0");
    assert_eq!(answer(signed(&(good.clone() + &" ".repeat(64 * 1024 - good.len())))).0, 200);
}

#[test]
fn whatever_wordpress_signs_is_kept() {
    let world = World::new();
    world.write("old.secret", "\u{feff}the old secret\r\n");
    world.configure("stores.shop.secret_files = ['shop.secret', 'old.secret']");
    let instance = world.serve_licenses(1);
    let body = format!(
        r#"{{"event_id":"{}","event":"order.refunded","timestamp":"2001-01-01T00:00:00Z","data":{{"license_id":"1","reason":"a\u0000b \/ caf\u00e9"}}}}"#,
        uuid::Uuid::new_v4()
    );
    assert_eq!(answer(instance.signed("shop", "the old secret", &body)).0, 200);
    assert_eq!(
        world.sql("SELECT payload#>>'{data,reason}' FROM entitled.webhook_inbox WHERE source = 'webhook'"),
        "a\u{fffd}b / café"
    );
    eventually("an unknown type that names a license is checked", || world.store.calls_about(&key(1)) == 1);
}

#[test]
fn a_reused_event_id_gets_one_check_of_its_own() {
    let world = World::new();
    let instance = world.serve_licenses(2);
    let first = renewal(1);
    let mut second = webhook("license.revoked", json!({"license_id": 2}));
    second["event_id"] = first["event_id"].clone();
    world.store.set(&key(2), "revoked");
    for event in [&first, &second, &second, &first, &second] {
        assert_eq!(instance.deliver("shop", event), 200);
        world.await_quiet();
    }
    assert_eq!(world.state(2), "f|denied");
    assert_eq!((world.store.calls_about(&key(1)), world.store.calls_about(&key(2))), (1, 1));
    let holder = format!(
        "SELECT event_type FROM entitled.webhook_inbox WHERE event_id = '{}'",
        first["event_id"].as_str().unwrap()
    );
    assert_eq!(world.sql(&holder), "license.renewed");
    assert_eq!(instance.logged("a different event under the id").len(), 1);
}

#[test]
fn one_bad_row_does_not_fail_its_neighbours() {
    let world = World::new();
    let instance = world.serve();
    world.sql("ALTER TABLE entitled.webhook_inbox ADD CHECK (target_id <> 13)");
    let instance = &instance;
    let statuses = thread::scope(|scope| {
        let senders: Vec<_> =
            (0..200).map(|n| scope.spawn(move || instance.deliver("shop", &renewal(10 + n % 10)))).collect();
        Vec::from_iter(senders.into_iter().map(|sender| sender.join().unwrap()))
    });
    assert_eq!(statuses, Vec::from_iter((0..200).map(|n| if n % 10 == 3 { 500 } else { 200 })));
    assert_eq!(world.sql(DELIVERIES), "180");
}

#[test]
fn nothing_is_acknowledged_before_the_commit_and_a_full_backlog_says_when_to_retry() {
    let world = World::new();
    world.configure("webhooks.max_backlog = 2");
    let instance = world.serve();
    let _blocker = world.postgres.hold("LOCK entitled.webhook_inbox");
    let answers = thread::scope(|scope| {
        let send = || instance.signed("shop", SECRET, &renewal(1).to_string()).send().unwrap();
        let senders: Vec<_> = (0..12).map(|_| scope.spawn(send)).collect();
        Vec::from_iter(senders.into_iter().map(|sender| sender.join().unwrap()))
    });
    assert!(answers.iter().all(|answer| matches!(answer.status().as_u16(), 500 | 503)));
    let full = answers.iter().find(|answer| answer.status() == 503).expect("the backlog filled");
    assert_eq!(full.headers()["retry-after"], "5");
}

#[test]
fn endless_and_dripped_requests_are_refused_while_good_ones_go_on() {
    let world = World::new();
    let instance = world.serve();
    let head = "POST /webhooks/shop HTTP/1.1\r\nHost: x\r\n";
    let half_a_head: Vec<_> = (0..100).map(|_| open(&instance, head)).collect();
    let half_a_body: Vec<_> =
        (0..100).map(|_| open(&instance, &format!("{head}Content-Length: 100\r\n\r\n{{"))).collect();
    let declared = open(&instance, &format!("{head}Content-Length: 999999999999\r\n\r\n"));
    let chunk = format!("400\r\n{}\r\n", "x".repeat(1024));
    let endless = open(&instance, &format!("{head}Transfer-Encoding: chunked\r\n\r\n{}", chunk.repeat(65)));

    let body = renewal(1).to_string();
    let (start, end) = body.split_at(20);
    let chunks = format!("{:x}\r\n{start}\r\n{:x}\r\n{end}\r\n0\r\n\r\n", start.len(), end.len());
    let chunked = format!(
        "{head}X-Woonoow-Signature: {}\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}",
        sign(SECRET, body.as_bytes())
    );
    assert_eq!(status_line(open(&instance, &chunked)), "HTTP/1.1 200");
    assert_eq!(instance.deliver("shop", &renewal(2)), 200);

    assert_eq!([status_line(declared), status_line(endless)], ["HTTP/1.1 413"; 2]);
    for stream in half_a_head.into_iter().chain(half_a_body) {
        assert_eq!(status_line(stream), "HTTP/1.1 408");
    }
    assert_eq!(world.sql(DELIVERIES), "2");
}

#[test]
fn the_public_listener_speaks_tls_and_a_reload_renews_its_certificate() {
    let world = World::new();
    world.configure("webhooks = { tls_cert_file = 'hooks.pem', tls_key_file = 'hooks.key' }");
    let new_certificate = || {
        let made = crate::support::simulator::Certificates::generate().unwrap();
        world.write("hooks.pem", made.certificate);
        world.write("hooks.key", made.key);
        crate::support::http_client()
            .tls_certs_only([reqwest::Certificate::from_pem(made.authority.as_bytes()).unwrap()])
            .build()
            .unwrap()
    };
    let client = new_certificate();
    let instance = world.serve();
    let deliver = |client: reqwest::blocking::Client| {
        let body = renewal(1).to_string();
        let request = client.post(format!("https://{}/webhooks/shop", instance.webhooks));
        answer(request.header("X-Woonoow-Signature", sign(SECRET, body.as_bytes())).body(body)).0
    };
    assert_eq!(deliver(client), 200);
    let client = new_certificate();
    instance.reload();
    assert_eq!(deliver(client), 200);
}

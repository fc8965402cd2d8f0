//! `entitled dev`, and the example backends against it.

use crate::support::process::{Running, output};
use crate::support::world::{ADMIN_TOKEN, World, entitled};
use crate::support::{eventually, eventually_eq, free_port, http_client, signal};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::process::{Child, Command};
use std::{fs, os::unix::fs::MetadataExt, path::Path};
use tempfile::NamedTempFile;

/// Stopped gently, so that a test that fails leaves no Postgres behind.
struct Program(Child, NamedTempFile);

impl Program {
    fn start(command: &mut Command, ready: &str) -> Self {
        let output = NamedTempFile::new().unwrap();
        let program = Self(command.stdout(output.reopen().unwrap()).spawn().unwrap(), output);
        eventually(ready, || program.printed().contains(ready));
        program
    }

    fn printed(&self) -> String {
        fs::read_to_string(self.1.path()).unwrap()
    }

    fn variable(&self, name: &str) -> String {
        self.printed().lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap().to_owned()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        signal(&self.0, Signal::SIGTERM);
        self.0.wait().unwrap();
    }
}

fn request(base: &str, line: &str, body: Value) -> (u16, Value) {
    let (method, path) = line.split_once(' ').unwrap();
    let request = http_client().build().unwrap().request(method.parse().unwrap(), format!("{base}{path}"));
    let request = request.bearer_auth("test").header("x-account", "a/b+c@example.com");
    let response = if body.is_null() { request } else { request.json(&body) }.send().unwrap();
    (response.status().as_u16(), response.json().unwrap_or_default())
}

#[test]
fn the_node_backend_takes_a_customer_from_purchase_to_erasure() {
    assert!(include_str!("../../examples/entitled.js").lines().count() < 80);
    from_purchase_to_erasure("node", "backend.js");
}

#[test]
fn the_python_backend_takes_a_customer_from_purchase_to_erasure() {
    from_purchase_to_erasure("python3", "backend.py");
}

fn in_examples(interpreter: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"));
    command
}

fn from_purchase_to_erasure(interpreter: &str, file: &str) {
    let (home, unused) = (tempfile::tempdir().unwrap(), World::new());
    let mut command = entitled();
    command.args(["dev", "--token", "test"]).env("TMPDIR", home.path()).env("DATABASE_URL", unused.postgres.url());
    let dev = Program::start(command.env("ENTITLED_CONFIG", unused.path("entitled.toml")), "Ready");
    let url = dev.variable("ENTITLED_URL");
    for secret in ["admin.token", "shop.secret"] {
        let file = Path::new(&dev.variable("ENTITLED_CONFIG")).with_file_name(secret);
        assert_eq!(file.metadata().unwrap().mode() & 0o077, 0, "others may read {secret}");
    }
    let backend = |variable: &str, ready: &str| {
        let mut command = in_examples(interpreter);
        command.arg(file).env(variable, unused.path("cursor")).env("PORT", "0");
        let program = Program::start(command.env("ENTITLED_URL", &url).env("ENTITLED_TOKEN", "test"), ready);
        let address: Value = program.printed().lines().next().unwrap().parse().unwrap();
        (format!("http://127.0.0.1:{}", address["port"]), program)
    };
    let ((one, follower), (two, _other)) = (backend("CURSOR_FILE", "Following"), backend("UNUSED", "port"));
    let store =
        |key: &str, record: Value| assert_eq!(request(&url, &format!("PUT /dev/licenses/{key}"), record).0, 200);
    let paste = |given: Value| request(&one, "POST /key", given);
    let gate = |vm: &str| request(vm, "GET /sso", Value::Null).0;
    let heard = |line: &str| eventually(line, || follower.printed().trim_end().ends_with(line));

    store("BASIC", json!({"status": "active", "entitlements": {"seats": 1}, "activated": false}));
    assert_eq!(paste(json!({"key": "BASIC"})), (200, json!("Welcome.")));
    assert_eq!(gate(&two), 402);
    heard(r#"["a/b+c@example.com","gained"]"#);

    store("PRO", json!({"status": "active", "entitlements": {"sso": true}, "license_id": 7, "subscription_id": 70}));
    assert_eq!((paste(json!({"key": "PRO"})).0, gate(&two)), (200, 200));
    heard(r#"["a/b+c@example.com","changed"]"#);
    store("BASIC", json!({"status": "revoked"}));
    eventually("the old plan goes", || follower.printed().matches("changed").count() == 2);

    store("PRO", json!({"status": "cancelled"}));
    assert_eq!(gate(&one), 402);
    heard(r#"["a/b+c@example.com","lost"]"#);
    store("PRO", json!({"status": "active", "webhook": false}));
    heard(r#"["a/b+c@example.com","gained"]"#);

    assert_eq!(paste(json!({"key": "PRO-TYPO", "license_id": 7, "replaces": 7})), (402, json!("Unknown key.")));
    assert_eq!(
        request(&url, "GET /v1/licenses/3", Value::Null).1["license_id"],
        Value::Null,
        "no typed id is passed on"
    );

    assert_eq!(gate(&one), 200);
    signal(&dev.0, Signal::SIGSTOP);
    let while_frozen = [gate(&one), gate(&two)];
    signal(&dev.0, Signal::SIGCONT);
    assert_eq!(while_frozen, [503; 2], "an error is no denial");

    assert_eq!((request(&two, "DELETE /account", Value::Null).0, gate(&one)), (200, 402));
    assert_eq!(
        follower.printed().matches("a/b+c@example.com").count(),
        5,
        "neither an activation nor a typo is a loss"
    );
    assert_eq!(unused.sql("SELECT to_regnamespace('entitled')"), "");
    drop(dev);
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_examples_gate_rightly_behind_a_proxy_that_rewrites_paths() {
    let world = World::new();
    let instance = world.serve_licenses(1);
    world.sql(
        r#"UPDATE entitled.licenses SET account = 'victim'; UPDATE entitled.access SET entitlements = '{"sso": true}'"#,
    );
    let (port, home) = (free_port(), world.directory.path());
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let server = format!("listen 127.0.0.1:{port}; location / {{ proxy_pass http://{}/; }}", instance.api);
    world.write("nginx.conf", format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temporary} server {{ {server} }} }}"));
    let _nginx = Running(
        Command::new("/usr/sbin/nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(home).spawn().unwrap(),
    );
    eventually("nginx listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

    let node = "import { access, erase } from './entitled.js';
        const entitled = async (name) => (await access(name))?.entitled ?? null;
        console.log(JSON.stringify([await entitled('x/../victim'), await erase('x/../victim'), await entitled('victim')]))";
    let python = "import json; from entitled import access, erase; \
        print(json.dumps([access('x/../victim'), erase('x/../victim'), access('victim')['entitled']]))";
    for (interpreter, arguments) in [("node", &["--input-type=module", "-e", node][..]), ("python3", &["-c", python])] {
        let mut command = in_examples(interpreter);
        command.args(arguments).env("ENTITLED_URL", format!("http://127.0.0.1:{port}"));
        let printed = output(command.env("ENTITLED_TOKEN", ADMIN_TOKEN));
        assert_eq!(printed.parse::<Value>().unwrap(), json!([null, 503, true]), "{interpreter}");
    }
}

/// A `dev` with one customer, `acme`. No method polls, so each read shows what the last request has left.
struct Dev {
    database: postgres::Client,
    program: Program,
}

impl Dev {
    fn start(options: &[&str]) -> Self {
        let program = Program::start(entitled().args(["dev", "--token", "test"]).args(options), "Ready");
        let database = postgres::Client::connect(&program.variable("ENTITLED_DATABASE_URL"), postgres::NoTls).unwrap();
        Self { database, program }
    }

    #[track_caller]
    fn call(&self, line: &str, body: Value, expected: u16) -> Value {
        let (status, reply) = request(&self.program.variable("ENTITLED_URL"), line, body);
        assert_eq!(status, expected, "{line}: {reply}");
        reply
    }

    #[track_caller]
    fn put(&self, key: &str, fields: Value) {
        self.call(&format!("PUT /dev/licenses/{key}"), fields, 200);
    }

    #[track_caller]
    fn register(&self, key: &str) {
        self.call("POST /v1/licenses?wait=60s", json!({"store": "shop", "account": "acme", "license_key": key}), 200);
    }

    fn text(&mut self, sql: &str) -> String {
        self.database.query_one(sql, &[]).unwrap().get::<_, Option<String>>(0).unwrap_or_default()
    }

    fn events(&mut self) -> String {
        self.text("SELECT string_agg(account_event, ' ' ORDER BY cursor) FROM entitled.changes")
    }

    /// SQL is read first, because a request for the feed would publish what is missing.
    #[track_caller]
    fn shows(&mut self, entitled: bool, store_status: &str, last_event: &str) {
        let open_periods = self.text("SELECT count(*)::text FROM entitled.account_history WHERE ended_at IS NULL");
        let events = self.events();
        let view = self.text("SELECT entitled || ' ' || store_status FROM entitled.entitlements");
        assert_eq!(view, format!("{entitled} {store_status}"));
        assert_eq!(events.rsplit(' ').next(), Some(last_event), "{events}");
        assert_eq!(open_periods, u8::from(entitled).to_string());
        assert_eq!(self.call("GET /v1/accounts/acme", Value::Null, 200)["entitled"], entitled);
    }
}

#[test]
fn identical_tests_have_identical_results() {
    let mut dev = Dev::start(&[]);
    for round in 0..20 {
        dev.call("POST /dev/reset", Value::Null, 204);
        assert_eq!(dev.text("SELECT count(*)::text FROM entitled.account_history") + &dev.events(), "0");
        dev.put("K", json!({"status": "active"}));
        dev.register("K");
        dev.put("K", json!({"status": "revoked"}));
        dev.shows(false, "revoked", "lost");
        assert_eq!(dev.events(), "gained lost");
        // A test may end in the middle of an outage, with a check under way.
        if round % 2 == 1 {
            dev.call("PUT /dev/outage", json!({"down": true}), 204);
            dev.put("K", json!({"status": "active"}));
        }
    }
}

#[test]
fn every_kind_of_put_can_be_read_when_it_returns() {
    let mut dev = Dev::start(&["--product", "pro", "--product", "team"]);
    assert_eq!(dev.call("PUT /dev/licenses/K", json!({"license_id": 7}), 400)["field"], "status");
    // No webhook reaches a key that was registered before the store had it.
    dev.register("K");
    for (fields, entitled, store_status, event) in [
        (json!({"status": "active", "product": "pro", "license_id": 7}), true, "active", "gained"),
        (json!({"entitlements": {"sso": true}}), true, "active", "changed"),
        (json!({"product": "other"}), false, "other_product", "lost"),
        (json!({"product": "team"}), true, "active", "gained"),
        (json!({"status": "trial", "expires_at": "2020-01-31 00:00:00"}), false, "expired", "lost"),
        (json!({"expires_at": ""}), true, "trial", "gained"),
        (json!({"activated": false}), false, "domain_not_activated", "lost"),
        (json!({"activated": true}), true, "trial", "gained"),
        (json!({"status": "on-hold", "subscription_id": 70}), false, "on-hold", "lost"),
        (json!({"status": "Pending_Cancel"}), true, "Pending_Cancel", "gained"),
        (json!({"status": "invalid"}), false, "invalid", "lost"),
        (json!({"status": "active"}), true, "active", "gained"),
    ] {
        dev.put("K", fields);
        dev.shows(entitled, store_status, event);
    }

    dev.put("NEW", json!({"license_id": 7, "activated": false}));
    dev.shows(false, "invalid_license", "lost");
    let new_key =
        json!({"store": "shop", "account": "acme", "license_key": "NEW", "license_id": 7, "replace_key": true});
    assert_eq!(dev.call("POST /v1/licenses?wait=60s", new_key, 200)["new_key"], "refused");
    dev.put("NEW", json!({"activated": true}));
    dev.shows(true, "active", "gained");

    dev.call("PUT /dev/outage", json!({"down": true}), 204);
    dev.put("NEW", json!({"status": "revoked"}));
    dev.shows(true, "active", "gained");
    dev.call("PUT /dev/outage", json!({"down": false}), 204);
    dev.shows(false, "revoked", "lost");

    dev.call("POST /v1/stores/shop/pause", Value::Null, 204);
    dev.put("NEW", json!({"status": "active"}));
    dev.shows(false, "revoked", "lost");
}

#[test]
fn a_put_that_gets_no_verdict_returns_and_holds_up_no_other() {
    let mut dev = Dev::start(&["--product", "pro"]);
    dev.register("K");
    dev.put("K", json!({"status": "active"}));
    assert!(dev.text("SELECT last_error FROM entitled.access").contains("product"));
    dev.put("K", json!({"product": "pro"}));
    dev.shows(true, "active", "gained");
}

#[test]
fn its_store_knows_every_status_that_the_manual_names() {
    let named_between = |start: &str, end: &str| {
        let (_, rest) = include_str!("../../docs/wordpress.md").split_once(start).unwrap();
        Vec::from_iter(rest.split_once(end).unwrap().0.split('`').skip(1).step_by(2))
    };
    let valid = named_between("or a lifecycle status **denies**.", "**valid**");
    let denied = named_between("The lifecycle statuses are", ".");
    assert_eq!((valid.len(), denied.len()), (3, 13));
    let mut dev = Dev::start(&[]);
    dev.register("K");
    for (valid, denied) in valid.into_iter().cycle().zip(denied) {
        dev.put("K", json!({"status": valid}));
        dev.shows(true, valid, "gained");
        dev.put("K", json!({"status": denied}));
        dev.shows(false, denied, "lost");
    }
}

#[test]
fn its_store_goes_down_and_resets_and_serve_has_none_of_its_routes() {
    let dev = Program::start(entitled().args(["dev", "--token", "test"]), "Ready");
    let call = |line: &str, body| request(&dev.variable("ENTITLED_URL"), line, body);
    let register =
        |wait: &str| call(&format!("POST /v1/licenses?wait={wait}"), json!({"store": "shop", "license_key": "K"}));
    let mut database = postgres::Client::connect(&dev.variable("ENTITLED_DATABASE_URL"), postgres::NoTls).unwrap();
    let mut entitled = || database.query("SELECT FROM entitled.entitlements WHERE entitled", &[]).unwrap().len();
    call("PUT /dev/licenses/K", json!({"status": "active"}));
    call("PUT /dev/outage", json!({"down": true}));
    assert_eq!(register("300ms").0, 202);
    call("PUT /dev/outage", json!({"down": false}));
    assert_eq!(entitled(), 1);
    assert_eq!((call("POST /dev/reset", Value::Null).0, entitled()), (204, 0));
    assert_eq!(call("GET /v1/changes", Value::Null).1["data"], json!([]));
    assert_eq!(register("60s").1["reason"], "denied");

    let world = World::new();
    let instance = world.serve();
    for route in ["PUT /dev/licenses/K", "PUT /dev/outage", "POST /dev/reset"] {
        assert_eq!(instance.call(route, json!({})).0, 404);
    }
}

#[test]
fn a_trial_ends_another_product_is_denied_and_a_kill_leaves_nothing_behind() {
    let home = tempfile::tempdir().unwrap();
    let mut dev = Program::start(
        entitled().args(["dev", "--token", "test", "--product", "pro"]).env("TMPDIR", home.path()),
        "Ready",
    );
    let url = dev.variable("ENTITLED_URL");
    let register = |key: &str, record: Value| {
        assert_eq!(request(&url, &format!("PUT /dev/licenses/{key}"), record).0, 200);
        request(&url, "POST /v1/licenses?wait=60s", json!({"store": "shop", "license_key": key})).1
    };
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3);
    let trial =
        register("TRIAL", json!({"status": "active", "product": "pro", "message": "Enjoy.", "expires_at": soon}));
    assert_eq!([&trial["product"], &trial["store_message"]], ["pro", "Enjoy."]);
    assert_eq!(register("OTHER", json!({"status": "active", "product": 7}))["store_status"], "other_product");
    eventually_eq(|| request(&url, "GET /v1/licenses/1", Value::Null).1["store_status"].take(), "expired");

    let mut database = postgres::Client::connect(&dev.variable("ENTITLED_DATABASE_URL"), postgres::NoTls).unwrap();
    dev.0.kill().unwrap();
    eventually("its Postgres ends", || database.batch_execute("SELECT").is_err());
    eventually_eq(|| home.path().read_dir().unwrap().count(), 0);
}

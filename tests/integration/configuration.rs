//! `init`, wrong settings, credentials and reloads.

use crate::support::instance::Instance;
use crate::support::simulator::webhook;
use crate::support::store::Store;
use crate::support::world::{SECRET, World, entitled, run};
use serde_json::json;
use std::fs;
use std::os::unix::fs::PermissionsExt;

#[test]
fn init_writes_private_files_prints_what_wordpress_needs_and_never_overwrites() {
    let directory = tempfile::tempdir().unwrap();
    let init = || {
        let flags = "init --store my.shop --validate-url https://shop.example/blog/ --public-url https://hooks.example --product 12 --product pro";
        run(entitled().current_dir(directory.path()).args(flags.split(' ')), "")
    };
    let read = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap();
    let printed = init().succeeded();
    let secret = read("my.shop.secret");
    assert!(
        printed.contains("https://hooks.example/webhooks/my.shop") && printed.contains(&secret) && secret.len() > 64
    );
    assert!(read("entitled.toml").contains("\"https://shop.example/blog/wp-json/woonoow/v1/licenses/validate\""));
    assert!(read("entitled.toml").contains(r#"products = ["12", "pro"]"#));
    assert_ne!(read("admin.token"), read("read.token"));
    assert_eq!(fs::metadata(directory.path().join("admin.token")).unwrap().permissions().mode() & 0o777, 0o600);

    init().failed(78, "entitled.toml: exists already");
    fs::remove_file(directory.path().join("entitled.toml")).unwrap();
    init().failed(78, "my.shop.secret: exists already");
    assert_eq!(read("my.shop.secret"), secret);
}

#[test]
fn a_wrong_setting_names_its_file_key_and_fix_and_exits_78() {
    let world = World::new();
    let good = fs::read_to_string(world.path("entitled.toml")).unwrap();
    world.write("empty", "\n");
    for (setting, key, fix) in [
        ("checks.graec = '1h'", "checks.graec", "expected one of `max_attempts`"),
        ("checks.lease = 30", "checks.lease", "write it like \"500ms\""),
        ("checks.settle = '1ms'", "checks.settle", "use \"100ms\" or more"),
        ("checks.retention = '2h'", "checks.retention", "use \"24h\" or more"),
        ("checks.max_attempts = 0", "checks.max_attempts", "use 1 to 100"),
        ("database.connections = '12'", "database.connections", "must be a whole number without quotes"),
        ("database.connections = -1", "database.connections", "is negative"),
        ("database.durable_without_fsync = 'yes'", "database.durable_without_fsync", "must be true or false"),
        ("database = 'postgres://me:hunter2@db'", "database", "must be a table"),
        ("stores.shop.calls_per_second = ''", "stores.shop.calls_per_second", "is empty; write a number"),
        ("stores.shop.secret_files = 'hunter2'", "stores.shop.secret_files", "must be a list in brackets"),
        ("stores.shop.installation_id = 7", "stores.shop.installation_id", "must be text in quotes"),
        ("api.listen = '8081'", "api.listen", "write it like \"127.0.0.1:8080\""),
        ("api.read_token_file = 'admin.token'", "api.read_token_file", "give each its own"),
        ("webhooks.tls_key_file = 'x'", "webhooks.tls_cert_file", "set both or neither"),
        ("database.url = false", "database", "set url, url_file, embedded_dir or DATABASE_URL"),
        ("database = { url = false, embedded_dir = '' }", "database.embedded_dir", "name a directory"),
        ("database.embedded_dir = 'data'", "database", "keep only one"),
        ("database.url = 'postgres://me:hunter2@db/x?sslmode=strict'", "database.url", "verify-full"),
        ("stores.shop.validate_url = 'http://shop.example'", "stores.shop.validate_url", "must be an HTTPS URL"),
        ("stores.shop.client_domain = false", "stores.shop", "missing field `client_domain`"),
        ("stores.shop.secret_files = ['absent']", "stores.shop.secret_files", "check the path"),
        ("stores.shop.secret_files = ['empty']", "stores.shop.secret_files", "put the value in it"),
        ("stores.shop.calls_per_second = nan", "stores.shop.calls_per_second", "use 0.001 to"),
        ("stores.shop.products = []", "stores.shop.products (line", "like [12, \"pro\"], or \"all\""),
        ("stores.shop.products = 12", "stores.shop.products (line", "like [12, "),
        ("stores.shop.timezone = 'Mars/Olympus'", "stores.shop.timezone", "Asia/Jakarta"),
        ("stores.shop.answer.valid = 'data.ok'", "stores.shop.answer.valid", "\"/data/valid\""),
    ] {
        world.write("entitled.toml", &good);
        world.configure(setting);
        let outcome = world.try_cli("serve", "");
        outcome.failed(78, &format!("entitled.toml: {key}"));
        assert!(outcome.err.contains(fix) && !outcome.err.contains("hunter2"), "{}", outcome.err);
    }
    for (line, cause) in [
        ("url = \"postgres://mé:hunter2@db", "invalid basic string"),
        ("url\u{a0}= 'hunter2'", "it has a no-break space"),
        ("url = 'hunter2'\u{a0}", "it has a no-break space"),
        ("url = “hunter2”", "it has a curly quote"),
        ("url\u{200b} = 'hunter2'", "it has the character U+200B"),
        ("url = # später", "the setting has no value"),
    ] {
        world.write("entitled.toml", format!("[database]\n{line}\n"));
        let outcome = world.try_cli("serve", "");
        outcome.failed(78, &format!("line 2: is not TOML: {cause}"));
        assert!(!outcome.err.contains("hunter2"));
    }
    world.write("entitled.toml", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    world.cli("migrate");
}

#[test]
fn credentials_and_database_url_come_from_the_environment() {
    let (world, credentials) = (World::new(), tempfile::tempdir().unwrap());
    fs::write(credentials.path().join("shop.secret"), "the credential").unwrap();
    world.configure("database.url = false");
    let mut command = world.command();
    command.env("CREDENTIALS_DIRECTORY", credentials.path()).env("DATABASE_URL", world.postgres.url());
    let instance = Instance::start(command);
    let status = |secret| {
        instance.signed("shop", secret, &webhook("x", json!({})).to_string()).send().unwrap().status().as_u16()
    };
    assert_eq!((status("the credential"), status(SECRET)), (200, 401));
}

#[test]
fn a_reload_changes_stores_and_secrets_and_a_bad_file_changes_nothing() {
    let world = World::new();
    let instance = world.serve();
    let status = |store, secret| {
        instance.signed(store, secret, &webhook("x", json!({})).to_string()).send().unwrap().status().as_u16()
    };
    world.add_store("other", &Store::start());
    world.write("new.secret", "the new secret");
    world.configure("stores.shop.secret_files = ['new.secret']");
    instance.reload();
    assert_eq!([status("other", SECRET), status("shop", "the new secret"), status("shop", SECRET)], [200, 200, 401]);

    world.configure("stores.other = false\nchecks.lease = 'soon'");
    instance.reload();
    assert_eq!(instance.logged("the old settings keep running").len(), 1);
    assert_eq!(status("other", SECRET), 200);

    world.configure("checks.lease = false");
    instance.reload();
    assert_eq!(status("other", SECRET), 401);
}

#[test]
fn a_stores_proxy_zone_and_answer_shape_are_used() {
    use std::io::{BufRead, BufReader, Write, copy};
    use std::net::{TcpListener, TcpStream};
    let world = World::new();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = "timezone = 'UTC+7'\nanswer = { valid = '/data/ok', expires_at = '/data/ends' }";
    world.configure(&format!("[stores.shop]\nproxy = 'http://{}'\n{settings}", proxy.local_addr().unwrap()));
    world.store.misbehave(|_| {
        Some(actix_web::HttpResponse::Ok().json(json!({"data": {"ok": 1, "ends": "2099-01-01 07:00:00"}})))
    });
    let store = url::Url::parse(&world.store.server.validate_url).unwrap().authority().to_owned();
    let tunnel = std::thread::spawn(move || {
        let (client, server) = (proxy.accept().unwrap().0, TcpStream::connect(&store).unwrap());
        let head =
            Vec::from_iter(BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || copy(&mut from, &mut to));
        copy(&mut &client, &mut &server).ok();
        assert_eq!(head[0], format!("CONNECT {store} HTTP/1.1"));
    });
    let probe = world.json("store probe shop");
    assert_eq!(json!([probe["reading"], probe["expires_at"]]), json!(["valid", "2099-01-01T00:00:00Z"]));
    tunnel.join().unwrap();
}

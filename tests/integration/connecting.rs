//! Every way to reach Postgres.

use crate::support::link::Link;
use crate::support::postgres::{self, Postgres, program};
use crate::support::process::{Running, output};
use crate::support::simulator::Certificates;
use crate::support::world::{ADMIN_TOKEN, World, key, run};
use crate::support::{eventually, free_port};
use serde_json::json;
use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use tempfile::TempDir;

/// A server that takes only TLS over TCP, and a password from every role but `entitled`.
fn world_with_tls(certificate: &str, key: &str) -> (World, TempDir) {
    let files = tempfile::tempdir().unwrap();
    let hba =
        "local all all trust\nhostssl all entitled 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\n";
    let mut settings = "listen_addresses = '127.0.0.1'\nssl = on\npassword_encryption = scram-sha-256\n".to_owned();
    postgres::give_to_server(files.path());
    for (name, text) in [("ssl_cert_file", certificate), ("ssl_key_file", key), ("hba_file", hba)] {
        let path = files.path().join(name);
        fs::write(&path, text).and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o600))).unwrap();
        postgres::give_to_server(&path);
        settings += &format!("{name} = '{}'\n", path.display());
    }
    (World::on(Postgres::start_on(free_port(), &settings)), files)
}

/// `variables` are as in `A=1 B=2`.
#[track_caller]
fn assert_as_psql(world: &World, url: &str, variables: &str, code: i32) {
    let variables = Vec::from_iter(variables.split(' ').filter_map(|pair| pair.split_once('=')));
    world.configure(&format!("database.url = '{url}'"));
    let ours = run(world.command().arg("migrate").envs(variables.clone()), "");
    let mut psql = Command::new(program("psql"));
    psql.current_dir(world.directory.path()).env_clear().envs(variables.clone());
    let theirs = run(psql.args(["-Xw", "-c", "SELECT", url]), "");
    assert_eq!((ours.code, theirs.code == 0), (code, code == 0), "{url} {variables:?}: {}{}", ours.err, theirs.err);
}

#[test]
fn tls_modes_and_variables_work_as_for_psql() {
    let made = Certificates::generate().unwrap();
    let (world, _files) = world_with_tls(&made.certificate, &made.key);
    world.write("right.pem", made.authority);
    world.sql("CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'sesame'");
    for (login, options, variables, code) in [
        ("entitled@127.0.0.1", "sslmode=verify-full&sslrootcert=right.pem", "", 0),
        ("entitled@127.0.0.1", "sslmode=verify-full&sslrootcert=shop.pem", "", 69),
        ("entitled@127.0.0.1", "sslmode=verify-full", "", 69),
        ("entitled@localhost", "sslmode=verify-full&sslrootcert=right.pem", "", 69),
        ("entitled@localhost", "sslmode=verify-ca&sslrootcert=right.pem", "", 0),
        ("entitled@127.0.0.1", "sslmode=require&sslrootcert=shop.pem", "", 69),
        ("entitled@127.0.0.1", "sslmode=require", "", 0),
        ("entitled@127.0.0.1", "sslmode=disable", "", 78),
        ("entitled@127.0.0.1", "", "PGSSLMODE=verify-full", 69),
        ("entitled@localhost", "", "PGSSLMODE=verify-ca PGSSLROOTCERT=right.pem", 0),
        ("entitled@127.0.0.1", "sslmode=require", "PGSSLMODE=verify-full", 0),
        ("guarded@127.0.0.1", "", "PGPASSWORD=sesame", 0),
        ("guarded@127.0.0.1", "", "PGPASSWORD=guess", 78),
        ("guarded:sesame@127.0.0.1", "", "PGPASSWORD=guess", 0),
    ] {
        assert_as_psql(
            &world,
            &format!("postgresql://{login}:{}/postgres?{options}", world.postgres.port),
            variables,
            code,
        );
    }
    let url =
        format!("postgresql://entitled@127.0.0.1:{}/postgres?sslmode=require&sslrootcert=system", world.postgres.port);
    world.configure(&format!("database.url = '{url}'"));
    world.try_cli("migrate", "").failed(69, "certificate");
}

#[test]
fn a_self_signed_certificate_works_unverified_and_is_otherwise_explained() {
    let recipe = "req -new -x509 -days 1 -nodes -subj /CN=localhost -keyout /dev/stdout";
    let pair = output(Command::new("sh").args(["-c", &format!("openssl {recipe} | cat")]));
    let (world, _files) = world_with_tls(&pair, &pair);
    let url = format!("postgresql://entitled@localhost:{}/postgres", world.postgres.port);
    assert_as_psql(&world, &url, "", 0);
    assert_as_psql(&world, &url, "PGSSLMODE=require", 0);
    world.write("self.pem", pair);
    world.configure(&format!("database.url = '{url}?sslmode=verify-full&sslrootcert=self.pem'"));
    world.try_cli("migrate", "").failed(69, "issue one with CA:FALSE");
}

#[test]
fn a_silent_host_and_a_slow_login_work_as_for_psql() {
    let world = World::new();
    let (silent, link) = (TcpListener::bind("127.0.0.1:0").unwrap(), Link::to(&world.postgres));
    let both = link.url.replace('@', &format!("@{},", silent.local_addr().unwrap()));
    assert_as_psql(&world, &format!("{both}&connect_timeout=2"), "", 0);

    world.sql("ALTER SYSTEM SET pre_auth_delay = 4");
    world.sql("SELECT pg_reload_conf()");
    world.await_sql("SHOW pre_auth_delay", "4s");
    assert_as_psql(&world, &format!("{}&connect_timeout=2", link.url), "", 69);
    assert_as_psql(&world, &format!("{}&connect_timeout=15", link.url), "", 0);
}

/// Puts PgBouncer, in transaction mode, between the world and its Postgres.
fn pool(world: &World, settings: &str) -> Running {
    pool_on(world, 6432, settings)
}

fn pool_on(world: &World, port: u16, settings: &str) -> Running {
    let directory = world.postgres.directory();
    let (ini, shown) = (directory.join("pgbouncer.ini"), directory.display());
    fs::write(directory.join("users"), "\"entitled\" \"sesame\"\n").unwrap();
    let settings = format!(
        "[databases]\npostgres = host={shown} user=entitled\n[pgbouncer]\nunix_socket_dir = {shown}\nlisten_port = {port}\n\
         auth_type = md5\nauth_file = {shown}/users\npool_mode = transaction\ndefault_pool_size = 3\n{settings}"
    );
    fs::write(&ini, settings).unwrap();
    let pgbouncer = std::env::var_os("ENTITLED_TEST_PGBOUNCER").unwrap_or("/usr/sbin/pgbouncer".into());
    let pooler = Running(postgres::unprivileged(pgbouncer).arg("--quiet").arg(&ini).spawn().unwrap());
    eventually("PgBouncer listens", || directory.join(format!(".s.PGSQL.{port}")).exists());
    world.configure(&format!(
        "database.url = '{}'",
        world.postgres.url().replace("port=5432", &format!("port={port}&password=sesame"))
    ));
    pooler
}

#[test]
fn a_fleet_works_behind_pgbouncer_in_transaction_mode() {
    let world = World::new();
    let _pooler = pool(&world, "");
    world.configure("checks.loss_alarm = 'off'");
    let fleet = [world.serve_licenses(100), world.serve()];
    for license in 1..=100 {
        world.store.set(&key(license), "revoked");
        fleet[license % 2].notify("license.revoked", json!({"license_id": license}));
    }
    world.await_quiet();
    assert_eq!(fleet[0].get("/v1/changes?limit=1000")["data"].as_array().unwrap().len(), 200);
    assert_eq!(fleet[1].get("/v1/licenses?entitled=true")["data"], json!([]));
    assert!(fleet.iter().all(|instance| !instance.log().contains("ERROR")));
}

/// Abandons reads that wait for a lock, each of which Postgres must be told to cancel.
fn assert_cancels_through(world: &World, mut pooler: Running) {
    let instance = world.serve_licenses(1);
    let _holder = world.postgres.hold("LOCK entitled.audit");
    let waiting = || world.postgres.blocked("%FROM entitled.audit%ORDER BY%DESC%");
    let cancelled = || world.postgres.log().matches("canceling statement due to user request").count();
    for _ in 0..20 {
        let before = cancelled();
        let mut client = TcpStream::connect(&instance.api).unwrap();
        write!(client, "GET /v1/audit HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n").unwrap();
        eventually("it waits", || waiting() > 0);
        drop(client);
        eventually("it is cancelled", || {
            assert_eq!(pooler.0.try_wait().unwrap(), None, "PgBouncer has ended");
            cancelled() > before && waiting() == 0
        });
        instance.get("/v1/licenses");
    }
}

#[test]
fn an_abandoned_read_is_cancelled_through_pgbouncer() {
    let world = World::new();
    assert_cancels_through(&world, pool(&world, ""));
}

#[test]
fn an_abandoned_read_is_cancelled_through_pgbouncer_over_tcp_with_and_without_tls() {
    for mode in ["disable", "require"] {
        let (world, made, port) = (World::new(), Certificates::generate().unwrap(), free_port());
        let directory = world.postgres.directory();
        fs::write(directory.join("pooler.crt"), made.certificate).unwrap();
        fs::write(directory.join("pooler.key"), made.key).unwrap();
        let settings = format!(
            "listen_addr = 127.0.0.1\nclient_tls_sslmode = {mode}\n\
             client_tls_cert_file = {0}/pooler.crt\nclient_tls_key_file = {0}/pooler.key\n",
            directory.display()
        );
        let pooler = pool_on(&world, port, &settings);
        world.configure(&format!(
            "database.url = 'postgres://entitled:sesame@127.0.0.1:{port}/postgres?sslmode={mode}'"
        ));
        assert_cancels_through(&world, pooler);
    }
}

#[test]
fn a_full_pooler_is_an_outage_and_a_wrong_password_a_setting() {
    let world = World::new();
    let _pooler = pool(&world, "max_client_conn = 1\n");
    let url = world.postgres.url().replace("port=5432", "port=6432&password=sesame");
    let occupant = ::postgres::Client::connect(&url, ::postgres::NoTls).unwrap();
    world.try_cli("migrate", "").failed(69, "unavailable");
    occupant.close().unwrap();
    world.configure(&format!("database.url = '{}'", url.replace("sesame", "guess")));
    eventually("the password is refused", || world.try_cli("migrate", "").code == 78);
}

#[test]
fn a_url_reaches_the_server_that_psql_reaches_or_is_refused() {
    let made = Certificates::generate().unwrap();
    let (world, files) = world_with_tls(&made.certificate, &made.key);
    let (port, sockets) = (world.postgres.port, world.postgres.directory().display().to_string());
    for unclear in [
        format!("entitled@127.0.0.1:1/postgres?port={port}"),
        format!("entitled@127.0.0.1:{port}/postgres?host={sockets}"),
        format!("entitled@:{port}/postgres"),
        format!("entitled@/postgres?host=127.0.0.1&host={sockets}&port={port}"),
        format!("entitled@/postgres?host=127.0.0.1&port=1,{port}"),
    ] {
        world.configure(&format!("database.url = 'postgres://{unclear}'"));
        world.try_cli("migrate", "").failed(78, "postgres://a:5432,b:5433/database");
    }
    world.configure("database.url = 'postgres://entitled@127.0.0.1/postgres'");
    run(world.command().arg("migrate").env("PGPORT", port.to_string()), "").failed(78, "PGPORT");

    world.sql("CREATE ROLE \"me@host\" SUPERUSER LOGIN PASSWORD 'sesame'");
    let both = format!("postgres://127.0.0.1:{port},127.0.0.1:{}/postgres?user=me@host", free_port());
    for (variables, code) in [("PGPASSWORD=sesame", 0), ("PGPASSWORD=guess", 78), ("", 78)] {
        assert_as_psql(&world, &both, variables, code);
    }

    // No cipher is left that both sides know.
    fs::write(files.path().join("hba_file"), "local all all trust\nhost all all 127.0.0.1/32 trust\n").unwrap();
    world.sql("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'");
    world.sql("ALTER SYSTEM SET ssl_ciphers = 'ECDHE-RSA-AES128-SHA'");
    world.postgres.crash();
    world.postgres.restart();
    for (mode, code) in [("prefer", 0), ("require", 69)] {
        assert_as_psql(&world, &format!("postgres://entitled@127.0.0.1:{port}/postgres?sslmode={mode}"), "", code);
    }
}

#[test]
fn stricter_tls_is_refused_at_a_reload_and_a_rotated_password_ends_the_daemon() {
    let made = Certificates::generate().unwrap();
    let (world, _files) = world_with_tls(&made.certificate, &made.key);
    world.write("right.pem", made.authority);
    world.sql("CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'sesame'");
    let url = format!("postgres://guarded:sesame@127.0.0.1:{}/postgres", world.postgres.port);
    world.configure(&format!("database.url = '{url}?sslmode=require'"));
    let mut instance = world.serve_licenses(1);
    world.configure(&format!("database.url = '{url}?sslmode=verify-full&sslrootcert=right.pem'"));
    instance.reload();
    assert_eq!(instance.logged("database: changes only at a start").len(), 1);

    world.sql("ALTER ROLE guarded PASSWORD 'rotated'");
    // The connections that are open still work. The first delivery needs a new one.
    assert_eq!(
        instance.deliver("shop", &crate::support::simulator::webhook("license.renewed", json!({"license_id": 1}))),
        500
    );
    assert_eq!(instance.ended().code(), Some(78));
    assert!(instance.log().contains("refuses the login"));
}

//! Every way to reach Postgres.

use crate::support::link::Link;
use crate::support::postgres::{self, Postgres, program};
use crate::support::process::{Running, output};
use crate::support::simulator::Certificates;
use crate::support::world::{World, key, run};
use crate::support::{eventually, free_port};
use serde_json::json;
use std::fs;
use std::net::TcpListener;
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
    let directory = world.postgres.directory();
    let (ini, shown) = (directory.join("pgbouncer.ini"), directory.display());
    fs::write(directory.join("users"), "\"entitled\" \"sesame\"\n").unwrap();
    let settings = format!(
        "[databases]\npostgres = host={shown} user=entitled\n[pgbouncer]\nunix_socket_dir = {shown}\nlisten_port = 6432\n\
         auth_type = md5\nauth_file = {shown}/users\npool_mode = transaction\ndefault_pool_size = 3\n{settings}"
    );
    fs::write(&ini, settings).unwrap();
    let pooler = Running(postgres::unprivileged("/usr/sbin/pgbouncer").arg("--quiet").arg(&ini).spawn().unwrap());
    eventually("PgBouncer listens", || directory.join(".s.PGSQL.6432").exists());
    world.configure(&format!(
        "database.url = '{}'",
        world.postgres.url().replace("port=5432", "port=6432&password=sesame")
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

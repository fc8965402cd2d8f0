//! A database that has gone back in time gives no number out twice, and tells the feed's followers.

use crate::support::eventually;
use crate::support::manual::{Shell, examples};
use crate::support::postgres::{Postgres, program, unprivileged};
use crate::support::process::{Running, output};
use crate::support::world::{Outcome, World, run};
use serde_json::json;
use std::{fs, process::Command};

const HEAD: &str = "SELECT head FROM entitled.change_feed";
const RESTORED: &str = "SELECT count(*) FROM entitled.audit WHERE action = 'restored'";

/// Registers and verifies a license, and returns its id and its change's cursor.
fn go_on(world: &World, license: i64) -> (u64, String) {
    world.import([(license, 0)]);
    let mut instance = world.serve_verified();
    let cursor = instance.get("/v1/changes?after=latest")["next"].as_str().unwrap().to_owned();
    instance.stop();
    (world.sql(&format!("SELECT id FROM entitled.entitlements WHERE license_id = {license}")).parse().unwrap(), cursor)
}

/// `go_back` returns to the moment of `copy`, which it does twice. Returns how often the audit trail then says so.
fn assert_no_follower_misses_a_change<T>(copy: impl FnOnce(&Postgres) -> T, go_back: impl Fn(&Postgres, &T)) -> String {
    let world = World::new();
    let (_, kept) = go_on(&world, 1);
    let copied = copy(&world.postgres);
    let mut lost = vec![go_on(&world, 2)];
    for license in [3, 4] {
        go_back(&world.postgres, &copied);
        let (id, cursor) = go_on(&world, license);
        assert!(lost.iter().all(|(given, _)| *given < id) && id < 1 << 53, "{id} after {lost:?}");

        let instance = world.serve();
        let is_lost = |cursor| {
            world.sql(&examples(include_str!("../../docs/api.md"), "By SQL", "sql")[0].replace(":cursor", cursor))
        };
        for (_, cursor) in &lost {
            assert_eq!(instance.call(&format!("GET /v1/changes?after={cursor}"), json!(null)).1["code"], "cursor_gone");
            assert_eq!(is_lost(cursor), "t");
        }
        assert_eq!(instance.get(&format!("/v1/changes?after={kept}"))["data"][0]["license_id"], license);
        assert_eq!([is_lost(&kept), is_lost(&cursor)], ["f", "f"]);
        lost.push((id, cursor));
    }
    world.sql(RESTORED)
}

fn replace_data(postgres: &Postgres, with: &std::path::Path) {
    postgres.crash();
    fs::remove_dir_all(postgres.directory().join("data")).unwrap();
    output(Command::new("cp").arg("-a").arg(with).arg(postgres.directory().join("data")));
}

#[test]
fn after_a_dump_is_restored() {
    let restored = assert_no_follower_misses_a_change(
        |postgres| output(Command::new(program("pg_dump")).args(["--clean", "--schema=entitled", &postgres.url()])),
        |postgres, dump| {
            run(Command::new(program("psql")).args(["-Xq", "-v", "ON_ERROR_STOP=1", &postgres.url()]), dump)
                .succeeded();
        },
    );
    assert_eq!(restored, "1");
}

#[test]
fn after_a_copy_of_the_directory_is_put_back() {
    assert_no_follower_misses_a_change(
        |postgres| {
            postgres.crash();
            let copy = postgres.directory().join("copy");
            output(Command::new("cp").arg("-a").arg(postgres.directory().join("data")).arg(&copy));
            postgres.restart();
            copy
        },
        |postgres, copy| {
            replace_data(postgres, copy);
            postgres.restart();
        },
    );
}

#[test]
fn after_a_copy_by_template_takes_its_place() {
    let on_template1 = |postgres: &Postgres, commands: [&str; 2]| {
        postgres.disconnect();
        let mut psql = Command::new(program("psql"));
        output(
            psql.arg(postgres.url().replace("/postgres?", "/template1?"))
                .args(commands.map(|sql| format!("--command={sql}"))),
        );
    };
    assert_no_follower_misses_a_change(
        |postgres| on_template1(postgres, ["SELECT", "CREATE DATABASE copy TEMPLATE postgres"]),
        |postgres, ()| {
            on_template1(postgres, ["DROP DATABASE postgres (FORCE)", "CREATE DATABASE postgres TEMPLATE copy"])
        },
    );
}

#[test]
fn after_a_standby_that_lagged_is_promoted() {
    assert_no_follower_misses_a_change(
        |postgres| {
            let standby = postgres.directory().join("standby");
            let options = ["-c", "fast", "--no-sync", "-d", &postgres.url(), "-D"];
            output(unprivileged(program("pg_basebackup")).args(options).arg(&standby));
            fs::write(standby.join("standby.signal"), "").unwrap();
            standby
        },
        |postgres, standby| {
            replace_data(postgres, standby);
            postgres.restart();
            assert_eq!(postgres.query("SELECT pg_promote()"), "t");
        },
    );
}

#[test]
fn a_plain_restart_keeps_every_cursor_and_short_ids_and_needs_no_function_that_a_host_withholds() {
    let world = World::new();
    world.sql(
        "DO $$ BEGIN
        EXECUTE (SELECT string_agg(format('ALTER FUNCTION %s RENAME TO withheld_%s', oid::regprocedure, proname), ';')
                 FROM pg_proc WHERE proname ~ '^pg_.*(wal|control)');
    END $$",
    );
    let cursors = [1, 2, 3].map(|license| {
        let (id, cursor) = go_on(&world, license);
        assert!(id < 100_000, "{id}");
        world.postgres.crash();
        world.postgres.restart();
        cursor
    });
    let instance = world.serve();
    let missed =
        cursors.map(|cursor| instance.get(&format!("/v1/changes?after={cursor}"))["data"].as_array().unwrap().len());
    assert_eq!((missed, world.sql(RESTORED)), ([2, 1, 0], "0".into()));
    instance.get(&format!("/v1/changes?after={}", world.sql(HEAD)));
}

/// The service's role owns the database and is no superuser, as on a hosted Postgres.
fn hosted_world() -> World {
    let world = World::new();
    world
        .sql("CREATE ROLE service LOGIN; ALTER DATABASE postgres OWNER TO service; CREATE ROLE kept; CREATE ROLE gone");
    world.connect_as("service");
    world
}

/// Writes `entitled.dump` into the directory of `to`.
fn back_up(from: &World, to: &World) {
    let options = ["--format=custom", "--schema=entitled", &from.postgres.url(), "--file"];
    output(Command::new(program("pg_dump")).args(options).arg(to.path("entitled.dump")));
}

fn restore_command(world: &World) -> Command {
    let programs = program("pg_restore").with_file_name("");
    let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
    let mut command = world.command();
    command.args(["restore", "entitled.dump"]).env("PATH", path);
    command
}

fn restore(world: &World) -> Outcome {
    run(&mut restore_command(world), "")
}

/// Every object, right and row, but no sequence's position.
fn everything(world: &World) -> String {
    let dump = output(Command::new(program("pg_dump")).arg(world.postgres.url()));
    String::from_iter(dump.split_inclusive('\n').filter(|line| !line.contains("restrict ") && !line.contains("setval")))
}

fn may_read(world: &World, role: &str, table: &str) -> bool {
    world.sql(&format!("SELECT has_table_privilege('{role}', 'entitled.{table}', 'SELECT')")) == "t"
}

#[test]
fn a_backup_of_every_schema_is_restored_by_a_plain_role_with_or_without_a_present_schema() {
    let data = |world: &World| {
        [
            "SELECT id, store, license_id, account, entitled, reason, store_status FROM entitled.entitlements ORDER BY id",
            "SELECT id, license_key FROM entitled.licenses ORDER BY id",
            "SELECT cursor, id, cause, before, after FROM entitled.changes ORDER BY cursor",
            "SELECT id, payload, status FROM entitled.webhook_inbox WHERE source = 'webhook' ORDER BY id",
            "SELECT count(*) FROM entitled.account_history",
        ]
        .map(|sql| world.sql(sql))
    };
    for schema in [Some(1), Some(2), Some(3), None] {
        let (old, world) = (World::new(), hosted_world());
        match schema {
            Some(schema) => old.load_fixture(schema),
            None => drop(old.serve_licenses(3)),
        }
        back_up(&old, &world);
        old.cli("migrate");
        let expected = data(&old);
        assert_ne!(expected[0], "");

        restore(&world).succeeded();
        assert_eq!(data(&world), expected, "{schema:?}, into an empty database");
        world.import([(9001, 0)]);
        let lost_id = world.sql("SELECT max(id) FROM entitled.licenses");
        world.sql(
            "CREATE VIEW public.mine AS SELECT product FROM entitled.entitlements;
             CREATE MATERIALIZED VIEW public.past AS SELECT * FROM entitled.account_history;
             GRANT SELECT ON public.mine TO kept",
        );

        restore(&world).succeeded();
        assert_eq!(data(&world), expected, "{schema:?}, over other data");
        let mine = "REFRESH MATERIALIZED VIEW public.past; SET ROLE kept; SELECT count(*) FROM public.mine; RESET ROLE";
        assert_eq!(world.sql(mine), expected[0].lines().count().to_string());
        world.import([(9002, 0)]);
        let _instance = world.serve();
        world.cli("store resume shop");
        world.await_state(9002, "t|valid");
        assert_eq!(world.sql(&format!("SELECT id > {lost_id} FROM entitled.licenses WHERE license_id = 9002")), "t");
        assert_ne!(world.sql(RESTORED), "0");
    }
}

#[test]
fn the_present_grants_stay_and_the_backups_come_back_only_where_there_are_none() {
    let world = hosted_world();
    world.import([(1, 0)]);
    world.sql("GRANT USAGE ON SCHEMA entitled TO gone, kept; GRANT SELECT ON entitled.licenses TO gone, kept");
    back_up(&world, &world);
    world.sql("DROP OWNED BY gone; DROP ROLE gone");
    world.sql("REVOKE SELECT ON entitled.licenses FROM kept; GRANT SELECT ON entitled.accounts TO kept");
    restore(&world).succeeded();
    assert_eq!([may_read(&world, "kept", "licenses"), may_read(&world, "kept", "accounts")], [false, true]);

    for has_empty_schema in [false, true] {
        world.sql("DROP SCHEMA entitled CASCADE");
        if has_empty_schema {
            world.cli("migrate");
        }
        assert!(restore(&world).succeeded().contains(r#"Left out, because role "gone" does not exist"#));
        assert_eq!(world.sql("SET ROLE kept; SELECT count(*) FROM entitled.licenses; RESET ROLE"), "1");
    }
}

#[test]
fn a_restore_that_fails_leaves_everything_as_it_was() {
    let world = hosted_world();
    let assert_fails = |code, saying| {
        let before = everything(&world);
        restore(&world).failed(code, saying);
        assert!(everything(&world) == before, "{saying}");
    };
    let old = World::new();
    old.sql("CREATE SCHEMA entitled");
    back_up(&old, &world);
    assert_fails(1, "no backup of entitled");
    old.import((1..=500).map(|license| (license, 0)));
    back_up(&old, &world);
    let whole = fs::read(world.path("entitled.dump")).unwrap();
    for part in ["--data-only", "--table=entitled.licenses"] {
        let options = ["--format=custom", part, &old.postgres.url(), "--file"];
        output(Command::new(program("pg_dump")).args(options).arg(world.path("entitled.dump")));
        assert_fails(1, "it must hold the whole schema");
    }

    for has_schema in [false, true] {
        if has_schema {
            world.import([(1, 0)]);
        }
        for damaged in [&whole[..whole.len() - 3000], b"SELECT 1;", b""] {
            world.write("entitled.dump", damaged);
            assert_fails(1, "the backup cannot be read");
        }
    }
    world.write("entitled.dump", &whole);
    for (trouble, code, saying, repair) in [
        (
            "ALTER TABLE entitled.licenses ADD CONSTRAINT few CHECK (id < 400)",
            70,
            "violates check constraint",
            "ALTER TABLE entitled.licenses DROP CONSTRAINT few",
        ),
        (
            "CREATE TABLE public.seats (license bigint REFERENCES entitled.licenses ON DELETE CASCADE)",
            1,
            "the foreign key seats_license_fkey",
            "DROP TABLE public.seats",
        ),
        (
            "REVOKE CREATE ON DATABASE postgres FROM service",
            1,
            "GRANT CREATE ON DATABASE postgres TO service",
            "GRANT CREATE ON DATABASE postgres TO service",
        ),
    ] {
        world.sql(trouble);
        assert_fails(code, saying);
        world.sql(repair);
    }
    let instance = world.serve_verified();
    restore(&world).failed(1, "an instance is running");
    // An instance that was killed has not signed off, and must not be in the way of the next restore.
    drop(instance);
    world.await_sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'service'", "0");
    old.sql("INSERT INTO entitled.migrations VALUES (900, true)");
    back_up(&old, &world);
    assert_fails(1, "from a later release");
}

#[test]
fn a_backend_reads_the_old_data_during_a_restore_and_after_one_that_is_killed() {
    let world = hosted_world();
    world.import([(1, 0)]);
    back_up(&world, &world);
    world.import([(2, 0)]);
    let before = everything(&world);
    // Tables are replaced in the order of their names, so the licenses are done when the restore needs this sequence.
    let holder = world.postgres.hold("ALTER SEQUENCE entitled.webhook_inbox_id_seq CACHE 1");
    let restoring = Running(restore_command(&world).spawn().unwrap());
    eventually("the restore waits", || world.postgres.blocked("%") > 0);
    assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements"), "2");
    drop((restoring, holder));
    world.await_sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'service'", "0");
    assert!(everything(&world) == before);
}

#[test]
fn nothing_that_is_acknowledged_during_a_restore_is_lost() {
    let world = hosted_world();
    world.import([(1, 0)]);
    back_up(&world, &world);
    // This holds the restore after it has found no instance running, and before it has replaced any row.
    let holder = world.postgres.hold("GRANT USAGE ON SCHEMA entitled TO PUBLIC");
    let mut restoring = Running(restore_command(&world).spawn().unwrap());
    eventually("the restore waits", || world.postgres.blocked("%") > 0);

    let instance = world.serve();
    let event = crate::support::simulator::webhook("license.revoked", json!({"license_id": 1}));
    assert_eq!(instance.deliver("shop", &event), 500);
    drop(holder);
    assert!(restoring.0.wait().unwrap().success());
    eventually("the store's retry is taken", || instance.deliver("shop", &event) == 200);
    assert_eq!(world.sql("SELECT count(*) FROM entitled.webhook_inbox WHERE source = 'webhook'"), "1");
}

#[test]
fn a_restore_by_other_means_can_be_recorded() {
    let world = World::new();
    world.try_cli("restore --done-elsewhere", "").failed(1, "restore it first");
    go_on(&world, 1);
    world.cli("restore --done-elsewhere");
    assert!(go_on(&world, 2).0 > 1_000_000);
    assert_eq!(world.sql(RESTORED), "1");
}

#[test]
fn the_manuals_commands_start_the_service_only_after_a_restore_that_worked() {
    let world = hosted_world();
    world.import([(1, 0)]);
    let [back_up, restore] = examples(include_str!("../../docs/deployment.md"), "Back up", "sh")[..2] else { panic!() };
    let shell = Shell::new(&world);
    // This test has no systemd, and its database has another name than the manual's.
    shell.run("systemctl() { echo \"$1\"; }");
    shell.run(&back_up.replace(" entitled)", " \"$DATABASE\")"));
    world.cli("license remove 1");
    assert_eq!(shell.run(restore), "stop\nRestored entitled.dump.\nstart\n");
    assert_eq!(world.sql("SELECT count(*) FROM entitled.entitlements"), "1");
    world.write("entitled.dump", "");
    assert_eq!(shell.run(restore), "stop\n");
}

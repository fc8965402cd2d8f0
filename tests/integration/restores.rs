//! A database that has gone back in time gives no number out twice, and tells the feed's followers.

use crate::support::manual::{Shell, examples};
use crate::support::postgres::{Postgres, program, unprivileged};
use crate::support::process::output;
use crate::support::world::{World, run};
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

#[test]
fn the_manuals_commands_restore_an_older_schema_without_its_roles_under_a_view_of_the_users() {
    let world = World::new();
    world.load_fixture(2);
    world.sql("CREATE ROLE gone; CREATE ROLE kept; GRANT SELECT ON entitled.accounts TO gone, kept");
    let licenses = world.sql("SELECT count(*) FROM entitled.entitlements");
    let [back_up, restore] = examples(include_str!("../../docs/deployment.md"), "Back up", "sh")[..2] else { panic!() };
    // The manual's database is named `entitled`, and this test has no systemd and no other system user.
    world.sql("CREATE DATABASE other");
    world.postgres.disconnect();
    let shell = Shell::new(&world);
    shell.run(&format!("export PGHOST={} PGUSER=entitled", world.postgres.directory().display()));
    shell.run("psql -q other -c 'ALTER DATABASE postgres RENAME TO entitled'; systemctl() { :; }; runuser() { shift 3; \"$@\"; }");
    world.configure(&format!("database.url = '{}'", world.postgres.url().replace("/postgres?", "/entitled?")));
    let sql = |sql: &str| shell.run(&format!("psql -qAt entitled -c \"{sql}\"")).trim().to_owned();

    shell.run(back_up);
    world.cli("migrate");
    sql(
        "DROP OWNED BY gone; DROP ROLE gone; CREATE VIEW public.mine AS SELECT id, product FROM entitled.entitlements; GRANT SELECT ON public.mine TO kept",
    );
    world.cli("license remove 1");
    shell.run(restore);
    assert_eq!(sql("SET ROLE kept; SELECT count(*) FROM public.mine"), licenses);
    assert_eq!(sql("SELECT has_table_privilege('kept', 'entitled.accounts', 'SELECT')"), "t");
}

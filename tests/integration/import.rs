//! Files as people have them, in and out.

use crate::support::eventually_eq;
use crate::support::world::{World, key};
use serde_json::json;

const LICENSES: &str = "SELECT license_key, license_id, subscription_id, account FROM entitled.licenses ORDER BY id";

#[test]
fn every_usual_form_of_a_file_gives_the_same_licenses() {
    let world = World::new();
    world.cli("migrate");
    let clean = "license_key,license_id,subscription_id,account\nKEY-A,1,10,Café\nKEY-B,2,,\n";
    let utf16 =
        Vec::from_iter(format!("\u{feff}{}", clean.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes));
    let forms: [(&str, Vec<u8>); 16] = [
        ("clean", clean.into()),
        ("Excel", format!("\u{feff}sep=;\r\n{};;;\r\n", clean.replace(',', ";").replace('\n', "\r\n")).into()),
        ("Unicode text", utf16),
        ("old Mac", clean.replace('\n', "\r").into()),
        ("titled", "Licenses, as of today\n\n License Key , ID ,Subscription-ID,ACCOUNT\n\nKEY-A , 1.0, 10, \"Café\"\nKEY-B,2\n".into()),
        ("formulas", "key,id,subscription_id,account\n=\"KEY-A\",\"=\"\"1\"\"\",10,Café\nKEY-B,2,,".into()),
        ("a note like rows", "key,id,subscription_id,account,note\nKEY-A,1,10,Café,\"a\nb, c, \"\"d\"\", e, f\"\nKEY-B,2\n".into()),
        ("phpMyAdmin", "\"id\",\"note\",\"license_key\",\"subscription_id\",\"account\"\n\"1\",\"a,\nb\",\"KEY-A\",\"10\",\"Café\"\n\"2\",NULL,\"KEY-B\",NULL,NULL\n".into()),
        ("wp db query, piped", "id\tlicense_key\tsubscription_id\taccount\n1\tKEY-A\t10\tCafé\n2\tKEY-B\t0\t\\N\n".into()),
        ("wp db query, drawn", "+--+--+\n| id | license_key | subscription_id | account |\n+--+--+\n|  1 | KEY-A | 10 | Café |\n|  2 | KEY-B | NULL | NULL |\n+--+--+\n".into()),
        ("mysql", "| id | key | subscription_id | account |\n| 1 | KEY-A | 10 | Café |\n| 2 | KEY-B | | |\n+--+\n2 rows in set (0.00 sec)".into()),
        ("psql", " key | id | subscription_id | account\n--+--\n KEY-A | 1 | 10 | Café\n KEY-B | 2 | |\n(2 rows)\n".into()),
        ("PHP's notices", ("\nNotice: Undefined index in a.php on line 3\n#0 get(1, 'key', 2)\n".repeat(30) + clean).into()),
        ("both ids", "id,license_id,key,subscription_id,account\n7,1,KEY-A,10,Café\n8,2,KEY-B,,\n".into()),
        ("nobody", clean.replace("2,,", "2,,0").into()),
        ("joined, repeated and fenced", format!("```csv\n{clean}{clean}```\n").into()),
    ];
    for (name, file) in forms {
        world.sql("DELETE FROM entitled.licenses");
        let outcome = world.try_cli("license import --store shop -", file);
        assert_eq!(world.sql(LICENSES), "KEY-A|1|10|Café\nKEY-B|2||", "{name}: {}", outcome.err);
    }
}

#[test]
fn a_bad_file_changes_nothing_and_names_each_line_without_its_key() {
    let world = World::new();
    world.try_cli("license import -", "key,id,account\nSECRET-OWNED,1,acme\n").succeeded();
    let refusal = |file: &[u8]| {
        let outcome = world.try_cli("license import -", file);
        assert!(outcome.code == 65 && !outcome.err.contains("SECRET"), "{}", outcome.err);
        Vec::from_iter(outcome.err.lines().skip(1).map(|line| line.trim().split(';').next().unwrap().to_owned()))
    };
    let file = b"Title\r\nlicense_key,license_id,account\r\nSECRET-GOOD,5\r\n\r\nSECRET-A,SECRET-B\r\n,6\r\nSECRET-C,1\r\nSECRET-OWNED,,other\r\nSECRET-D,7,a,b\r\nSECRET-E,8,Caf\xe9\r\n1.2E+15,9\r\n";
    let expected = [
        "line 5: license_id must be the store's id, in plain digits such as 1234",
        "line 6: license_key is empty",
        "line 7: license_id belongs to another key",
        "line 8: account differs from the account that has this key",
        "line 9: the row has more cells than the header",
        "line 10: account is not UTF-8",
        "line 11: license_key has been rounded by a spreadsheet",
    ];
    assert_eq!(refusal(file), expected);
    assert_eq!(
        refusal(b"key,id\nSECRET-A,2\nSECRET-B,2\nsecret-a,3\n"),
        ["line 3: has line 2's license_id, but another key", "line 4: has line 2's key, but other values"]
    );
    assert_eq!(
        refusal(b"key,note\nSECRET-A,\"open\nSECRET-B,x\n"),
        ["line 2: the row has a quote that is never closed"]
    );
    for (file, problem) in [
        ("id,key\n\"2\",\"SECRET", "the row has a quote that is never closed"),
        ("key,note\nSECRET-A,\"open\nSECRET-B,\"x\"\n", "the row has a quote that is never closed"),
        ("key,id,account\nSECRET", "the row is short and ends the file without a line end"),
        ("key,id\n****-****-1111,4\n", "license_key is masked"),
        ("key,id\n\"SECRET-1,SECRET-2\",4\n", "license_key holds several keys"),
        (
            "key,id\n\"SECRET-1, SECRET-2\",4\n",
            "license_key has a space inside, so it holds several keys or other text",
        ),
        ("key,id\n<html>\n", "license_key has < or %, or a character outside ASCII"),
        ("key,account\nSECRET,\"1,23457E+17\"\n", "account has been rounded by a spreadsheet"),
        ("key,id\n'SECRET',4\n", "license_key starts with a quote that is not CSV's"),
        ("key,account\nTotal,12\n", "license_key is the label of a row of totals"),
        ("id,key\nQuery OK\n", "the row ends before the key's column"),
        ("key\taccount\nSECRET\tCORP\\\\bob\n", "account has two backslashes, which is how mysql writes one"),
    ] {
        assert_eq!(refusal(file.as_bytes()), [format!("line 2: {problem}")]);
    }
    for error in ["#N/A", "#DIV/0!", "#NV", "#¡REF!", "#NAME?", "#Н/Д", "#####", "Err:502"] {
        assert_eq!(
            refusal(format!("key,account\nSECRET,{error}\n").as_bytes()),
            ["line 2: account is a spreadsheet's error"]
        );
    }
    assert_eq!(refusal(b"SECRET-A,1\n"), ["line 1: no header names a license_key column"]);
    assert_eq!(
        refusal(("Notice\n".repeat(1000) + "key\nSECRET\n").as_bytes()),
        ["line 1: no header names a license_key column in the first 1000 lines"]
    );
    for empty in ["", "\u{feff}\r\n \r\n"] {
        assert_eq!(refusal(empty.as_bytes()), ["line 1: the file is empty"]);
    }
    assert_eq!(refusal(b"key,ID,id\n"), ["line 1: two columns stand for license_id"]);
    assert_eq!(refusal(format!("key\n\"{}", "SECRET\n".repeat(200_000)).as_bytes()), ["line 2: the row is past 1 MiB"]);
    assert_eq!(world.sql(LICENSES), "SECRET-OWNED|1||acme");
}

#[test]
fn code_is_refused_whole_even_when_bad_rows_are_skipped() {
    let world = World::new();
    for code in [
        "INSERT INTO `t` (`id`, `license_key`) VALUES\n(1, 'AAAA-1111'),\n",
        "INSERT INTO `t` (`id`, `license_key`, `status`) VALUES\n(1, 'AAAA-1111', 'active'),\n",
        "COPY t (id, license_key, status) FROM stdin;\n1\tAAAA-1111\tactive\n",
        "[[\"id\", \"license_key\"],\n[1, \"AAAA-1111\"]]\n",
    ] {
        world.try_cli("license import --skip-conflicts -", format!("-- A dump\n{code}")).failed(65, "line 2: is SQL");
    }
    assert_eq!(world.sql(LICENSES), "");
}

#[test]
fn a_name_that_a_tool_rewrote_is_refused_unless_it_is_marked_as_meant() {
    let world = World::new();
    let rewritten = [
        "4711.0",
        "4,712",
        "4\u{a0}713",
        "４７１４",
        r"o\'neil@example.com",
        "o&#039;neil@example.com",
        "o’neil@example.com",
        "Cafe\u{301}",
    ];
    let file = |mark: &str, names: &[&str]| {
        let rows = names.iter().enumerate().map(|(row, name)| format!("KEY-{row},\"{mark}{name}\",10.0.0.1\n"));
        format!("key,account,client_domain\n{}", String::from_iter(rows))
    };
    let accounts = "SELECT account FROM entitled.licenses ORDER BY license_key";
    let refused = world.try_cli("license import -", file("", &rewritten));
    for line in 2..2 + rewritten.len() {
        refused.failed(65, &format!("line {line}: account has been rewritten by a tool"));
    }
    world.try_cli("license import -", file("'", &rewritten)).succeeded();
    assert_eq!(world.sql(accounts), rewritten.join("\n"));

    let exported = world.cli("license export --with-keys");
    world.sql("DELETE FROM entitled.licenses");
    world.try_cli("license import -", exported).succeeded();
    assert_eq!(world.sql(accounts), rewritten.join("\n"));

    let ordinary = ["4711", "0042", "o'neil@example.com", r"CORP\bob", "Café", "AT&T", "Acme, Inc.", "12-34"];
    world.try_cli("license import --transfer -", file("", &ordinary)).succeeded();
    assert_eq!(world.sql(accounts), ordinary.join("\n"));
}

#[test]
fn an_export_ends_with_the_product_and_leaves_its_json_as_it_is() {
    let world = World::new();
    let entitlements = json!({"plan": "\"Pro\" &amp; more – it’s C:\\"});
    let answer = json!({"valid": true, "product_id": "pro", "entitlements": entitlements});
    world.store.misbehave(move |_| Some(actix_web::HttpResponse::Ok().json(&answer)));
    let _instance = world.serve_licenses(1);
    for command in ["license export", "license export --with-keys"] {
        let exported = world.cli(command);
        let mut csv = csv::Reader::from_reader(exported.as_bytes());
        assert_eq!(csv.headers().unwrap().iter().next_back(), Some("product"));
        let row = csv.records().next().unwrap().unwrap();
        assert_eq!(row.iter().next_back(), Some("pro"));
        assert_eq!(row[12].parse::<serde_json::Value>().unwrap(), entitlements);
    }
    world.try_cli("license import -", world.cli("license export --with-keys")).succeeded();
}

#[test]
fn a_file_may_move_ids_between_its_own_keys() {
    let world = World::new();
    for file in ["id,key\n2,A\n3,B\n", "id,key\n1,A\n2,B\n", "id,key\n2,A\n1,B\n"] {
        world.try_cli("license import --dry-run -", file).succeeded();
        world.try_cli("license import -", file).succeeded();
    }
    world.try_cli("license import -", "id,key\n1,A\n,B\n").failed(65, "line 2: license_id belongs to another key");
    assert_eq!(world.sql(LICENSES), "A|2||\nB|1||");
}

#[test]
fn a_nightly_job_fills_in_ids_creates_nothing_and_names_the_rows_that_it_skips() {
    let world = World::new();
    world.try_cli("license import -", "key,id\nA,\nB,\nC,3\nD,\nE,\n").succeeded();
    assert!(world.cli("status").contains("Webhooks cannot reach 4 licenses"));
    let file = "key,id,subscription_id\nA,1,10\nB,3,\nUNKNOWN,7,\nD,#N/A,\nE,5,\nE,6,\n";
    world.try_cli("license import --update-only -", file).failed(65, "nothing was imported");
    let outcome = world.try_cli("license import --update-only --skip-conflicts -", file);
    assert!(
        ["line 3: license_id", "line 5: license_id", "line 7: has"].iter().all(|named| outcome.err.contains(named)),
        "{}",
        outcome.err
    );
    assert_eq!(outcome.succeeded(), "Imported: 0 new, 1 updated, 0 unchanged.\nNot registered, and left out: 1\n");
    assert_eq!(world.sql(LICENSES), "A|1|10|\nB|||\nC|3||\nD|||\nE|||");
    world.try_cli("license import --skip-conflicts -", "key,id\nB,2\n\"D,4\nE,5\n").failed(65, "never closed");
}

#[test]
fn a_dry_run_and_a_second_import_change_nothing() {
    let world = World::new();
    let import = |flags: &str| {
        world.try_cli(&format!("license import {flags}-"), "key,id,colour\nKEY-A,1,red\nKEY-B,2,\n").succeeded()
    };
    assert_eq!(import("--dry-run "), "Would import: 2 new, 0 updated, 0 unchanged.\nColumns not used: colour\n");
    assert_eq!(world.sql(LICENSES), "");

    import("--override-for 7d ");
    assert_eq!([world.state(1), world.state(2)], ["t|override"; 2]);
    let everything = "SELECT l.xmin::text FROM entitled.licenses l UNION ALL SELECT a.xmin::text FROM entitled.access a UNION ALL SELECT a::text FROM entitled.audit a UNION ALL SELECT c::text FROM entitled.change_log c";
    let before = world.sql(everything);
    assert!(import("--override-for 7d ").starts_with("Imported: 0 new, 0 updated, 2 unchanged."));
    assert_eq!(world.sql(everything), before);
}

#[test]
fn an_export_is_safe_in_a_spreadsheet_and_imports_back_unchanged() {
    let world = World::new();
    let instance = world.serve();
    for (license, account) in
        (1..).zip(["=1+1", "@x", "'quoted", "a,\"b\";c", "\"wrapped\"", "-x", "#REF!", "1E+5", "#1042"])
    {
        let body = json!({"store": "shop", "license_key": format!("+{}", key(license)), "license_id": license, "account": account, "client_domain": account});
        assert_eq!(instance.call("POST /v1/licenses", body).0, 202);
    }
    assert!(!world.cli("license export").contains("ABCDEF"));
    let exported = world.cli("license export --with-keys");
    let cells = csv::Reader::from_reader(exported.as_bytes())
        .into_records()
        .flat_map(|row| Vec::from_iter(row.unwrap().iter().map(str::to_owned)));
    assert_eq!(Vec::from_iter(cells.filter(|cell| cell.starts_with(['=', '+', '-', '@']))), [""; 0]);

    let elsewhere = World::new();
    elsewhere.try_cli("license import -", &exported).succeeded();
    let registered = "SELECT store, license_key, license_id, license_id_confirmed, account, client_domain FROM entitled.licenses ORDER BY id";
    assert_eq!(elsewhere.sql(registered), world.sql(registered));
}

#[test]
fn importing_again_with_an_override_lets_no_denied_license_back_in() {
    let world = World::new();
    world.import([(1, 9), (2, 9)]);
    world.store.set(&key(2), "revoked");
    let _instance = world.serve_verified();
    let file = format!("key\n{}\n{}\n", key(1), key(2));
    assert!(world.try_cli("license import --override-for 7d -", file).succeeded().contains("2 unchanged"));
    assert_eq!([world.state(1), world.state(2)], ["t|valid", "f|denied"]);
}

#[test]
fn a_dry_run_waits_for_no_lock_and_an_import_undoes_no_change_that_overtook_it() {
    let world = World::new();
    world.try_cli("license add --installation-id old", "KEY-A").succeeded();
    let mut other = world.postgres.hold("UPDATE entitled.licenses SET installation_id = 'new'");
    let import = |flags: &str| world.try_cli(&format!("license import {flags}-"), "key,subscription_id\nKEY-A,9\n");
    assert!(import("--dry-run ").succeeded().contains("1 updated"));

    std::thread::scope(|scope| {
        let overtaken = scope.spawn(|| import(""));
        eventually_eq(|| world.postgres.blocked("%"), 1);
        other.batch_execute("COMMIT").unwrap();
        overtaken.join().unwrap().succeeded();
    });
    import("").succeeded();
    assert_eq!(world.sql("SELECT installation_id, subscription_id FROM entitled.licenses"), "new|9");
}

#[test]
fn the_entitlements_column_is_what_the_override_gives_and_nothing_else() {
    let world = World::new();
    let file = "key,account,entitlements\nKEY-A,acme,\"{\"\"sso\"\": true}\"\nKEY-B,globex,\n";
    let given = || world.sql("SELECT account, entitlements FROM entitled.accounts ORDER BY 1");
    let without_override = world.try_cli("license import -", "key,entitlements\nKEY-A,no JSON\n").succeeded();
    assert!(without_override.contains("Columns not used: entitlements"), "{without_override}");

    let import = "license import --override-for 7d -";
    world
        .try_cli(import, format!("{file}KEY-C,initech,sso\n"))
        .failed(65, "line 4: entitlements must be a JSON object");
    world.try_cli(import, file.replace("globex,", "globex,[5]")).succeeded();
    assert_eq!(given(), "acme|[{\"sso\": true}]\nglobex|[[5]]");
}

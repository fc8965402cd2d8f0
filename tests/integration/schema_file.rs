//! Keeps `sql/schema.sql` in step with a migrated database. The statements are generated, and the comments are kept.

use crate::support::manual::assert_up_to_date;
use crate::support::world::World;
use std::collections::HashMap;
use std::mem::take;

const WIDTH: usize = 120;

/// Pairs each line with what a comment above it would describe: a table, or one of that table's columns.
fn with_subjects(text: &str) -> impl Iterator<Item = (&str, (&str, Option<&str>))> {
    text.lines().scan("", |table, line| {
        let opened = line.strip_prefix("CREATE TABLE ");
        *table = opened.unwrap_or(table);
        Some((line, (*table, opened.is_none().then(|| line.split_whitespace().next().unwrap_or_default()))))
    })
}

fn wrapped(line: &str) -> String {
    match line.get(..=WIDTH).and_then(|start| start.rfind(' ')) {
        Some(space) => format!("{}\n{}", &line[..space], wrapped(&format!("       {}", &line[space..]))),
        None => format!("{line}\n"),
    }
}

#[test]
fn the_schema_file_shows_a_migrated_database() {
    let (header, tables) = include_str!("../../sql/schema.sql").split_once("\n\n").unwrap();
    let (mut comments, mut above) = (HashMap::new(), String::new());
    for (line, subject) in with_subjects(tables) {
        if line.trim_start().starts_with("--") {
            above += &format!("{line}\n");
        } else if !above.is_empty() {
            comments.insert(subject, take(&mut above));
        }
    }

    let world = World::new();
    world.cli("migrate");
    let statements = world.sql(include_str!("../fixtures/describe-tables.sql"));
    let lines = with_subjects(statements.trim())
        .map(|(line, subject)| comments.get(&subject).cloned().unwrap_or_default() + &wrapped(line));
    assert_up_to_date("sql/schema.sql", &format!("{header}\n\n{}", String::from_iter(lines)));
}

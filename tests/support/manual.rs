//! Examples taken from the manual's pages, for tests to run as they stand.

use super::postgres::program;
use super::world::{World, run};
use std::{env, path::Path, process::Command};

/// One session in a world's directory: each block sees the variables and functions of those before it.
pub struct Shell<'a>(&'a World);

impl<'a> Shell<'a> {
    pub fn new(world: &'a World) -> Self {
        Self(world)
    }

    #[track_caller]
    pub fn run(&self, commands: &str) -> String {
        let programs = [Path::new(env!("CARGO_BIN_EXE_entitled")), &program("psql")]
            .map(|program| program.parent().unwrap().display().to_string());
        let script = format!(
            "set -aeo pipefail; touch session; source session\n{commands}\n{{ export -p; declare -f; }} > session"
        );
        let mut shell = Command::new("bash");
        shell.args(["-c", &script]).current_dir(self.0.directory.path()).env_clear();
        shell.env("PATH", format!("{}:{}", programs.join(":"), env::var("PATH").unwrap()));
        run(shell.env("DATABASE", self.0.postgres.url()), "").succeeded()
    }

    /// Runs each shell block, after `prepare` has seen it. Returns how many had their output shown, which must be right.
    #[track_caller]
    pub fn follow(&self, page: &str, prepare: impl Fn(&str)) -> usize {
        let (blocks, mut compared) = (blocks(page), 0);
        for (place, (_, commands)) in blocks.iter().enumerate().filter(|(_, (language, _))| *language == "sh") {
            prepare(commands);
            let printed = self.run(commands);
            if let Some(("text", shown)) = blocks.get(place + 1) {
                assert_eq!(printed, *shown, "{commands}");
                compared += 1;
            }
        }
        compared
    }
}

/// The fenced blocks, as their language and text.
pub fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

/// The blocks of one language under one heading.
#[track_caller]
pub fn examples<'a>(page: &'a str, heading: &str, language: &str) -> Vec<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    blocks(section).into_iter().filter(|block| block.0 == language).map(|block| block.1).collect()
}

/// Keeps a generated file in step with the code.
#[track_caller]
pub fn assert_up_to_date(name: &str, generated: &str) {
    let path = format!("{}/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("ENTITLED_REGENERATE").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "{name} is old; run with ENTITLED_REGENERATE=1");
}

//! Measures the built binary beside Postgres alone and a Node peer. `scripts/bench` runs it.

mod chart;
mod measures;
mod plan;
mod report;
mod rig;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/support/mod.rs"]
mod support;

use clap::{Parser, builder::PossibleValuesParser};
use plan::Plan;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;
use std::{fs, panic};

#[derive(Parser)]
#[command(bin_name = "scripts/bench", about = "Measures entitled beside Postgres alone and a Node peer")]
struct Options {
    /// Only prove that the measures work: a debug build, tiny sizes and one short round
    #[arg(long)]
    smoke: bool,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
    /// All of them when none is named
    #[arg(value_name = "MEASURE", value_parser = PossibleValuesParser::new(measures::ALL.map(|(name, _)| name)))]
    measures: Vec<String>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let plan = Plan { smoke: options.smoke || !options.bench };
    let (mut rows, mut broken) = (Vec::new(), Vec::new());
    for (name, measure) in measures::ALL {
        if options.measures.is_empty() || options.measures.iter().any(|wanted| wanted == name) {
            println!("{name}");
            let began = Instant::now();
            // One broken measure must not cost the figures of the others.
            match panic::catch_unwind(|| measure(plan)) {
                Ok(measured) => rows.extend(measured),
                Err(_) => broken.push(name),
            }
            println!("  took {:.0?}", began.elapsed());
        }
    }

    let table = format!("{}\n{}", report::table(&rows), report::conditions(plan));
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench");
    let stem = directory.join(if plan.smoke { "smoke" } else { "results" });
    fs::create_dir_all(&directory).unwrap();
    fs::write(stem.with_extension("md"), &table).unwrap();
    fs::write(stem.with_extension("svg"), chart::svg(&rows)).unwrap();
    println!("\n{table}\nWrote {}.md and .svg", stem.display());
    if broken.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These measures broke, and have no figures: {}", broken.join(", "));
    ExitCode::FAILURE
}

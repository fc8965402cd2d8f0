//! Figures beside their references, as a Markdown table.

use crate::plan::Plan;
use crate::rig::POSTGRES_SETTINGS;
use crate::support::postgres::program;
use crate::support::process;
use std::process::Command;

pub struct Row {
    pub what: String,
    pub figure: f64,
    pub unit: &'static str,
    pub reference: Option<(&'static str, f64)>,
}

impl Row {
    pub fn new(what: impl Into<String>, figure: f64, unit: &'static str) -> Self {
        Self { what: what.into(), figure, unit, reference: None }
    }

    pub fn beside(self, name: &'static str, figure: f64) -> Self {
        Self { reference: Some((name, figure)), ..self }
    }

    pub fn amount(&self, figure: f64) -> String {
        format!("{} {}", number(figure), self.unit)
    }

    fn line(&self) -> String {
        let beside = self
            .reference
            .map(|(name, figure)| format!("{name}: {} | {:.2}×", self.amount(figure), self.figure / figure));
        format!("| {} | {} | {} |\n", self.what, self.amount(self.figure), beside.as_deref().unwrap_or("|"))
    }
}

pub fn table(rows: &[Row]) -> String {
    let head = "| Measure | entitled | Reference | Ratio |\n|---|--:|---|--:|\n";
    head.to_owned() + &String::from_iter(rows.iter().map(Row::line))
}

pub fn conditions(plan: Plan) -> String {
    let version = |command: &mut Command| process::output(command.arg("--version")).trim().to_owned();
    format!(
        "{}\n{} cores of {}, {:.0} GiB, shared with Postgres and the load. Node {}.\n{} over a Unix socket, with `{}`.\n",
        if plan.smoke { "A smoke run: these figures mean nothing." } else { "Medians of three rounds." },
        std::thread::available_parallelism().unwrap(),
        process::field("/proc/cpuinfo", "model name").unwrap_or("an unnamed processor".into()),
        process::mebibytes("/proc/meminfo", "MemTotal").unwrap() / 1024.0,
        version(&mut Command::new("node")),
        version(&mut Command::new(program("postgres"))),
        POSTGRES_SETTINGS.join("`, `"),
    )
}

/// Whole from 100 on, with commas between thousands.
pub fn number(figure: f64) -> String {
    let whole = figure.round() as u64;
    match whole {
        1000.. => format!("{},{:03}", number((whole / 1000) as f64), whole % 1000),
        _ if whole >= 100 || figure.fract() == 0.0 => whole.to_string(),
        10.. => format!("{figure:.1}"),
        _ => format!("{figure:.2}"),
    }
}

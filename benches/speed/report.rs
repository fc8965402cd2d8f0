//! Figures beside their references and targets, as a Markdown table.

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
    /// For the ratio where there is a reference, and otherwise for the figure.
    pub target: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    Under(f64),
}

impl Row {
    pub fn new(what: impl Into<String>, figure: f64, unit: &'static str) -> Self {
        Self { what: what.into(), figure, unit, reference: None, target: None }
    }

    pub fn beside(self, name: &'static str, figure: f64) -> Self {
        Self { reference: Some((name, figure)), ..self }
    }

    pub fn at_least(self, bound: f64) -> Self {
        Self { target: Some(Target::AtLeast(bound)), ..self }
    }

    pub fn under(self, bound: f64) -> Self {
        Self { target: Some(Target::Under(bound)), ..self }
    }

    pub fn amount(&self, figure: f64) -> String {
        format!("{} {}", number(figure), self.unit)
    }

    fn line(&self) -> String {
        let ratio = self.reference.map(|(_, reference)| self.figure / reference);
        let bound = |bound| if ratio.is_some() { format!("{bound}×") } else { self.amount(bound) };
        let judged = ratio.unwrap_or(self.figure);
        let target = self.target.map(|target| match target {
            Target::AtLeast(least) => (format!("at least {}", bound(least)), judged >= least),
            Target::Under(limit) => (format!("under {}", bound(limit)), judged < limit),
        });
        let (target, met) =
            target.map_or_else(Default::default, |(text, met)| (text, if met { "yes" } else { "**no**" }));
        let reference = self.reference.map(|(name, figure)| format!("{name}: {}", self.amount(figure)));
        let ratio = ratio.map(|ratio| format!("{ratio:.2}×"));
        let (reference, ratio) = (reference.unwrap_or_default(), ratio.unwrap_or_default());
        format!("| {} | {} | {reference} | {ratio} | {target} | {met} |\n", self.what, self.amount(self.figure))
    }
}

pub fn table(rows: &[Row]) -> String {
    let head = "| Measure | entitled | Reference | Ratio | Target | Met |\n|---|--:|---|--:|---|---|\n";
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

//! Decides which problems the installation has, and how serious each problem is. `entitled status`, `entitled doctor`,
//! the metrics, the alert rules and the dashboard all rely on this module, so they agree with each other.

mod fleet;
mod store;
mod summary;

pub use fleet::{of_database, of_fleet};
pub use store::{Inbox, of_store, recent_refusal};
pub use summary::access;

use crate::model::{Health, ProblemKind};
use jiff::Timestamp;
use std::cmp::Reverse;
use std::{fmt, time::Duration};

const REJECTIONS_MATTER_FOR: Duration = Duration::from_secs(24 * 3600);

/// Something that needs attention. In JSON, a problem is one string: its cause followed by its remedy.
pub struct Problem {
    pub health: Health,
    pub kind: ProblemKind,
    pub cause: String,
    /// What the operator should do next. If the text ends with a command, a colon comes before the command.
    pub remedy: String,
}

impl Problem {
    /// Returns a sort key that puts the worst problem first.
    pub fn rank(&self) -> (Reverse<Health>, ProblemKind) {
        (Reverse(self.health), self.kind)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.cause, self.remedy)
    }
}

impl serde::Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, health: Health, kind: ProblemKind, cause: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Problem { health, kind, cause: cause.into(), remedy: remedy.into() });
    }

    fn worst_first(mut self) -> Vec<Problem> {
        self.0.sort_by_key(Problem::rank);
        self.0
    }
}

pub fn worst<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> Health {
    problems.into_iter().map(|problem| problem.health).max().unwrap_or(Health::Ok)
}

fn age(at: Timestamp) -> Duration {
    crate::time::between(at, Timestamp::now())
}

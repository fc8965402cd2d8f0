//! Formats times and counts as text for people to read.

use crate::time::between;
use crate::time::duration;
use jiff::Timestamp;

pub fn time(at: Timestamp) -> String {
    at.strftime("%F %TZ").to_string()
}

pub fn ago(at: Option<Timestamp>) -> String {
    at.map_or_else(|| "never".to_owned(), |at| format!("{} ago", duration::display(between(at, Timestamp::now()))))
}

/// Returns the count with the noun in the singular or plural, as in `1 license` or `2 licenses`.
pub fn counted(count: i64, noun: &str) -> String {
    match (count, noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o']))) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}

pub trait Figure {
    /// Formats the number's absolute value with commas between thousands, as in `12,345`.
    fn grouped(&self) -> String;
}

impl Figure for i64 {
    fn grouped(&self) -> String {
        indicatif::HumanCount(self.unsigned_abs()).to_string()
    }
}

//! The small parts that pages share: a state as a badge, a time, a menu, a pager.

use crate::checking::between;
use crate::config::duration;
use crate::model::{Action, AuditEntry, Event, EventStatus, Health, License, Reason, Word};
use crate::operations::stores::StoreReport;
use crate::words::{ago, time};
use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;

/// The words carry the meaning, and the colour only repeats it.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ tone }}">{{ words }}</span>"#)]
pub struct Badge {
    pub tone: &'static str,
    words: String,
}

#[derive(Template)]
#[template(ext = "html", source = r#"<time datetime="{{ exact }}" title="{{ exact }}">{{ words }}</time>"#)]
pub struct Time {
    exact: String,
    words: String,
}

#[derive(Template)]
#[template(path = "menu.html")]
pub struct Menu {
    name: &'static str,
    /// Each value, and whether it is the chosen one.
    options: Vec<(String, bool)>,
}

#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    pub first: Option<String>,
    pub next: Option<String>,
}

impl HtmlSafe for Pager {}
impl HtmlSafe for Badge {}
impl HtmlSafe for Time {}
impl HtmlSafe for Menu {}

pub trait HasBadge {
    fn badge(&self) -> Badge;
}

pub trait Moment {
    fn exact(&self) -> Time;
    /// As in `3m 5s ago` or `in 2d 1h`.
    fn relative(&self) -> Time;
}

impl Badge {
    fn new(tone: &'static str, words: &str) -> Self {
        Self { tone, words: words.replace('_', " ") }
    }
}

impl HasBadge for License {
    fn badge(&self) -> Badge {
        let tone = match self.reason {
            Reason::Valid => "good",
            Reason::Grace => "warn",
            Reason::Override => "info",
            Reason::Unverified => "plain",
            Reason::Denied | Reason::GraceExpired => "bad",
        };
        Badge::new(tone, self.reason.word())
    }
}

impl HasBadge for Event {
    fn badge(&self) -> Badge {
        let tone = match self.status {
            EventStatus::Done => "good",
            EventStatus::Failed => "bad",
            _ if self.attempts > 0 => "warn",
            _ => "plain",
        };
        Badge::new(tone, self.status.word())
    }
}

impl HasBadge for AuditEntry {
    fn badge(&self) -> Badge {
        let tone = match self.action {
            Action::Valid => "good",
            Action::Denied | Action::Failed | Action::GraceEnded => "bad",
            Action::NoVerdict | Action::Retry => "warn",
            Action::Override => "info",
            _ => "plain",
        };
        Badge::new(tone, self.action.word())
    }
}

impl HasBadge for StoreReport {
    fn badge(&self) -> Badge {
        let tone = match self.health {
            Health::Ok => "good",
            Health::Warning => "warn",
            Health::Critical => "bad",
        };
        Badge::new(tone, self.health.word())
    }
}

impl Moment for Timestamp {
    fn exact(&self) -> Time {
        Time { exact: time(*self), words: time(*self) }
    }

    fn relative(&self) -> Time {
        let ahead = between(Self::now(), *self);
        let words = if ahead.as_secs() == 0 { ago(Some(*self)) } else { format!("in {}", duration::display(ahead)) };
        Time { exact: time(*self), words }
    }
}

impl Menu {
    pub fn of_words<W: Word>(name: &'static str, chosen: Option<W>) -> Self {
        Self::new(name, &Vec::from_iter(W::ALL.iter().map(|word| word.word())), chosen.map(W::word))
    }

    pub fn new(name: &'static str, values: &[&str], chosen: Option<&str>) -> Self {
        // A store that is no longer configured can still be filtered by.
        let unlisted = chosen.filter(|chosen| !values.contains(chosen));
        let options = values.iter().copied().chain(unlisted).map(|value| (value.to_owned(), Some(value) == chosen));
        Self { name, options: options.collect() }
    }
}

/// Parts a store's problem from the command that mends it, where it ends with one.
pub fn advice(problem: &str) -> (&str, Option<&str>) {
    let colon = problem.rfind(": entitled ").or_else(|| problem.rfind(": systemctl "));
    colon.map_or((problem, None), |at| (&problem[..=at], Some(&problem[at + 2..])))
}

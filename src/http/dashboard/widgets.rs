//! The small parts that pages share: a state as a badge, a time, a menu, a pager.

use super::wording;
use crate::config::duration;
use crate::model::{Action, AuditEntry, Event, EventStatus, Health, License, Reason, Word};
use crate::time::between;
use crate::words::{ago, time};
use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;

/// The words carry the meaning, and the colour only repeats it.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ tone }}">{{ words|capitalize }}</span>"#)]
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
    label: &'static str,
    /// Each value with its words.
    options: Vec<(String, String)>,
    chosen: String,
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
        Badge::new(tone, wording::reason(self.reason))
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
        Badge::new(tone, wording::status(self.status))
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
        Badge::new(tone, wording::action(self.action))
    }
}

impl HasBadge for Health {
    fn badge(&self) -> Badge {
        match self {
            Self::Ok => Badge::new("good", "healthy"),
            Self::Warning => Badge::new("warn", self.word()),
            Self::Critical => Badge::new("bad", self.word()),
        }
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
    pub fn new<V: ToString>(
        name: &'static str,
        label: &'static str,
        options: impl IntoIterator<Item = (V, impl ToString)>,
        chosen: Option<V>,
    ) -> Self {
        let options = options.into_iter().map(|(value, words)| (value.to_string(), words.to_string()));
        Self {
            name,
            label,
            options: options.collect(),
            chosen: chosen.map(|value| value.to_string()).unwrap_or_default(),
        }
    }

    pub fn of_words<W: Word + ToString>(
        name: &'static str,
        label: &'static str,
        words: fn(W) -> &'static str,
        chosen: Option<W>,
    ) -> Self {
        Self::new(name, label, W::ALL.iter().map(|&word| (word, words(word))), chosen)
    }

    pub fn of_stores(configured: &[&str], chosen: Option<&str>) -> Self {
        // One that is no longer configured can still be filtered by.
        let unlisted = chosen.filter(|chosen| !configured.contains(chosen));
        Self::new("store", "Store", configured.iter().copied().chain(unlisted).map(|store| (store, store)), chosen)
    }
}

/// Parts a problem from the command that mends it, where it ends with one.
pub fn advice(problem: &str) -> (&str, Option<&str>) {
    let colon = problem.rfind(": entitled ").or_else(|| problem.rfind(": systemctl "));
    colon.map_or((problem, None), |at| (&problem[..=at], Some(&problem[at + 2..])))
}

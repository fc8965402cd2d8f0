//! The small parts that pages share: a state as a badge, a time, a menu, a pager.

use super::wording;
use crate::duration;
use crate::model::{Action, AuditEntry, Event, EventStatus, Health, License, ProblemKind, Reason, StoreStatus, Word};
use crate::operations::health::Problem;
use crate::time::between;
use crate::words::{Figure, ago, counted, time};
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
    pub previous: Option<String>,
    pub next: Option<String>,
}

/// A store's licenses, or all stores', by their reason. Each count leads to its list.
#[derive(Template)]
#[template(path = "tiles.html")]
pub struct Tiles(Vec<Tile>);

struct Tile {
    reason: Reason,
    count: i64,
    link: String,
}

impl Tiles {
    pub fn new(store: Option<&str>, count: impl Fn(Reason) -> i64) -> Self {
        use Reason::*;
        let link = |reason: Reason| {
            super::address(
                "/licenses",
                store.map(|store| ("store", store)).into_iter().chain([("reason", reason.word())]),
            )
        };
        Self(
            [Valid, Grace, Override, Denied, GraceExpired, Unverified]
                .map(|reason| Tile { reason, count: count(reason), link: link(reason) })
                .into(),
        )
    }
}

impl Tile {
    fn tone_and_remark(&self) -> (&'static str, &'static str) {
        let (tone, remark) = match self.reason {
            Reason::Valid => ("", "Have access"),
            Reason::Grace => ("warn", "Have access for now"),
            Reason::Override => ("warn", "Have access by an override"),
            Reason::Denied => ("", "Locked out by the store"),
            Reason::GraceExpired => ("bad", "Locked out, never denied"),
            Reason::Unverified => ("", "New, and not in yet"),
        };
        (if self.count > 0 { tone } else { "" }, remark)
    }
}

/// As in `1,200` or `Over 10,000`.
pub fn total(count: i64, most_counted: i64) -> String {
    if count > most_counted { format!("Over {}", most_counted.grouped()) } else { count.grouped() }
}

impl HtmlSafe for Tiles {}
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

/// Parts a remedy from its command, where it ends with one.
pub fn advice(remedy: &str) -> (&str, Option<&str>) {
    let colon = [": entitled ", ": systemctl ", ": products = "].into_iter().find_map(|command| remedy.rfind(command));
    colon.map_or((remedy, None), |at| (&remedy[..=at], Some(&remedy[at + 2..])))
}

/// The words and the address of a page on which a store's problem can be dealt with.
pub fn next_page(problem: &Problem, status: &StoreStatus) -> Option<(String, String)> {
    let store = ("store", status.store.as_str());
    let licenses = |words: &str, filter| Some((words.to_owned(), super::address("/licenses", [store, filter])));
    match (problem.kind, &status.loss_alarm) {
        (ProblemKind::LossAlarm, Some(losses)) => licenses(
            &format!("See the {}", counted(losses.licenses, "license")),
            ("denied_since", &losses.since.to_string()),
        ),
        (ProblemKind::GraceEnded, _) => licenses("See them, and let them in", ("reason", "grace_expired")),
        (ProblemKind::GraceEnding, _) => licenses("See all whose answer is overdue", ("reason", "grace")),
        (ProblemKind::LossesOverridden | ProblemKind::OverridesEnding, _) => {
            licenses("See all who are let in, and check them again", ("reason", "override"))
        }
        (ProblemKind::Stale, _) => licenses("See which", ("stale", "true")),
        (ProblemKind::EventsFailed, _) => Some((
            "See the failed events".into(),
            super::address("/events", [store, ("status", "failed"), ("source", "")]),
        )),
        (ProblemKind::Paused | ProblemKind::StoreDown, _) => {
            Some(("See the store".into(), format!("/stores/{}", status.store)))
        }
        _ => None,
    }
}

//! The small HTML components that several pages share: status badges, drop-down menus, paging links and tiles with
//! counts.

use super::wording;
use crate::model::{Action, AuditEntry, Event, EventStatus, Health, License, Reason, Word};
use crate::time::words::Figure;
use askama::{Template, filters::HtmlSafe};

/// A coloured label that shows a status, such as "Has access". The text alone gives the status, so that a reader need
/// not tell colours apart.
#[derive(Template)]
#[template(ext = "html", source = r#"<span class="badge {{ tone }}">{{ words|capitalize }}</span>"#)]
pub struct Badge {
    pub tone: &'static str,
    words: String,
}

#[derive(Template)]
#[template(path = "menu.html")]
pub struct Menu {
    name: &'static str,
    label: &'static str,
    /// Each option's value and label.
    options: Vec<(String, String)>,
    chosen: String,
}

#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    pub previous: Option<String>,
    pub next: Option<String>,
}

/// A row of tiles, one for each `Reason`. A tile shows how many licenses have that reason, at one store or at all
/// stores, and links to the list of those licenses.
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
            Reason::Valid => ("", "The store says yes"),
            Reason::Grace => ("warn", "The store's answer is overdue"),
            Reason::Override => ("warn", "Given by hand"),
            Reason::Denied => ("", "Expired, cancelled or unknown"),
            Reason::GraceExpired => ("bad", "It never said no"),
            Reason::Unverified => ("", "Waiting for a first answer"),
        };
        (if self.count > 0 { tone } else { "" }, remark)
    }
}

/// Formats a total, as in `1,200 events`. If `count` exceeds `most_counted`, the result gives that limit instead, as in
/// `over 10,000 events`.
pub fn total(count: i64, most_counted: i64, noun: &str) -> String {
    if count > most_counted {
        format!("over {}", wording::many(most_counted, noun))
    } else {
        wording::many(count, noun)
    }
}

impl HtmlSafe for Tiles {}
impl HtmlSafe for Pager {}
impl HtmlSafe for Badge {}
impl HtmlSafe for Menu {}

pub trait HasBadge {
    fn badge(&self) -> Badge;
}

impl Badge {
    pub fn new(tone: &'static str, words: &str) -> Self {
        Self { tone, words: words.replace('_', " ") }
    }
}

impl HasBadge for License {
    fn badge(&self) -> Badge {
        let tone = match self.reason {
            Reason::Valid => "good",
            Reason::Grace => "warn",
            Reason::Override => "info",
            Reason::Unverified | Reason::Denied | Reason::GraceExpired => "bad",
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
        // A store that is no longer configured may still have data, and the URL's filter may name it. Add that store to
        // the menu, so that the menu can show it as selected.
        let unlisted = chosen.filter(|chosen| !configured.contains(chosen));
        Self::new("store", "Store", configured.iter().copied().chain(unlisted).map(|store| (store, store)), chosen)
    }
}

//! Writes the log entries that can recur, and limits their rate. Each `Topic` may write a fixed number of entries a
//! minute about each store. Further entries in that minute are replaced by one summary. The topics that an operator
//! should watch have a fixed journald `MESSAGE_ID`, and `systemd/entitled.catalog` explains each of those ids.

use crate::model::{OurLicenseId, StoreLicenseId};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use tracing::Level;
use uuid::Uuid;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    EventFailed,
    StoreDown,
    StoreBack,
    DenialsUnconfirmed,
    GraceEnding,
    GraceEnded,
    DatabaseLost,
    DatabaseBack,
    BacklogTooOld,
    SignaturesRejected,
    EventIdReused,
    ReloadFailed,
    AttemptFailed,
    DeliveryRefused,
    EventUnmapped,
    LicenseChanged,
    RequestFailed,
    WorkFailed,
    ChoreFailed,
    StoreDistrusted,
    StoreThrottled,
    OutOfFiles,
    LossAlarm,
    LossAlarmEnded,
    Action,
}

impl Topic {
    fn priority_and_id(self) -> (Level, Option<&'static str>) {
        match self {
            Self::EventFailed => (Level::ERROR, Some("3f205c60c4f24660831cd71585f9e39e")),
            Self::StoreDown => (Level::ERROR, Some("ad9049522c0c46609537b0a9c2c5a925")),
            Self::StoreBack => (Level::INFO, Some("81684cc8f348471487dbdc98a0f8ef6f")),
            Self::DenialsUnconfirmed => (Level::ERROR, Some("3c4519953ee948e0b92aa183bb68c562")),
            Self::GraceEnding => (Level::ERROR, Some("4321d591eae245dca38632bd791bd71c")),
            Self::GraceEnded => (Level::ERROR, Some("08f96b5dab444ea5bbcbac30b71ff04b")),
            Self::DatabaseLost => (Level::ERROR, Some("13a7730278f34c4c838fa03f8b84c5f3")),
            Self::DatabaseBack => (Level::INFO, Some("f374bdfea4024cdf8edcd728b8ec7f34")),
            Self::BacklogTooOld => (Level::ERROR, Some("df0f7774999a488ca33ced0981a26624")),
            Self::SignaturesRejected => (Level::WARN, Some("2f041d6f933d40618b814754b8c3f406")),
            Self::EventIdReused => (Level::WARN, Some("27115d9b45f94526b95cff26fab6bf57")),
            Self::ReloadFailed => (Level::ERROR, Some("9d7d76c60c6e4d8daf0534dfeae2cd81")),
            Self::LossAlarm => (Level::ERROR, Some("6b1c0f5e2a7d4e39b8a4c95d17e3f260")),
            Self::AttemptFailed | Self::DeliveryRefused | Self::RequestFailed | Self::StoreDistrusted => {
                (Level::WARN, None)
            }
            Self::EventUnmapped | Self::LicenseChanged | Self::LossAlarmEnded | Self::StoreThrottled | Self::Action => {
                (Level::INFO, None)
            }
            Self::WorkFailed | Self::ChoreFailed | Self::OutOfFiles => (Level::ERROR, None),
        }
    }

    /// Returns how many entries of this topic about one store are written per `WINDOW`. Further entries are only
    /// counted.
    fn allowance(self) -> u64 {
        match self {
            Self::SignaturesRejected
            | Self::DeliveryRefused
            | Self::RequestFailed
            | Self::WorkFailed
            | Self::OutOfFiles => 1,
            Self::StoreDown | Self::StoreBack | Self::DatabaseLost | Self::DatabaseBack | Self::ReloadFailed => 30,
            Self::Action => 600,
            _ => 10,
        }
    }

    pub fn say(self, about: About, message: impl Display) {
        let mut windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self, about.store.map(str::to_owned));
        let window = windows.entry(key).or_insert_with(|| Window { opened: Instant::now(), entries: 0, example: None });
        window.entries += 1;
        if window.entries <= self.allowance() {
            drop(windows);
            self.write(&about, None, &message);
        } else if window.example.is_none() {
            window.example = Some(message.to_string());
        }
    }

    fn write(self, about: &About, repeats: Option<u64>, message: &dyn Display) {
        let (level, message_id) = self.priority_and_id();
        let About { store, event_id, license, license_id, cause, attempt, actor } = *about;
        let (license, license_id) = (license.map(|id| id.0), license_id.map(|id| id.0));
        let event_id = event_id.map(tracing::field::display);
        let message = message.to_string().replace(char::is_control, " ");
        macro_rules! entry {
            ($level:expr) => {
                tracing::event!(
                    $level,
                    message_id,
                    store,
                    event_id,
                    license,
                    license_id,
                    cause,
                    attempt,
                    actor,
                    repeats,
                    "{message}"
                )
            };
        }
        match level {
            Level::ERROR => entry!(Level::ERROR),
            Level::WARN => entry!(Level::WARN),
            _ => entry!(Level::INFO),
        }
    }
}

/// Says what a log entry is about. Each field that is set is written as a structured field of the entry.
#[derive(Clone, Copy, Default)]
pub struct About<'a> {
    pub store: Option<&'a str>,
    pub event_id: Option<Uuid>,
    pub license: Option<OurLicenseId>,
    pub license_id: Option<StoreLicenseId>,
    pub cause: Option<&'a str>,
    pub attempt: Option<i32>,
    pub actor: Option<&'a str>,
}

impl<'a> About<'a> {
    pub fn store(store: &'a str) -> Self {
        Self { store: Some(store), ..Self::default() }
    }

    pub fn because(self, cause: &'a str) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

struct Window {
    opened: Instant,
    entries: u64,
    example: Option<String>,
}

static WINDOWS: Mutex<BTreeMap<(Topic, Option<String>), Window>> = Mutex::new(BTreeMap::new());

/// Ends each rate-limiting `Window` that is at least a minute old. If entries were suppressed during the window, one
/// summary is logged in their place. With `all`, younger windows are ended too, so that no summary is lost when the
/// process exits.
pub fn summarise_floods(all: bool) {
    let mut windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner);
    for ((topic, store), window) in windows.extract_if(.., |_, window| all || window.opened.elapsed() >= WINDOW) {
        if let Some(example) = window.example {
            let repeats = window.entries - topic.allowance();
            let about = About { store: store.as_deref(), ..About::default() };
            topic.write(&about, Some(repeats), &format_args!("{repeats} more within a minute, such as: {example}"));
        }
    }
}

//! Renders the list of current problems, and describes each problem by its effect on customers. A problem's technical
//! cause and remedy are written for engineers, so only admins see those.

use super::address;
use super::session::Session;
use super::times::AsProse;
use super::wording::many;
use crate::model::{Power, ProblemKind, Reason, StoreStatus};
use crate::operations::health::Problem;
use crate::time::words::{Figure, time};
use askama::{Template, filters::HtmlSafe};

#[derive(Template)]
#[template(path = "problems.html")]
pub struct ProblemList<'a> {
    /// The id of the store whose problems are listed, or empty if the problems belong to no store. The template puts
    /// this id into its HTML `id` attributes, so that they stay unique when a page has several lists.
    place: &'a str,
    lines: Vec<Line>,
    for_engineers: &'a [Problem],
}

#[derive(PartialEq)]
struct Line {
    meaning: String,
    /// The text and the address of a link to the page on which the problem can be dealt with.
    link: Option<(String, String)>,
}

impl HtmlSafe for ProblemList<'_> {}

impl<'a> ProblemList<'a> {
    pub fn new(session: &Session, problems: &'a [Problem], store: Option<&'a StoreStatus>) -> Self {
        let mut lines = Vec::new();
        for problem in problems {
            let meaning = store.and_then(|store| meaning_at(problem.kind, store));
            let line = Line {
                meaning: meaning.unwrap_or_else(|| general_meaning(problem).to_owned()),
                link: store.and_then(|store| next_page(problem.kind, store)),
            };
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
        let for_engineers = if session.may(Power::Administer) { problems } else { &[] };
        Self { place: store.map_or("", |store| &store.store), lines, for_engineers }
    }
}

/// Returns a sentence that says what a problem means for customers, with counts or times from the store's status.
/// Returns `None` if this kind of problem has no such sentence, and the caller then uses `general_meaning`.
fn meaning_at(kind: ProblemKind, store: &StoreStatus) -> Option<String> {
    let access_lasts = || {
        let first_end = store.access_until.into_iter().chain(store.first_grace_ends_at).min();
        first_end.map_or(String::new(), |at| format!(" Those with access keep it until {} at least.", time(at)))
    };
    Some(match kind {
        ProblemKind::LossAlarm => {
            let losses = store.loss_alarm.as_ref()?;
            let (customers, since) = (many(losses.count, "customer"), time(losses.since));
            format!("Alarm: {customers} have lost access since {since}. The store may be wrong.")
        }
        ProblemKind::GraceEnded => {
            format!("{} lost access only because the store is silent.", many(store.grace_expired, "license"))
        }
        ProblemKind::GraceEnding => {
            format!("{} will lose access within a day, unless the store answers.", many(store.grace_ending, "license"))
        }
        ProblemKind::LossesOverridden | ProblemKind::OverridesEnding => format!(
            "The store says no to {} with temporary access. The first loses access on {}.",
            many(store.losses_overridden, "customer"),
            time(store.losses_overridden_until?)
        ),
        ProblemKind::StoreDown => {
            format!("The store has been down since {}.{}", time(store.down_since?), access_lasts())
        }
        ProblemKind::DenialsUnconfirmed => {
            format!("The store finds no license at all, so it is taken to be broken.{}", access_lasts())
        }
        ProblemKind::Paused => format!("Checks are paused, so new keys have to wait.{}", access_lasts()),
        ProblemKind::Stale => format!(
            "The store's answer is overdue for {}, of which {} still have access, unconfirmed.",
            many(store.stale, "license"),
            store.count(Reason::Grace).grouped()
        ),
        ProblemKind::EventsFailed => {
            format!(
                "{} failed, and the store has not answered about them since.",
                many(store.failed_unresolved, "event")
            )
        }
        _ => return None,
    })
}

fn general_meaning(problem: &Problem) -> &'static str {
    use ProblemKind::*;
    match problem.kind {
        Database | Unserved | FeedStopped => "Changes in the store do not reach customers at the moment.",
        DeliveriesRefused | DeliveriesRejected | WebhooksMissed => {
            "Some webhooks did not get through, so a change in the store may show late. Check now finds it at once."
        }
        Throttled | Backlog => "Checks are slower than usual.",
        NeverValid => "The store has said no to every license.",
        Distrusted => "The store has contradicted itself, so “unknown key” takes nobody's access for now.",
        _ => "A setting needs an admin's attention.",
    }
}

fn next_page(kind: ProblemKind, status: &StoreStatus) -> Option<(String, String)> {
    let store = ("store", status.store.as_str());
    let licenses = |words: &str, filter| Some((words.to_owned(), address("/licenses", [store, filter])));
    match (kind, &status.loss_alarm) {
        (ProblemKind::LossAlarm, Some(losses)) => licenses(
            &format!("See their {}", many(losses.licenses, "license")),
            ("denied_since", &losses.since.to_string()),
        ),
        (ProblemKind::GraceEnded, _) => licenses("See them", ("reason", "grace_expired")),
        (ProblemKind::GraceEnding, _) => licenses("See all that are unconfirmed", ("reason", "grace")),
        (ProblemKind::LossesOverridden | ProblemKind::OverridesEnding, _) => {
            licenses("See all with temporary access", ("reason", "override"))
        }
        (ProblemKind::Stale, _) => licenses("See them", ("stale", "true")),
        (ProblemKind::EventsFailed, _) => {
            Some(("See the failed events".into(), address("/events", [store, ("status", "failed"), ("source", "")])))
        }
        _ => None,
    }
}

/// Splits the text of a problem's remedy into the advice and the command or setting at its end, if there is any.
fn advice(remedy: &str) -> (&str, Option<&str>) {
    let colon = [": entitled ", ": systemctl ", ": products = "].into_iter().find_map(|command| remedy.rfind(command));
    colon.map_or((remedy, None), |at| (&remedy[..=at], Some(&remedy[at + 2..])))
}

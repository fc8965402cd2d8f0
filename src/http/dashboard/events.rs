//! Finding, reading and retrying events.

use super::input::{Action, Filter};
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager};
use super::{PAGE_SIZE, PageReply};
use crate::http::State;
use crate::model::{AuditEntry, Event, EventFilter, EventStatus, License, Outcome, Source};
use crate::operations::Page;
use crate::operations::events::{EventStory, RetrySelection};
use crate::words::counted;
use actix_web::web;
use askama::Template;

#[derive(Template)]
#[template(path = "events.html")]
struct EventList<'a> {
    session: &'a Session,
    filter: Filter<EventFilter>,
    menus: [Menu; 3],
    any_failed: bool,
    pager: Pager,
    page: Page<Event>,
}

#[derive(Template)]
#[template(path = "event.html")]
struct EventPage<'a> {
    session: &'a Session,
    event: Event,
    licenses: Vec<License>,
    timeline: Vec<AuditEntry>,
}

pub async fn list(state: web::Data<State>, session: Session, filter: Filter<EventFilter>) -> PageReply {
    let (operations, given) = (state.operations(), &filter.given);
    let page = operations.list_events(&EventFilter { limit: given.limit.or(Some(PAGE_SIZE)), ..given.clone() }).await?;
    let pager = filter.pager(given.after, page.next.as_deref());
    let menus = [
        Menu::new("store", &operations.config.store_ids(), given.store.as_deref()),
        Menu::of_words("status", given.status),
        Menu::of_words("source", given.source),
    ];
    let any_failed = page.data.iter().any(|event| event.status == EventStatus::Failed);
    session.show(&EventList { session: &session, filter, menus, any_failed, pager, page })
}

pub async fn show(state: web::Data<State>, session: Session, id: web::Path<String>) -> PageReply {
    let EventStory { event, licenses, timeline } = state.operations().event_story(&id, None).await?;
    session.show(&EventPage { session: &session, event, licenses, timeline })
}

pub async fn retry_one(state: web::Data<State>, Action(form): Action, id: web::Path<String>) -> PageReply {
    let operations = state.operations();
    let event = operations.event(&id, None).await?;
    let retried = operations.retry_events(Some(&id), &RetrySelection::default()).await? > 0;
    state.wake(Some(&event.store));
    let notice =
        if retried { "Queued the event again." } else { "Nothing was queued: it is running, or is a finished sweep." };
    form.session.confirm(&format!("/events/{}", event.id), notice)
}

pub async fn retry_failed(state: web::Data<State>, Action(form): Action) -> PageReply {
    let operations = state.operations();
    let store = Some(form.fields.get("store").to_owned()).filter(|store| !store.is_empty());
    let count = operations.retry_events(None, &RetrySelection { store, ..RetrySelection::default() }).await?;
    operations.config.store_ids().into_iter().for_each(|store| state.wake(Some(store)));
    form.session.confirm("/events", &format!("Queued {} again.", counted(count, "failed event")))
}

impl EventPage<'_> {
    /// Laid out, unless it has a number that only Postgres can hold.
    fn payload(&self) -> String {
        let text = self.event.payload.to_string();
        text.parse::<serde_json::Value>().map_or(text, |tree| format!("{tree:#}"))
    }

    fn explanation(&self) -> &'static str {
        match (self.event.status, self.event.outcome) {
            (EventStatus::Failed, _) => "Every attempt ended without a verdict. Mend the cause, then retry it.",
            (EventStatus::Processing, _) => "The store is being asked now.",
            (EventStatus::Pending, _) if self.event.attempts > 0 => {
                "Its last attempt gave no verdict. It will be tried again."
            }
            (EventStatus::Pending, _) => "Waiting for its turn to ask the store.",
            (_, Some(Outcome::Unmapped)) => "It names no registered license, so there was nothing to check.",
            (_, Some(Outcome::Removed)) => "Its license was removed, so there was nothing to check.",
            (_, Some(Outcome::Coalesced)) => {
                "A check that began after it arrived gave the verdict, so it needed no call."
            }
            _ => "The store was asked, and gave a verdict.",
        }
    }
}

//! Finding, reading and retrying events.

use super::filter::Filter;
use super::form::Form;
use super::session::Session;
use super::widgets::{HasBadge, Menu, Moment, Pager, total};
use super::{PAGE_SIZE, PageReply, redirect, wording};
use crate::http::State;
use crate::model::{AuditEntry, Delay, Event, EventFilter, EventStatus, License, Outcome, Power, Source};
use crate::operations::events::{EventStory, RetrySelection};
use crate::operations::{Operations, Refusal};
use crate::words::{counted, time};
use actix_web::web;
use askama::Template;

const MOST_COUNTED: i64 = 10_000;
/// Their ids travel in the form, so that it retries those and no others.
const MOST_RETRIED: i64 = 500;

#[derive(Template)]
#[template(path = "events.html")]
struct EventList<'a> {
    session: &'a Session,
    filter: Filter<EventFilter>,
    menus: [Menu; 3],
    total: String,
    failed: Vec<String>,
    more_failed: bool,
    delays: Vec<Delay>,
    pager: Pager,
    events: Vec<Event>,
}

#[derive(Template)]
#[template(path = "event.html")]
struct EventPage<'a> {
    session: &'a Session,
    event: Event,
    delays: Vec<Delay>,
    licenses: Vec<License>,
    timeline: Vec<AuditEntry>,
}

pub async fn list(operations: Operations, session: Session, filter: Filter<EventFilter>) -> PageReply {
    let mut given = EventFilter { limit: filter.given.limit.or(Some(PAGE_SIZE)), ..filter.given.clone() };
    if !filter.names("source") && given.license.is_none() {
        given.source = Some(Source::Webhook);
    }
    let page = operations.list_events(&given).await?;
    let (mut failed, mut more_failed) = (Vec::new(), false);
    if session.may(Power::Administer) && given.status.is_none_or(|status| status == EventStatus::Failed) {
        let only_failed =
            EventFilter { status: Some(EventStatus::Failed), after: None, limit: Some(MOST_RETRIED), ..given.clone() };
        let found = operations.list_events(&only_failed).await?;
        (failed, more_failed) = (found.data.iter().map(|event| event.id.to_string()).collect(), found.next.is_some());
    }
    let ids = page.data.iter().map(|event| event.id).collect();
    let mut delays = operations.db.delays(Vec::new(), ids).await.map_err(Refusal::from)?;
    delays.retain(|delay| delay.paused_at.or(delay.probe_at).is_some() || !delay.served);
    let place = operations.place_of_events(&given, MOST_COUNTED + 1).await?;
    session.show(&EventList {
        session: &session,
        menus: [
            Menu::of_stores(&operations.config.store_ids(), given.store.as_deref()),
            Menu::of_words("status", "Status", wording::status, given.status),
            Menu::of_words("source", "Kind", wording::source, given.source),
        ],
        total: total(place.total, MOST_COUNTED),
        pager: filter.pager(given.after, place.previous, page.next.as_deref()),
        events: page.data,
        filter,
        failed,
        more_failed,
        delays,
    })
}

pub async fn show(operations: Operations, session: Session, id: web::Path<String>) -> PageReply {
    let EventStory { event, licenses, timeline } = operations.event_story(&id, None).await?;
    let delays = operations.db.delays(Vec::new(), vec![event.id]).await.map_err(Refusal::from)?;
    session.show(&EventPage { session: &session, event, delays, licenses, timeline })
}

pub async fn retry_one(state: web::Data<State>, form: Form, id: web::Path<String>) -> PageReply {
    let Event { id, store, status, .. } = form.operations.event(&id, None).await?;
    // Someone else's retry may have finished it.
    if status != EventStatus::Done {
        let selection = RetrySelection {
            status: Some(status).filter(|&status| status == EventStatus::Failed),
            ..RetrySelection::default()
        };
        form.once(|operations| async move {
            Ok(operations.retry_events(Some(&id.to_string()), &selection).await?.to_string())
        })
        .await?;
        state.wake(Some(&store));
    }
    Ok(redirect(&format!("/events/{id}")).finish())
}

pub async fn retry_failed(state: web::Data<State>, form: Form, filter: Filter<EventFilter>) -> PageReply {
    let ids = Vec::from_iter(form.fields.get("events").split(' ').flat_map(str::parse));
    let notice = form.once(|operations| async move {
        let (shown, count) = (ids.len() as i64, operations.retry_failed(ids).await?);
        operations.config.store_ids().into_iter().for_each(|store| state.wake(Some(store)));
        let rest = if count < shown { format!(" {} had been retried already.", shown - count) } else { String::new() };
        Ok(format!("You retried {} at {}.{rest}", counted(count, "failed event"), time(jiff::Timestamp::now())))
    });
    form.session.confirm(&format!("/events{}", filter.query()), &notice.await?)
}

impl EventPage<'_> {
    /// Laid out, unless it has a number that only Postgres can hold.
    fn payload(&self) -> String {
        let text = self.event.payload.to_string();
        text.parse::<serde_json::Value>().map_or(text, |tree| format!("{tree:#}"))
    }

    fn is_made_up_for(&self) -> bool {
        self.event.status == EventStatus::Failed
            && self.licenses.iter().all(|license| license.is_answered(Some(self.event.created_at)))
    }

    fn explanation(&self) -> String {
        match (self.event.status, self.event.outcome) {
            (EventStatus::Failed, _) if self.is_made_up_for() => {
                "It failed, but the store has answered since. Nothing is left to do.".into()
            }
            (EventStatus::Failed, _) => {
                "No attempt got an answer from the store. Mend the cause, then retry it.".into()
            }
            (_, Some(Outcome::Checked | Outcome::Coalesced))
                if self.licenses.is_empty() && self.event.target().is_some() =>
            {
                "It was checked, and its license has been removed since.".into()
            }
            (_, Some(outcome)) => format!("{}.", wording::outcome(outcome)),
            (EventStatus::Processing, _) => "The store is being asked now.".into(),
            _ => self.delays.first().map_or("Waiting in the queue.".into(), wording::delay),
        }
    }
}

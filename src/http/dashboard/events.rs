//! The dashboard's list of events, the page of a single event, and the buttons that retry failed events.

use super::filter::Filter;
use super::form::Form;
use super::session::Session;
use super::times::{AsProse, Moment};
use super::widgets::{HasBadge, Menu, Pager, total};
use super::{PAGE_SIZE, PageReply, wording};
use crate::http::State;
use crate::model::{AuditEntry, Delay, Event, EventFilter, EventStatus, License, OurEventId, Outcome, Power, Source};
use crate::operations::events::{EventStory, RetrySelection};
use crate::operations::{Operations, Refusal};
use actix_web::web;
use askama::Template;

/// The page counts at most this many events. A larger total is shown as "over" this number.
const MOST_COUNTED: i64 = 10_000;

#[derive(Template)]
#[template(path = "events.html")]
struct EventList<'a> {
    session: &'a Session,
    filter: Filter<EventFilter>,
    menus: [Menu; 3],
    total: String,
    /// What the button that retries failed events needs: a count such as "3 failed events", and the id of the newest
    /// failed event in the list. Events with a higher id arrived after the page was shown, so the button does not retry
    /// them. If the user is not an admin or no listed event has failed, this field is `None` and the button is hidden.
    failed: Option<(String, OurEventId)>,
    /// The licenses that the listed events name by our id. `target` uses them to say whose license an event checks.
    licenses: Vec<License>,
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

/// Returns the URL's filter with this page's defaults filled in. By default the page lists only webhooks. That default
/// does not apply if the URL has a `source` parameter (even an empty one) or selects a `license`.
fn listed(filter: &Filter<EventFilter>) -> EventFilter {
    let mut given = EventFilter { limit: filter.given.limit.or(Some(PAGE_SIZE)), ..filter.given.clone() };
    if !filter.names("source") && given.license.is_none() {
        given.source = Some(Source::Webhook);
    }
    given
}

pub async fn list(operations: Operations, session: Session, filter: Filter<EventFilter>) -> PageReply {
    let given = listed(&filter);
    let page = operations.list_events(&given).await?;
    let mut failed = None;
    if session.may(Power::Administer) && given.status.is_none_or(|status| status == EventStatus::Failed) {
        let only_failed =
            EventFilter { status: Some(EventStatus::Failed), after: None, limit: Some(1), ..given.clone() };
        if let Some(newest) = operations.list_events(&only_failed).await?.data.pop() {
            let count = operations.place_of_events(&only_failed, MOST_COUNTED + 1).await?.total;
            failed = Some((total(count, MOST_COUNTED, "failed event"), newest.id));
        }
    }
    let checked = page.data.iter().filter_map(|event| event.license).collect();
    let licenses = operations.db.licenses_by_id(checked).await.map_err(Refusal::from)?.rows;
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
        total: total(
            place.total,
            MOST_COUNTED,
            if given.source == Some(Source::Webhook) { "webhook" } else { "event" },
        ),
        pager: filter.pager(given.after, place.previous, page.next.as_deref()),
        events: page.data,
        filter,
        failed,
        licenses,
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
    let notice = form.once(|operations| async move {
        let only_failed = Some(status).filter(|&status| status == EventStatus::Failed);
        let selection = RetrySelection { status: only_failed, ..RetrySelection::default() };
        if status == EventStatus::Done || operations.retry_events(Some(&id.to_string()), &selection).await? == 0 {
            return Ok("It had been retried already.".to_owned());
        }
        state.wake(Some(&store));
        Ok("You retried it. This page shows what comes of that.".to_owned())
    });
    form.session.report(&format!("/events/{id}"), &notice.await?)
}

pub async fn retry_failed(state: web::Data<State>, form: Form, filter: Filter<EventFilter>) -> PageReply {
    let newest: i64 = form.fields.get("newest").parse().unwrap_or(0);
    let shown = EventFilter { after: Some(OurEventId(newest.saturating_add(1))), ..listed(&filter) };
    let notice = form.once(|operations| async move {
        let count = operations.retry_failed(&shown).await?;
        operations.config.store_ids().into_iter().for_each(|store| state.wake(Some(store)));
        Ok(format!("You retried {}.", wording::many(count, "failed event")))
    });
    form.session.report(&format!("/events{}", filter.query()), &notice.await?)
}

impl EventList<'_> {
    fn target(&self, event: &Event) -> Option<String> {
        let checked = self.licenses.iter().find(|license| Some(license.id) == event.license);
        wording::target(event).or(checked.map(|license| license.account.clone().unwrap_or(wording::license(license))))
    }
}

impl EventPage<'_> {
    /// Returns the payload as indented JSON. A payload with a number too large for `serde_json` is returned as it is
    /// stored.
    fn payload(&self) -> String {
        let text = self.event.payload.to_string();
        text.parse::<serde_json::Value>().map_or(text, |tree| format!("{tree:#}"))
    }

    /// Returns whether the event has failed but needs no retry. That is so if each of the event's licenses has been
    /// removed, or has a verdict that is newer than the event.
    fn is_made_up_for(&self) -> bool {
        self.event.status == EventStatus::Failed
            && self.licenses.iter().all(|license| license.is_answered(Some(self.event.created_at)))
    }

    fn explanation(&self) -> String {
        match (self.event.status, self.event.outcome) {
            (EventStatus::Failed, _) if self.licenses.is_empty() => {
                "It failed without an answer from the store. No license here belongs to it any more, so nothing is \
                 left to do."
                    .into()
            }
            (EventStatus::Failed, _) if self.is_made_up_for() => {
                "It failed, but the store has answered since. Nothing is left to do.".into()
            }
            (EventStatus::Failed, _) => {
                "No attempt got an answer from the store. An admin can retry it once the cause is mended.".into()
            }
            (_, Some(Outcome::Checked | Outcome::Coalesced))
                if self.licenses.is_empty() && self.event.target().is_some() =>
            {
                "It was checked, and its license has been removed since.".into()
            }
            (_, Some(outcome)) => format!("{}.", wording::outcome(outcome)),
            (EventStatus::Processing, _) => "The store is being asked now.".into(),
            _ => wording::delays(&self.delays).unwrap_or("Waiting in the queue.".into()),
        }
    }
}

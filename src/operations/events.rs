//! Lists, finds and retries the events in the inbox.

use super::{MAX_PAGE, Operations, Page, Refusal, Result, STORY_LENGTH, invalid, moment, page_size};
use crate::db::{events::Scope, pages::Place};
use crate::model::{Action, AuditEntry, Code, Event, EventFilter, EventStatus, License};
use crate::time::words::counted;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const NO_SUCH_EVENT: Refusal =
    Refusal::Missing(Code::EventNotFound, "no such event is in the inbox; it never came, or has been pruned");

#[derive(Serialize, ToSchema)]
pub struct EventStory {
    #[serde(flatten)]
    pub event: Event,
    /// The licenses that the event is about, as they are now. At most 200 are listed.
    pub licenses: Vec<License>,
    /// The event's newest 200 audit entries, listed oldest first. For each of the event's licenses, the list also has
    /// the latest verdict that the audit trail recorded after the event was created and before it was done.
    pub timeline: Vec<AuditEntry>,
}

#[derive(Default, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct RetrySelection {
    /// Only this store's events
    #[arg(long)]
    pub store: Option<String>,
    /// Only events with this status: failed, pending or done [default: failed, unless one event is named]
    #[arg(long)]
    pub status: Option<EventStatus>,
    /// Only events created at or after this time: an age like 2h, a date, or an RFC 3339 time
    #[arg(long)]
    pub since: Option<String>,
    /// Only events created before this time
    #[arg(long)]
    pub until: Option<String>,
    /// Count the events and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Operations {
    pub async fn list_events(&self, filter: &EventFilter) -> Result<Page<Event>> {
        self.known_store(filter.store.as_deref()).await?;
        let size = page_size(filter.limit)?;
        let events = self.db.list_events(filter, &period(&filter.since, &filter.until)?, size + 1).await?;
        Ok(Page::new(events, size, |event| event.id))
    }

    /// Returns what a pager needs: how many events match `filter`, and the cursor of the previous page. Counting stops
    /// at `most` events.
    pub async fn place_of_events(&self, filter: &EventFilter, most: i64) -> Result<Place> {
        Ok(self
            .db
            .place_of_events(filter, &period(&filter.since, &filter.until)?, page_size(filter.limit)?, most)
            .await?)
    }

    /// Finds the event that `name` identifies. `name` is either our number for the event, or the UUID that the store
    /// sent as `event_id`.
    pub async fn event(&self, name: &str, store: Option<&str>) -> Result<Event> {
        self.known_store(store).await?;
        let scope =
            Scope { ids: name.parse().ok().map(|id| vec![id]), event_id: name.parse().ok(), ..Scope::default() };
        if scope.ids.is_none() && scope.event_id.is_none() {
            return Err(invalid("id", "must be an event's number or its UUID"));
        }
        let filter = EventFilter { store: store.map(str::to_owned), ..EventFilter::default() };
        let mut found = self.db.list_events(&filter, &scope, 2).await?.rows;
        if found.len() > 1 {
            return Err(invalid("id", "is an event of several stores; name the store, or use the event's number"));
        }
        found.pop().ok_or(NO_SUCH_EVENT)
    }

    pub async fn event_story(&self, name: &str, store: Option<&str>) -> Result<EventStory> {
        let event = self.event(name, store).await?;
        let licenses = self.db.event_licenses(event.id, STORY_LENGTH).await?;
        Ok(EventStory { timeline: self.db.event_timeline(event.id, STORY_LENGTH).await?, licenses, event })
    }

    /// Gives events a fresh set of attempts and queues them to run now. If `one` is given, only the event with that
    /// number or UUID is retried. Otherwise `selection` chooses the events. Events that are being processed, and
    /// background checks that are done, are never retried. Returns the number of events.
    pub async fn retry_events(&self, one: Option<&str>, selection: &RetrySelection) -> Result<i64> {
        let (store, status) = (selection.store.as_deref(), selection.status);
        self.known_store(store).await?;
        if status == Some(EventStatus::Processing) {
            return Err(invalid("status", "must be one of failed, pending, done"));
        }
        let mut scope = period(&selection.since, &selection.until)?;
        if let Some(name) = one {
            scope.ids = Some(vec![self.event(name, store).await?.id]);
        }
        let status = status.or(one.is_none().then_some(EventStatus::Failed));
        self.retry(store, status, &scope, selection.dry_run).await
    }

    /// Retries, once each, the failed events that match `filter`. If `filter.after` is set, only events older than that
    /// cursor are retried. Returns the number of events retried.
    pub async fn retry_failed(&self, filter: &EventFilter) -> Result<i64> {
        let status = Some(EventStatus::Failed);
        let (mut filter, mut count) = (EventFilter { status, limit: Some(MAX_PAGE), ..filter.clone() }, 0);
        loop {
            let page = self.list_events(&filter).await?;
            let ids = Vec::from_iter(page.data.iter().map(|event| event.id));
            filter.after = ids.last().copied();
            count += self
                .retry(filter.store.as_deref(), status, &Scope { ids: Some(ids), ..Scope::default() }, false)
                .await?;
            if page.next.is_none() {
                return Ok(count);
            }
        }
    }

    async fn retry(
        &self,
        store: Option<&str>,
        status: Option<EventStatus>,
        scope: &Scope,
        dry_run: bool,
    ) -> Result<i64> {
        let count = self.db.retry_events(store, status, scope, dry_run).await?;
        if !dry_run && count > 0 {
            self.tell(Action::RetryRequested, store, None, counted(count, "event"));
        }
        Ok(count)
    }
}

fn period(since: &Option<String>, until: &Option<String>) -> Result<Scope> {
    let read = |field, text: &Option<String>| moment(field, text.as_deref());
    Ok(Scope { since: read("since", since)?, until: read("until", until)?, ..Scope::default() })
}

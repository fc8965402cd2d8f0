use super::input::{Body, DryRun, Query};
use super::{Count, JsonReply};
use crate::model::{Event, EventFilter};
use crate::operations::Operations;
use crate::operations::Page;
use crate::operations::events::{EventStory, RetrySelection};
use actix_web::web;

/// List events, newest first
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", params(EventFilter), responses(
    (status = 200, description = "One page of events", body = Page<Event>),
))]
pub async fn list(operations: Operations, Query(filter): Query<EventFilter>) -> JsonReply<Page<Event>> {
    Ok(web::Json(operations.list_events(&filter).await?))
}

/// Read an event with its licenses and its timeline, by its `id` or its `event_id`
#[utoipa::path(get, path = "/v1/events/{id}", operation_id = "read_event", params(("id" = String, Path)), responses(
    (status = 200, description = "The event, its licenses and its timeline", body = EventStory),
))]
pub async fn read(operations: Operations, id: web::Path<String>) -> JsonReply<EventStory> {
    Ok(web::Json(operations.event_story(&id, None).await?))
}

/// Retry an event
///
/// A finished background check, such as a sweep, is not retried, and gives a count of 0.
#[utoipa::path(post, path = "/v1/events/{id}/retry", operation_id = "retry_event", params(("id" = String, Path)), responses(
    (status = 200, description = "A count of 1, or of 0 if the event is being checked right now or is a finished background check", body = Count),
))]
pub async fn retry_one(operations: Operations, id: web::Path<String>) -> JsonReply<Count> {
    Ok(web::Json(Count { count: operations.retry_events(Some(&id), &RetrySelection::default()).await? }))
}

/// Retry many events
///
/// Events in progress and finished background checks are skipped.
#[utoipa::path(post, path = "/v1/events/retry", operation_id = "retry_events", params(DryRun), request_body = RetrySelection, responses(
    (status = 200, description = "The number of events that will be tried again", body = Count),
))]
pub async fn retry_many(
    operations: Operations,
    Query(options): Query<DryRun>,
    Body(given): Body<RetrySelection>,
) -> JsonReply<Count> {
    let selection = RetrySelection { dry_run: given.dry_run || options.dry_run, ..given };
    Ok(web::Json(Count { count: operations.retry_events(None, &selection).await? }))
}

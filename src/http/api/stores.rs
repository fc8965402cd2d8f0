use super::input::{DryRun, Query};
use super::{Count, JsonReply, Problem};
use crate::http::State;
use crate::model::{OurLicenseId, StoreData};
use crate::operations::Operations;
use crate::operations::Page;
use crate::operations::licenses::StoreCheck;
use crate::operations::{probe::Probe, stores::StoreReport};
use actix_web::{HttpResponse, web};
use serde::Deserialize;
use utoipa::IntoParams;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ProbeOptions {
    /// The license to ask about, given by its `id` in entitled, not by the store's `license_id`. The default is a valid
    /// license, or else any license, or else a made-up key.
    license: Option<OurLicenseId>,
}

/// List stores with their health
#[utoipa::path(get, path = "/v1/stores", operation_id = "list_stores", responses(
    (status = 200, description = "Every store, in one page", body = Page<StoreReport>),
))]
pub async fn list(operations: Operations) -> JsonReply<Page<StoreReport>> {
    Ok(web::Json(Page { data: operations.status().await?.stores, next: None }))
}

/// Pause a store's checks on every instance; its webhooks are still accepted
#[utoipa::path(post, path = "/v1/stores/{store}/pause", operation_id = "pause_store", params(("store" = String, Path)), responses(
    (status = 204, description = "Paused"),
))]
pub async fn pause(operations: Operations, store: web::Path<String>) -> Result<HttpResponse, Problem> {
    operations.pause(&store, "").await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Resume a store's checks after a pause; if the store is down, it is probed at once
#[utoipa::path(post, path = "/v1/stores/{store}/resume", operation_id = "resume_store", params(("store" = String, Path)), responses(
    (status = 204, description = "Resumed"),
))]
pub async fn resume(
    state: web::Data<State>,
    operations: Operations,
    store: web::Path<String>,
) -> Result<HttpResponse, Problem> {
    operations.resume(&store).await?;
    state.wake(Some(&store));
    Ok(HttpResponse::NoContent().finish())
}

/// Check many of a store's licenses, by default those that are stale or due
#[utoipa::path(post, path = "/v1/stores/{store}/check", operation_id = "check_store", params(("store" = String, Path), StoreCheck), responses(
    (status = 200, description = "The number of licenses whose checks were queued", body = Count),
))]
pub async fn check(
    state: web::Data<State>,
    operations: Operations,
    store: web::Path<String>,
    Query(which): Query<StoreCheck>,
) -> JsonReply<Count> {
    let count = operations.check_store(&store, &which).await?;
    state.wake(Some(&store));
    Ok(web::Json(Count { count }))
}

/// End a store's alarm that many customers have lost access, by confirming that those losses are correct
#[utoipa::path(post, path = "/v1/stores/{store}/acknowledge", operation_id = "acknowledge_losses", params(("store" = String, Path)), responses(
    (status = 200, description = "The number of customers that the alarm counted, or 0 if there was no alarm", body = Count),
))]
pub async fn acknowledge(operations: Operations, store: web::Path<String>) -> JsonReply<Count> {
    Ok(web::Json(Count { count: operations.acknowledge(&store).await? }))
}

/// Call a store once, and show its answer and how entitled interpreted that answer
#[utoipa::path(post, path = "/v1/stores/{store}/probe", operation_id = "probe_store", params(("store" = String, Path), ProbeOptions), responses(
    (status = 200, description = "The answer and its reading. A verdict is not stored. An answer that shows the store to work ends its outage", body = Probe),
))]
pub async fn probe(
    operations: Operations,
    store: web::Path<String>,
    Query(options): Query<ProbeOptions>,
) -> JsonReply<Probe> {
    Ok(web::Json(operations.probe(&store, options.license).await?))
}

/// Delete the data of a store that is no longer configured
#[utoipa::path(delete, path = "/v1/stores/{store}", operation_id = "remove_store", params(("store" = String, Path), DryRun), responses(
    (status = 200, description = "How much data the store had", body = StoreData),
))]
pub async fn remove(
    operations: Operations,
    store: web::Path<String>,
    Query(options): Query<DryRun>,
) -> JsonReply<StoreData> {
    Ok(web::Json(operations.remove_store(&store, options.dry_run).await?))
}

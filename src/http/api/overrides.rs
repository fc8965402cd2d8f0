use super::input::{Body, DryRun, Id, Query};
use super::{Count, JsonReply};
use crate::http::State;
use crate::model::{License, Reason, Selection};
use crate::operations::Operations;
use crate::operations::{moment, overrides::grant};
use actix_web::web;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// How long the override lasts, such as `7d`; at most `366d`.
    pub r#for: String,
    /// The reason for the override, which is kept in the audit trail.
    #[schema(min_length = 1, max_length = 1000)]
    pub note: String,
    /// The entitlements that the override gives. Only an admin may set this field. Without it, the first of these rules
    /// that fits a license decides. A license that already has an override keeps that override's entitlements. A valid
    /// license normally keeps what the store gives it. If you override a whole account, a license gets what it had when
    /// the account last had access. Any other license gets what it last had.
    pub entitlements: Option<Value>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OverrideSelection {
    store: String,
    /// Select the licenses that have this `reason` now.
    reason: Option<Reason>,
    /// Select the licenses of customers who have lost their access, or all their entitlements, since this time. Give a
    /// date, or a duration such as `2h` for two hours ago. A customer is not selected if the store has given back what
    /// was lost. Customers who lost access because their grace ran out are not selected. Licenses that have an override
    /// are selected only if `reason` is `override`.
    denied_since: Option<String>,
    /// Select the licenses for which the store last gave this status, such as `expired`.
    store_status: Option<String>,
    r#for: String,
    #[schema(min_length = 1, max_length = 1000)]
    note: String,
    entitlements: Option<Value>,
    /// Count the licenses and change nothing.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OfStore {
    store: String,
    /// End only the overrides that have this note.
    note: Option<String>,
    /// End only the overrides of licenses for which the store last gave this status.
    store_status: Option<String>,
    /// Count the licenses and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Give a license access for a while, whatever the store says
#[utoipa::path(put, path = "/v1/licenses/{id}/override", operation_id = "set_override", params(("id" = i64, Path)), request_body = Override, responses(
    (status = 200, description = "The license", body = License),
))]
pub async fn set_one(
    state: web::Data<State>,
    operations: Operations,
    Id(id): Id,
    Body(given): Body<Override>,
) -> JsonReply<License> {
    let grant = grant(&given.r#for, &given.note, given.entitlements.as_ref())?;
    operations.set_override(&Selection { id: Some(id), ..Selection::default() }, &grant).await?;
    state.wake(None);
    Ok(web::Json(operations.license(id).await?))
}

/// End a license's override
#[utoipa::path(delete, path = "/v1/licenses/{id}/override", operation_id = "clear_override", params(("id" = i64, Path)), responses(
    (status = 200, description = "The license", body = License),
))]
pub async fn clear_one(state: web::Data<State>, operations: Operations, Id(id): Id) -> JsonReply<License> {
    operations.clear_override(&Selection { id: Some(id), ..Selection::default() }).await?;
    state.wake(None);
    Ok(web::Json(operations.license(id).await?))
}

/// Override a store's licenses that have a given reason or store status, or that lost access recently
///
/// A license is skipped if its present override would outlast the new one. Without `entitlements`, the new override
/// normally ends early, as soon as the store calls the license valid.
#[utoipa::path(post, path = "/v1/overrides", operation_id = "set_overrides", params(DryRun), request_body = OverrideSelection, responses(
    (status = 200, description = "The number of licenses that were selected for an override", body = Count),
))]
pub async fn set_many(
    state: web::Data<State>,
    operations: Operations,
    Query(options): Query<DryRun>,
    Body(given): Body<OverrideSelection>,
) -> JsonReply<Count> {
    let selection = Selection {
        store: Some(&given.store),
        reason: given.reason,
        denied_since: moment("denied_since", given.denied_since.as_deref())?,
        store_status: given.store_status.as_deref().map(str::trim),
        dry_run: given.dry_run || options.dry_run,
        ..Selection::default()
    };
    let grant = grant(&given.r#for, &given.note, given.entitlements.as_ref())?;
    let count = operations.set_override(&selection, &grant).await?;
    state.wake(None);
    Ok(web::Json(Count { count }))
}

/// End a store's overrides
#[utoipa::path(delete, path = "/v1/overrides", operation_id = "clear_overrides", params(OfStore), responses(
    (status = 200, description = "The number of overrides that were ended", body = Count),
))]
pub async fn clear_many(
    state: web::Data<State>,
    operations: Operations,
    Query(given): Query<OfStore>,
) -> JsonReply<Count> {
    let (store, note) = (Some(&*given.store), given.note.as_deref());
    let store_status = given.store_status.as_deref().map(str::trim);
    let selection = Selection { store, note, store_status, dry_run: given.dry_run, ..Selection::default() };
    let count = operations.clear_override(&selection).await?;
    state.wake(None);
    Ok(web::Json(Count { count }))
}

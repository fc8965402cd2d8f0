use super::input::{self, Body, Id, Query};
use super::{JsonReply, Problem, verdict_status};
use crate::http::State;
use crate::model::{License, LicenseFilter};
use crate::operations::Operations;
use crate::operations::licenses::{HowToCheck, LicensePage, NO_SUCH_LICENSE};
use crate::operations::registration::Registration;
use actix_web::{HttpResponse, web};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RegisterOptions {
    /// How long to wait for the store's verdict, up to `60s`. The default is `30s` if the body sets `activate`, and
    /// otherwise no wait.
    wait: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CheckOptions {
    /// How long to wait for the store's verdict, up to `60s`.
    wait: Option<String>,
    /// Believe a bare denial, such as "unknown key", at once, without first probing whether the store works. The check
    /// is made even while the store is marked down. Only an admin may set this.
    #[serde(default)]
    force: bool,
    /// Activate the key if the store's answer shows that the key may need activating. Only an admin may set this.
    #[serde(default)]
    activate: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Lookup {
    store: String,
    #[schema(min_length = 1, max_length = 255)]
    license_key: String,
}

/// Register or update a license
///
/// A valid license may need no new check, for example if nothing changes and the request does not wait. The status is
/// then 200 at once. The status is 202 if a check was queued and has given no verdict yet.
#[utoipa::path(post, path = "/v1/licenses", operation_id = "register_license", params(RegisterOptions), request_body = Registration, responses(
    (status = 200, description = "The license, after its check or if it needed none", body = License),
    (status = 202, description = "The license as it is now, before its check", body = License),
))]
pub async fn register(
    state: web::Data<State>,
    operations: Operations,
    Query(options): Query<RegisterOptions>,
    Body(given): Body<Registration>,
) -> Result<HttpResponse, Problem> {
    let wait = input::wait(options.wait.as_deref().or(given.activate.then_some("30s")))?;
    let mut wait_limit = state.wait_limit(wait);
    let awaited = operations.register(&given, !wait.is_zero()).await?;
    state.wake(Some(given.store.trim()));
    let (license, answered) = operations.await_verdict(awaited, &mut wait_limit).await?;
    Ok(verdict_status(answered).json(license))
}

/// Ask the store about a license now
#[utoipa::path(post, path = "/v1/licenses/{id}/check", operation_id = "check_license", params(("id" = i64, Path), CheckOptions), responses(
    (status = 200, description = "The license, with the store's verdict", body = License),
    (status = 202, description = "The license as it is now, before its check", body = License),
))]
pub async fn check(
    state: web::Data<State>,
    operations: Operations,
    Id(id): Id,
    Query(options): Query<CheckOptions>,
) -> Result<HttpResponse, Problem> {
    let wait = input::wait(options.wait.as_deref())?;
    let awaited = operations.check(id, HowToCheck { force: options.force, activate: options.activate }).await?;
    state.wake(Some(&operations.license(id).await?.store));
    let (license, answered) = operations.await_verdict(awaited, &mut state.wait_limit(wait)).await?;
    Ok(verdict_status(answered).json(license))
}

/// Read a license
#[utoipa::path(get, path = "/v1/licenses/{id}", operation_id = "read_license", params(("id" = i64, Path)), responses(
    (status = 200, description = "The license", body = License),
))]
pub async fn read(operations: Operations, Id(id): Id) -> JsonReply<License> {
    Ok(web::Json(operations.license(id).await?))
}

/// List licenses, oldest first
#[utoipa::path(get, path = "/v1/licenses", operation_id = "list_licenses", params(LicenseFilter), responses(
    (status = 200, description = "One page of licenses", body = LicensePage),
))]
pub async fn list(operations: Operations, Query(filter): Query<LicenseFilter>) -> JsonReply<LicensePage> {
    Ok(web::Json(operations.list_licenses(&filter).await?))
}

/// Read a license by its key
#[utoipa::path(post, path = "/v1/licenses/lookup", operation_id = "look_up_license", request_body = Lookup, responses(
    (status = 200, description = "The license", body = License),
))]
pub async fn lookup(operations: Operations, Body(given): Body<Lookup>) -> JsonReply<License> {
    let mut found = operations.licenses_with_key(Some(&given.store), &given.license_key).await?;
    Ok(web::Json(found.pop().ok_or(NO_SUCH_LICENSE)?))
}

/// Remove a license and its key
#[utoipa::path(delete, path = "/v1/licenses/{id}", operation_id = "remove_license", params(("id" = i64, Path)), responses(
    (status = 204, description = "Removed"),
))]
pub async fn remove(state: web::Data<State>, operations: Operations, Id(id): Id) -> Result<HttpResponse, Problem> {
    operations.remove_license(id).await?;
    state.wake(None);
    Ok(HttpResponse::NoContent().finish())
}

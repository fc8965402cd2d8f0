use super::input::{self, Body, DryRun, Query};
use super::overrides::Override;
use super::{Count, JsonReply, Problem, verdict_status};
use crate::http::State;
use crate::model::{Account, HistoryFilter, OurLicenseId, Period, Selection};
use crate::operations::overrides::grant;
use crate::operations::{Operations, Page};
use actix_web::{HttpResponse, web};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Name {
    /// Your own name for the customer, percent-encoded.
    #[param(min_length = 1)]
    account: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// To get the next page of licenses, pass the `next` field of the previous reply.
    #[param(value_type = Option<String>, pattern = "^[0-9]{1,18}$")]
    after: Option<OurLicenseId>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CheckOptions {
    /// How long to wait for the verdicts, up to `60s`.
    wait: Option<String>,
    /// Only count the account's licenses, without checking them.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Merge {
    /// The account to move the licenses to. It does not have to exist yet.
    #[schema(min_length = 1, max_length = 255)]
    into: String,
}

#[derive(Serialize, ToSchema)]
pub struct ChangedAccount {
    /// How many licenses the request applied to.
    count: i64,
    #[serde(flatten)]
    account: Account,
}

/// Read whether an account has access
#[utoipa::path(get, path = "/v1/accounts/{account}", operation_id = "read_account", params(Name, Paging), responses(
    (status = 200, description = "The account. An unknown account is returned too, as not entitled", body = Account),
))]
pub async fn read(operations: Operations, name: web::Path<Name>, Query(paging): Query<Paging>) -> JsonReply<Account> {
    Ok(web::Json(operations.account(&name.account, paging.after).await?))
}

/// List the periods in which an account had access, newest first
#[utoipa::path(get, path = "/v1/accounts/{account}/history", operation_id = "read_account_history", params(Name, HistoryFilter), responses(
    (status = 200, description = "One page of periods. With `at`, the page has the period that covers that time, or is empty", body = Page<Period>),
))]
pub async fn history(
    operations: Operations,
    name: web::Path<Name>,
    Query(filter): Query<HistoryFilter>,
) -> JsonReply<Page<Period>> {
    Ok(web::Json(operations.history(&name.account, &filter).await?))
}

/// Ask the stores about all of an account's licenses now
///
/// If the account has more than one page of licenses (100), all its checks are queued as background work, and so may
/// take longer. The status, 200 or 202, depends only on the licenses of the first page. A dry run, or an account
/// without licenses, gets 200 with no check.
#[utoipa::path(post, path = "/v1/accounts/{account}/check", operation_id = "check_account", params(Name, CheckOptions), responses(
    (status = 200, description = "The account, once the licenses on its first page have their verdicts", body = ChangedAccount),
    (status = 202, description = "The account as it is now, with some checks still to come", body = ChangedAccount),
))]
pub async fn check(
    state: web::Data<State>,
    operations: Operations,
    name: web::Path<Name>,
    Query(options): Query<CheckOptions>,
) -> Result<HttpResponse, Problem> {
    let wait = input::wait(options.wait.as_deref())?;
    let (count, since) = operations.check_account(&name.account, options.dry_run).await?;
    operations.account(&name.account, None).await?.licenses.iter().for_each(|license| state.wake(Some(&license.store)));
    let (account, answered) = operations.await_account(&name.account, since, &mut state.wait_limit(wait)).await?;
    Ok(verdict_status(answered).json(ChangedAccount { count, account }))
}

/// Temporarily give an account the access that it last had, whatever the store says
///
/// If the account has never had access, or has none of the licenses that last gave it access, one of its licenses gets
/// the override.
#[utoipa::path(post, path = "/v1/accounts/{account}/override", operation_id = "override_account", params(Name, DryRun), request_body = Override, responses(
    (status = 200, description = "The account", body = ChangedAccount),
))]
pub async fn set_override(
    state: web::Data<State>,
    operations: Operations,
    name: web::Path<Name>,
    Query(options): Query<DryRun>,
    Body(given): Body<Override>,
) -> JsonReply<ChangedAccount> {
    let grant = grant(&given.r#for, &given.note, given.entitlements.as_ref())?;
    let count = operations.set_override(&selection(&name, &options), &grant).await?;
    changed(&state, &operations, &name, count).await
}

/// End an account's overrides
#[utoipa::path(delete, path = "/v1/accounts/{account}/override", operation_id = "clear_account_overrides", params(Name, DryRun), responses(
    (status = 200, description = "The account", body = ChangedAccount),
))]
pub async fn clear_override(
    state: web::Data<State>,
    operations: Operations,
    name: web::Path<Name>,
    Query(options): Query<DryRun>,
) -> JsonReply<ChangedAccount> {
    let count = operations.clear_override(&selection(&name, &options)).await?;
    changed(&state, &operations, &name, count).await
}

fn selection<'a>(name: &'a Name, options: &DryRun) -> Selection<'a> {
    Selection { account: Some(name.account.trim()), dry_run: options.dry_run, ..Selection::default() }
}

async fn changed(state: &State, operations: &Operations, name: &Name, count: i64) -> JsonReply<ChangedAccount> {
    state.wake(None);
    Ok(web::Json(ChangedAccount { count, account: operations.account(&name.account, None).await? }))
}

/// Move all of an account's licenses to another account, or rename the account
#[utoipa::path(post, path = "/v1/accounts/{account}/merge", operation_id = "merge_account", params(Name, DryRun), request_body = Merge, responses(
    (status = 200, description = "The account that received the licenses", body = ChangedAccount),
))]
pub async fn merge(
    state: web::Data<State>,
    operations: Operations,
    name: web::Path<Name>,
    Query(options): Query<DryRun>,
    Body(given): Body<Merge>,
) -> JsonReply<ChangedAccount> {
    let count = operations.merge_accounts(&name.account, &given.into, options.dry_run).await?;
    changed(&state, &operations, &Name { account: given.into }, count).await
}

/// Remove an account's licenses, keys and history, and erase its name and notes from past records
#[utoipa::path(delete, path = "/v1/accounts/{account}", operation_id = "erase_account", params(Name, DryRun), responses(
    (status = 200, description = "The number of licenses that the account had", body = Count),
))]
pub async fn erase(
    state: web::Data<State>,
    operations: Operations,
    name: web::Path<Name>,
    Query(options): Query<DryRun>,
) -> JsonReply<Count> {
    let count = operations.erase_account(&name.account, options.dry_run).await?;
    state.wake(None);
    Ok(web::Json(Count { count }))
}

use super::JsonReply;
use super::input::{self, Query};
use crate::http::State;
use crate::operations::Operations;
use crate::operations::changes::Changes;
use actix_web::web;
use serde::Deserialize;
use utoipa::IntoParams;

/// Limits the number of long polls, so that most of the listener's connections stay free for other requests.
static LONG_POLLS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2048);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Following {
    /// The cursor to continue from: the `next` field of the previous reply, or `latest` to skip all existing changes.
    /// By default, the reply begins with the oldest change that is still stored.
    #[param(pattern = "^([0-9]{0,18}|latest)$")]
    after: Option<String>,
    /// Return only the changes of this account.
    account: Option<String>,
    /// How long to wait for a change when there is none, up to `60s`.
    wait: Option<String>,
    /// The largest number of changes to return, up to 1000. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
}

/// Read the feed of changes, in order and with none skipped
#[utoipa::path(get, path = "/v1/changes", operation_id = "follow_changes", params(Following), responses(
    (status = 200, description = "The changes after the cursor", body = Changes),
))]
pub async fn follow(
    state: web::Data<State>,
    operations: Operations,
    Query(given): Query<Following>,
) -> JsonReply<Changes> {
    let wait = input::wait(given.wait.as_deref())?;
    let (deadline, account) = (tokio::time::Instant::now() + wait, given.account.as_deref());
    let mut found = operations.changes(given.after.as_deref(), account, given.limit).await?;
    if !found.data.is_empty() || wait.is_zero() {
        return Ok(web::Json(found));
    }
    let _place = LONG_POLLS.try_acquire().map_err(|_| super::busy("2,048 requests are waiting for changes already"))?;
    // Wait until the scheduler announces a change after `found.next`, and only then read the feed again. The scheduler
    // polls the feed on behalf of all waiting requests, so a request holds no database connection while it waits.
    let mut latest = state.actors.latest.clone();
    while found.data.is_empty() && tokio::time::Instant::now() < deadline {
        let moved = tokio::select! {
            moved = tokio::time::timeout_at(deadline, latest.wait_for(|latest| latest.head > found.next)) => {
                moved.is_ok_and(|seen| seen.is_ok())
            }
            () = state.stopped() => false,
        };
        if !moved {
            break;
        }
        found = operations.changes(Some(&found.next.to_string()), account, given.limit).await?;
    }
    Ok(web::Json(found))
}

//! How the API and the dashboard answer an operation that was refused.

use crate::db::DbError;
use crate::operations::Refusal;
use crate::telemetry::journal::{About, Topic};
use actix_web::http::StatusCode;

/// Also tells the operator, when the fault is not the caller's.
pub fn report(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::Invalid { .. } => StatusCode::BAD_REQUEST,
        Refusal::Conflict { .. } => StatusCode::CONFLICT,
        Refusal::NotFound(_) => StatusCode::NOT_FOUND,
        Refusal::Gone(_) => StatusCode::GONE,
        Refusal::Database(error) => {
            Topic::RequestFailed.say(About::default(), format_args!("an API request failed: {error}"));
            let lasting = matches!(error, DbError::Refused(_));
            if lasting { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::SERVICE_UNAVAILABLE }
        }
    }
}

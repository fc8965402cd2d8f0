//! Maps a refused operation to an error code and an HTTP status. The API and the dashboard both use this mapping.

use crate::db::DbError;
use crate::model::Code;
use crate::operations::Refusal;
use crate::telemetry::journal::{About, Topic};
use actix_web::http::StatusCode;

/// Returns the error code for a refusal. If the refusal is a database error, this also logs the error, because only the
/// operator can fix it.
pub fn report(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::Field { code, .. } | Refusal::Missing(code, _) => *code,
        Refusal::Database(error) => {
            Topic::RequestFailed
                .say(About::default(), format_args!("a request to the API or the dashboard failed: {error}"));
            if matches!(error, DbError::Refused(_) | DbError::Denied(_)) { Code::Internal } else { Code::Unavailable }
        }
    }
}

pub fn status(code: Code) -> StatusCode {
    match code {
        Code::InvalidField | Code::UnknownStore => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::LicenseNotFound | Code::AccountNotFound | Code::EventNotFound | Code::RouteNotFound => {
            StatusCode::NOT_FOUND
        }
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
        Code::KeyTaken | Code::LicenseIdTaken | Code::AccountMismatch | Code::StoreInUse => StatusCode::CONFLICT,
        Code::CursorGone => StatusCode::GONE,
        Code::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    }
}

//! Defines `Failure`, which the dashboard sends when it cannot show the requested page: an error page or a redirect.

use super::{html, redirect};
use crate::http::refusal;
use crate::operations::Refusal;
use actix_web::{HttpResponse, ResponseError, http::StatusCode};
use askama::Template;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A redirect to the sign-in page, or to a page that says what to do.
    #[error("go to another page")]
    Redirect(String),
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage<'a> {
    title: &'a str,
    message: &'a str,
    cause: Option<&'a str>,
    keeps_trying: bool,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::Refused { status, message: message.into() }
    }
}

/// Returns the error page for a submitted form that failed with a database error. `has_begun` says whether the form's
/// handler had started, in which case the action may have taken effect.
///
/// Other server error pages keep reloading until the database is back, but this page does not. A reload would not
/// submit the form again. It would only show the page that has the form, and the reader would think that the action had
/// succeeded.
pub fn of_form(status: StatusCode, has_begun: bool) -> HttpResponse {
    let (title, message) = if has_begun {
        ("That may not have been done", "the database failed meanwhile. Go back, look at the page, and try again")
    } else {
        ("Nothing was done", "the database does not answer. Go back, and try again in a while")
    };
    html(&mut HttpResponse::build(status), &FailurePage { title, message, cause: None, keeps_trying: false })
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal::status(refusal::report(&refusal)), refusal.to_string())
    }
}

impl ResponseError for Failure {
    fn error_response(&self) -> HttpResponse {
        let (status, message) = match self {
            Self::Redirect(to) => return redirect(to).finish(),
            Self::Refused { status, message } => (*status, message.as_str()),
        };
        let page = if status.is_server_error() {
            let (title, cause) = ("This page cannot be shown now", Some(message));
            FailurePage { title, message: "the database does not answer as it should", cause, keeps_trying: true }
        } else {
            let title = if status == StatusCode::NOT_FOUND { "Not found" } else { "That did not work" };
            FailurePage { title, message, cause: None, keeps_trying: false }
        };
        html(&mut HttpResponse::build(status), &page)
    }
}

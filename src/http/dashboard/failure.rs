//! A request that gets an error page, or is sent to sign in.

use super::{html, redirect};
use crate::http::refusal;
use crate::operations::Refusal;
use actix_web::{HttpResponse, ResponseError, http::StatusCode};
use askama::Template;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("sign in first")]
    SignedOut { sign_in_at: String },
    #[error("{message}")]
    Refused { status: StatusCode, message: String },
}

#[derive(Template)]
#[template(path = "failure.html")]
struct FailurePage<'a> {
    title: &'a str,
    message: String,
    may_pass: bool,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self::Refused { status, message: message.into() }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal::status(refusal::report(&refusal)), refusal.to_string())
    }
}

impl ResponseError for Failure {
    fn error_response(&self) -> HttpResponse {
        match self {
            Self::SignedOut { sign_in_at } => redirect(sign_in_at).finish(),
            Self::Refused { status, message } => {
                let title = status.canonical_reason().unwrap_or_default();
                html(
                    &mut HttpResponse::build(*status),
                    &FailurePage { title, message: message.clone(), may_pass: status.is_server_error() },
                )
            }
        }
    }
}

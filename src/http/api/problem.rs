//! Turns the API's errors into JSON replies, in the form of RFC 9457 problem documents.

use crate::http::refusal;
use crate::model::Code;
use crate::operations::Refusal;
use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::Serialize;

#[derive(Debug, Serialize, thiserror::Error, utoipa::ToSchema)]
#[error("{detail}")]
pub struct Problem {
    /// Always `about:blank`. To learn what kind of problem this is, read `code`.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    /// What went wrong and how to fix it, written for a person to read.
    detail: String,
    /// The field or parameter at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let status = refusal::status(code);
        let title = status.canonical_reason().unwrap_or_default();
        Self { r#type: "about:blank", title, status: status.as_u16(), code, detail: detail.into(), field: None }
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let (code, detail) = (refusal::report(&refusal), refusal.to_string());
        let field = match refusal {
            Refusal::Field { field, .. } => Some(field),
            Refusal::Missing(Code::CursorGone, _) => Some("after".to_owned()),
            Refusal::Missing(..) | Refusal::Database(_) => None,
        };
        Self { field, ..Self::new(code, detail) }
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        refusal::status(self.code)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        match self.status_code() {
            StatusCode::UNAUTHORIZED => response.insert_header((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE => response.insert_header((header::RETRY_AFTER, "1")),
            _ => &mut response,
        };
        response.content_type("application/problem+json").json(self)
    }
}

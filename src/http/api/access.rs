//! Every `/v1` request needs a bearer token, and all but reads need an admin's.

use super::Problem;
use crate::http::state::{Role, State};
use crate::model::Code;
use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{Method, header};
use actix_web::{ResponseError, middleware::Next, web};

pub async fn require_token(
    state: web::Data<State>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    // A lookup is a read, sent as a POST to keep the key out of the URL.
    let reads =
        request.method() == Method::GET || request.path() == "/v1/licenses/lookup" && request.method() == Method::POST;
    let problem = match token.and_then(|token| state.role(token.as_bytes())) {
        None => Problem::new(
            Code::Unauthorized,
            "send `Authorization: Bearer TOKEN`, with a token from the admin or read token file",
        ),
        Some(Role::Read) if !reads => {
            Problem::new(Code::Forbidden, "a read token cannot change anything; use an admin token")
        }
        Some(_) => return next.call(request).await,
    };
    Ok(request.into_response(problem.error_response()))
}

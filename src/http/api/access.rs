//! Identifies the caller of a `/v1` or `/dev` route by the request's bearer token.

use super::Problem;
use crate::http::State;
use crate::model::Code;
use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::{HttpMessage, ResponseError, http::header, middleware::Next, web};

pub async fn require_token(
    state: web::Data<State>,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let credentials =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let Some(caller) = token.and_then(|token| Some(state.config.borrow().api.token(token)?.holder.clone())) else {
        let problem =
            Problem::new(Code::Unauthorized, "send `Authorization: Bearer TOKEN`, with a line of a token file");
        return Ok(request.into_response(problem.error_response()));
    };
    request.extensions_mut().insert(caller);
    next.call(request).await
}

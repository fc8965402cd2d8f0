//! Refuses a request that has a query parameter or a body that its route does not take. Ignoring such input would be
//! dangerous: a caller who sent `dry_run` to a route without that option would make a real change.

use super::input::{body_bytes, unknown_field};
use super::{Problem, openapi};
use crate::operations::invalid;
use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{Method, header};
use actix_web::{ResponseError, middleware::Next, web};
use std::sync::LazyLock;
use utoipa::openapi::{OpenApi, RefOr, path::ParameterIn};

static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(openapi::build);

pub async fn refuse(mut request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let has_body =
        [header::CONTENT_LENGTH, header::TRANSFER_ENCODING].iter().any(|name| request.headers().contains_key(name));
    if !has_body && request.query_string().is_empty() {
        return next.call(request).await;
    }
    let (parameters, takes_body) = known_input(&request);
    let mut pairs = url::form_urlencoded::parse(request.query_string().as_bytes());
    let problem = if let Some((name, _)) = pairs.find(|(name, _)| !parameters.contains(&&**name)) {
        let known = if parameters.is_empty() { "no parameter".to_owned() } else { parameters.join(", ") };
        Some(unknown_field(&name, &known).into())
    } else if takes_body {
        None
    } else {
        match body_bytes(request.extract::<web::Payload>().await?).await {
            // An empty body, `{}` and `null` are accepted, because some clients send such a body with every request.
            Ok(body) if matches!(body.trim_ascii(), b"" | b"{}" | b"null") => None,
            Ok(_) => Some(Problem::from(invalid(
                "body",
                "is not read by this route; leave it out, and put any options in the query",
            ))),
            Err(problem) => Some(problem),
        }
    };
    match problem {
        Some(problem) => Ok(request.into_response(problem.error_response())),
        None => next.call(request).await,
    }
}

/// Returns the names of the route's query parameters, and whether the route takes a body.
fn known_input(request: &ServiceRequest) -> (Vec<&'static str>, bool) {
    let path = request.match_pattern().and_then(|pattern| DOCUMENT.paths.paths.get(&pattern));
    let operation = path.and_then(|path| match *request.method() {
        Method::GET => path.get.as_ref(),
        Method::POST => path.post.as_ref(),
        Method::PUT => path.put.as_ref(),
        _ => path.delete.as_ref(),
    });
    // The routes of `entitled dev` are not in the OpenAPI document. None of them takes query parameters, and only the
    // PUT routes take a body.
    let Some(operation) = operation else { return (Vec::new(), request.method() == Method::PUT) };
    let names = operation.parameters.iter().flatten().filter_map(|parameter| match parameter {
        RefOr::T(parameter) if parameter.parameter_in == ParameterIn::Query => Some(parameter.name.as_str()),
        _ => None,
    });
    (names.collect(), operation.request_body.is_some())
}

//! Maps each `/v1` route of the API to its handler, and to the `Power` that the caller's token must have.

mod access;
mod accounts;
mod audit;
mod changes;
pub mod dev;
mod events;
mod input;
mod licenses;
mod openapi;
mod overrides;
mod problem;
mod stores;
mod unknown_input;

use super::guard::guarded;
use crate::model::{Code, Power, Power::*};
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::web::{self, delete, get, post, put};
use actix_web::{HttpResponse, HttpResponseBuilder, ResponseError, body::BoxBody, http::header::ALLOW, middleware};
use actix_web::{Resource, Route};
use problem::Problem;
use serde::Serialize;

type JsonReply<T> = Result<web::Json<T>, Problem>;

/// How many licenses, events or customers a request applied to.
#[derive(Serialize, utoipa::ToSchema)]
struct Count {
    count: i64,
}

pub fn routes(app: &mut web::ServiceConfig) {
    let no_route = || async {
        Err::<String, _>(Problem::new(
            Code::RouteNotFound,
            "no such route; see /openapi.json, and percent-encode an account",
        ))
    };
    app.route("/openapi.json", web::get().to(openapi::document)).service(
        web::scope("/v1")
            .wrap(middleware::from_fn(explain_405))
            .wrap(middleware::from_fn(access::require_token))
            .service(at(
                "/accounts/{account}",
                [(Read, get().to(accounts::read)), (Register, delete().to(accounts::erase))],
            ))
            // The lookup only reads, but it is a POST so that the license key goes in the body and not in the URL.
            .service(at("/licenses/lookup", [(Read, post().to(licenses::lookup))]))
            .service(at(
                "/licenses/{id}",
                [(Read, get().to(licenses::read)), (Register, delete().to(licenses::remove))],
            ))
            .service(at("/licenses", [(Read, get().to(licenses::list)), (Register, post().to(licenses::register))]))
            .service(at("/licenses/{id}/check", [(Check, post().to(licenses::check))]))
            .service(at(
                "/licenses/{id}/override",
                [(Override, put().to(overrides::set_one)), (Override, delete().to(overrides::clear_one))],
            ))
            .service(at("/accounts/{account}/history", [(Read, get().to(accounts::history))]))
            .service(at("/accounts/{account}/merge", [(Register, post().to(accounts::merge))]))
            .service(at("/accounts/{account}/check", [(Check, post().to(accounts::check))]))
            .service(at(
                "/accounts/{account}/override",
                [(Override, post().to(accounts::set_override)), (Override, delete().to(accounts::clear_override))],
            ))
            .service(at(
                "/overrides",
                [(Administer, post().to(overrides::set_many)), (Administer, delete().to(overrides::clear_many))],
            ))
            .service(at("/changes", [(Read, get().to(changes::follow))]))
            .service(at("/audit", [(Read, get().to(audit::list))]))
            .service(at("/events", [(Read, get().to(events::list))]))
            .service(at("/events/retry", [(Administer, post().to(events::retry_many))]))
            .service(at("/events/{id}", [(Read, get().to(events::read))]))
            .service(at("/events/{id}/retry", [(Administer, post().to(events::retry_one))]))
            .service(at("/stores", [(Read, get().to(stores::list))]))
            .service(at("/stores/{store}", [(Administer, delete().to(stores::remove))]))
            .service(at("/stores/{store}/pause", [(Administer, post().to(stores::pause))]))
            .service(at("/stores/{store}/resume", [(Administer, post().to(stores::resume))]))
            .service(at("/stores/{store}/check", [(Administer, post().to(stores::check))]))
            .service(at("/stores/{store}/acknowledge", [(Administer, post().to(stores::acknowledge))]))
            .service(at("/stores/{store}/probe", [(Administer, post().to(stores::probe))]))
            .default_service(web::to(no_route)),
    );
}

fn at(path: &str, routes: impl IntoIterator<Item = (Power, Route)>) -> Resource {
    let strict = |(power, route): (Power, Route)| (power, route.wrap(middleware::from_fn(unknown_input::refuse)));
    guarded::<Problem>(path, routes.into_iter().map(strict))
}

pub fn busy(cause: &str) -> Problem {
    Problem::new(Code::Unavailable, format!("{cause}; try again"))
}

fn verdict_status(answered: bool) -> HttpResponseBuilder {
    if answered { HttpResponse::Ok() } else { HttpResponse::Accepted() }
}

/// Replaces the router's 405 response with a problem document, and keeps the router's `Allow` header.
async fn explain_405(request: ServiceRequest, next: middleware::Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    let Some(allowed) = response.headers().get(ALLOW).cloned() else { return Ok(response) };
    let mut problem =
        Problem::new(Code::MethodNotAllowed, "this route takes another method; see Allow").error_response();
    problem.headers_mut().insert(ALLOW, allowed);
    Ok(response.into_response(problem))
}

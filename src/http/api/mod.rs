//! The `/v1` routes.

mod access;
mod accounts;
mod changes;
pub mod dev;
mod events;
mod input;
mod licenses;
mod openapi;
mod overrides;
mod problem;
mod stores;

use crate::model::Code;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::web::{self, resource as at};
use actix_web::{HttpResponse, HttpResponseBuilder, ResponseError, body::BoxBody, http::header::ALLOW, middleware};
use problem::Problem;
use serde::Serialize;

type JsonReply<T> = Result<web::Json<T>, Problem>;

/// How many licenses or events a request applied to.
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
            .service(at("/accounts/{account}").get(accounts::read).delete(accounts::erase))
            .service(at("/licenses/lookup").post(licenses::lookup))
            .service(at("/licenses/{id}").get(licenses::read).delete(licenses::remove))
            .service(at("/licenses").get(licenses::list).post(licenses::register))
            .service(at("/licenses/{id}/check").post(licenses::check))
            .service(at("/licenses/{id}/override").put(overrides::set_one).delete(overrides::clear_one))
            .service(at("/accounts/{account}/check").post(accounts::check))
            .service(at("/accounts/{account}/override").post(accounts::set_override).delete(accounts::clear_override))
            .service(at("/overrides").post(overrides::set_many).delete(overrides::clear_many))
            .service(at("/changes").get(changes::follow))
            .service(at("/events").get(events::list))
            .service(at("/events/retry").post(events::retry_many))
            .service(at("/events/{id}").get(events::read))
            .service(at("/events/{id}/retry").post(events::retry_one))
            .service(at("/stores").get(stores::list))
            .service(at("/stores/{store}").delete(stores::remove))
            .service(at("/stores/{store}/pause").post(stores::pause))
            .service(at("/stores/{store}/resume").post(stores::resume))
            .service(at("/stores/{store}/check").post(stores::check))
            .service(at("/stores/{store}/acknowledge").post(stores::acknowledge))
            .service(at("/stores/{store}/probe").post(stores::probe))
            .default_service(web::to(no_route)),
    );
}

pub fn busy(cause: &str) -> Problem {
    Problem::new(Code::Unavailable, format!("{cause}; try again"))
}

fn verdict_status(answered: bool) -> HttpResponseBuilder {
    if answered { HttpResponse::Ok() } else { HttpResponse::Accepted() }
}

/// The router's own 405 has the `Allow` header, but is no problem document.
async fn explain_405(request: ServiceRequest, next: middleware::Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let response = next.call(request).await?;
    let Some(allowed) = response.headers().get(ALLOW).cloned() else { return Ok(response) };
    let mut problem =
        Problem::new(Code::MethodNotAllowed, "this route takes another method; see Allow").error_response();
    problem.headers_mut().insert(ALLOW, allowed);
    Ok(response.into_response(problem))
}

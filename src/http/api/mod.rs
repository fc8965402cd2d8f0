//! The `/v1` routes.

mod access;
mod changes;
mod events;
mod input;
mod licenses;
mod openapi;
mod overrides;
mod problem;
mod stores;

use actix_web::http::StatusCode;
use actix_web::{Resource, middleware, web};
use problem::Problem;
use serde::Serialize;

type JsonReply<T> = Result<web::Json<T>, Problem>;

/// How many licenses or events a request applied to.
#[derive(Serialize, utoipa::ToSchema)]
struct Count {
    count: i64,
}

pub fn routes(app: &mut web::ServiceConfig) {
    let no_route =
        || async { Err::<String, _>(Problem::new(StatusCode::NOT_FOUND, "no such route; see /openapi.json")) };
    app.route("/openapi.json", web::get().to(openapi::document)).service(
        web::scope("/v1")
            .wrap(middleware::from_fn(access::require_token))
            .service(at("/licenses/lookup").post(licenses::lookup))
            .service(at("/licenses/{id}").get(licenses::read).delete(licenses::remove))
            .service(at("/licenses").get(licenses::list).post(licenses::register))
            .service(at("/licenses/{id}/check").post(licenses::check))
            .service(at("/licenses/{id}/override").put(overrides::set_one).delete(overrides::clear_one))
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

fn at(path: &str) -> Resource {
    let no_method = || async {
        Err::<String, _>(Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "this route takes another method; see /openapi.json",
        ))
    };
    web::resource(path).default_service(web::to(no_method))
}

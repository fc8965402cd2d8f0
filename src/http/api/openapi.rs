//! The OpenAPI document, generated from the handlers.

use super::{Problem, changes, events, licenses, overrides, stores};
use actix_web::web;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};

#[derive(OpenApi)]
#[openapi(
    paths(
        licenses::register, licenses::list, licenses::lookup, licenses::read, licenses::remove, licenses::check,
        overrides::set_one, overrides::clear_one, overrides::set_many, overrides::clear_many,
        changes::follow,
        events::list, events::read, events::retry_one, events::retry_many,
        stores::list, stores::pause, stores::resume, stores::check, stores::acknowledge, stores::probe, stores::remove,
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Api;

pub async fn document() -> web::Json<utoipa::openapi::OpenApi> {
    let mut api = Api::openapi();
    api.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("400 bad field, 401 no token, 403 read token, 404 unknown, 409 conflict, 410 cursor too old, 503 database down")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    web::Json(api)
}

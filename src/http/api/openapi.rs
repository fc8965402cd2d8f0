//! Generates the OpenAPI document from the annotations on the API's handlers.

use super::{Problem, accounts, audit, changes, events, licenses, overrides, stores};
use actix_web::web;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, RefOr, ResponseBuilder, Schema, schema::ArrayItems};

#[derive(OpenApi)]
#[openapi(
    paths(
        accounts::read, accounts::history, accounts::check, accounts::set_override, accounts::clear_override,
        accounts::merge, accounts::erase,
        licenses::register, licenses::list, licenses::lookup, licenses::read, licenses::remove, licenses::check,
        overrides::set_one, overrides::clear_one, overrides::set_many, overrides::clear_many,
        changes::follow, audit::list,
        events::list, events::read, events::retry_one, events::retry_many,
        stores::list, stores::pause, stores::resume, stores::check, stores::acknowledge, stores::probe, stores::remove,
    ),
    components(schemas(Problem, crate::model::EventStatus, crate::model::Source)),
    security(("token" = [])),
)]
struct Api;

pub async fn document() -> web::Json<utoipa::openapi::OpenApi> {
    web::Json(build())
}

pub fn build() -> utoipa::openapi::OpenApi {
    let mut api = Api::openapi();
    api.info.license = None;
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = ResponseBuilder::new()
        .description("An error, whose kind is in `code`")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in api.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.put, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    let schemas = api.components.iter_mut().flat_map(|components| &mut components.schemas);
    schemas.filter(|(name, _)| *name != "Problem").for_each(|(_, schema)| require_all_fields(schema));
    api
}

/// Marks every field in the schema of a reply as required, so that generated clients know that the field is always
/// present, even when it is null. The schema of a request body is left alone. Request bodies refuse unknown fields, so
/// their schemas have `additional_properties` set, and that is how this function recognizes them.
fn require_all_fields(schema: &mut RefOr<Schema>) {
    match schema {
        RefOr::T(Schema::Object(object)) if object.additional_properties.is_none() => {
            object.required = object.properties.keys().cloned().collect();
            object.properties.values_mut().for_each(require_all_fields);
        }
        RefOr::T(Schema::AllOf(parts)) => parts.items.iter_mut().for_each(require_all_fields),
        RefOr::T(Schema::Array(array)) => {
            if let ArrayItems::RefOrSchema(items) = &mut array.items {
                require_all_fields(items);
            }
        }
        _ => {}
    }
}

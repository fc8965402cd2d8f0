//! Checks that the caller has the `Power` that a route needs. The middleware of the API or of the dashboard has already
//! identified the caller.

use super::State;
use crate::model::{Caller, Power};
use crate::operations::{FORBIDDEN, Operations, Refusal};
use actix_web::dev::{Payload, ServiceRequest};
use actix_web::middleware::{Next, from_fn};
use actix_web::{FromRequest, HttpMessage, HttpRequest, Resource, ResponseError, Route, body::BoxBody, error, web};
use std::future::{Ready, ready};

/// Builds a resource whose routes each require a `Power`. A caller who lacks the power gets a "forbidden" response. The
/// error type `E` renders that response, as JSON for the API or as a page for the dashboard.
pub fn guarded<E: ResponseError + From<Refusal>>(
    path: &str,
    routes: impl IntoIterator<Item = (Power, Route)>,
) -> Resource {
    routes.into_iter().fold(web::resource(path), |resource, (power, route)| {
        resource.route(route.wrap(from_fn(move |request: ServiceRequest, next: Next<BoxBody>| async move {
            if request.extensions().get::<Caller>().is_some_and(|caller| caller.role.may(power)) {
                return next.call(request).await;
            }
            Ok(request.into_response(E::from(FORBIDDEN).error_response()))
        })))
    })
}

impl FromRequest for Operations {
    type Error = actix_web::Error;
    type Future = Ready<actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let known = request.app_data::<web::Data<State>>().zip(request.extensions().get::<Caller>().cloned());
        ready(known.map(|(state, caller)| state.operations(caller)).ok_or_else(|| error::ErrorForbidden(FORBIDDEN)))
    }
}

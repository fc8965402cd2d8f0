//! This module is the dashboard. Its pages are rendered on the server, and its styles, scripts and icon are compiled
//! into the binary.

mod actions;
mod bulk;
mod confirm;
mod customer;
mod events;
mod failure;
mod filter;
mod form;
mod licenses;
mod losses;
mod overview;
mod plot;
mod problems;
mod search;
mod session;
mod sign_in;
mod standing;
mod stores;
mod times;
mod widgets;
mod wording;

use super::guard::guarded;
use crate::model::{Power, Power::*};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{DefaultHeaders, from_fn};
use actix_web::web::{self, get, post};
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, Route, dev::HttpServiceFactory};
use failure::Failure;

type PageReply = Result<HttpResponse, Failure>;

const PAGE_SIZE: i64 = 50;
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Adds the dashboard's routes. Call this last, because the dashboard takes every path that has no route yet.
pub fn routes(app: &mut web::ServiceConfig) {
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "no-referrer"))
        .add((header::CACHE_CONTROL, "no-store"));
    let no_page = || async { PageReply::Err(Failure::new(StatusCode::NOT_FOUND, "there is no such page")) };
    let pages = web::scope("")
        .service(at("/", [(Read, get().to(overview::show))]))
        .service(at("/search", [(Read, get().to(search::show)), (Read, post().to(search::submit))]))
        .service(at("/account", [(Read, get().to(customer::show))]))
        .service(action("/account/check", Check, post().to(actions::check)))
        .service(action("/account/override", Override, post().to(actions::set_override)))
        .service(action("/account/override/clear", Override, post().to(actions::clear_override)))
        .service(at("/licenses", [(Read, get().to(licenses::list))]))
        .service(action("/licenses/check", Administer, post().to(bulk::check)))
        .service(action("/licenses/override", Administer, post().to(bulk::set_overrides)))
        .service(action("/licenses/override/clear", Administer, post().to(bulk::clear_overrides)))
        .service(at("/licenses/{id}", [(Read, get().to(customer::show))]))
        .service(action("/licenses/{id}/check", Check, post().to(actions::check)))
        .service(action("/licenses/{id}/activate", Administer, post().to(actions::activate)))
        .service(action("/licenses/{id}/override", Override, post().to(actions::set_override)))
        .service(action("/licenses/{id}/override/clear", Override, post().to(actions::clear_override)))
        .service(at("/events", [(Read, get().to(events::list))]))
        .service(action("/events/retry", Administer, post().to(events::retry_failed)))
        .service(at("/events/{id}", [(Read, get().to(events::show))]))
        .service(action("/events/{id}/retry", Administer, post().to(events::retry_one)))
        .service(at("/stores", [(Read, get().to(stores::list))]))
        .service(at("/stores/{store}", [(Read, get().to(stores::show))]))
        .service(action("/stores/{store}/pause", Administer, post().to(stores::pause)))
        .service(action("/stores/{store}/resume", Administer, post().to(stores::resume)))
        .service(action("/stores/{store}/probe", Administer, post().to(stores::probe)))
        .service(action("/stores/{store}/acknowledge", Administer, post().to(stores::acknowledge)))
        .service(action("/sign-out", Read, post().to(sign_in::sign_out)))
        .default_service(web::to(no_page));
    app.service(
        web::scope("")
            .wrap(headers)
            .app_data(form::limits())
            .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
            .route("/assets/refresh.js", asset("text/javascript; charset=utf-8", include_str!("assets/refresh.js")))
            .route("/assets/times.js", asset("text/javascript; charset=utf-8", include_str!("assets/times.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .service(web::resource("/sign-in").get(sign_in::form).post(sign_in::submit))
            .service(pages),
    );
}

fn at(
    path: &'static str,
    routes: impl IntoIterator<Item = (Power, Route)> + 'static,
) -> impl HttpServiceFactory + 'static {
    guarded::<Failure>(path, routes).wrap(from_fn(session::require))
}

/// Builds the route to which a form is submitted. A GET request for the same path, which a browser may make after an
/// error, is redirected to the page that has the form.
fn action(path: &'static str, power: Power, route: Route) -> impl HttpServiceFactory + 'static {
    let to_its_page = |request: HttpRequest| async move {
        let page = request
            .path()
            .trim_end_matches("/clear")
            .rsplit_once('/')
            .map(|(page, _)| page)
            .filter(|page| !page.is_empty());
        redirect(format!("{}?{}", page.unwrap_or("/"), request.query_string()).trim_end_matches('?')).finish()
    };
    at(path, [(power, route), (Read, get().to(to_its_page))])
}

fn asset(content_type: &'static str, text: &'static str) -> Route {
    get().to(move || async move { HttpResponse::Ok().content_type(content_type).body(text) })
}

fn html(response: &mut HttpResponseBuilder, page: &impl askama::Template) -> HttpResponse {
    match page.render() {
        Ok(text) => response.content_type(header::ContentType::html()).body(text),
        Err(error) => HttpResponse::InternalServerError().body(format!("the page could not be rendered: {error}\n")),
    }
}

fn redirect(to: &str) -> HttpResponseBuilder {
    HttpResponse::SeeOther().insert_header((header::LOCATION, to)).take()
}

fn address<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{path}?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish())
}

//! The dashboard: pages rendered on the server, with their assets inside the binary.
//!
//! A page needs a `Session` to be rendered, and a change needs an `Action`, so no route can forget its guard.

mod events;
mod failure;
mod input;
mod licenses;
mod overview;
mod plot;
mod search;
mod session;
mod sign_in;
mod stores;
mod widgets;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, HttpResponseBuilder, Route, middleware::DefaultHeaders, web};
use failure::Failure;

type PageReply = Result<HttpResponse, Failure>;

const PAGE_SIZE: i64 = 50;
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Takes every path that is left, so it is configured last.
pub fn routes(app: &mut web::ServiceConfig) {
    let headers = DefaultHeaders::new()
        .add((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY))
        .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .add((header::REFERRER_POLICY, "no-referrer"))
        .add((header::CACHE_CONTROL, "no-store"));
    let no_page = || async { PageReply::Err(Failure::new(StatusCode::NOT_FOUND, "there is no such page")) };
    app.service(
        web::scope("")
            .wrap(headers)
            .app_data(input::form_limits())
            .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
            .route("/assets/refresh.js", asset("text/javascript; charset=utf-8", include_str!("assets/refresh.js")))
            .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
            .route("/sign-in", web::get().to(sign_in::form))
            .route("/sign-in", web::post().to(sign_in::submit))
            .route("/sign-out", web::post().to(sign_in::sign_out))
            .route("/", web::get().to(overview::show))
            .route("/licenses", web::get().to(licenses::list))
            .route("/licenses", web::post().to(search::submit))
            .route(r"/licenses/{id:\d+}", web::get().to(licenses::show))
            .route(r"/licenses/{id:\d+}/check", web::post().to(licenses::check))
            .route(r"/licenses/{id:\d+}/override", web::post().to(licenses::set_override))
            .route(r"/licenses/{id:\d+}/override/clear", web::post().to(licenses::clear_override))
            .route("/events", web::get().to(events::list))
            .route("/events/retry", web::post().to(events::retry_failed))
            .route("/events/{id}", web::get().to(events::show))
            .route("/events/{id}/retry", web::post().to(events::retry_one))
            .route("/stores", web::get().to(stores::list))
            .route("/stores/{store}/pause", web::post().to(stores::pause))
            .route("/stores/{store}/resume", web::post().to(stores::resume))
            .default_service(web::to(no_page)),
    );
}

fn asset(content_type: &'static str, text: &'static str) -> Route {
    web::get().to(move || async move { HttpResponse::Ok().content_type(content_type).body(text) })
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

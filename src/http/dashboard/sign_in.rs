//! The sign-in page, which exchanges a token for a session.

use super::form::{Fields, Form};
use super::session::{Pass, cookie};
use super::{PageReply, address, html, redirect};
use crate::http::State;
use crate::model::{Action, Power};
use actix_web::{HttpRequest, HttpResponse, cookie::time::Duration, http::StatusCode, web};
use askama::Template;
use uuid::Uuid;

/// The name of the cookie that holds the expected CSRF token of the sign-in form. Other forms derive their token from
/// the session, but before sign-in there is no session.
const VISITOR: &str = "entitled_sign_in";

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    csrf: &'a str,
    address: String,
    problem: Option<&'a str>,
}

pub fn on_the_way_to(page: &str) -> String {
    if is_page(page) { address("/sign-in", [("next", page)]) } else { "/sign-in".to_owned() }
}

/// Returns whether `address` is one of the dashboard's pages, and so is safe to redirect to after sign-in. Without this
/// test, a crafted link could send the user to another site, or to a path that is meant only for submitting a form. The
/// result is false for the home page, which is the default destination anyway.
fn is_page(address: &str) -> bool {
    let path = address.split('?').next().unwrap_or_default();
    address.bytes().all(|byte| byte.is_ascii_graphic())
        && match Vec::from_iter(path.split('/'))[..] {
            ["", "account" | "search" | "licenses" | "events" | "stores"] | ["", "stores", _] => true,
            ["", "licenses" | "events", id] => id.parse::<i64>().is_ok() || id.parse::<Uuid>().is_ok(),
            _ => false,
        }
}

fn destination(request: &HttpRequest) -> String {
    let mut pairs = url::form_urlencoded::parse(request.query_string().as_bytes());
    pairs.find(|(name, page)| name == "next" && is_page(page)).map_or("/".into(), |(_, page)| page.into())
}

fn visitor(request: &HttpRequest) -> Option<String> {
    Some(request.cookie(VISITOR)?.value().parse::<Uuid>().ok()?.to_string())
}

fn ask(request: &HttpRequest, status: StatusCode, problem: Option<&str>) -> HttpResponse {
    // Reuse the CSRF token from the cookie, if there is a cookie. A new token would invalidate a sign-in form that is
    // open in another tab.
    let csrf = visitor(request).unwrap_or_else(|| Uuid::new_v4().to_string());
    let page = SignInPage { csrf: &csrf, address: on_the_way_to(&destination(request)), problem };
    html(HttpResponse::build(status).cookie(cookie(request, VISITOR, csrf.clone(), Duration::DAY)), &page)
}

pub async fn form(request: HttpRequest) -> HttpResponse {
    ask(&request, StatusCode::OK, None)
}

pub async fn submit(request: HttpRequest, state: web::Data<State>, fields: Fields) -> HttpResponse {
    let config = state.config.borrow().clone();
    let problem = match config.api.token(fields.get("token")) {
        _ if !visitor(&request).is_some_and(|csrf| fields.carry(&csrf)) => {
            "The form was out of date, or cookies are blocked. Try again."
        }
        None => "That token is in no token file. After adding one, reload entitled.",
        Some(token) if !token.holder.role.may(Power::UseDashboard) => "That token is a backend's. Use one of your own.",
        Some(token) => {
            return match state.operations(token.holder.clone()).record(Action::SignedIn, None, None).await {
                Ok(()) => redirect(&destination(&request)).cookie(Pass::issue(&request, token)).finish(),
                Err(_) => ask(
                    &request,
                    StatusCode::SERVICE_UNAVAILABLE,
                    Some("The database does not answer. Try again soon."),
                ),
            };
        }
    };
    ask(&request, StatusCode::FORBIDDEN, Some(problem))
}

pub async fn sign_out(form: Form) -> PageReply {
    Ok(redirect("/sign-in").cookie(form.session.end(&form.operations).await?).finish())
}

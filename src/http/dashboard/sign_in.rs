//! Trading a token for a session.

use super::input::{Fields, Submission};
use super::session::{Session, cookie};
use super::{html, redirect};
use crate::http::State;
use actix_web::{HttpRequest, HttpResponse, cookie::time::Duration, http::StatusCode, web};
use askama::Template;
use uuid::Uuid;

/// Before there is a session, the form's CSRF token is checked against this cookie.
const VISITOR: &str = "entitled_sign_in";
const SECTIONS: [&str; 3] = ["/licenses", "/events", "/stores"];

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    csrf: &'a str,
    address: String,
    problem: Option<&'a str>,
}

/// Where to sign in on the way to this path.
pub fn address(path: &str) -> String {
    if is_page(path) { format!("/sign-in?next={path}") } else { "/sign-in".to_owned() }
}

/// Anything looser could lead off the site, or repeat a key that was pasted into the address.
fn is_page(path: &str) -> bool {
    let is_id = |rest: &str| rest.strip_prefix('/').is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_digit()));
    SECTIONS.iter().filter_map(|section| path.strip_prefix(section)).any(|rest| rest.is_empty() || is_id(rest))
}

fn destination(request: &HttpRequest) -> &str {
    request.query_string().strip_prefix("next=").filter(|path| is_page(path)).unwrap_or("/")
}

fn visitor(request: &HttpRequest) -> Option<String> {
    Some(request.cookie(VISITOR)?.value().parse::<Uuid>().ok()?.to_string())
}

fn ask(request: &HttpRequest, status: StatusCode, problem: Option<&str>) -> HttpResponse {
    // Keeping the value lets a form that is open in another tab work too.
    let csrf = visitor(request).unwrap_or_else(|| Uuid::new_v4().to_string());
    let page = SignInPage { csrf: &csrf, address: address(destination(request)), problem };
    html(HttpResponse::build(status).cookie(cookie(request, VISITOR, csrf.clone(), Duration::DAY)), &page)
}

pub async fn form(request: HttpRequest) -> HttpResponse {
    ask(&request, StatusCode::OK, None)
}

pub async fn submit(request: HttpRequest, state: web::Data<State>, fields: Fields) -> HttpResponse {
    let token = fields.get("token");
    let problem = if !visitor(&request).is_some_and(|csrf| fields.carry(&csrf)) {
        "The form was out of date, or cookies are blocked. Try again."
    } else if state.role(token.as_bytes()).is_none() {
        "That token is in neither token file. After adding one, reload entitled."
    } else {
        return redirect(destination(&request)).cookie(Session::begin(&request, token)).finish();
    };
    ask(&request, StatusCode::FORBIDDEN, Some(problem))
}

pub async fn sign_out(Submission { session, .. }: Submission) -> HttpResponse {
    redirect("/sign-in").cookie(session.end()).finish()
}
